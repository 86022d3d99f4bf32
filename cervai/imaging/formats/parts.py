"""Slides that are made of several files."""

import configparser
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from cervai.errors import InputError
from cervai.imaging.formats.names import DICOM_SUFFIXES

_OME_NAME = re.compile(r"\.ome\.(tiff?|btf|tf2|tf8)$", re.I)
_DICOM_HEAD = 2**16
_DICOM_SLIDE = b"1.2.840.10008.5.1.4.1.1.77.1.6"
# A file's own series follows its study. A series that it only refers to does not.
_DICOM_SERIES = re.compile(rb" \0\x0d\0UI..[0-9.]*\0? \0\x0e\0UI..([0-9.]+)", re.S)
# By a slide's suffix, the folder of its data.
_FOLDERS = {".mrxs": "{stem}", ".vsi": "_{stem}_", ".oif": "{name}.files"}


def parts_of_slides(root: Path, files: Sequence[PurePosixPath]) -> set[PurePosixPath]:
    """The files that only belong to a slide which another of `files` opens.

    A file that cannot be read claims no others, so that each is reported when it is opened.
    """
    folders, parts = set(), set[PurePosixPath]()
    dicoms, omes = [], []
    for file in files:
        suffix = file.suffix.lower()
        if suffix in _FOLDERS:
            folders.add(file.with_name(_FOLDERS[suffix].format(stem=file.stem, name=file.name)))
        elif suffix in (".vms", ".vmu"):
            parts.update(_hamamatsu_parts(root, file))
        elif suffix in DICOM_SUFFIXES:
            dicoms.append(file)
        elif _OME_NAME.search(file.name):
            omes.append(file)
    parts.update(_dicom_parts(root, dicoms), _ome_parts(root, omes))
    if folders:
        parts.update(file for file in files if not folders.isdisjoint(file.parents))
    return parts.intersection(files) if parts else parts


def _hamamatsu_parts(root: Path, file: PurePosixPath) -> set[PurePosixPath]:
    """An INI file names the pictures of the tiles, the map and the whole glass."""
    index = configparser.ConfigParser(interpolation=None, strict=False)
    with suppress(configparser.Error, UnicodeError):
        index.read(root / file, encoding="utf-8-sig")
    return {file.parent / name for section in index.values() for name in section.values()} - {file}


def _dicom_parts(root: Path, files: list[PurePosixPath]) -> Iterator[PurePosixPath]:
    """Any file of a series opens all of it that is in its folder. The first one stands for it."""
    series = defaultdict(list)
    for file in sorted(files):
        with suppress(OSError), (root / file).open("rb") as stream:
            head = stream.read(_DICOM_HEAD)
            if _DICOM_SLIDE in head[:1024] and (found := _DICOM_SERIES.search(head)):
                series[file.parent, found[1]].append(file)
    for members in series.values():
        yield from members[1:]


def _ome_parts(root: Path, files: list[PurePosixPath]) -> set[PurePosixPath]:
    parts, owners = set[PurePosixPath](), set()
    if len(files) > 1:
        from cervai.imaging.formats.tiff import further_files

        for file in sorted(files):
            if file not in parts:
                owners.add(file)
                with suppress(InputError):
                    parts.update(file.parent / name for name in further_files(root / file))
    return parts - owners
