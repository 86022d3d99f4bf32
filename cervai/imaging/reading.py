"""The one image reader, for training and for prediction."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps, TiffImagePlugin

from cervai.errors import InputError
from cervai.imaging.orientation import Orientation

# With formats that cannot be read, so that those are reported and not missing from the results.
IMAGE_SUFFIXES = frozenset(
    [
        ".bmp",
        ".png",
        ".jpg",
        ".jpeg",
        ".jfif",
        ".tif",
        ".tiff",
        ".webp",
        ".gif",
        ".heic",
        ".avif",
        ".jp2",
        ".dcm",
        ".svs",
        ".ndpi",
        ".czi",
        ".mrxs",
    ]
)
FORMATS = ("BMP", "PNG", "JPEG", "TIFF", "WEBP")
PIXEL_LIMIT = 64_000_000
# Far apart, so that a dim image is not taken for one from a shallower camera.
CAMERA_DEPTHS = (8, 12, 16)
_TOO_LARGE = f"it has over {PIXEL_LIMIT // 10**6} million pixels. Crop it or scale it down."


@contextmanager
def opened(path: Path) -> Iterator[Image.Image]:
    """Open a picture within the size limit. Errors leave the file's name to the caller."""
    try:
        with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
            picture = Image.open(path, formats=FORMATS)
        with picture:
            if picture.width * picture.height > PIXEL_LIMIT:
                raise InputError(_TOO_LARGE)
            _refuse_stack(picture)
            yield picture
    except InputError:
        raise
    except FileNotFoundError as error:
        raise InputError("there is no such file. Check its path and letter case.") from error
    except Image.DecompressionBombError as error:
        raise InputError(_TOO_LARGE) from error
    except Image.UnidentifiedImageError as error:
        raise InputError(
            "it is not a readable BMP, PNG, JPEG, TIFF or WebP image. Export it again or remove it."
        ) from error
    except (OSError, ValueError, SyntaxError, EOFError, cv2.error) as error:
        raise InputError(f"it cannot be read ({error}). Export it again or remove it.") from error


def _refuse_stack(picture: Image.Image) -> None:
    if isinstance(picture, TiffImagePlugin.TiffImageFile) and picture.is_animated:
        size = picture.size
        picture.seek(1)
        if picture.size == size:  # A smaller second page is only a preview.
            raise InputError("it is a stack of several planes. Export one RGB plane.")
        picture.seek(0)


@dataclass(frozen=True)
class Picture:
    """`microns` a pixel, if the file states them. `notes` say what was chosen, such as a plane."""

    pixels: np.ndarray
    microns: float | None = None
    notes: tuple[str, ...] = ()


def read_picture(path: Path) -> Picture:
    return Picture(read_image(path))


def orientation_of(path: Path) -> Orientation:
    """How reading turns this file's stored pixels."""
    if path.suffix.lower() not in (".jpg", ".jpeg", ".jfif", ".png", ".webp"):
        return Orientation()
    with opened(path) as picture:
        return Orientation(picture.getexif().get(ExifTags.Base.Orientation, 1), picture.size)


def read_image(path: Path) -> np.ndarray:
    """Upright 8-bit RGB, as height × width × 3."""
    with opened(path) as picture:
        if _is_deep_colour(picture):
            # Pillow would keep only the high byte, which turns 12-bit data black.
            flags = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR
            decoded = cv2.imdecode(np.fromfile(path, np.uint8), flags)
            if decoded is None:
                raise OSError("its 16-bit data is damaged")
            return as_rgb(decoded[..., ::-1])
        return as_rgb(picture)


def _is_deep_colour(picture: Image.Image) -> bool:
    if picture.mode not in ("RGB", "RGBA"):
        return False
    if isinstance(picture, TiffImagePlugin.TiffImageFile):
        return bool(np.max(picture.tag_v2[TiffImagePlugin.BITSPERSAMPLE]) > 8)
    return picture.format == "PNG" and ";16" in str(getattr(picture, "tile", ""))


def as_rgb(image: Image.Image | np.ndarray) -> np.ndarray:
    """The same conversion for pictures that are already in memory."""
    if isinstance(image, np.ndarray):
        if not image.size or image.ndim < 2 or image.shape[2:] not in ((), (3,), (4,)):
            raise InputError(f"an array of shape {image.shape} is not height × width (× 3 or 4).")
        picture = Image.fromarray(_eight_bits(image))
    else:
        picture = ImageOps.exif_transpose(image)
        if picture.mode.startswith(("I", "F")):
            picture = Image.fromarray(_eight_bits(np.asarray(picture)))
    if picture.has_transparency_data:
        glass = Image.new("RGBA", picture.size, "white")
        picture = Image.alpha_composite(glass, picture.convert("RGBA"))
    return np.asarray(picture.convert("RGB"))


def _eight_bits(pixels: np.ndarray) -> np.ndarray:
    """Scale by the smallest camera depth that holds the brightest pixel."""
    if pixels.dtype == np.uint8:
        return pixels
    darkest, brightest = float(pixels.min()), float(pixels.max())
    if not 0 <= darkest <= brightest < 2**16:
        raise InputError("its values are not within 0 to 65535. Export it with 8 or 16 bits.")
    if pixels.dtype.kind in "fb" and brightest <= 1:
        white = 1
    else:
        white = next(2**depth - 1 for depth in CAMERA_DEPTHS if brightest < 2**depth)
    return np.rint(pixels.astype(np.float32) * (255 / white)).clip(0, 255).astype(np.uint8)
