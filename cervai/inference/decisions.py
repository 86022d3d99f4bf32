"""What people decided about a folder of results: a log that only grows. See docs/review.md."""

import hashlib
import json
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from filelock import FileLock

from cervai.errors import InputError
from cervai.files import flush_to_disk
from cervai.inference.catalogue import Catalogue, Entry, Found, Picture
from cervai.inference.cell_table import CellTable
from cervai.inference.screened import Screened, now

FORMAT = 1
LABELLED, NOT_A_CELL, UNSURE, CLEARED = "labelled", "not a cell", "unsure", "cleared"
ABNORMAL = "abnormal"  # The grade, where the model has none of its own.
BLOCK, BLOCKS = 2**20, 32  # So much of a large file tells it from another.

Point = tuple[int, int]


@dataclass(frozen=True, slots=True)
class Decision:
    """About one place of an image, whose file had this `stamp` and `content` at the time.

    `label` is empty unless the `answer` is `LABELLED`. `action` names its `line` of the log.
    """

    answer: str
    label: str
    kept_apart: bool
    who: str
    when: str
    model: str
    action: str
    line: int
    stamp: list[int]
    content: str


@dataclass(frozen=True)
class SignOff:
    """Of that `version` of a `slide`. An empty `grade` withdraws it."""

    slide: str
    grade: str
    note: str
    version: str
    who: str
    when: str
    model: str
    action: str
    line: int


def content_of(picture: Picture) -> str:
    """The checksum of its file as it is now."""
    return checksum_of(picture.path, picture.stamp[0], picture.path.stat().st_mtime_ns)


@lru_cache(maxsize=4096)
def checksum_of(path: Path, size: int, _changed: int) -> str:
    """It outlasts copying the file, but not scanning the slide again."""
    digest = hashlib.sha256(str(size).encode())
    with path.open("rb") as file:
        length = file.seek(0, os.SEEK_END)
        for start in range(0, length, max(BLOCK, length // BLOCKS)):
            file.seek(start)
            digest.update(file.read(BLOCK))
    return digest.hexdigest()[:32]


def _shows_the_same(decision: Decision, picture: Picture) -> bool:
    return decision.stamp == picture.stamp or decision.content == picture.content


class Decisions:
    """Any number of processes may read and add. Threads that share one must take turns.

    `revision` counts the lines that were read, and `touched` names the images in them.
    """

    def __init__(self, results: Screened) -> None:
        self.results, self.path = results, results.log_path
        self._forget()
        self.refresh()

    def _forget(self) -> None:
        self.revision = 0
        self.touched: set[str] = set()
        self._end = 0
        self._actions: set[str] = set()
        self._undone: set[str] = set()
        self._cells: dict[str, dict[Point, list[Decision]]] = defaultdict(lambda: defaultdict(list))
        self._sign_offs: dict[str, list[SignOff]] = defaultdict(list)
        self._signed_as: dict[str, set[str]] = defaultdict(set)  # Slides' names, by image.

    def __contains__(self, action: str) -> bool:
        return action in self._actions

    def refresh(self) -> None:
        """Read what was added. A last line without its end was never reported as saved."""
        size = self.path.stat().st_size if self.path.exists() else 0
        if size < self._end:  # It was restored from a copy.
            self._forget()
        if size == self._end:
            return
        with self.path.open("rb") as file:
            file.seek(self._end)
            for line in file:
                if line.endswith(b"\n"):
                    self._read(line)
                    self._end, self.revision = self._end + len(line), self.revision + 1

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Within it, nobody else adds a line, and all lines are known."""
        with FileLock(self.path.with_suffix(".lock")):
            self.refresh()
            yield

    def add(self, action: str, who: str, **what: Any) -> None:
        """On disk when it returns. The caller is `locked`. An `action` sent again is passed over.

        `what` is `images` with `cells`, or `sign_off`, or `undoes`.
        """
        if action in self:
            return
        model = self.results.origin.identity
        record = {"format": FORMAT, "action": action, "who": who, "when": now(), "model": model}
        line = json.dumps(record | what, allow_nan=False).encode() + b"\n"
        try:
            with self.path.open("ab") as file:
                file.truncate(self._end)  # What a killed writer left of its line.
                file.write(line)
            flush_to_disk(self.path)
        except OSError:
            if self.path.exists():  # Or what was reported as lost might count after all.
                os.truncate(self.path, self._end)
            raise
        self.refresh()

    def of(self, picture: Picture) -> dict[Point, Decision]:
        """Those that stand. Any about an earlier scan under the same name do not."""
        latest = self._latest(picture.name).items()
        return {point: each for point, each in latest if _shows_the_same(each, picture)}

    def at(self, picture: Picture, point: Point) -> Decision | None:
        latest = self._last(self._cells.get(picture.name, {}).get(point, []))
        stands = latest and latest.answer != CLEARED and _shows_the_same(latest, picture)
        return latest if stands else None

    def outdated(self, picture: Picture) -> int:
        return len(self._latest(picture.name)) - len(self.of(picture))

    def sign_off(self, entry: Entry) -> SignOff | None:
        """The latest, even if it is of another version."""
        latest = self._last(self._sign_offs.get(entry.name, []))
        return latest if latest and latest.grade else None

    def is_signed(self, entry: Entry, catalogue: Catalogue) -> bool:
        return self.sign_off(entry) is not None and not self.lapsed(entry, catalogue)

    def lapsed(self, entry: Entry, catalogue: Catalogue) -> str:
        """Why the sign-offs of this slide, or of any of its images, no longer hold."""
        notes = [
            f"it has images of {each.slide}, which {each.who} signed off as {each.grade}"
            for each in self._regrouped(entry)
        ]
        if signed := self.sign_off(entry):
            since = f"since {signed.who} signed it off as {signed.grade}"
            if notes or signed.version != entry.version:
                notes.append(f"it has changed {since}")
            elif self._is_contradicted(signed, entry, catalogue):
                notes.append(f"a cell was decided as abnormal {since}")
        return "; ".join(notes)

    def _is_contradicted(self, signed: SignOff, entry: Entry, catalogue: Catalogue) -> bool:
        scheme = catalogue.scheme
        if signed.grade in (ABNORMAL, *scheme.abnormal_grades):
            return False
        cells = (cell for image in entry.images for cell in self._latest(image).values())
        return any(cell.line > signed.line and cell.label in scheme.abnormal for cell in cells)

    def _regrouped(self, entry: Entry) -> list[SignOff]:
        """Of its images under other slides' names, unless it was signed as it is since then."""
        names = {name for image in entry.images for name in self._signed_as.get(image, ())}
        own = self._last(self._sign_offs.get(entry.name, []))
        settled = own.line if own and own.grade and own.version == entry.version else -1
        others = (self._last(self._sign_offs[name]) for name in sorted(names - {entry.name}))
        return [each for each in others if each and each.grade and each.line > settled]

    @property
    def has_sign_offs(self) -> bool:
        """Even if all were withdrawn."""
        return bool(self._sign_offs)

    def _latest(self, image: str) -> dict[Point, Decision]:
        latest = ((point, self._last(each)) for point, each in self._cells.get(image, {}).items())
        return {point: each for point, each in latest if each and each.answer != CLEARED}

    def _last(self, history: list[Any]) -> Any:
        return next((each for each in reversed(history) if each.action not in self._undone), None)

    def _read(self, line: bytes) -> None:
        try:
            record = json.loads(line)
            if record["format"] <= FORMAT:
                return self._apply(record)
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"Line {self.revision + 1} of {self.path} is damaged ({error}). "
                "Restore the file from a copy, or delete that line."
            ) from error
        raise InputError(f"A later cervai wrote {self.path}. Upgrade cervai.")

    def _apply(self, record: Mapping[str, Any]) -> None:
        author = {name: record[name] for name in ("who", "when", "model", "action")}
        author["line"] = self.revision
        for cell in record.get("cells", ()):
            said = {name: cell[name] for name in ("answer", "label", "kept_apart")}
            decision = Decision(**said, **author, **record["images"][cell["image"]])
            self._cells[cell["image"]][cell["x"], cell["y"]].append(decision)
        if signed := record.get("sign_off"):
            said = {name: signed[name] for name in ("slide", "grade", "note", "version")}
            self._sign_offs[signed["slide"]].append(SignOff(**said, **author))
            for image in signed.get("images", ()):
                self._signed_as[image].add(signed["slide"])
        if undone := record.get("undoes"):
            self._undone.add(undone)
        self._actions.add(record["action"])
        self.touched.update(record.get("images", ()))


def standing(found: Found, decisions: Decisions) -> dict[tuple[str, int, int], Decision]:
    """An entry's decisions, by image and place."""
    return {
        (name, *point): decision
        for name, picture in found.pictures.items()
        if name in decisions.touched
        for point, decision in decisions.of(picture).items()
    }


def places_among(rows: pd.DataFrame, keys: list[tuple[str, int, int]]) -> np.ndarray:
    """The row of each image and place, or -1 for a cell that a person added."""
    near = np.flatnonzero(rows["x"].isin({x for _, x, _ in keys}).to_numpy())
    near = near[rows["y"].iloc[near].isin({y for _, _, y in keys}).to_numpy()]
    columns = (rows[name].iloc[near].tolist() for name in ("image", "x", "y"))
    known = dict(zip(zip(*columns, strict=True), near.tolist(), strict=True))
    return np.array([known.get(key, -1) for key in keys], int)


def decided_cells(out: str | os.PathLike[str]) -> CellTable:
    """The cells to which a person gave a class, in a folder from `screen` or `predict`.

    Rows have `image`, `x`, `y` (absent where each cell is a whole image), `slide`, `label`,
    `kept_apart`, `path`, `scene`, `scale` and the model's columns. For a cell that a person added,
    the last of these and the embedding are NaN.
    """
    catalogue = Catalogue.open(Path(out))
    decisions = Decisions(catalogue.results)
    entries = [e for e in catalogue.entries if not decisions.touched.isdisjoint(e.images)]
    parts = [_labelled(found, decisions) for found in catalogue.found(entries, embeddings=True)]
    parts = [part for part in parts if len(part)]
    if not parts:
        raise InputError(f"No cell in {out} has been given a class. Use `cervai review` first.")
    width = max(part.embeddings.shape[1] for part in parts)
    for index, part in enumerate(parts):
        if part.embeddings.shape[1] < width:  # The model found no cell on that slide.
            parts[index] = CellTable(part.rows, np.full((len(part), width), np.nan, np.float32))
    cells = CellTable.joined(parts)
    dropped = ["outline", "nucleus", *["x", "y"] * catalogue.scheme.whole]
    return CellTable(cells.rows.drop(columns=dropped, errors="ignore"), cells.embeddings)


def _labelled(found: Found, decisions: Decisions) -> CellTable:
    labelled = {key: each for key, each in standing(found, decisions).items() if each.label}
    keys, cells = sorted(labelled), found.cells
    places = places_among(cells.rows, keys)
    embeddings = np.full((len(keys), cells.embeddings.shape[1]), np.nan, np.float32)
    embeddings[places >= 0] = cells.embeddings[places[places >= 0]]
    pictures = [found.pictures[image] for image, _, _ in keys]
    rows = pd.DataFrame(keys, columns=["image", "x", "y"]).assign(
        slide=[each.slide for each in pictures],
        label=[labelled[key].label for key in keys],
        kept_apart=[labelled[key].kept_apart for key in keys],
        path=[str(each.path) for each in pictures],
        scene=[each.scene for each in pictures],
        scale=[each.scale for each in pictures],
    )
    own = cells.rows.drop(columns=["image", "slide", "x", "y"]).reindex(places)
    return CellTable(rows.join(own.reset_index(drop=True)), embeddings)
