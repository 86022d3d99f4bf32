"""A laboratory's sheet of diagnoses: a row for each slide, or for each field or marked cell."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from pathlib import Path, PurePosixPath

import pandas as pd

from cervai.data import sheets
from cervai.data.annotations.confirmation import refuse_predictions
from cervai.data.grouping.clues import Kind, same_id, same_ids
from cervai.data.grouping.columns import kinds_of, require_ids
from cervai.data.inventory import Inventory
from cervai.data.options import DataOptions
from cervai.data.readers.common import Source
from cervai.data.slide_names import slides_of
from cervai.data.table import EXTRA
from cervai.errors import InputError, listing
from cervai.imaging.slides import is_slide

# The headers that are understood unasked, from the likeliest.
DIAGNOSES = ("diagnosis", "slide_label", "slide_diagnosis", "bethesda", "cytology", "grade")
LABELS = ("label", *DIAGNOSES, "class")
PLACES = ("image", "file", "filename", "file_name", "path", "folder")
_OWNERS = (Kind.CASE, Kind.GIVEN, Kind.PATIENT, Kind.GROUP)


def slide_of_each(root: Path, images: Iterable[str], pattern: str | None) -> dict[str, str]:
    def whole(name: str) -> bool:
        return (root / name).is_file() and is_slide(root / name)

    found = slides_of(images, whole, pattern=pattern)
    return {image: slide for slide, members in found.items() for image in members}


def naming_columns(sheet: pd.DataFrame) -> list[str]:
    """Those that may say which slide a row is of, from the likeliest."""
    kinds = kinds_of(sheet, DataOptions())
    ids = (name for kind in (Kind.SLIDE, Kind.CASE) for name in kinds if kinds[name] is kind)
    return [name for name in (*PLACES, *ids) if name in sheet]


def _with_own_columns(path: Path, options: DataOptions) -> DataOptions:
    """With the sheet's names for the columns that hold a slide and its label."""
    faults = []
    for label in [sheets.column_name(options.label_column)] if options.label_column else LABELS:
        try:
            sheet = sheets.read_sheet(path, [label])
        except sheets.NoHeaderError as error:
            faults.append(error)
            continue
        place = options.image_column or next(iter(naming_columns(sheet)), "slide")
        return options.model_copy(update={"image_column": place, "label_column": label})
    raise sheets.NoHeaderError(f"{faults[0]} Or name your own column with --data.label_column.")


def read_diagnoses(path: Path, options: DataOptions) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    """A row for each image, and the marked cells. Without diagnoses, the images have no `label`."""
    options = _with_own_columns(path, options)
    sheet = sheets.read_samples(path, options, ("image", "label"))
    refuse_predictions(path, sheet, options)
    cells = None
    if "x" in sheet:
        cells = sheet[["image", "label", "x", "y"]].assign(**sheets.marking_flags(sheet))
        cells = cells.drop_duplicates(["image", "x", "y"])
        diagnosis = next((name for name in DIAGNOSES if name in sheet), "")
        sheets.require_filled(path, sheet, [diagnosis] if diagnosis else [])
        sheet = sheet.drop(columns=["label", "x", "y"]).rename(columns={diagnosis: "label"})
    rows = sheet.filter(["image", "label"])
    if options.given_split == "keep":
        for name in sheet.columns.intersection(["role", "split"]):
            rows["role"] = sheets.roles(path, sheet[name])
    known = [*rows, "role", "split", "mask", *sheets.MARKING_FLAGS]
    extras = sheet.drop(columns=known, errors="ignore")
    require_ids(path, extras, options)
    rows = _with_slides(path, rows, extras, options).join(extras.add_prefix(EXTRA))
    _refuse_contradictions(path, rows, kinds_of(extras, options))
    return rows.drop_duplicates("image").reset_index(drop=True), cells


def _with_slides(
    path: Path, rows: pd.DataFrame, extras: pd.DataFrame, options: DataOptions
) -> pd.DataFrame:
    """An entry that is no file stands for all of a slide's images. Rows keep their numbers."""
    root, entries = path.parent, rows["image"]
    is_file = entries.map(cache(lambda entry: (root / entry).is_file())).astype(bool)
    by_path = entries.map(slide_of_each(root, entries[is_file].unique(), options.slide_pattern))
    slides = entries.str.rstrip("/").mask(is_file, by_path.astype("str"))
    kinds = kinds_of(extras, options)
    owner = next((extras[n] for kind in _OWNERS for n in kinds if kinds[n] is kind), None)
    named = [name for name in kinds if kinds[name] is Kind.SLIDE and (extras[name] != "").all()]
    if named:
        slides = _spelled_once(extras[named[0]])
        if owner is not None and (same_ids(owner).groupby(slides).nunique() > 1).any():
            slides = _spelled_once(owner) + "/" + slides  # Each patient's slides count from 1.
    elif owner is not None:
        alone = [a == b and not is_slide(root / a) for a, b in zip(entries, by_path, strict=True)]
        slides = slides.mask(pd.Series(alone, rows.index) & (owner != ""), _spelled_once(owner))
    found = _images_of(path, entries[~is_file].unique(), options.slide_pattern)
    images = entries.map(lambda entry: found.get(entry, [entry]))
    return rows.assign(slide=slides, image=images).explode("image").astype({"image": "str"})


def _spelled_once(ids: pd.Series) -> pd.Series:
    return ids.groupby(same_ids(ids)).transform("first")


def _images_below(folder: Path) -> list[str]:
    return list(map(str, Source(folder, Inventory.of(folder).files, DataOptions()).images))


def _images_of(path: Path, entries: Iterable[str], pattern: str | None) -> dict[str, list[str]]:
    """Of each folder or slide's name. One without any is left for the survey to report."""
    root = path.parent

    @cache
    def known() -> dict[str, dict[str, list[str]]]:
        """Under each name that a slide in the sheet's folder goes by: its images."""
        names: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
        for image, slide in slide_of_each(root, _images_below(root), pattern).items():
            file = PurePosixPath(image)
            stem, folder = file.stem.removesuffix(".ome"), str(file.parent)
            ways = {folder: [file.parent.name], slide: [slide, PurePosixPath(slide).name]}
            ways[image] = [file.name, stem, f"{folder}/{stem}"]
            for id_, meant in {same_id(n): key for key, way in ways.items() for n in way}.items():
                names[id_][meant].append(image)
        return names

    found = {}
    for entry in entries:
        if (root / entry).is_dir():
            fitting = {entry: [str(PurePosixPath(entry) / n) for n in _images_below(root / entry)]}
        else:
            fitting = known().get(same_id(entry), {})
        if len(fitting) > 1:
            raise InputError(f"{path}: {entry} fits several. Write its path:{listing(fitting)}")
        found[entry] = [image for images in fitting.values() for image in images] or [entry]
    return found


def _refuse_contradictions(path: Path, rows: pd.DataFrame, kinds: dict[str, Kind]) -> None:
    patients = [EXTRA + name for name in kinds if kinds[name] is Kind.PATIENT]
    checks = [("image", "slide"), *(("slide", name) for name in ("label", "role", *patients))]
    for unit, name in ((unit, name) for unit, name in checks if name in rows):
        values = same_ids(rows[name]).where(rows[name] != "")
        torn = rows[values.groupby(rows[unit]).transform("nunique") > 1]
        if len(torn := torn.drop_duplicates([unit, name]).sort_values(unit, kind="stable")):
            lines = (f"row {row}: {each[unit]} has {each[name]}" for row, each in torn.iterrows())
            raise InputError(
                f"{path} gives one {unit} more than one {name.removeprefix(EXTRA)}. Correct it or, "
                f"if these are different slides, name each in a column slide:{listing(lines)}"
            )
