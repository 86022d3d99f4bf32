"""Ordinary pictures, through Pillow."""

import io
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image

from cervai.errors import InputError
from cervai.imaging.depth import picture_of
from cervai.imaging.formats.names import unreadable
from cervai.imaging.formats.scene import (
    INCH,
    PIXEL_LIMIT,
    Box,
    Level,
    Pyramid,
    Scene,
    decoding,
    resolution_microns,
)
from cervai.imaging.orientation import Orientation

FORMATS = ("BMP", "PNG", "JPEG", "GIF", "TIFF", "WEBP", "JPEG2000", "AVIF")
_TOO_LARGE = (
    f"it has over {PIXEL_LIMIT // 10**6} million pixels. Scale it down, or save it as a tiled TIFF."
)
_END_OF_JPEG = b"\xff\xd9"
# Arbitrary coded data, also after each of the restart markers.
_JPEG_FILLER = b"".join(bytes([*range(37, 250, 3), 0xFF, 0xD0 + index]) for index in range(8)) * 2


@contextmanager
def opened(path: Path) -> Iterator[Image.Image]:
    """Open a picture within the size limit. Errors leave the file's name to the caller."""
    with decoding(), _large_allowed(), path.open("rb") as file:
        yield _open(file, path.suffix.lower())


def require_field_size(width: int, height: int) -> None:
    if width * height > PIXEL_LIMIT:
        raise InputError(_TOO_LARGE)


def _large_allowed() -> AbstractContextManager[None]:
    return warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning)


def _open(file: BinaryIO, suffix: str = "") -> Image.Image:
    try:
        with _large_allowed():
            picture = Image.open(file, formats=FORMATS)
    except Image.DecompressionBombError as error:
        raise InputError(_TOO_LARGE) from error
    except Image.UnidentifiedImageError as error:
        raise unreadable(suffix) from error
    require_field_size(*picture.size)
    # The further frames of a phone's MPO are previews, depth maps or a stereo pair's other eye.
    if picture.format not in ("MPO", "TIFF") and getattr(picture, "is_animated", False):
        raise InputError("it is an animation. Export each frame that you want as a picture.")
    return picture


def plain_scene(file: BinaryIO) -> Scene:
    picture = _open(file)
    across, down = picture.info.get("dpi", (0, 0))

    def load() -> Pyramid:
        with decoding():
            decoded = _decoded(picture, file)

        def crop(box: Box) -> Image.Image:
            return decoded if box == (0, 0, *decoded.size) else decoded.crop(box)

        return Pyramid([Level(1, decoded.size, crop)])

    def orientation() -> Orientation:
        with decoding():
            return Orientation(picture.getexif().get(ExifTags.Base.Orientation, 1), picture.size)

    microns = resolution_microns(float(across), float(down), INCH)
    return Scene(picture.size, microns, False, load, orientation)


def _decoded(picture: Image.Image, file: BinaryIO) -> Image.Image:
    is_deep_png = picture.format == "PNG" and ";16" in str(getattr(picture, "tile", ""))
    if is_deep_png or picture.format == "JPEG2000":
        return _deep(picture, _content(file))
    try:
        picture.load()
    except OSError:
        # A progressive JPEG that was cut between two of its passes would pass for whole.
        is_baseline = picture.format == "JPEG" and not picture.info.get("progressive")
        if whole := is_baseline and _without_end_marker(_content(file)):
            return whole
        raise
    return picture


def _content(file: BinaryIO) -> bytes:
    file.seek(0)
    return file.read()


def _deep(picture: Image.Image, content: bytes) -> Image.Image:
    """Pillow would keep only the high byte of a colour, which turns 12-bit data black."""
    import imagecodecs

    if picture.format == "JPEG2000":
        return picture_of(imagecodecs.jpeg2k_decode(content))
    chunk = content.find(b"sBIT", 0, content.find(b"IDAT"))
    return picture_of(imagecodecs.png_decode(content), content[chunk + 4] if chunk > 0 else None)


def _without_end_marker(content: bytes) -> Image.Image | None:
    """Some cameras omit a JPEG's last marker. It is whole if further data would change nothing."""
    content = content.rstrip(b"\0")  # What an interrupted copy leaves.
    if content.endswith(b"\xff"):
        content += b"\0"
    ended, filled = (_open(io.BytesIO(content + end + _END_OF_JPEG)) for end in (b"", _JPEG_FILLER))
    return ended if np.array_equal(np.asarray(ended), np.asarray(filled)) else None


def first_page(path: Path) -> Image.Image:
    """A TIFF's first page, upright, as libtiff converts its colours."""
    with decoding(), _large_allowed(), path.open("rb") as file:
        return _open(file).convert("RGB")
