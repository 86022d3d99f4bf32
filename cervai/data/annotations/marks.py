"""The labelled cells that a QuPath export marks in one image."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import shapely
from scipy.spatial import KDTree

from cervai.data.annotations.confirmation import HOW_TO_CONFIRM
from cervai.data.annotations.qupath import Marks, read_marks
from cervai.errors import InputError
from cervai.imaging.extractor import extract_cells
from cervai.imaging.reading import orientation_of
from cervai.imaging.slides import Scan, open_scan
from cervai.imaging.tiling import tiles_of

SEARCHED = 2048
SAME_CELL = 15
# A brush leaves specks of a few square pixels beside what it drew.
SPECK = 16
COLUMNS = ["x", "y", "label", "extracted"]

Cell = tuple[float, float, str, bool]
Region = tuple[shapely.Geometry, str]


@dataclass(frozen=True)
class MarkedCells:
    """In pixels of the upright image.

    `unlabelled` has the x and y of the detected cells that no one labelled, and `unconfirmed`
    counts the model's own. `unused` says which other objects give no row.
    """

    file: Path
    rows: pd.DataFrame
    unlabelled: np.ndarray
    unconfirmed: int
    unused: list[str]

    @property
    def why_empty(self) -> str:
        if self.unconfirmed:
            return f"in {self.file.name}, {passed_over(self.unconfirmed)}"
        return f"{self.file.name} classifies no cell. Give its objects classes."


def passed_over(unconfirmed: int) -> str:
    return (
        f"{unconfirmed:,} of a model's own detections are passed over, as no one changed or "
        f"confirmed them. {HOW_TO_CONFIRM}"
    )


def marked_cells(image: Path, files: Sequence[Path], crop: int, scene: int = 0) -> MarkedCells:
    """A row for each point, each shape of a cell's size, and each cell found in a larger one.

    Errors leave the image's name to the caller.
    """
    file, marks = _edited(files)
    marks = marks.upright(orientation_of(image))
    cells: list[Cell] = [(x, y, label, False) for x, y, label in marks.points]
    small, wide = _by_size(marks.regions, 2 * crop)
    centres, overruled = _centres(small, marks)
    cells += centres
    unused = marks.unused + overruled
    unlabelled = _apart(np.reshape(marks.unconfirmed + marks.unclassified, (-1, 2)), cells)
    if wide:
        with open_scan(image, scene) as scan:
            found = list(_extracted(scan, Marks(regions=wide)))
        new = set(map(tuple, _apart(_places(found), cells).tolist()))
        cells += [cell for cell in found if cell[:2] in new]
        unused += _empty(wide, cells)
    rows = pd.DataFrame(cells, columns=COLUMNS).round().astype({"x": int, "y": int})
    rows = rows.drop_duplicates(["x", "y", "label"]).astype({"extracted": bool})
    if len(twice := rows[rows.duplicated(["x", "y"])]):
        x, y = twice.iloc[0][["x", "y"]]
        raise InputError(f"{file} gives the cell at ({x}, {y}) two classes. Keep one.")
    return MarkedCells(file, rows, unlabelled, len(marks.unconfirmed), unused)


def _edited(files: Sequence[Path]) -> tuple[Path, Marks]:
    """A person's export replaces the file from `screen`, which often still lies beside it."""
    read = {}
    for file in files:
        try:
            read[file] = read_marks(file)
        except InputError as error:
            raise InputError(f"{file}: {error}") from error
    edited = [file for file, marks in read.items() if marks.points or marks.regions or marks.unused]
    if len(edited) > 1:
        raise InputError(f"both {edited[0]} and {edited[1]} mark it. Keep one.")
    file = next(iter(edited), files[0])
    return file, read[file]


def _by_size(regions: list[Region], widest: int) -> tuple[list[Region], list[Region]]:
    """Shapes around one cell, and wider ones. Each part of a merged annotation is a shape."""
    small: list[Region] = []
    wide: list[Region] = []
    for region, label in regions:
        parts = [part for part in shapely.get_parts(region) if part.area > SPECK] or [region]
        bounds = shapely.bounds(parts)
        # A small part beside a wide one may be a cell, or only a scrap of the region.
        kind = wide if (bounds[:, 2:] - bounds[:, :2]).max() > widest else small
        kind.extend((part, label) for part in parts)
    return small, wide


def _centres(shapes: list[Region], marks: Marks) -> tuple[list[Cell], list[str]]:
    """A cell for each shape without a point inside, and the shapes that points contradict."""
    points = shapely.STRtree([shapely.Point(x, y) for x, y, _ in marks.points])
    cells: list[Cell] = []
    overruled = []
    for shape, label in shapes:
        inside = {marks.points[index][2] for index in points.query(shape, "contains")}
        if not inside:
            cells.append((shape.centroid.x, shape.centroid.y, label, False))
        elif label not in inside:
            overruled.append(
                f"the {label} shape {_at(shape)} gives no cell, as the mark inside it says "
                f"{min(inside)}. Keep one of them."
            )
    return cells, overruled


def _empty(regions: list[Region], cells: list[Cell]) -> list[str]:
    places = shapely.STRtree(shapely.points(_places(cells)))
    return [
        f"no cell is found in the {label} region {_at(region)}. Mark its cells as points."
        for region, label in regions
        if not len(places.query(region, "intersects"))
    ]


def _at(shape: shapely.Geometry) -> str:
    return f"at ({shape.centroid.x:.0f}, {shape.centroid.y:.0f})"


def _places(cells: list[Cell]) -> np.ndarray:
    return np.reshape([cell[:2] for cell in cells], (-1, 2)).astype(float)


def _apart(places: np.ndarray, cells: list[Cell]) -> np.ndarray:
    """The places at which there is none of these cells."""
    return places[KDTree(_places(cells)).query(places)[0] > SAME_CELL]


def _extracted(scan: Scan, marks: Marks) -> Iterator[Cell]:
    regions = shapely.STRtree([region for region, _ in marks.regions])
    for tile in tiles_of(*scan.size, SEARCHED):
        if len(regions.query(shapely.box(*tile), "intersects")):
            found = extract_cells(scan.read(*tile.window))
            places = np.reshape([(c.x + tile.left, c.y + tile.top) for c in found], (-1, 2))
            for (x, y), label in zip(places.tolist(), marks.label_at(places), strict=True):
                if label:
                    yield x, y, label, True
