"""Fields that were marked in QuPath: a GeoJSON file for each, beside it or in `data.marks`."""

from collections import defaultdict
from pathlib import Path, PurePosixPath

import pandas as pd

from cervai.data.labels import meaning
from cervai.data.listing import list_files
from cervai.data.marks import SUFFIX, marked_cells
from cervai.data.pairing import IMAGE_FOLDERS
from cervai.data.readers.common import Source
from cervai.data.sheets import ROLES
from cervai.data.table import SampleTable
from cervai.errors import InputError
from cervai.imaging.slides import is_slide

NAME = "QuPath marks"


def pairs(root: Path, images: list[PurePosixPath], marks: Path | None) -> dict[str, Path]:
    """Each image's marks, under its name. The marks' folder mirrors the images' subfolders."""
    if marks and not marks.is_dir():
        raise InputError(f"There is no folder {marks}. Check data.marks.")
    files: dict[str, list[Path]] = defaultdict(list)
    for entry in list_files(marks or root):
        files[str(entry).lower()].append((marks or root) / entry)
    found = {}
    for image in images:
        # `screen` names it after the whole file name, and QuPath after the stem.
        wanted = {f"{name}{SUFFIX}".lower() for name in (image, image.with_suffix(""))}
        if len(fitting := sorted(file for name in wanted for file in files.get(name, ()))) > 1:
            raise InputError(f"Both {fitting[0]} and {fitting[1]} mark {image}. Keep one.")
        if fitting:
            found[str(image)] = fitting[0]
    if len(set(found.values())) < len(found):
        shared = pd.Series(found)[lambda files: files.duplicated()].iloc[0]
        raise InputError(f"{shared} fits two images. Name it in full, as in a.png{SUFFIX}.")
    if marks and not found:
        raise InputError(f"{marks} has no {SUFFIX} file that is named after an image in {root}.")
    return found


def groups_of(images: pd.Series, labels: pd.Series) -> pd.Series:
    """A subfolder holds one patient's images, unless it is named after a class or a role."""
    telling_nothing = {*map(meaning, {*labels, "normal", "abnormal"}), *ROLES, *IMAGE_FOLDERS}

    def folder(image: str) -> str:
        parts = PurePosixPath(image).parent.parts
        return "/".join(part.casefold() for part in parts if meaning(part) not in telling_nothing)

    folders = images.map(folder)
    return folders.where(folders != "", images) if folders.nunique() > 1 else images


def read(source: Source) -> SampleTable | None:
    if not (source.options.marks or any(f.suffix.lower() == SUFFIX for f in source.files)):
        return None
    found = pairs(source.root, source.images, source.options.marks)
    if not found:
        return None
    if slides := [name for name in found if is_slide(source.root / name)]:
        raise InputError(
            f"{slides[0]} is a whole slide. Cut out its marked parts first, with "
            "`cervai cut SLIDES --out DIR`, and train on that folder."
        )
    rows = pd.concat(
        (
            marked_cells(source.root / name, file, source.options.crop).assign(image=name)
            for name, file in found.items()
        ),
        ignore_index=True,
    )
    if rows.empty:
        raise InputError(f"The {SUFFIX} files for {source.root} classify no cell. Set the classes.")
    rows["group"] = groups_of(rows["image"], rows["label"])
    table = SampleTable(NAME, source.root, rows)
    if unmarked := len(source.images) - rows["image"].nunique():
        return table.with_note(f"{unmarked:,} images without classified marks are left out.")
    return table
