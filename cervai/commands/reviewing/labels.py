"""`labels.csv`: a manifest of the cells to which a person gave a class, and no others."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from cervai.commands.screening.tables import Table
from cervai.data.cutting import MICRONS_PER_INCH
from cervai.errors import InputError
from cervai.files import csv_text, replacing
from cervai.imaging.slides import open_scan
from cervai.inference.catalogue import Catalogue, Picture
from cervai.inference.decisions import UNSURE, Decision, Point
from cervai.store import key_of

LABELS = "labels.csv"
COLUMNS = ["image", "label", "x", "y", "slide", "extracted", "sparse", "kept_apart"]
COLUMNS += ["decided_by", "decided_at", "model", "cut_from"]
CUT_SIDE = 384  # In the model's pixels.

Decided = list[tuple[Picture, dict[Point, Decision]]]


def write_labels(catalogue: Catalogue, decided: Decided) -> None:
    decided = [each for each in decided if any(cell.label for cell in each[1].values())]
    rows = [row for picture, cells in decided for row in _rows(catalogue, picture, cells)]
    table = pd.DataFrame(rows, columns=[*COLUMNS, "finished"])
    finished = table["finished"].astype(bool)
    # A finder must not learn that an undecided cell is background. Either it learns from the
    # finished fields alone or, if those are few, from all marks as sparse ones.
    enough = finished[~table["image"].duplicated()].mean() > 0.5
    table = table.assign(extracted=~finished & enough, sparse=not enough)[COLUMNS]
    unused = ["x", "y", "extracted", "sparse"] * catalogue.scheme.whole
    if (table["cut_from"] == "").all():
        unused.append("cut_from")
        loose = all(picture.slide == picture.name for picture, _ in decided)
        if loose or (catalogue.scheme.whole and table["slide"].is_unique):
            unused.append("slide")  # It would claim that each file is of another person.
    results = catalogue.results
    Table(results.out / LABELS, results.store).write(csv_text(table.drop(columns=unused)))


def _rows(
    catalogue: Catalogue, picture: Picture, cells: dict[Point, Decision]
) -> list[dict[str, Any]]:
    labelled = {point: cells[point] for point in sorted(cells) if cells[point].label}
    if catalogue.scheme.whole or not (picture.is_slide or picture.scene or picture.scale != 1):
        finished = _is_finished(catalogue, picture, cells)
        own = {"image": str(picture.path), "cut_from": "", "finished": finished}
        places = {(x, y): own | {"x": x, "y": y} for x, y in labelled}
    else:
        places = _cut(catalogue, picture, labelled)
    return [
        place
        | {"label": cell.label, "slide": picture.slide, "kept_apart": cell.kept_apart}
        | {"decided_by": cell.who, "decided_at": cell.when, "model": cell.model}
        for point, place in places.items()
        for cell in [labelled[point]]
    ]


def _is_finished(catalogue: Catalogue, picture: Picture, cells: dict[Point, Decision]) -> bool:
    """Whether all that the model found are settled. Screening again may have found others."""
    settled = {point for point, each in cells.items() if each.answer != UNSURE}
    if len(settled) < picture.cells:
        return False
    if catalogue.scheme.whole:
        return True
    found = catalogue.places(picture.name)
    return settled.issuperset(zip(found["x"], found["y"], strict=True))


def _cut(
    catalogue: Catalogue, picture: Picture, cells: dict[Point, Decision]
) -> dict[Point, dict[str, Any]]:
    """A square around each cell, at the model's scale: training reads fields of one scale."""
    full = np.maximum(np.round(np.multiply(picture.size, picture.scale)), 1).astype(int)
    size, places, missing = np.minimum(full, CUT_SIDE), {}, {}
    for point, cell in cells.items():
        centre = np.minimum(np.multiply(point, picture.scale).astype(int), full - 1)
        corner = np.clip(centre - size // 2, 0, full - size)
        name = key_of([picture.name, cell.content, picture.scale, point])
        path = catalogue.results.store.resolve() / "cut" / f"{name}.png"
        x, y = (centre - corner).tolist()
        source = "{} at {}, {}".format(picture.name, *point)
        places[point] = {"image": str(path), "x": x, "y": y, "cut_from": source, "finished": False}
        if not path.exists():
            missing[path] = (*corner.tolist(), *size.tolist())
    # A cell whose image has gone keeps its row, so that training names what it lacks.
    if missing and picture.path.exists():
        _save_squares(picture, missing, catalogue.results.origin.model_microns)
    return places


def _save_squares(picture: Picture, boxes: dict[Path, Any], microns: float | None) -> None:
    stated = {"dpi": (MICRONS_PER_INCH / microns,) * 2} if microns else {}
    try:
        with open_scan(picture.path, picture.scene) as scan:
            for path, (left, top, width, height) in boxes.items():
                square = Image.fromarray(scan.read(left, top, width, height, picture.scale))
                with replacing(path) as scratch:
                    square.save(scratch, "PNG", compress_level=1, **stated)
    except InputError as error:
        raise InputError(f"{picture.path}: {error}") from error
