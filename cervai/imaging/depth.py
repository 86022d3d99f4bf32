"""Pixels of any depth and colour mode to 8-bit RGB."""

import numpy as np
from PIL import ExifTags, Image, ImageOps

from cervai.errors import InputError

CAMERA_DEPTHS = (8, 10, 12, 14, 16)
# Resampling and flat-field correction leave values a little outside the range.
OVERSHOOT = 1.05
# So many of the brightest pixels may be hot: this share, and at least one demosaiced spot.
_HOT_SHARE = 0.001
_HOT_SPOT = 9
_MOST_JUDGED = 2**20


def white_level(pixels: np.ndarray, stated_bits: int | None = None) -> float:
    """The value that is white, for pixels with their channels last.

    Cameras store 10, 12 or 14 bits in 16, mostly without saying so. Glass is near white, so the
    depth is then the smallest that holds the picture.
    """
    if pixels.dtype == bool:
        return 1
    if pixels.dtype == np.uint8:
        return 2 ** min(stated_bits or 8, 8) - 1
    darkest, brightest = _range(pixels)
    whites = [2**depth - 1 for depth in CAMERA_DEPTHS]
    if pixels.dtype.kind == "f":
        # Floats of up to 2 are no 8-bit picture, which would be black.
        whites.insert(0, 1)
        brightest = 1 if brightest <= 2 else brightest
    elif stated_bits and stated_bits < 16:  # Converters state 16 whatever the camera gave.
        # Values beyond the stated depth are shifted to the top.
        whites = [2**stated_bits - 1] if brightest < 2**stated_bits else [2**12 - 1, 2**16 - 1]
    white = next((white for white in whites if brightest <= white * OVERSHOOT), None)
    if white is None or darkest < white * (1 - OVERSHOOT):
        raise InputError("its values are not within 0 to 65535. Export it with 8 or 16 bits.")
    return white


def _range(pixels: np.ndarray) -> tuple[float, float]:
    """The darkest and the brightest value, apart from dead and hot pixels."""
    rows = pixels.reshape(-1, pixels.shape[-1])
    rows = rows[:: len(rows) // _MOST_JUDGED | 1]
    _require_numbers(rows)
    values = rows[rows != 0]  # Black may be only the padding around a small picture.
    if not values.size:
        return 0, 0
    spare = int(min(max(_HOT_SHARE * values.size, _HOT_SPOT * rows.shape[1]), values.size / 20))
    values.partition((spare, values.size - 1 - spare))
    return float(values[spare]), float(values[-1 - spare])


def _require_numbers(pixels: np.ndarray) -> None:
    if pixels.dtype.kind not in "uif" or (pixels.dtype.kind == "f" and np.isnan(pixels).any()):
        raise InputError("some of its values are not numbers. Export it with 8 or 16 bits.")


def eight_bits(pixels: np.ndarray, white: float) -> np.ndarray:
    if pixels.dtype == np.uint8 and white == 255:
        return pixels
    scaled = pixels.astype(np.float32)
    _require_numbers(scaled)
    scaled *= 255 / white
    return np.rint(scaled, out=scaled).clip(0, 255, out=scaled).astype(np.uint8)


def picture_of(pixels: np.ndarray, stated_bits: int | None = None) -> Image.Image:
    """Grey or RGB values, perhaps with alpha, at 8 bits."""
    pixels = np.atleast_3d(pixels)
    if pixels.dtype != np.uint8:
        colours = 3 if pixels.shape[2] > 2 else 1
        colour, alpha = pixels[..., :colours], pixels[..., colours:]
        pixels = eight_bits(colour, white_level(colour, stated_bits))
        if alpha.size:  # It often fills 16 bits beside a colour of 12.
            pixels = np.dstack([pixels, eight_bits(alpha, white_level(alpha))])
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def as_rgb(image: Image.Image | np.ndarray) -> np.ndarray:
    """Upright 8-bit RGB of a picture in memory, converted as a file would be."""
    if isinstance(image, np.ndarray):
        if not image.size or image.ndim < 2 or image.shape[2:] not in ((), (3,), (4,)):
            raise InputError(f"an array of shape {image.shape} is not height × width (× 3 or 4).")
        return on_glass(picture_of(image))
    image.load()
    if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:
        image = ImageOps.exif_transpose(image)
    return on_glass(picture_of(np.asarray(image)) if image.mode.startswith(("I", "F")) else image)


def on_glass(picture: Image.Image) -> np.ndarray:
    """RGB, with white wherever the picture is transparent."""
    if picture.has_transparency_data:
        glass = Image.new("RGBA", picture.size, "white")
        picture = Image.alpha_composite(glass, picture.convert("RGBA"))
    return np.asarray(picture if picture.mode == "RGB" else picture.convert("RGB"))
