"""SIPaKMeD: cells named `NNN_MM`, anywhere below their class folder. `NNN` alone is a field."""

import re
from collections.abc import Collection
from pathlib import PurePosixPath

import pandas as pd

from cervai.data.inventory import is_contour
from cervai.data.labels import plain
from cervai.data.readers.common import Source, compare_counts, mostly
from cervai.data.table import SampleTable
from cervai.errors import InputError

COUNTS = {
    "Dyskeratotic": 813,
    "Koilocytotic": 825,
    "Metaplastic": 793,
    "Parabasal": 787,
    "Superficial-Intermediate": 831,
}
ABNORMAL = ("Dyskeratotic", "Koilocytotic", "Metaplastic")
_FOLDERS = {prefix + plain(name): name for name in COUNTS for prefix in ("", "im")}
_CELL = re.compile(r"(\d{3})_\d{2}(?!\d)")
_FIELD = re.compile(r"\d{3}")


def _official(path: PurePosixPath) -> bool:
    return any(part.lower().startswith("im_") and plain(part) in _FOLDERS for part in path.parts)


def fields_among(images: Collection[PurePosixPath]) -> set[PurePosixPath]:
    """The whole fields: named by number alone, in an official folder or beside the cells."""
    cells = {path.parent for path in images if _CELL.match(path.stem)}
    cropped = {folder.parent for folder in cells if folder.name.upper() == "CROPPED"}
    flattened = {folder for folder in cells if plain(folder.name) in _FOLDERS}
    return {
        path
        for path in images
        if _FIELD.fullmatch(path.stem)
        and (path.parent in cropped or path.parent in flattened or _official(path))
    }


def read(source: Source) -> SampleTable | None:
    found = dict(source.in_class_folders(_FOLDERS))
    fields = fields_among(found)
    cells = [path for path in found if path not in fields]
    if fields and not cells:
        raise InputError(
            f"{source.root} holds SIPaKMeD's whole fields but none of its cells. "
            "Add each class's CROPPED folder."
        )
    names = {path: name for path in cells if (name := _CELL.match(path.stem))}
    # Class folders of these names beside others are a laboratory's own.
    alone = len(found) == len(source.images) or any(map(_official, found))
    if not (alone and mostly(names, cells)):
        return None
    files = source.by_lower_case()
    rows = pd.DataFrame(
        {
            "image": str(path),
            "label": found[path],
            "group": f"{found[path]}/{names[path][1]}" if path in names else str(path),
            "mask": files.get(f"{path.with_suffix('')}_cyt.dat".lower(), ""),
        }
        for path in cells
    )
    table = SampleTable("SIPaKMeD", source.root, rows, ABNORMAL, unit="cells", grouping="field")
    table = compare_counts(table, COUNTS)
    source.take(table.name, [*fields, *filter(is_contour, source.files)])
    if fields:
        return table.with_note(f"{len(fields):,} whole fields are passed over for their cells.")
    return table
