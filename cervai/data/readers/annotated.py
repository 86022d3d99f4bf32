"""Fields that were marked in an annotation tool, whose files are with them or in `data.marks`."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

import pandas as pd

from cervai.data.annotations import labelme
from cervai.data.annotations.drawings import Export
from cervai.data.annotations.exports import find_exports
from cervai.data.annotations.marks import MarkedCells, marked_cells, passed_over
from cervai.data.annotations.sidecars import Sidecars, find_sidecars
from cervai.data.inventory import Inventory
from cervai.data.labels import is_known_class, meaning
from cervai.data.left_out import LeftOut
from cervai.data.readers import exported, outlined
from cervai.data.readers.common import Source
from cervai.data.table import SampleTable
from cervai.errors import InputError, listing
from cervai.imaging.reading import orientation_of
from cervai.imaging.slides import is_slide

NAME = "QuPath marks"
_MARKS = " marks"

Marked = dict[str, MarkedCells]


@dataclass(frozen=True)
class Gathered:
    """What all annotation files say. `labelled` has the images with at least one cell."""

    placed: exported.Placed
    labelled: Marked
    left_out: list[LeftOut]
    unconfirmed: int
    files: list[str]


def _find(source: Source, marks: Inventory | None) -> tuple[Sidecars, list[Export]]:
    folder = marks or source
    sidecars = find_sidecars(source.images, folder.root, folder.files)
    exports = find_exports(source.images, folder.root, folder.files)
    if marks and not sidecars.paths() and not exports:
        raise InputError(
            f"{marks.root} has no GeoJSON file or other annotations for an image in "
            f"{source.root}.{listing(marks.rest([], 'it is an image.'))}"
        )
    for name, scene in sidecars.files:
        if scene or is_slide(source.root / name):
            raise InputError(
                f"{name} is a whole slide. Cut out its marked parts first, with "
                "`cervai cut SLIDES --out DIR`, and train on that folder."
            )
    return sidecars, exports


def _gathered(
    root: Path, sidecars: Sidecars, placed: exported.Placed, crop: int, classless: bool = False
) -> Gathered:
    marked, left_out = _read_all(root, sidecars, crop, classless)
    exported.add_cells(marked, root, placed, crop)
    labelled = {name: cells for name, cells in marked.items() if len(cells.rows)}
    left_out += placed.left_out
    left_out += [
        LeftOut(name, cells.why_empty) for name, cells in marked.items() if name not in labelled
    ]
    for name, cells in marked.items():
        left_out += exported.unused_in(cells, name, root)
    unconfirmed = sum(cells.unconfirmed for cells in marked.values())
    files = [*sidecars.paths(), *placed.files]
    return Gathered(placed, labelled, list(dict.fromkeys(left_out)), unconfirmed, files)


def gather(source: Source, marks: Inventory | None, crop: int) -> Gathered:
    """For outlines, to which QuPath's objects without a class count too."""
    sidecars, exports = _find(source, marks)
    placed = exported.place(source.root, exports)
    return _gathered(source.root, sidecars, placed, crop, classless=True)


def read(source: Source, marks: Inventory | None = None) -> SampleTable | None:
    """`marks` is the folder `data.marks`. Without it, None where the folders are the classes."""
    sidecars, exports = _find(source, marks)
    if not sidecars.paths() and not exports:
        return None
    placed = exported.place(source.root, exports)
    tools = [export.name for export in exports]
    if tools == [labelme.NAME] and (table := outlined.read(source, placed)):
        return table
    found = _gathered(source.root, sidecars, placed, source.options.crop)
    labelled, unconfirmed = found.labelled, found.unconfirmed
    if not labelled:
        if not marks and all(_classes_in_path(image, set()) for image in source.images):
            return None
        why = passed_over(unconfirmed) if unconfirmed else listing(found.left_out)
        raise InputError(f"The annotations for {source.root} label no cell: {why}")
    if not marks:
        _refuse_lost_folders(source, labelled, {drawing.image for drawing in placed.drawings})
    table = _as_table(_name(sidecars, tools), source.root, labelled).leaving_out(found.left_out)
    source.take(table.name, found.files)
    if source.options.given_split == "keep":
        table = exported.with_roles(table, placed.drawings)
    notes = [*table.notes, *placed.notes, *([passed_over(unconfirmed)] if unconfirmed else [])]
    return replace(table, notes=tuple(notes))


def _name(sidecars: Sidecars, tools: list[str]) -> str:
    viewers = {"Aperio" if path.lower().endswith(".xml") else "QuPath" for path in sidecars.paths()}
    return " and ".join([*sorted(viewers), *tools]) + _MARKS


def is_own(table: SampleTable) -> bool:
    return table.name.endswith(_MARKS)


def _read_all(
    root: Path, sidecars: Sidecars, crop: int, classless: bool = False
) -> tuple[Marked, list[LeftOut]]:
    """Each image's cells, and the images that cannot be opened."""
    marked, unreadable = {}, []
    for (name, scene), files in sidecars.unambiguous().items():
        try:
            orientation_of(root / name)
        except InputError as error:
            unreadable.append(LeftOut(name, str(error)))
            continue
        try:
            marked[name] = marked_cells(root / name, files, crop, scene, classless)
        except InputError as error:
            raise InputError(f"{name}: {error}") from error
    return marked, unreadable


def _as_table(title: str, root: Path, labelled: Marked) -> SampleTable:
    parts = [cells.rows.assign(image=name, group=name) for name, cells in labelled.items()]
    rows = pd.concat(parts, ignore_index=True)
    partly = [name for name, cells in labelled.items() if len(cells.unlabelled)]
    rows["extracted"] |= rows["image"].isin(partly)
    table = SampleTable(title, root, rows)
    return table.with_note(partly_labelled(partly)) if partly else table


def partly_labelled(fields: list[str]) -> str:
    return (
        f"{len(fields):,} fields, such as {fields[0]}, still hold detections that no one labelled. "
        "A finder cannot learn from them or be scored on them until each is confirmed or deleted."
    )


def _classes_in_path(image: PurePosixPath, labels: set[int | str]) -> set[str]:
    return {part for part in image.parent.parts if is_known_class(part) or meaning(part) in labels}


def _refuse_lost_folders(source: Source, labelled: Marked, seen: set[str]) -> None:
    """The marks are the labels, unless the folders could be classes that they do not bear out.

    `seen` are the images that an export lists, if only as empty.
    """
    if len({image.parent for image in source.images}) == 1:
        return
    meanings = {name: set(map(meaning, cells.rows["label"])) for name, cells in labelled.items()}
    labels = set().union(*meanings.values())
    marked_in: dict[str, set[int | str]] = defaultdict(set)
    lost = []
    for image in source.images:
        for folder in _classes_in_path(image, labels):
            marked_in[folder] |= meanings.get(str(image), set())
            if str(image) not in labelled:
                lost.append(f"{image} has no marks")
    lost += [f"no mark in {f} is {f}" for f, marks in marked_in.items() if meaning(f) not in marks]
    if 2 * len(seen | labelled.keys()) < len(source.images):
        lost.append(f"only {len(labelled):,} of {len(source.images):,} images have marks")
    if lost:
        raise InputError(
            f"Both the folders in {source.root} and annotations such as "
            f"{next(iter(labelled.values())).file} could be the labels. For the marks, give "
            f"--data.marks {source.root}. For the folders, move those files away."
            f"{listing(lost, 3)}"
        )


def files_beside(table: SampleTable) -> list[PurePosixPath]:
    """The files in the folders of a table's images."""
    files: list[PurePosixPath] = []
    for folder in {PurePosixPath(image).parent for image in set(table.rows["image"])}:
        with suppress(OSError, ValueError):  # The survey reports the images of a missing folder.
            names = (entry.name for entry in (table.root / folder).iterdir())
            files += [folder / name for name in names if not name.startswith(".")]
    return sorted(files)


def agreeing_marks(table: SampleTable, files: list[PurePosixPath], crop: int) -> list[str]:
    """The GeoJSON files among `files` that repeat the table. One that adds a label is refused."""
    images = map(PurePosixPath, set(table.rows["image"]))
    marked, _ = _read_all(table.root, find_sidecars(images, table.root, files), crop)
    agreeing = []
    for name, rows in table.rows[table.rows["image"].isin(marked)].groupby("image"):
        cells = marked[str(name)]
        if (lost := exported.unlisted(cells.rows, rows)) is not None:
            raise InputError(
                f"{cells.file} marks a cell as {lost['label']} at ({lost['x']}, {lost['y']}), "
                f"which is not among the labels of {name} ({table.name}). Add it to the manifest, "
                "or move either the manifest or the marks away."
            )
        if len(cells.rows) and "x" in rows:
            agreeing.append(str(cells.file.absolute()))
    return agreeing
