"""The cells and the split that COCO, YOLO and labelme files give."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd
import scipy

from cervai.data.annotations.drawings import Drawing, Export
from cervai.data.annotations.exports import fitted, frame_of, is_resized, other_size, reach_of
from cervai.data.annotations.marks import SAME_CELL, MarkedCells, cells_of
from cervai.data.labels import meaning
from cervai.data.left_out import LeftOut
from cervai.data.table import SampleTable
from cervai.errors import InputError, listing
from cervai.imaging.orientation import Orientation


@dataclass
class Placed:
    """`drawings` are in their images' upright pixels. `files` are all that were read."""

    drawings: list[Drawing] = field(default_factory=list)
    files: set[str] = field(default_factory=set)
    left_out: list[LeftOut] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def place(root: Path, exports: Sequence[Export]) -> Placed:
    placed, resized = Placed(), []
    for export in exports:
        files = export.files | {drawing.file for drawing in export.drawings}
        placed.files.update(str(file.absolute()) for file in files)
        placed.left_out += export.lost
        for drawing in export.drawings:
            try:
                frame = frame_of(root / drawing.image)
            except InputError as error:
                placed.left_out.append(LeftOut(drawing.image, str(error)))
                continue
            placed.drawings.append(fitted(drawing, frame))
            if drawing.marks.shapes and is_resized(drawing, frame):
                resized.append((drawing, frame))
    if resized:
        _refuse_misstated(resized)
        placed.notes.append(
            f"{len(resized):,} images, such as {resized[0][0].image}, were annotated at another "
            "size. Their shapes are scaled to fit."
        )
    return placed


def _refuse_misstated(resized: list[tuple[Drawing, Orientation]]) -> None:
    """If shapes drawn on larger pictures all fit the small ones, the stated size may be wrong."""
    shrunk = [(each, frame) for each, frame in resized if max(each.size or ()) > max(frame.size)]
    if shrunk and all((reach_of(each) <= frame.inverse.size).all() for each, frame in shrunk):
        raise InputError(other_size(*shrunk[0]))


def add_cells(marked: dict[str, MarkedCells], root: Path, placed: Placed, crop: int) -> None:
    """Several files may mark one image, as after a conversion, if they give the same cells."""
    for drawing in placed.drawings:
        try:
            cells = cells_of(root / drawing.image, drawing.file, drawing.marks, crop)
        except InputError as error:
            raise InputError(f"{drawing.image}: {error}") from error
        first = marked.get(drawing.image)
        if first is None or (first.rows.empty and len(cells.rows)):
            marked[drawing.image], passed = cells, first
        elif len(cells.rows) and (_adds(cells, first) or _adds(first, cells)):
            raise InputError(
                f"{first.file} and {cells.file} mark different cells in {drawing.image}. Keep one."
            )
        else:
            passed = cells
        if passed:
            placed.left_out += unused_in(passed, drawing.image, root)


def _adds(cells: MarkedCells, others: MarkedCells) -> bool:
    return unlisted(cells.rows, others.rows) is not None


def unlisted(marks: pd.DataFrame, rows: pd.DataFrame) -> pd.Series | None:
    """The first of `marks` for which `rows` have no sample of its class at its place."""
    for label, own in marks.groupby("label"):
        alike = rows[rows["label"].map(meaning) == meaning(str(label))]
        if alike.empty:
            return own.iloc[0]
        if "x" in alike:
            distances = scipy.spatial.KDTree(alike[["x", "y"]]).query(own[["x", "y"]])[0]
            if len(lost := own[distances > SAME_CELL]):
                return lost.iloc[0]
    return None


def name_of(file: Path, root: Path) -> str:
    return file.relative_to(root).as_posix() if file.is_relative_to(root) else str(file)


def unused_in(cells: MarkedCells, image: str, root: Path) -> list[LeftOut]:
    # A file that is not named after the image may mark many.
    where = "" if cells.file.name.startswith(Path(image).stem) else f"in {image}, "
    return [LeftOut(name_of(cells.file, root), where + why) for why in cells.unused]


def with_roles(table: SampleTable, drawings: Sequence[Drawing]) -> SampleTable:
    """A file or a list for training, and one for validation or testing, are a given split."""
    if not {"train"} < {drawing.role for drawing in drawings} - {""}:
        return table
    remedy = "Mend the split, or give --data.given_split ignore"
    roles: dict[str, Drawing] = {}
    for drawing in (drawing for drawing in drawings if drawing.role and drawing.marks.shapes):
        if (first := roles.setdefault(drawing.image, drawing)).role != drawing.role:
            raise InputError(
                f"{drawing.image} is given for both {first.role} and {drawing.role}. {remedy}."
            )
    if outside := sorted(set(table.rows["image"]) - roles.keys()):
        raise InputError(f"These are in none of train, val and test. {remedy}:{listing(outside)}")
    return table.with_rows(table.rows.assign(role=[roles[n].role for n in table.rows["image"]]))
