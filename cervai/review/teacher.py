"""The teaching queue over a whole folder, from a pool of its cells that fits in memory."""

from collections.abc import Callable, Collection
from threading import Lock
from typing import Any

import numpy as np

from cervai.errors import InputError
from cervai.inference.catalogue import Catalogue, Entry, Found, Picture
from cervai.inference.cell_table import CellTable
from cervai.inference.decisions import Decision, places_among
from cervai.inference.teaching import groups_apart, next_cells
from cervai.review.cells import cell_values
from cervai.review.desk import Asked, Desk
from cervai.store import key_of

SEED = 0  # One for every folder and every day: it decides which slides are kept apart.
POOL, MOST_SLIDES, MOST_READ = 60_000, 1000, 3 * 10**6

Key = tuple[str, int, int]


class Teacher:
    def __init__(self, desk: Desk) -> None:
        self._desk, self._lock = desk, Lock()
        self._edition = ""
        self._pool: CellTable | None = None
        self._pictures: dict[str, Picture] = {}
        self._sought: set[Key] = set()

    def ask(self, count: int) -> dict[str, Any]:
        """Without the model's answers, which would sway the person and so flatter the model."""
        desk = self._desk
        with self._lock:
            with desk.current():
                catalogue, edition, decided = desk.catalogue, desk.edition, self._decided()
            if not (catalogue.scheme.abnormal and catalogue.scheme.classes):
                raise InputError("This model calls no cells abnormal, so it cannot be taught.")
            if edition != self._edition:
                self._fill(catalogue)
                self._edition = edition
            self._take_in(catalogue, [key for key, each in decided.items() if each.label])
            chosen = self._choose(decided, catalogue.scheme.abnormal, count)
            with desk.current():
                cells = [self._offer(row, apart) for row, apart in chosen]
                return {"cells": cells, "labels": desk.label_counts()}

    def _decided(self) -> dict[Key, Decision]:
        decisions = self._desk.decisions
        return {
            (name, *point): decision
            for name, picture in self._desk.catalogue.pictures(decisions.touched).items()
            for point, decision in decisions.of(picture).items()
        }

    def _choose(
        self, decided: dict[Key, Decision], abnormal: Collection[str], count: int
    ) -> list[tuple[Any, bool]]:
        if self._pool is None:
            return []
        rows = self._pool.rows
        places = places_among(rows, list(decided)).tolist()
        seen = {p: each for p, each in zip(places, decided.values(), strict=True) if p >= 0}
        labelled = {place: each.label in abnormal for place, each in seen.items() if each.label}
        chosen = next_cells(
            self._pool.embeddings, rows["p_abnormal"], rows["slide"], labelled, seen, count, SEED
        )
        records = rows.iloc[[place for place, _ in chosen]].to_dict("records")
        return list(zip(records, (apart for _, apart in chosen), strict=True))

    def _offer(self, row: dict[str, Any], apart: bool) -> dict[str, Any]:
        desk, picture = self._desk, self._pictures[row["image"]]
        desk.admit([picture])
        values = cell_values(desk.catalogue, desk.decisions, picture, row)
        desk.asked[values["id"]] = Asked(row["prediction"], apart)
        return values | {"prediction": None, "score": None, "shares": {}, "doubt": ""}

    def _fill(self, catalogue: Catalogue) -> None:
        entries = _sample(catalogue.entries)
        self._pool, self._pictures, self._sought = None, {}, set()
        quota = POOL // max(len(entries), 1)
        names = [entry.name for entry in entries]
        apart = dict(zip(names, groups_apart(names, SEED), strict=True))

        def chosen(found: Found) -> np.ndarray:
            # A folder of loose cells has slides of both kinds.
            at_random = apart[found.entry.name] or found.cells.rows["slide"].nunique() > 1
            return _share(found.cells, quota, at_random)

        self._add(catalogue, entries, chosen)

    def _take_in(self, catalogue: Catalogue, labelled: list[Key]) -> None:
        """Cells that were labelled in a gallery teach the queue too."""
        new = [key for key in labelled if key not in self._sought]
        self._sought.update(new)
        if self._pool is not None:
            places = places_among(self._pool.rows, new)
            new = [key for key, place in zip(new, places, strict=True) if place < 0]
        entries = {catalogue.entry_of[name].name: catalogue.entry_of[name] for name, _, _ in new}

        def chosen(found: Found) -> np.ndarray:
            places = places_among(found.cells.rows, new)
            return places[places >= 0]

        self._add(catalogue, list(entries.values()), chosen)

    def _add(
        self, catalogue: Catalogue, entries: list[Entry], chosen: Callable[[Found], np.ndarray]
    ) -> None:
        def kept(found: Found) -> CellTable:
            self._pictures |= found.pictures
            cells = found.cells.take(chosen(found))
            rows = cells.rows.drop(columns=["outline", "nucleus"], errors="ignore")
            return CellTable(rows, cells.embeddings)

        parts, reading = [], map(kept, catalogue.found(entries, embeddings=True))
        for _ in entries:
            with self._desk.current():  # No other slide is in memory beside this one's embeddings.
                self._desk.close_slides()
                parts.append(next(reading))
        if parts := [part for part in parts if len(part)]:
            self._pool = CellTable.joined([self._pool, *parts] if self._pool else parts)


def _sample(entries: list[Entry]) -> list[Entry]:
    """Of a large folder, as many slides as can be read in seconds, drawn by their names."""
    drawn = sorted((e for e in entries if e.row["cells"]), key=lambda entry: key_of(entry.name))
    counts = np.cumsum([entry.row["cells"] for entry in drawn[:MOST_SLIDES]])
    return drawn[: min(int(np.searchsorted(counts, MOST_READ)) + 1, MOST_SLIDES)]


def _share(cells: CellTable, quota: int, at_random: bool) -> np.ndarray:
    """Half are the most suspicious, unless the slide's cells must stay a fair sample."""
    if len(cells) <= quota:
        return np.arange(len(cells))
    drawn = np.random.default_rng(SEED).permutation(len(cells))
    if at_random:
        return drawn[:quota]
    suspicious = np.argsort(-cells.rows["p_abnormal"].to_numpy())[: quota // 2]
    return np.union1d(suspicious, drawn[: quota - len(suspicious)])
