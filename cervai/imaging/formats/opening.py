"""Which library opens a file. Its content decides, as files get renamed."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from cervai.imaging.formats import names
from cervai.imaging.formats.plain import plain_scene
from cervai.imaging.formats.scene import Scene, decoding

_HEAD = 132
_TIFF = re.compile(rb"II[*+]\0|MM\0[*+]")
_PLAIN = re.compile(
    rb"BM|\x89PNG|\xff\xd8\xff|GIF8|RIFF.{4}WEBP|.{4}ftypavi[fs]|.{4}jP  |\xff\x4f\xff\x51", re.S
)


@contextmanager
def open_scenes(path: Path) -> Iterator[list[Scene]]:
    """One scene at the least. They can be loaded and read until the block ends."""
    with ExitStack() as files:
        with decoding():
            scenes = _scenes(path, files)
        yield scenes


def is_tiff(path: Path) -> bool:
    with decoding(), path.open("rb") as file:
        return bool(_TIFF.match(file.read(_HEAD)))


def _scenes(path: Path, files: ExitStack) -> list[Scene]:
    suffix = path.suffix.lower()
    file = files.enter_context(path.open("rb"))
    head = file.read(_HEAD)
    is_dicom = head[128:] == b"DICM"
    if _PLAIN.match(head) and not is_dicom and suffix not in names.PREVIEW_SUFFIXES:
        return [plain_scene(file)]

    # Ordinary pictures do not wait for tifffile and OpenSlide to be imported.
    from cervai.imaging.formats import tiff, vendors

    if _TIFF.match(head) and not is_dicom:
        if suffix in names.PREVIEW_SUFFIXES | names.RAW_SUFFIXES:
            raise names.unreadable(suffix)
        return tiff.tiff_scenes(path, files)
    if vendors.vendor_of(path):
        return [vendors.vendor_scene(path, files)]
    if head[4:10] == b"ftyphe":
        raise names.unreadable(".heic")
    raise names.unreadable(".dcm" if is_dicom else suffix)
