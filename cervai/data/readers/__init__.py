"""One reader for each on-disk layout, and the choice between them."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from cervai.data import demo
from cervai.data.groups import with_groups
from cervai.data.labels import apply_scheme
from cervai.data.listing import is_image, list_files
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
from cervai.data.readers.common import Reader, Source
from cervai.data.sheets import ROLES, SHEET_SUFFIXES, NoHeaderError
from cervai.data.table import SAMPLE_LIMIT, SampleTable
from cervai.errors import InputError, listing
from cervai.imaging.masks import parse_code

PUBLIC: tuple[Reader, ...] = (herlev.read, sipakmed.read, cric.read, mendeley.read, mobileodt.read)
LAYOUTS = (
    "Give a folder with a subfolder of images for each class, a CSV or xlsx manifest with image "
    "and label columns, or an unpacked public dataset (`cervai download --help` lists them)."
)


def read_table(
    path: Path, options: DataOptions | None = None, reader: Reader | None = None
) -> SampleTable:
    """The samples at `path`, in whichever layout it has, unless `reader` names one."""
    options = options or DataOptions()
    if not path.exists():
        raise InputError(f"There is no folder or file {path.absolute()}. {LAYOUTS}")
    if path.is_dir():
        table = _read_folder(Source(path, list_files(path), options), reader)
    elif path.suffix.lower() in SHEET_SUFFIXES:
        table = _read_sheet(path, options)
    else:
        raise InputError(f"{path} is not a dataset. If it is an archive, unpack it. {LAYOUTS}")
    if len(table.rows) > SAMPLE_LIMIT:
        raise InputError(f"{path} has over {SAMPLE_LIMIT:,} samples. Use a part of it.")
    table = _with_options(apply_scheme(_with_folder_roles(table, options), options), options)
    table = with_groups(table, options)
    if demo.holds(table):
        table = replace(table, name="Synthetic demo", unit="cells", synthetic=True)
    return table.with_rows(table.rows.sort_values(table.identity, ignore_index=True))


def _read_sheet(path: Path, options: DataOptions) -> SampleTable:
    try:
        return manifest.read_file(path, options)
    except NoHeaderError:
        if path.name.lower() == cric.SHEET:
            return _read_folder(Source(path.parent, list_files(path.parent), options), cric.read)
        raise


def _with_found_masks(table: SampleTable, source: Source) -> SampleTable:
    wanted = source.masks and not table.has_masks and source.options.masks is None
    return with_masks(table, source.masks) if wanted else table


def _read_folder(source: Source, reader: Reader | None) -> SampleTable:
    if reader is not None:
        if table := reader(source):
            return _with_found_masks(table, source)
        raise InputError(f"{source.root} is not in this dataset's layout; see docs/data.md.")
    if source.options.marks and (table := annotated.read(source)):
        return table
    listed = manifest.read(source)
    tables = [table for read in PUBLIC if (table := read(source))]
    if (
        not (listed or tables)
        and _marks_are_the_labels(source)
        and (table := annotated.read(source))
    ):
        return table
    if listed:
        # A manifest over a public dataset's files is the user's own view of them.
        images = set(listed.rows["image"])
        tables = [listed, *(table for table in tables if images.isdisjoint(table.rows["image"]))]
    if len(tables) > 1:
        found = listing(f"{table.name}, as in {table.rows['image'].iloc[0]}" for table in tables)
        raise InputError(f"{source.root} holds several datasets. Give the folder of one:{found}")
    if tables:
        return listed or _with_found_masks(tables[0], source)
    if table := folders.read(source):
        if any(file.suffix.lower() == ".geojson" for file in source.files):
            note = "The folders are the classes. To use the GeoJSON files, give --data.marks."
            table = table.with_note(note)
        for path in manifest.candidates(source):
            table = table.with_note(f"{path} is not used, as it has no columns image and label.")
        return _with_found_masks(table, source)
    raise InputError(f"{source.root} holds no labelled images. {LAYOUTS}")


def _marks_are_the_labels(source: Source) -> bool:
    """With images in several folders, those could as well be the classes."""
    return len({image.parent for image in source.images}) == 1


def _with_folder_roles(table: SampleTable, options: DataOptions) -> SampleTable:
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


def _with_options(table: SampleTable, options: DataOptions) -> SampleTable:
    if options.masks:
        if not options.masks.is_dir():
            raise InputError(f"There is no masks folder {options.masks}. Check data.masks.")
        folder = PurePosixPath(options.masks.resolve().as_posix())
        table = with_masks(table, [folder / p for p in list_files(options.masks) if is_image(p)])
    if options.mask_values:
        table = replace(table, legend=tuple((parse_code(v),) for v in options.mask_values))
    if "x" in table.rows:
        table = replace(table, crop=options.crop, unit="cells")
    return table
