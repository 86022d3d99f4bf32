"""From the shapes in one image to its labelled cells, whichever tool drew them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import scipy
import shapely

from cervai.data.annotations import aperio, qupath
from cervai.data.annotations.confirmation import HOW_TO_CONFIRM
from cervai.data.annotations.nuclei import class_in, is_nucleus, with_nuclei
from cervai.data.annotations.shapes import Marks, Shape, label_at
from cervai.data.labels import is_known_class, meaning
from cervai.errors import InputError
from cervai.imaging.extractor import extract_cells
from cervai.imaging.reading import orientation_of
from cervai.imaging.slides import Scan, open_scan
from cervai.imaging.tiling import tiles_of

SEARCHED = 2048
SAME_CELL = 15
# Shapes that were drawn twice have their marks this close.
SAME_PLACE = 2
# A brush leaves specks of a few square pixels beside what it drew.
SPECK = 16
COLUMNS = ["x", "y", "label", "extracted"]

Cell = tuple[float, float, str, bool]


@dataclass(frozen=True)
class MarkedCells:
    """In pixels of the upright image.

    `unlabelled` has the x and y of the detected cells that no one labelled, and `unconfirmed`
    counts the model's own. `unused` says which other objects give no row. `shapes` are the cells
    that a person drew, with their outlines or boxes.
    """

    file: Path
    rows: pd.DataFrame
    unlabelled: np.ndarray
    unconfirmed: int
    unused: list[str]
    shapes: list[Shape]

    @property
    def why_empty(self) -> str:
        if self.unconfirmed:
            return f"in {self.file.name}, {passed_over(self.unconfirmed)}"
        if self.unused:
            return f"{self.file.name} gives no cell: {self.unused[0]}"
        return f"{self.file.name} classifies no cell. Give its objects classes."


def passed_over(unconfirmed: int) -> str:
    return (
        f"{unconfirmed:,} of a model's own detections are passed over, as no one changed or "
        f"confirmed them. {HOW_TO_CONFIRM}"
    )


def marked_cells(
    image: Path, files: Sequence[Path], crop: int, scene: int = 0, classless: bool = False
) -> MarkedCells:
    """The cells in QuPath's or ImageScope's files. Errors leave the image's name to the caller."""
    file, marks = _edited(files, classless)
    # These viewers ignore EXIF, so their places are in the pixels as the file stores them.
    if (orientation := orientation_of(image)).turns:
        marks = marks.moved(orientation.to_upright)
    return cells_of(image, file, marks, crop, scene)


def cells_of(image: Path, file: Path, marks: Marks, crop: int, scene: int = 0) -> MarkedCells:
    """A row for each point, each shape around one cell, and each cell found in a region."""
    small, wide = _by_size(marks.shapes, 2 * crop)
    joined, strays = _joined(small, wide)
    drawn, overruled = _without_marked(joined)
    cells: list[Cell] = [(*shape.mark, shape.label, False) for shape in drawn]
    unused = marks.unused + overruled
    unused += [f"it is unclear which cell {each} belongs to. Give it a class." for each in strays]
    others = marks.unconfirmed + marks.unclassified + [stray.mark for stray in strays]
    unlabelled = _apart(np.reshape(others, (-1, 2)), cells)
    if wide:
        with open_scan(image, scene) as scan:
            found = list(_extracted(scan, wide))
        places = _apart(_places(found), cells)
        # A cell that has its own shape never takes the class of the region around it.
        owners = label_at([shape for shape in drawn if not shape.point], places)
        new = {(x, y) for (x, y), owner in zip(places.tolist(), owners, strict=True) if not owner}
        cells += [cell for cell in found if cell[:2] in new]
        unused += _empty(wide, cells)
    return MarkedCells(file, _rows(cells, file), unlabelled, len(marks.unconfirmed), unused, drawn)


def _rows(cells: list[Cell], file: Path) -> pd.DataFrame:
    rounded = [(round(x), round(y), label, extracted) for x, y, label, extracted in cells]
    for first, second in sorted(scipy.spatial.KDTree(_places(cells)).query_pairs(SAME_PLACE)):
        x, y, label, _ = rounded[first]
        if meaning(label) != meaning(rounded[second][2]):
            raise InputError(f"{file} gives the cell at ({x}, {y}) two classes. Keep one.")
    rows = pd.DataFrame(rounded, columns=COLUMNS).astype({"x": int, "y": int, "extracted": bool})
    return rows.drop_duplicates(["x", "y"])


def _edited(files: Sequence[Path], classless: bool) -> tuple[Path, Marks]:
    """A person's export replaces the file from `screen`, which often still lies beside it."""
    read = {}
    for file in files:
        try:
            is_xml = file.suffix.lower() == ".xml"
            read[file] = aperio.read_marks(file) if is_xml else qupath.read_marks(file, classless)
        except InputError as error:
            raise InputError(f"{file}: {error}") from error
    edited = [file for file, marks in read.items() if marks.shapes or marks.unused]
    if len(edited) > 1:
        raise InputError(f"both {edited[0]} and {edited[1]} mark it. Keep one.")
    file = next(iter(edited), files[0])
    return file, read[file]


def _by_size(shapes: list[Shape], widest: int) -> tuple[list[Shape], list[Shape]]:
    """Shapes around one cell, and regions. Each part of a merged annotation is a shape."""
    small: list[Shape] = []
    wide: list[Shape] = []
    for shape in shapes:
        if shape.point or shape.holds != "unknown":
            (wide if shape.holds == "several" else small).append(shape)
            continue
        parts = [part for part in shapely.get_parts(shape.geometry) if part.area > SPECK]
        bounds = shapely.bounds(parts := parts or [shape.geometry])
        # A small part beside a wide one may be a cell, or only a scrap of the region.
        if (bounds[:, 2:] - bounds[:, :2]).max() > widest:
            wide += [replace(shape, geometry=part, holds="several") for part in parts]
        else:
            small += [replace(shape, geometry=part) for part in parts]
    return small, wide


def _joined(shapes: list[Shape], regions: list[Shape]) -> tuple[list[Shape], list[Shape]]:
    """One shape for each cell, and the nuclei that nothing gives a class."""
    cells, lone = with_nuclei(shapes)
    places = np.array([nucleus.mark for nucleus in lone])
    outlined = [cell for cell in cells if not cell.point] + regions
    # Unless nuclei are drawn as parts of cells, `nucleus` is as good a class as any.
    are_parts = bool(lone) and any([*label_at(outlined, places), *(c.nucleus for c in outlined)])
    strays = []
    for nucleus, region in zip(lone, label_at(regions, places), strict=True):
        if class_in(nucleus.label) or not are_parts:
            cells.append(nucleus)
        elif region:
            cells.append(replace(nucleus, label=region))
        else:
            strays.append(nucleus)
    return cells, strays


def _is_pinpointed(shape: Shape) -> bool:
    """A point, or a graded nucleus that no cell of its class took as its own."""
    if shape.point or shape.nucleus:
        return bool(shape.point)
    return is_nucleus(shape.label) and is_known_class(class_in(shape.label))


def _without_marked(shapes: list[Shape]) -> tuple[list[Shape], list[str]]:
    """The points and the shapes without one inside, and the shapes that points contradict."""
    points = [shape for shape in shapes if _is_pinpointed(shape)]
    tree = shapely.STRtree([shapely.Point(each.mark) for each in points])
    cells, overruled = list(points), []
    for shape in (shape for shape in shapes if not _is_pinpointed(shape)):
        marked = tree.query(shape.nucleus or shape.geometry, "contains") if points else ()
        inside = {points[index].label for index in marked}
        if not inside:
            cells.append(shape)
        elif shape.label not in inside and class_in(shape.label):
            overruled.append(
                f"{shape} gives no cell, as the mark inside it says {min(inside)}. "
                "Keep one of them."
            )
    return cells, overruled


def _empty(regions: list[Shape], cells: list[Cell]) -> list[str]:
    places = shapely.STRtree(shapely.points(_places(cells)))
    return [
        f"no cell is found in {region}. Mark its cells as points."
        for region in regions
        if not len(places.query(region.geometry, "intersects"))
    ]


def _places(cells: list[Cell]) -> np.ndarray:
    return np.reshape([cell[:2] for cell in cells], (-1, 2)).astype(float)


def _apart(places: np.ndarray, cells: list[Cell]) -> np.ndarray:
    """The places at which there is none of these cells."""
    return places[scipy.spatial.KDTree(_places(cells)).query(places)[0] > SAME_CELL]


def _extracted(scan: Scan, regions: list[Shape]) -> Iterator[Cell]:
    tree = shapely.STRtree([region.geometry for region in regions])
    for tile in tiles_of(*scan.size, SEARCHED):
        if len(tree.query(shapely.box(*tile), "intersects")):
            found = extract_cells(scan.read(*tile.window))
            places = np.reshape([(c.x + tile.left, c.y + tile.top) for c in found], (-1, 2))
            for (x, y), label in zip(places.tolist(), label_at(regions, places), strict=True):
                if label:
                    yield x, y, label, True
