"""Reading a dataset of any kind, where no pipeline says which to expect."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from cervai.data.inventory import Inventory
from cervai.data.options import DataOptions
from cervai.data.readers import manifest
from cervai.data.readers.common import Source
from cervai.data.readers.outlines import read_any
from cervai.data.sheets import NAMED_SUFFIXES, NoHeaderError
from cervai.data.slides.reader import read_slides
from cervai.data.slides.sheet import read_diagnoses
from cervai.data.table import SampleTable
from cervai.errors import InputError
from cervai.imaging.slides import is_slide

PROBED = 50  # Files that are looked at to tell slides from images.
AS_SLIDES = "The dataset is read as slides, as only the slides pipeline can read it."


def read_as_it_is(path: Path, options: DataOptions) -> SampleTable:
    """As images, marked cells or outlines, unless it can only be slides."""
    table = None if options.slide_pattern else _unless_slides(path, options)
    return table or read_slides(path, options).with_note(AS_SLIDES)


def _unless_slides(path: Path, options: DataOptions) -> SampleTable | None:
    try:
        table = read_any(path, options)
    except InputError:
        if _has_diagnoses(path, options):
            return None
        with suppress(InputError):
            if _names_slides(read_slides(path, options)):
                return None
        raise
    if "x" in table.rows:
        return table
    # The slides' folders can pass for classes, of which none is known.
    doubtful = table.abnormal is None and table.left_out and _has_diagnoses(path, options)
    return None if doubtful or _names_slides(table) else table


def _names_slides(table: SampleTable) -> bool:
    """Whether its "images" are whole slides, or folders of fields."""
    names = table.rows["image"]
    paths = (table.root / name for name in names.iloc[:: max(1, len(names) // PROBED)])
    return any(path.is_dir() or (path.is_file() and is_slide(path)) for path in paths)


def _has_diagnoses(path: Path, options: DataOptions) -> bool:
    if path.is_dir():
        source = Source(path, Inventory.of(path).files, options)
        return any(_is_diagnoses(path / sheet, options) for sheet in manifest.candidates(source))
    return path.is_file() and path.suffix.lower() in NAMED_SUFFIXES and _is_diagnoses(path, options)


def _is_diagnoses(sheet: Path, options: DataOptions) -> bool:
    """Whether it has the columns of a sheet of diagnoses, and not those of a manifest."""

    def fits(read: Callable[[Path, DataOptions], object]) -> bool:
        try:
            read(sheet, options)
        except InputError as error:
            return not isinstance(error, NoHeaderError)
        return True

    return not fits(manifest.read_file) and fits(read_diagnoses)
