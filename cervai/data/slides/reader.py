"""Slides and their diagnoses, from a sheet, from class folders, or from their marked cells."""

from dataclasses import replace
from pathlib import Path, PurePosixPath

from cervai.data import demo
from cervai.data.annotations.exports import find_exports
from cervai.data.annotations.sidecars import find_sidecars, marks_inventory
from cervai.data.grouping.clues import OWN_LABEL
from cervai.data.groups import NOT_GROUPED, join_groups, with_groups
from cervai.data.inventory import Inventory
from cervai.data.labels import apply_scheme, require_abnormal, with_verdict
from cervai.data.listing import is_image
from cervai.data.options import DataOptions
from cervai.data.readers import annotated, cric, folders, manifest, mendeley, with_folder_roles
from cervai.data.readers.accounting import with_rest
from cervai.data.readers.common import COLUMN_SETTINGS, Source, refuse_settings
from cervai.data.sheets import NAMED_SUFFIXES, NoHeaderError
from cervai.data.slides.sheet import read_diagnoses, slide_of_each
from cervai.data.slides.table import SlideTable
from cervai.data.table import SAMPLE_LIMIT, SampleTable
from cervai.errors import InputError, listing
from cervai.imaging.slides import is_slide

LAYOUTS = (
    "Give a folder of slides for each diagnosis, or a CSV or xlsx sheet with the columns slide "
    "and diagnosis (docs/slides.md)."
)
NO_PATIENTS = (
    "Nothing tells whose the slides are, so each counts as a patient. If some share one, the split "
    "can leak: give a patient column or --data.group_pattern."
)
ONE_IMAGE_EACH = (
    "No two images share a slide. If they are fields of fewer slides, say which with a column "
    "slide or --data.slide_pattern."
)
WORST_CELL = "No diagnoses are given, so each slide takes the class of its worst marked cell."


def read_slides(path: Path, options: DataOptions, cells: bool = True) -> SlideTable:
    """Without `cells`, annotation files are not opened."""
    if path.is_dir():
        table = _read_folder(path, options, cells)
    elif path.suffix.lower() in NAMED_SUFFIXES:
        table = replace(_from_sheet(path, path.parent, options), sheet=path.name)
        if cells and table.marks is None:
            table = _with_annotations(table, Source(table.root, _files_with(table), options))
    else:
        raise InputError(f"{path.absolute()} is no folder and no sheet. {LAYOUTS}")
    if len(table.rows) > SAMPLE_LIMIT:
        raise InputError(f"{path} has over {SAMPLE_LIMIT:,} images. Use a part of it.")
    table = _grouped(_labelled(table, options), options)
    if demo.holds(table):
        table = replace(table, name="Synthetic demo", synthetic=True)
    rows = table.rows.sort_values(["slide", "image"], ignore_index=True)
    return replace(table, rows=rows, unit="slides", marks=table.marks if cells else None)


def _files_with(table: SlideTable) -> list[PurePosixPath]:
    others = (file for file in annotated.files_beside(table) if not is_image(file))
    return [*map(PurePosixPath, table.rows["image"]), *others]


def _from_sheet(path: Path, root: Path, options: DataOptions) -> SlideTable:
    rows, cells = read_diagnoses(path, options)
    folder = PurePosixPath(path.parent.relative_to(root).as_posix())
    rows, cells = (
        each if each is None else each.assign(image=[str(folder / name) for name in each["image"]])
        for each in (rows, cells)
    )
    assert rows is not None
    marks = None if cells is None else SampleTable(manifest.NAME, root, cells)
    return SlideTable(manifest.NAME, root, rows, marks=marks)


def _read_folder(root: Path, options: DataOptions, cells: bool) -> SlideTable:
    inventory = Inventory.of(root)
    source, found, unfit = Source(root, inventory.files, options), {}, []
    for path in manifest.candidates(source):
        try:
            found[path] = _from_sheet(root / path, root, options)
        except NoHeaderError as error:
            unfit.append(str(error))
    if len(found) > 1:
        raise InputError(f"{root} holds several sheets of diagnoses. Give one:{listing(found)}")
    if found:
        [table] = found.values()
        source.take(table.name, found)
    else:
        refuse_settings(options, COLUMN_SETTINGS, f"fits no sheet in {root}.{listing(unfit)}")
        table = _without_sheet(source, unfit)
    if cells and table.marks is None:
        table = _with_annotations(table, source)
    taken = set().union(*source.taken.values())
    return replace(table, left_out=with_rest(table, [inventory], taken).left_out)


def _without_sheet(source: Source, unfit: list[str]) -> SlideTable:
    """Class folders, unless they are no known diagnoses and there are marked cells."""
    table = mendeley.read(source)
    marks = None if table else cric.read(source)
    if not (table or marks):
        table = folders.read(source)
        if table is None or with_verdict(apply_scheme(table, source.options)).abnormal is None:
            marks = _marks(source)
            table = None if unfit else table
    if marks:
        rows = marks.rows[["image"]].drop_duplicates()
        table = SampleTable(marks.name, source.root, rows, left_out=marks.left_out)
    if table is None:
        raise InputError(f"{source.root} holds no diagnosed slides. {LAYOUTS}{listing(unfit)}")
    slides = slide_of_each(source.root, table.rows["image"], source.options.slide_pattern)
    table = table.with_rows(table.rows.assign(slide=table.rows["image"].map(slides)))
    if "label" in table.rows:
        torn = table.rows[table.rows.groupby("slide")["label"].transform("nunique") > 1]
        if len(torn):
            raise InputError(
                "These images make one slide, but lie in the folders of different diagnoses. Move "
                f"them together, or give --data.slide_pattern:{listing(torn['image'])}"
            )
    return SlideTable(**vars(table), marks=marks)


def _marks(source: Source) -> SampleTable | None:
    """The cells that annotation files mark in fields. Those of whole slides must be cut out."""
    given = source.options.marks and marks_inventory(source.options.marks)
    where = given or Inventory(source.root, source.files, [])
    marked = find_sidecars(source.images, where.root, where.files).files
    whole = {name for name, scene in marked if scene or is_slide(source.root / name)}
    on_fields = any(name not in whole for name, _ in marked)
    if not (given or on_fields or find_exports(source.images, where.root, where.files)):
        return None
    fields = replace(source, files=[file for file in source.files if str(file) not in whole])
    try:
        return annotated.read(fields, where)
    except InputError as error:
        raise InputError(f"{error}\nTo use no marks, give --slides.cells false.") from error


def _with_annotations(table: SlideTable, source: Source) -> SlideTable:
    return replace(table, marks=_marks(source))


def _labelled(table: SlideTable, options: DataOptions) -> SlideTable:
    if "label" in table.rows:
        rows = table.rows.assign(**{OWN_LABEL: table.rows["label"]})
        known = with_verdict(apply_scheme(table.with_rows(rows), options))
        marks = table.marks and apply_scheme(table.marks, _fitting(options, table.marks))
        return replace(SlideTable(**vars(known)), marks=marks)
    assert table.marks
    marks = apply_scheme(table.marks, options)
    abnormal, cells = require_abnormal(marks), table.rows[["image", "slide"]].merge(marks.rows)
    order = sorted(marks.classes, key=lambda name: name in abnormal)  # Then by grade, as they are.
    worst = cells["label"].map(order.index).groupby(cells["slide"]).max().map(order.__getitem__)
    rows = table.rows.assign(label=table.rows["slide"].map(worst)).dropna(subset="label")
    found = tuple(name for name in abnormal if name in set(worst))
    table = replace(table, rows=rows, abnormal=found, grades=marks.grades, marks=marks)
    return table.with_note(WORST_CELL)


def _fitting(options: DataOptions, marks: SampleTable) -> DataOptions:
    """Without the diagnoses that no cell is marked as."""
    labels, present = options.labels, {name.casefold() for name in marks.classes}
    if isinstance(labels, dict):
        labels = {old: new for old, new in labels.items() if old.casefold() in present}
        present = (present - set(map(str.casefold, labels))) | set(
            map(str.casefold, labels.values())
        )
    abnormal = tuple(name for name in options.abnormal or () if name.casefold() in present)
    return DataOptions(labels=labels, abnormal=abnormal or None)


def _grouped(table: SlideTable, options: DataOptions) -> SlideTable:
    """By every clue to the patient, and never parting a slide."""
    table = table.with_rows(table.rows.assign(group=table.rows.get("group", table.rows["slide"])))
    found = with_groups(with_folder_roles(table, options), options)
    rows, notes, grouping = found.rows, list(found.notes), found.grouping
    groups = join_groups(rows["group"], rows["slide"])
    alone = len(rows) == rows["slide"].nunique() and not is_slide(
        table.root / rows["image"].iloc[0]
    )
    if groups.nunique() == rows["slide"].nunique() and not grouping and not alone:
        groups, grouping = rows["slide"], "slide"
        notes = [NO_PATIENTS if note == NOT_GROUPED else note for note in notes]
    notes += [ONE_IMAGE_EACH] * alone
    return replace(table, rows=rows.assign(group=groups), notes=tuple(notes), grouping=grouping)
