"""A user's class folders, perhaps under train/val/test or under a folder for each patient."""

from collections.abc import Callable
from itertools import takewhile
from pathlib import PurePosixPath

import pandas as pd

from cervai.data.grouping.clues import Kind
from cervai.data.grouping.copies import holds_copies
from cervai.data.grouping.words import names_a_class, parts_of
from cervai.data.groups import OWN_LABEL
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
    labels = _classes([folders[path][wrappers:] for path in images], source.options)
    names = list(map(str, images))
    rows = pd.DataFrame({"image": names, "label": labels, "group": names, OWN_LABEL: labels})
    return SampleTable(NAME, source.root, rows)


def _classes(folders: list[tuple[str, ...]], options: DataOptions) -> list[str]:
    """The first level of folders, unless it names patients or the like and another the classes."""
    levels = [set(names) for names in zip(*folders, strict=False)]
    renamed = options.labels if isinstance(options.labels, dict) else ()
    named = {name.casefold() for name in (*renamed, *(options.abnormal or ()))}
    signs: list[Callable[[set[str]], bool]] = [
        lambda names: any(name.casefold() in named for name in names),
        lambda names: len(names) > 1 and any(map(names_a_class, names)),
        lambda names: not all(map(_names_a_source, names)),
    ]
    level = next((n for sign in signs for n, names in enumerate(levels) if sign(names)), 0)
    return [parts[level] for parts in folders]


def _names_a_source(folder: str) -> bool:
    name = folder.casefold()
    return holds_copies(name) or any(part.kind is not Kind.UNNAMED for part in parts_of(name))
