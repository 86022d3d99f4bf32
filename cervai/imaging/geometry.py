"""Resizing and cropping, the same way in training and in prediction."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from cervai.errors import InputError


def resize_image(image: np.ndarray, side: int) -> np.ndarray:
    if image.shape[:2] == (side, side):
        return image
    return np.asarray(Image.fromarray(image).resize((side, side), Image.Resampling.BILINEAR))


def resize_mask(mask: np.ndarray, side: int) -> np.ndarray:
    """Nearest pixel centre: no half-pixel shift and no new values."""
    return np.asarray(Image.fromarray(mask).resize((side, side), Image.Resampling.NEAREST))


def rescaled(pixels: np.ndarray, scale: float) -> np.ndarray:
    """An image, or a mask, at `scale` times its size."""
    if scale == 1:
        return pixels
    return resized_to(pixels, [max(1, round(side * scale)) for side in pixels.shape[:2]])


def resized_to(pixels: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    method = Image.Resampling.NEAREST if pixels.ndim == 2 else Image.Resampling.BICUBIC
    return np.asarray(Image.fromarray(pixels).resize((shape[1], shape[0]), method))


def crop_around(field: np.ndarray, x: int, y: int, side: int) -> np.ndarray:
    """A square with the point at its centre, mirrored where it passes the field's edge."""
    height, width = field.shape[:2]
    if not (0 <= x <= width and 0 <= y <= height):
        raise InputError(
            f"the point ({x}, {y}) lies outside its {width}×{height} pixels. "
            "Give x and y in pixels from the top left corner."
        )
    left, top = x - side // 2, y - side // 2
    if 0 <= left <= width - side and 0 <= top <= height - side:  # Twenty times faster.
        return field[top : top + side, left : left + side].copy()
    return field[np.ix_(mirrored(top, side, height), mirrored(left, side, width))]


def mirrored(start: int, count: int, length: int) -> np.ndarray:
    """`count` indices from `start`, reflected at both ends of an axis."""
    places = np.arange(start, start + count) % (2 * length)
    return np.minimum(places, 2 * length - 1 - places)
