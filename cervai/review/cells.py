"""A slide's cells as the page shows them: a gallery's page, or all within the viewer."""

import math
from functools import lru_cache
from itertools import compress
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image

from cervai.inference.catalogue import Catalogue, Found, Picture, Scheme
from cervai.inference.decisions import Decision, Decisions, Point, places_among, standing
from cervai.store import key_of

ALL, DECIDED, CLASS = "", "decided", "class:"
MOST_OUTLINED = 300
# The first of each name that a cell has is shown.
MEASUREMENTS = (
    ("Nucleus", "nucleus_area_um2", "{:,.0f} µm²"),
    ("Nucleus", "nucleus_area", "{:,.0f} px²"),
    ("Cell", "cell_area_um2", "{:,.0f} µm²"),
    ("Cell", "cell_area", "{:,.0f} px²"),
    ("Nucleus / cell area", "nucleus_share", "{:.2f}"),
    ("Nuclear roundness", "nucleus_roundness", "{:.2f}"),
)

Record = dict[str, Any]


def picture_id(picture: Picture) -> str:
    return _id_of(picture.name, *picture.stamp)


@lru_cache(maxsize=64)
def _id_of(*image: Any) -> str:
    return key_of(image)


def cell_id(picture: Picture, point: Point) -> str:
    return "{}/{}/{}".format(picture_id(picture), *point)


def decision_values(decision: Decision | None) -> Record | None:
    shown = ("answer", "label", "who", "when")
    return decision and {name: getattr(decision, name) for name in shown}  # type: ignore[return-value]


def _prediction(row: Record, scheme: Scheme) -> str | None:
    """A model that only outlines has one class. Only the table's rows have a `slide`."""
    return row.get("prediction", scheme.classes[0]) if "slide" in row else None


def cell_values(
    catalogue: Catalogue, decisions: Decisions, picture: Picture, row: Record
) -> Record:
    """`row` is the cell's in the table, or only the place of one that a person added."""
    scheme, x, y = catalogue.scheme, row["x"], row["y"]
    measurements: dict[str, str] = {}
    for name, column, form in MEASUREMENTS:
        if not math.isnan(row.get(column, math.nan)):
            measurements.setdefault(name, form.format(row[column]))
    return {
        "id": cell_id(picture, (x, y)),
        "picture": picture_id(picture),
        "image": picture.name,
        "x": x,
        "y": y,
        "prediction": _prediction(row, scheme),
        "score": row.get("p_abnormal") if scheme.abnormal else None,
        "shares": {name: row[f"p:{name}"] for name in scheme.classes if f"p:{name}" in row},
        "doubt": row.get("review", ""),
        "measurements": measurements,
        "cut_off": bool(row.get("cut_off")),
        "decision": decision_values(decisions.at(picture, (x, y))),
    }


class SlideView:
    def __init__(self, found: Found, catalogue: Catalogue, decisions: Decisions) -> None:
        self.found, self.rows = found, found.cells.rows
        self._catalogue, self._decisions = catalogue, decisions
        scores = self.rows["p_abnormal"] if "p_abnormal" in self.rows else np.zeros(len(self.rows))
        order = np.argsort(-np.asarray(scores), kind="stable")
        self.tabs = {ALL: order}
        if "prediction" in self.rows:
            for name, places in self._ranks("prediction", order).items():
                self.tabs[CLASS + name] = order[places]
        self._of_image = {name: order[p] for name, p in self._ranks("image", order).items()}
        self._places = self.rows[["x", "y"]].to_numpy(int)

    def _ranks(self, column: str, order: np.ndarray) -> dict[Any, Any]:
        return self.rows[[column]].iloc[order].groupby(column).indices

    def page(self, tab: str, offset: int, count: int) -> Record:
        """From the most suspicious down. Decided cells go from the worst class down."""
        if tab != DECIDED:
            places = self.tabs.get(tab, np.empty(0, int))
            cells = [self._values(row) for row in self._records(places[offset : offset + count])]
            return {"total": len(places), "cells": cells}
        decided, classes = standing(self.found, self._decisions), self._catalogue.scheme.classes
        ranks = {name: rank for rank, name in enumerate(classes)}
        keys = sorted(decided, key=lambda key: (-ranks.get(decided[key].label, -1), key))
        rows = self._rows_at(keys[offset : offset + count])
        return {"total": len(keys), "cells": [self._values(row) for row in rows]}

    def within(self, picture: Picture, left: int, top: int, right: int, bottom: int) -> Record:
        """The most suspicious of the cells in a box, and those that were added, with outlines."""
        places = self._of_image.get(picture.name, np.empty(0, int))
        points = self._places[places]
        places = places[((points >= (left, top)) & (points <= (right, bottom))).all(axis=1)]
        decided = [
            (picture.name, x, y)
            for x, y in self._decisions.of(picture)
            if left <= x <= right and top <= y <= bottom
        ]
        # Among them are any that the model found only before the image was screened again.
        added = list(compress(decided, places_among(self.rows, decided) < 0))
        rows = [*self._records(places[:MOST_OUTLINED]), *self._rows_at(added[:MOST_OUTLINED])]
        out = self._catalogue.results.out
        cells = [self._values(row) | {"shapes": _shapes(row, picture, out)} for row in rows]
        return {"total": len(places) + len(added), "cells": cells}

    def predictions(self, keys: list[tuple[str, int, int]]) -> dict[Any, str | None]:
        """The model's class at each place, or None where it found no cell."""
        rows, scheme = self._rows_at(keys), self._catalogue.scheme
        return {key: _prediction(row, scheme) for key, row in zip(keys, rows, strict=True)}

    def unchecked_abnormal(self, decided: list[tuple[str, int, int]]) -> int:
        """How many cells the model calls abnormal that are not among those."""
        tabs = (self.tabs.get(CLASS + name, ()) for name in self._catalogue.scheme.abnormal)
        checked = places_among(self.rows, decided)
        return sum(int((~np.isin(places, checked)).sum()) for places in tabs)

    def _rows_at(self, keys: list[tuple[str, int, int]]) -> list[Record]:
        places = places_among(self.rows, keys)
        found = iter(self._records(places[places >= 0]))
        return [
            next(found) if place >= 0 else {"image": image, "x": x, "y": y}
            for place, (image, x, y) in zip(places, keys, strict=True)
        ]

    def _records(self, places: np.ndarray) -> list[Any]:
        return self.rows.iloc[places].to_dict("records")

    def _values(self, row: Record) -> Record:
        return cell_values(self._catalogue, self._decisions, self.found.pictures[row["image"]], row)


def _shapes(row: Record, picture: Picture, out: Path) -> list[Any]:
    """The corners of the cell's outline and its nucleus's, as far as the model drew them."""
    shapes = [row.get("outline"), row.get("nucleus")]
    if picture.mask and (out / picture.mask).exists():
        with Image.open(out / picture.mask) as file:
            mask = np.asarray(file)
        regions = ((mask >= region).astype(np.uint8) for region in (1, 2))
        traced = (cv2.findContours(r, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE) for r in regions)
        shapes = [each[:, 0] + 0.5 for contours, _ in traced for each in contours]
    drawn = (each for each in shapes if each is not None and len(each) > 2)
    return [each.astype(float).round(1).tolist() for each in drawn]
