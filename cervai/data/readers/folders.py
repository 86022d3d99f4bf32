"""A user's class folders, perhaps under train/val/test or under a folder for each patient."""

from itertools import takewhile
from pathlib import PurePosixPath

import pandas as pd

from cervai.data.grouping.clues import OWN_LABEL, Kind
from cervai.data.grouping.copies import holds_copies
from cervai.data.grouping.words import names_a_class, parts_of
from cervai.data.options import DataOptions
from cervai.data.pairing import IMAGE_FOLDERS
from cervai.data.readers.common import Source
from cervai.data.sheets import ROLES
from cervai.data.table import SampleTable
from cervai.errors import InputError, listing

NAME = "Class folders"


def _telling_folders(path: PurePosixPath) -> tuple[str, ...]:
    structural = IMAGE_FOLDERS | ROLES.keys()
    return tuple(part for part in path.parent.parts if part.lower() not in structural)


def read(source: Source) -> SampleTable | None:
    images = source.images
    folders = {path: _telling_folders(path) for path in images}
    placed = [parts for parts in folders.values() if parts]
    if not placed:
        return None
    # Folders that wrap the whole dataset say nothing, but the last one left is the class.
    common = takewhile(lambda names: len(set(names)) == 1, zip(*placed, strict=False))
    wrappers = min(len(list(common)), max(map(len, placed)) - 1)
    if strays := [path for path in images if len(folders[path]) <= wrappers]:
        raise InputError(
            f"These images in {source.root} are in no class folder. Move each into its class's "
            f"folder, or out of the dataset:{listing(strays)}"
        )
    below = [folders[path][wrappers:] for path in images]
    labels, names = _classes(below, source.options), list(map(str, images))
    rows = pd.DataFrame({"image": names, "label": labels, "group": names, OWN_LABEL: labels})
    table = SampleTable(NAME, source.root, rows)
    if labels[0] != below[0][0]:
        return table.with_note(f"The classes are the inner folders, such as {labels[0]}.")
    return table


def _classes(folders: list[tuple[str, ...]], options: DataOptions) -> list[str]:
    """The first level of folders, unless it names patients or the like and another the classes."""
    levels = [set(names) for names in zip(*folders, strict=False)]
    renamed = options.labels if isinstance(options.labels, dict) else ()
    named = {name.casefold() for name in (*renamed, *(options.abnormal or ()))}
    for level, names in enumerate(levels):
        if any(name.casefold() in named for name in names):
            return [parts[level] for parts in folders]
    known = set(filter(names_a_class, set().union(*folders)))
    if known.isdisjoint(levels[0]):
        first_known = [next((name for name in parts if name in known), "") for parts in folders]
        if all(first_known) and len(set(first_known)) > 1:
            return first_known
    level = next((n for n, names in enumerate(levels) if not all(map(_names_a_source, names))), 0)
    return [parts[level] for parts in folders]


def _names_a_source(folder: str) -> bool:
    name = folder.casefold()
    return holds_copies(name) or any(part.kind is not Kind.UNNAMED for part in parts_of(name))
