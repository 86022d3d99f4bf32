"""What the server holds of a folder: its worklist, its decisions, and the slides that are open."""

import getpass
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import lru_cache
from pathlib import Path
from threading import RLock
from typing import Any, NamedTuple

from cervai.errors import InputError
from cervai.inference.catalogue import Catalogue, Entry, Picture, catalogue_path
from cervai.inference.decisions import ABNORMAL, Decisions, Point
from cervai.inference.screened import Screened
from cervai.review.cells import SlideView, decision_values, picture_id
from cervai.store import key_of

OPEN_SLIDES = 2
CHANGED = "This slide has been screened again, or is off the worklist. Go back to the worklist."


class Asked(NamedTuple):
    """A cell that the teaching queue has offered."""

    prediction: str
    kept_apart: bool


def edition_of(out: Path) -> str:
    """It changes whenever `screen` writes the worklist."""
    status = catalogue_path(Screened(out)).stat()
    return f"{status.st_mtime_ns} {status.st_size}"


class Desk:
    """All but `picture` is used within `current`."""

    def __init__(self, out: Path) -> None:
        self.out, self._lock = out, RLock()
        self.asked: dict[str, Asked] = {}  # By the cell's id.
        self._pictures: dict[str, Picture] = {}
        self._open()
        self.decisions = Decisions(self.catalogue.results)

    def _open(self) -> None:
        edition = edition_of(self.out)
        self.catalogue, self.edition = Catalogue.open(self.out), edition
        self._entries = {key_of(entry.name): entry for entry in self.catalogue.entries}
        self._views = lru_cache(OPEN_SLIDES)(self._load)

    @contextmanager
    def current(self) -> Iterator[None]:
        """For one thread at a time, with what other processes have written since."""
        with self._lock:
            if edition_of(self.out) != self.edition:
                self._open()
            self.decisions.refresh()
            yield

    @property
    def grades(self) -> list[str]:
        """That a slide can be signed off with."""
        own = self.catalogue.scheme.grades or ["normal", ABNORMAL]
        return list(dict.fromkeys([*own, "inadequate"]))

    def about(self) -> dict[str, Any]:
        return asdict(self.catalogue.scheme) | {
            "grades": self.grades,
            "folder": self.out.name,
            "model": self.catalogue.results.origin.identity,
            "who": _login(),
        }

    def entry(self, slide: str) -> Entry:
        if slide not in self._entries:
            raise InputError(CHANGED)
        return self._entries[slide]

    def view(self, entry: Entry) -> SlideView:
        return self._views(key_of(entry.name))

    def view_of(self, picture: Picture) -> SlideView:
        self.require_current([picture])
        return self.view(self.catalogue.entry_of[picture.name])

    def _load(self, slide: str) -> SlideView:
        [found] = self.catalogue.found([self.entry(slide)])
        self.admit(found.pictures.values())
        return SlideView(found, self.catalogue, self.decisions)

    def close_slides(self) -> None:
        self._views.cache_clear()

    def admit(self, pictures: Iterable[Picture]) -> None:
        """Only these can be asked for."""
        self._pictures |= {picture_id(each): each for each in pictures}

    def picture(self, picture: str) -> Picture:
        if picture not in self._pictures:
            raise InputError(CHANGED)
        return self._pictures[picture]

    def require_current(self, pictures: Iterable[Picture]) -> None:
        stamps = {each.name: each.stamp for each in pictures}
        if stamps != {name: each.stamp for name, each in self.catalogue.pictures(stamps).items()}:
            self.close_slides()
            raise InputError(CHANGED)

    def place(self, cell: str) -> tuple[Picture, Point]:
        """Of a cell's id."""
        picture, x, y = cell.split("/")
        return self.picture(picture), (int(x), int(y))

    def decisions_of(self, cells: Iterable[str]) -> dict[str, Any]:
        return {cell: decision_values(self.decisions.at(*self.place(cell))) for cell in cells}

    def decided(self, entry: Entry) -> list[Picture]:
        """Those of its images that have ever had a decision."""
        names = [name for name in entry.images if name in self.decisions.touched]
        return list(self.catalogue.pictures(names).values()) if names else []

    def label_counts(self) -> dict[str, Any]:
        pictures = self.catalogue.pictures(self.decisions.touched).values()
        cells = [(p, c) for p in pictures for c in self.decisions.of(p).values() if c.label]
        return {
            "total": len(cells),
            "classes": Counter(cell.label for _, cell in cells),
            "apart": sum(cell.kept_apart for _, cell in cells),
            "slides": len({picture.slide for picture, _ in cells}),
        }


def _login() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name. The page then asks.
        return ""
