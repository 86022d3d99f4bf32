"""Levelling the empty glass, which takes out the lamp's brightness and tint."""

from collections.abc import Sequence

import cv2
import numpy as np
from PIL import Image

LEVEL = 240  # What glass becomes. Lighter specks keep their contrast.
BRIGHTEST = 0.02  # The share of an image that is taken for glass. Crowded ones show little.
SIDE = 256  # Of the small copy that is looked at, in which noise has averaged out.
DIMMEST = 40  # A darker image shows no glass, and more gain would only bring out its noise.
# Stain is this much darker than the glass, and varies by so many levels within a small square.
STAIN_DEPTH, STAIN_RANGE, STAIN_SIDE = 0.15, 12, 7


def reduction(size: Sequence[int]) -> int:
    """The side of the squares that one pixel of the small copy averages."""
    return max(1, min(size) // SIDE)


def colour_among(small: Image.Image) -> np.ndarray:
    """The glass in a small copy, whose transparent parts were never scanned."""
    pixels = np.asarray(small.convert("RGBA")).reshape(-1, 4)
    pixels = pixels[pixels[:, 3] == 255, :3]
    if not len(pixels):
        return np.full(3, LEVEL, float)
    light = pixels @ np.ones(3)
    return np.median(pixels[light >= np.quantile(light, 1 - BRIGHTEST)], axis=0)


def glass_colour(pixels: np.ndarray) -> np.ndarray:
    """Red, green and blue, from 0 to 255."""
    return colour_among(Image.fromarray(pixels).reduce(reduction(pixels.shape[:2])))


def gains(glass: np.ndarray) -> np.ndarray:
    return LEVEL / glass.clip(min=DIMMEST)


def with_gains(pixels: np.ndarray, factors: np.ndarray) -> np.ndarray:
    table = np.outer(np.arange(256), factors).round().clip(max=255).astype(np.uint8)
    return cv2.LUT(pixels, table[None])


def levelled(pixels: np.ndarray) -> np.ndarray:
    return with_gains(pixels, gains(glass_colour(pixels)))


def stained_share(small: np.ndarray) -> float | None:
    """How much of a small copy is not empty glass. None if it is too dark to show either."""
    if glass_colour(small).max() < DIMMEST:
        return None
    darkest = levelled(small).min(axis=2)
    # The lamp's light fades slowly towards the corners, and is no stain.
    square = np.ones((STAIN_SIDE, STAIN_SIDE), np.uint8)
    varies = cv2.morphologyEx(darkest, cv2.MORPH_GRADIENT, square) > STAIN_RANGE
    return float((varies & (darkest < (1 - STAIN_DEPTH) * LEVEL)).mean())
