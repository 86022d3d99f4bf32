"""One reader for each on-disk layout, and the choice between them."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from cervai.data import demo
from cervai.data.annotations.formats import GEOJSON, format_of
from cervai.data.annotations.sidecars import marks_inventory
from cervai.data.groups import with_groups
from cervai.data.inventory import Inventory
from cervai.data.labels import apply_scheme
from cervai.data.listing import is_image
from cervai.data.options import DataOptions
from cervai.data.pairing import with_masks
from cervai.data.readers import (
    annotated,
    cric,
    folders,
    herlev,
    manifest,
    mendeley,
    mobileodt,
    sipakmed,
)
from cervai.data.readers.accounting import refuse_other_formats, with_named_files, with_rest
from cervai.data.readers.common import COLUMN_SETTINGS, Reader, Source, refuse_settings
from cervai.data.sheets import NAMED_SUFFIXES, ROLES, NoHeaderError
from cervai.data.table import SAMPLE_LIMIT, SampleTable
from cervai.errors import InputError, listing
from cervai.imaging.masks import parse_code

PUBLIC: tuple[Reader, ...] = (herlev.read, sipakmed.read, cric.read, mendeley.read, mobileodt.read)
LAYOUTS = (
    "Give a folder with a subfolder of images for each class, a CSV or xlsx manifest with image "
    "and label columns, fields with QuPath, COCO, YOLO or labelme annotations, or an unpacked "
    "public dataset (`cervai download --help` lists them)."
)


def read_table(
    path: Path, options: DataOptions | None = None, reader: Reader | None = None
) -> SampleTable:
    """The samples at `path`, in whichever layout it has, unless `reader` names one."""
    options = options or DataOptions()
    refuse_settings(options, ["slide_pattern"], "is for the slides pipeline. Leave it out")
    if not path.exists():
        raise InputError(f"There is no folder or file {path.absolute()}. {LAYOUTS}")
    if path.is_dir():
        table = _read_folder(path, options, reader)
    elif (kind := format_of(path)) and kind is not GEOJSON:
        raise InputError(f"{path}: {kind.advice}")
    elif path.suffix.lower() in NAMED_SUFFIXES:
        table = replace(_read_sheet(path, options), sheet=path.name)
    else:
        raise InputError(f"{path} is not a dataset. If it is an archive, unpack it. {LAYOUTS}")
    if len(table.rows) > SAMPLE_LIMIT:
        raise InputError(f"{path} has over {SAMPLE_LIMIT:,} samples. Use a part of it.")
    table = apply_scheme(with_folder_roles(table, options), options)
    if options.mask_values:
        table = with_mask_values(table, options.mask_values)
    if "x" in table.rows:
        table = replace(table, crop=options.crop, unit="cells")
    table = with_groups(table, options)
    if demo.holds(table):
        table = replace(table, name="Synthetic demo", unit="cells", synthetic=True)
    return table.with_rows(table.rows.sort_values(table.identity, ignore_index=True))


def with_mask_values(table: SampleTable, values: Sequence[str]) -> SampleTable:
    if not table.has_masks:
        raise InputError(
            f"data.mask_values does nothing, as no masks are found in {table.root}. "
            "Leave it out, or give --data.masks."
        )
    return replace(table, legend=tuple((parse_code(value),) for value in values))


def _read_sheet(path: Path, options: DataOptions) -> SampleTable:
    try:
        table = manifest.read_file(path, options)
    except NoHeaderError:
        if path.name.lower() == cric.SHEET:
            return _read_folder(path.parent, options, cric.read)
        raise
    refuse_settings(options, ["marks"], f"cannot be used with the manifest {path}. Give one")
    annotated.agreeing_marks(table, annotated.files_beside(table), options.crop)
    table, folders = _with_given_masks(table, options)
    return with_rest(table, folders, [])


def _read_folder(root: Path, options: DataOptions, reader: Reader | None) -> SampleTable:
    inventory = Inventory.of(root)
    source = Source(root, inventory.files, options)
    marks = marks_inventory(options.marks) if options.marks else None
    if reader is None:
        table = _any_layout(source, inventory, marks)
    else:
        refuse_settings(options, ["marks"], "cannot be used with a public dataset's own labels")
        if not (found := reader(source)):
            raise InputError(f"{root} is not in this dataset's layout; see docs/data.md.")
        table = found
    if table.name != manifest.NAME:
        why = f"needs a manifest, and {root} is read as {table.name}"
        refuse_settings(options, COLUMN_SETTINGS, why)
    if not annotated.is_own(table):
        source.take(table.name, annotated.agreeing_marks(table, source.files, options.crop))
    if source.masks and not (table.has_masks or options.masks or table.name == manifest.NAME):
        table = with_masks(table, source.masks)
    table, others = _with_given_masks(table, options)
    inventories = [inventory, *others, *filter(None, [marks])]
    return with_rest(table, inventories, source.taken.get(table.name, ()))


def _any_layout(source: Source, inventory: Inventory, marks: Inventory | None) -> SampleTable:
    listed = manifest.read(source)
    sheets = manifest.candidates(source)
    unfit = {} if listed and len(sheets) == 1 else _unfit_sheets(source, sheets)
    if listed:
        [path] = (sheet for sheet in sheets if sheet not in unfit)
        refuse_settings(
            source.options, ["marks"], f"cannot be used beside the manifest {path}. Remove one"
        )
        source.take(listed.name, [path])
        listed = with_named_files(listed, source, path.parent)
        if "x" not in listed.rows:  # Points are what such annotations are converted to.
            refuse_other_formats(source, f"To use {path} alone, give that file as the data.")
    elif unfit:
        why = f"fits no table.{listing(unfit.values())}\nCheck the names"
        refuse_settings(source.options, COLUMN_SETTINGS, why)
    if marks and (table := annotated.read(source, marks)):
        return table
    tables = [table for read in PUBLIC if (table := read(source))]
    if listed:
        # A manifest over a public dataset's files is the user's own view of them.
        images = set(listed.rows["image"])
        tables = [listed, *(table for table in tables if images.isdisjoint(table.rows["image"]))]
    if len(tables) > 1:
        found = listing(f"{table.name}, as in {table.rows['image'].iloc[0]}" for table in tables)
        raise InputError(f"{source.root} holds several datasets. Give the folder of one:{found}")
    if table := next(iter(tables), None) or annotated.read(source):
        return table
    refuse_other_formats(source, "If the folders are the classes, move these files away.")
    if table := folders.read(source):
        return table
    others = inventory.rest(map(str, [*filter(is_image, source.files), *unfit]))
    unused = listing([*unfit.values(), *others])
    raise InputError(f"{source.root} holds no labelled images. {LAYOUTS}{unused}")


def _unfit_sheets(source: Source, sheets: list[PurePosixPath]) -> dict[PurePosixPath, str]:
    """The tables that are no manifest, with the columns that each has instead."""
    unfit = {}
    for path in sheets:
        try:
            manifest.read_file(source.root / path, source.options)
        except NoHeaderError as error:
            unfit[path] = str(error)
    return unfit


def _with_given_masks(
    table: SampleTable, options: DataOptions
) -> tuple[SampleTable, list[Inventory]]:
    if options.masks is None:
        return table, []
    if not options.masks.is_dir():
        raise InputError(f"There is no masks folder {options.masks}. Check data.masks.")
    given = Inventory.of(options.masks)
    folder = PurePosixPath(options.masks.resolve().as_posix())
    table = with_masks(table, [folder / file for file in given.files if is_image(file)])
    if not table.has_masks:
        raise InputError(
            f"No mask in {options.masks} is named after an image in {table.root}. Check data.masks."
        )
    return table, [given]


def with_folder_roles(table: SampleTable, options: DataOptions) -> SampleTable:
    roles = table.rows["image"].map(lambda image: _role_in(PurePosixPath(image).parent.parts))
    if options.given_split == "ignore" or "role" in table.rows or not set(roles) - {"", "train"}:
        return table
    if len(outside := table.rows["image"][roles == ""]):
        raise InputError(
            "These images are in none of the train, val and test folders. Move them, or give "
            f"--data.given_split ignore:{listing(outside)}"
        )
    return table.with_rows(table.rows.assign(role=roles))


def _role_in(parts: Sequence[str]) -> str:
    return next((ROLES[part.lower()] for part in reversed(parts) if part.lower() in ROLES), "")
