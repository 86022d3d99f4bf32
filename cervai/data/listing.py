"""The files under a folder, without the litter of operating systems and notebooks."""

import os
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from cervai.data.left_out import LeftOut
from cervai.errors import InputError
from cervai.imaging.reading import IMAGE_SUFFIXES

LITTER = frozenset(
    {
        *("__macosx", "icon\r", "@eadir", "lost+found", "__pycache__"),
        *("thumbs.db", "ehthumbs.db", "desktop.ini", "$recycle.bin", "system volume information"),
    }
)
FILE_LIMIT = 1_000_000


def is_image(path: PurePosixPath | Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def list_folder(root: Path) -> tuple[list[PurePosixPath], list[LeftOut]]:
    """Sorted paths relative to `root`, and the entries that cannot be reached.

    Links are followed, unless they lead back up the tree.
    """
    files: list[PurePosixPath] = []
    unreachable: list[LeftOut] = []
    try:
        for found in _walk(root, PurePosixPath(), frozenset()):
            if isinstance(found, LeftOut):
                unreachable.append(found)
            else:
                files.append(found)
            if len(files) + len(unreachable) > FILE_LIMIT:
                raise InputError(f"{root} holds over {FILE_LIMIT:,} files. Give a smaller folder.")
    except OSError as error:
        raise InputError(f"{root}: {_closed(error)}") from error
    return files, unreachable


def _walk(
    root: Path, below: PurePosixPath, parents: frozenset[Path]
) -> Iterator[PurePosixPath | LeftOut]:
    folder = (root / below).resolve()
    if folder in parents:
        return
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.startswith((".", "~$")) or entry.name.lower() in LITTER:
            continue
        path = below / entry.name
        try:
            if entry.is_dir():
                yield from _walk(root, path, parents | {folder})
            elif entry.is_file():
                yield path
            elif entry.is_symlink():
                yield LeftOut(str(path), "it is a link that leads to no file. Mend or remove it.")
            else:
                yield LeftOut(str(path), "it is a pipe or a device, not a file. Remove it.")
        except OSError as error:
            yield LeftOut(str(path), _closed(error))


def _closed(error: OSError) -> str:
    return f"it cannot be opened ({error.strerror}). Check its permissions and links."
