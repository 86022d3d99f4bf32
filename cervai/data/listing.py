"""The files under a folder, without the litter of operating systems and notebooks."""

import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from cervai.data.left_out import LeftOut
from cervai.errors import InputError
from cervai.imaging.reading import IMAGE_SUFFIXES
from cervai.imaging.slides import parts_of_slides

LITTER = frozenset({"__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin"})
FILE_LIMIT = 1_000_000


def is_image(path: PurePosixPath | Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def list_files(root: Path) -> list[PurePosixPath]:
    """Sorted paths relative to `root`. Links are followed, unless they lead back up the tree."""
    files = []
    for path in _walk(root, PurePosixPath(), frozenset()):
        files.append(path)
        if len(files) > FILE_LIMIT:
            raise InputError(f"{root} holds over {FILE_LIMIT:,} files. Give a smaller folder.")
    return files


def _walk(root: Path, below: PurePosixPath, parents: frozenset[Path]) -> Iterator[PurePosixPath]:
    folder = (root / below).resolve()
    if folder in parents:
        return
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.startswith((".", "~$")) or entry.name.lower() in LITTER:
            continue
        if entry.is_dir():
            yield from _walk(root, below / entry.name, parents | {folder})
        else:
            yield below / entry.name


def find_scans(path: Path) -> tuple[Path, list[str], list[LeftOut]]:
    """The fields and slides at `path`: a folder, and their names within it."""
    if not path.exists():
        raise InputError(f"There is no file or folder {path.absolute()}. Check the path.")
    if path.is_file():
        return path.parent, [path.name], []
    files = list_files(path)
    parts = parts_of_slides(path, files)
    if not (names := [str(file) for file in files if is_image(file) and file not in parts]):
        raise InputError(f"{path} holds no field or slide. docs/screening.md lists the formats.")
    return path, names, []
