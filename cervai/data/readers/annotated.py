"""Fields that were marked in QuPath: a GeoJSON file for each, beside it or in `data.marks`."""

from collections import defaultdict
from pathlib import Path, PurePosixPath

import pandas as pd

from cervai.data.listing import list_files
from cervai.data.marks import SUFFIX, marked_cells, marks_file
from cervai.data.readers.common import Source
from cervai.data.table import SampleTable
from cervai.errors import InputError
from cervai.imaging.slides import is_slide

NAME = "QuPath marks"


def pairs(root: Path, images: list[PurePosixPath], marks: Path | None) -> dict[str, Path]:
    """Each image's marks, under its name. The marks' folder mirrors the images' subfolders."""
    if marks and not marks.is_dir():
        raise InputError(f"There is no folder {marks}. Check data.marks.")
    names: dict[PurePosixPath, set[str]] = defaultdict(set)
    for entry in list_files(marks or root):
        if entry.suffix.lower() == SUFFIX:
            names[entry.parent].add(entry.name)
    found = {
        str(image): file
        for image in images
        if (file := marks_file(Path(image), (marks or root) / image.parent, names[image.parent]))
    }
    if len(set(found.values())) < len(found):
        shared = pd.Series(found)[lambda files: files.duplicated()].iloc[0]
        raise InputError(f"{shared} fits two images. Name it in full, as in a.png{SUFFIX}.")
    if marks and not found:
        raise InputError(f"{marks} has no {SUFFIX} file that is named after an image in {root}.")
    return found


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
    # As with class folders, a subfolder holds one patient's or slide's fields.
    folders = rows["image"].map(lambda name: str(PurePosixPath(name).parent).casefold())
    rows["group"] = (
        folders.where(folders != ".", rows["image"]) if folders.nunique() > 1 else rows["image"]
    )
    table = SampleTable(NAME, source.root, rows)
    if unmarked := len(source.images) - rows["image"].nunique():
        return table.with_note(f"{unmarked:,} images without classified marks are left out.")
    return table
