"""What one call of `screen` was asked for, and its right to the `out` folder."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from filelock import FileLock, Timeout

from cervai.errors import InputError
from cervai.inference.adequacy import Criteria
from cervai.inference.folder import DESCRIPTION
from cervai.inference.model import Model
from cervai.inference.optics import Optics
from cervai.inference.screened import Origin, Screened, write_record
from cervai.outputs import require_empty
from cervai.store import key_of

LOCKS = 4096


@dataclass(frozen=True)
class Job:
    """Nothing in it changes, so threads may share it. Images are named within `root`."""

    model: Model
    root: Path
    results: Screened
    optics: Optics
    tile: int
    criteria: Criteria

    @property
    def grades(self) -> bool:
        return bool(self.model.classifiers or self.model.slide_grader)

    @contextmanager
    def lock(self, kind: str, name: str = "", wait: bool = True) -> Iterator[bool]:
        """Whether it was got. The system frees a lock when its process dies, however it does."""
        # Names share a fixed number of files, since removing a lock's file is never safe.
        number = int(key_of(name), 16) % LOCKS
        lock = FileLock(self.results.store / "locks" / f"{kind}-{number}")
        try:
            lock.acquire(blocking=wait)
        except Timeout:
            yield False
            return
        try:
            yield True
        finally:
            lock.release()

    def require_own_folder(self) -> None:
        """It is empty, or holds results that this call would give too."""
        out = self.results.out
        if out.is_file():
            raise InputError(f"{out} is a file. Give --out a folder.")
        try:
            require_empty(out)
        except InputError:
            # Asked second, since another process may be starting: it writes this file first.
            if not self.results.origin_path.exists():
                raise
        if self.results.origin_path.exists() and (other := self._difference()):
            raise InputError(f"{out} holds results {other}. Give the same again, or another --out.")

    def claim_folder(self) -> None:
        (self.results.store / "locks").mkdir(parents=True, exist_ok=True)
        with self.lock("origin"):
            self.require_own_folder()
            own = self._origin()
            if not self.results.origin_path.exists() or Screened(self.results.out).origin != own:
                write_record(self.results.origin_path, own)

    def _origin(self) -> Origin:
        description = (self.model.folder / DESCRIPTION).read_bytes()
        return Origin(
            images=str(self.root.resolve()),
            model=str(self.model.folder.resolve()),
            model_key=hashlib.sha256(description).hexdigest(),
            identity=self.model.info.identity,
            microns=self.optics.given,
            model_microns=self.optics.trained,
            outline_all=self.model.outline_all,
        )

    def _difference(self) -> str:
        """The model may have been copied, and the images moved."""
        stored, own = Screened(self.results.out).origin, self._origin()
        if stored.model_key != own.model_key:
            return f"of another model, {stored.model}"
        if stored.images != own.images and Path(stored.images).exists():
            return f"for another folder, {stored.images}"
        if stored.outline_all != own.outline_all:
            return f"made with{'' if stored.outline_all else 'out'} --outline-all"
        if replace(stored, images=own.images, model=own.model) != own:
            given = {"--microns": stored.microns, "--model-microns": stored.model_microns}
            return "made with " + " and ".join(
                f"{flag} {value}" if value else f"no {flag}" for flag, value in given.items()
            )
        return ""
