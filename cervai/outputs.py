"""A command's `--out`: locked while it works, and usable again after a kill or a full disk."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from cervai.errors import InputError
from cervai.files import require_outside

WORK, DONE = ".partial", ".finished"


@contextmanager
def exclusive(out: Path) -> Iterator[None]:
    if out.is_file():
        raise InputError(f"{out} is a file. Give --out a folder.")
    out.mkdir(parents=True, exist_ok=True)
    lock = FileLock(out / ".lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise InputError(f"Another run is using {out}. Wait for it, or change --out.") from None
    try:
        yield
    finally:
        lock.release()


def require_empty(out: Path) -> None:
    if out.is_dir() and any(not entry.name.startswith(".") for entry in out.iterdir()):
        raise InputError(f"{out} already holds files. Give --out a new or empty folder.")


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def staged(out: Path, data: Path | None = None, replace: bool = False) -> Iterator[Path]:
    """Yield a hidden folder, whose contents move into `out` only if the block succeeds.

    `out` must be empty, unless the new results may `replace` earlier ones of their names.
    """
    if data is not None:
        require_outside(out, data)
    work, done = out / WORK, out / DONE
    if not (replace or done.exists()):  # Before the lock, which would litter a stranger's folder.
        require_empty(out)
    with exclusive(out):
        if not (replace or done.exists()):  # `done` outlives only a kill among the moves.
            require_empty(out)
        remove(work)
        work.mkdir()
        try:
            yield work
            done.touch()
            for entry in sorted(work.iterdir()):
                remove(out / entry.name)
                entry.rename(out / entry.name)
            done.unlink()
        finally:
            remove(work)
