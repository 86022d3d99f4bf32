"""Cropped cells that were outlined in labelme: the polygons are each image's mask."""

from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Any

import numpy as np
import pandas as pd
import shapely

from cervai.data.annotations import labelme
from cervai.data.annotations.drawings import Drawing
from cervai.data.annotations.exports import fitted, frame_of
from cervai.data.annotations.nuclei import class_in, with_nuclei
from cervai.data.annotations.shapes import Shape
from cervai.data.grouping.clues import OWN_LABEL
from cervai.data.labels import is_known_class, meaning
from cervai.data.left_out import LeftOut
from cervai.data.readers import folders
from cervai.data.readers.common import Source
from cervai.data.readers.exported import Placed, name_of
from cervai.data.table import SampleTable
from cervai.errors import InputError

NAME = "labelme outlines"
# A cropped cell spans at least this share of its image, and one in a field far less.
SPAN = 0.4
CYTOPLASM, NUCLEUS = 1, 2


class OutlinedTable(SampleTable):
    """Its masks are labelme's files."""

    def mask_codes(self, row: Mapping[Any, Any], shape: tuple[int, ...]) -> np.ndarray:
        if not row["mask"].lower().endswith(".json"):
            return super().mask_codes(row, shape)
        drawing = labelme.read_drawing(self.root / row["mask"], row["image"])
        cells, lone = _outlines(fitted(drawing, frame_of(self.root / row["image"])))
        nuclei = [cell.nucleus for cell in cells] + [nucleus.geometry for nucleus in lone]
        y, x = np.indices(shape[:2]) + 0.5
        codes = np.zeros(shape[:2], np.int32)
        for code, areas in ((CYTOPLASM, [cell.geometry for cell in cells]), (NUCLEUS, nuclei)):
            codes[shapely.intersects_xy(shapely.union_all(areas), x, y)] = code
        return codes


def _is_outline(shape: Shape) -> bool:
    return not (shape.point or shape.is_box)


def _outlines(drawing: Drawing) -> tuple[list[Shape], list[Shape]]:
    return with_nuclei(list(filter(_is_outline, drawing.marks.shapes)))


def _is_crop(drawing: Drawing) -> bool:
    cells, _ = _outlines(drawing)
    if len(cells) != 1 or drawing.size is None:
        return False
    if not class_in(cells[0].label):  # Its class can only be its image's.
        return True
    left, top, right, bottom = cells[0].geometry.bounds
    return max(right - left, bottom - top) >= SPAN * max(drawing.size)


def read(source: Source, placed: Placed) -> SampleTable | None:
    """None unless most of the images that have shapes are one cell."""
    drawings = [drawing for drawing in placed.drawings if drawing.marks.shapes]
    if 2 * sum(map(_is_crop, drawings)) <= len(drawings):
        return None
    own: dict[str, Drawing] = {}
    for drawing in drawings:
        if (first := own.setdefault(drawing.image, drawing)) is not drawing:
            raise InputError(f"Both {first.file} and {drawing.file} outline a cell. Keep one.")
    table = _classified(source, own)
    masks = {
        image: name_of(drawing.file.absolute(), source.root.absolute())
        for image, drawing in own.items()
        if any(map(_is_outline, drawing.marks.shapes))
    }
    # The polygons are laid on the upright image, so the survey need not find which way they lie.
    rows = table.rows.assign(
        mask=[masks.get(n, "") for n in table.rows["image"]], mask_turned=False
    )
    unused = [
        LeftOut(name_of(drawing.file, source.root), why)
        for drawing in placed.drawings
        for why in _unused(drawing)
    ]
    source.take(NAME, placed.files)
    left_out = (*table.left_out, *placed.left_out, *unused)
    notes = (*table.notes, *placed.notes)
    return OutlinedTable(NAME, source.root, rows, notes=notes, left_out=left_out)


def _unused(drawing: Drawing) -> list[str]:
    others = (shape for shape in drawing.marks.shapes if not _is_outline(shape))
    return drawing.marks.unused + [f"{each} is no outline. Draw a polygon." for each in others]


def _classified(source: Source, own: dict[str, Drawing]) -> SampleTable:
    """Each image's class is in its labels or its folders, which must not disagree."""
    said = {
        image: sorted({name for shape in drawing.marks.shapes if (name := class_in(shape.label))})
        for image, drawing in own.items()
    }
    classes = {meaning(name) for names in said.values() for name in names}
    # One word for every outline, such as `object`, tells no classes apart.
    if len(classes) < 2 and all(
        not is_known_class(name) for names in said.values() for name in names
    ):
        if table := folders.read(source):
            return table
        raise InputError(
            f"The cells in {source.root} have outlines but no classes. Sort them into a folder "
            "for each class, or label each outline with its class."
        )
    labels, left_out = {}, []
    for image in map(str, source.images):
        above = PurePosixPath(image).parent.parts
        names = [name for name in above if is_known_class(name) or meaning(name) in classes][-1:]
        names += said.get(image, [])
        if len(set(map(meaning, names))) > 1:
            raise InputError(
                f"{image} is one cell, but its folder and the labels in {own[image].file} call it "
                f"{' and '.join(dict.fromkeys(names))}. Keep one class."
            )
        if names:
            labels[image] = names[0]
        else:
            left_out.append(LeftOut(image, "no folder or label gives its class. Give it one."))
    rows = pd.DataFrame({"image": list(labels), "label": list(labels.values())})
    rows = rows.assign(group=rows["image"], **{OWN_LABEL: rows["label"]})
    return SampleTable(NAME, source.root, rows, left_out=tuple(left_out))
