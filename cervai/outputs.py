"""A command's `--out`: locked while it works, and usable again after a kill or a full disk."""

import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from cervai.errors import InputError
from cervai.files import read_json, remove_scratch, require_outside, write_json

# `MOVING` lists the results on their way out of `WORK`. It outlives only a failure among the moves.
WORK, MOVING = ".cervai-partial", ".cervai-moving"
LOCK = ".lock"
# Systems put these into folders that their owners take for empty.
_LITTER = ("lost+found", "Thumbs.db", "desktop.ini")


@contextmanager
def exclusive(out: Path) -> Iterator[None]:
    if out.is_file():
        raise InputError(f"{out} is a file. Give --out a folder.")
    out.mkdir(parents=True, exist_ok=True)
    lock = FileLock(out / LOCK)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise InputError(f"Another run is using {out}. Wait for it, or change --out.") from None
    try:
        remove_scratch(out)
        yield
    finally:
        lock.release()


def require_empty(out: Path, but_for: Collection[str] = ()) -> None:
    names = (entry.name for entry in out.iterdir()) if out.is_dir() else ()
    if any(not (name.startswith(".") or name in _LITTER or name in but_for) for name in names):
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
    if not replace:  # Before the lock, which would litter a stranger's folder.
        require_empty(out, but_for=_half_moved(out))
    with exclusive(out):
        unfinished = _half_moved(out)
        if not replace:
            require_empty(out, but_for=unfinished)
        for name in (*unfinished, MOVING, WORK):
            remove(out / name)
        work = out / WORK
        work.mkdir()
        try:
            yield work
            _move_in(work, out)
        finally:
            remove(work)


def _half_moved(out: Path) -> list[str]:
    """The part of its results that an interrupted command left in `out`."""
    if not (out / MOVING).exists():
        return []
    listed = set(read_json(out / MOVING))
    return [entry.name for entry in out.iterdir() if _listed_as(entry) in listed]


def _listed_as(entry: Path) -> str:
    """Plain ASCII, since a file's name need not be valid in any encoding."""
    return ascii(entry.name)


def _move_in(work: Path, out: Path) -> None:
    entries = sorted(entry for entry in work.iterdir() if entry.name != LOCK)
    write_json(out / MOVING, [_listed_as(entry) for entry in entries])
    for entry in entries:
        remove(out / entry.name)
        entry.rename(out / entry.name)
    (out / MOVING).unlink()
