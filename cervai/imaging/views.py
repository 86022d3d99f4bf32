"""What the classifier is shown, given an image and its mask, and what people are shown."""

from collections.abc import Sequence
from typing import Literal

import cv2
import numpy as np
from scipy import ndimage

View = Literal["image", "overlay", "roi", "faded_roi"]
ROI_VIEWS: dict[str, View] = {"blank": "roi", "faded": "faded_roi"}  # By their backgrounds.

REGION_COLOURS = np.array([[0, 0, 0], [0, 255, 0], [255, 255, 0]], np.uint8)
# For people: blue and yellow stay apart for the colour-blind, and the nucleus lies inside.
OUTLINE_COLOURS = {1: (0, 90, 255), 2: (255, 255, 0)}
OVERLAY_OPACITY = 0.25
# How far from the cell a faded background turns black, as a share of the image's side.
FADING = 0.3
# Darker than glass and without any stain, so that no one takes it for part of the slide.
BEYOND_FIELD = 128


def render(view: View, image: np.ndarray, mask: np.ndarray | None) -> np.ndarray:
    if view == "image":
        return image
    if mask is None:
        raise ValueError(f"The {view} view needs a mask.")
    inside = mask > 0
    if view == "roi":
        return image * inside[..., None]
    if view == "faded_roi":
        return _faded(image, inside)
    blended = image.copy()
    tint = REGION_COLOURS[mask[inside]]
    blended[inside] = np.rint((1 - OVERLAY_OPACITY) * image[inside] + OVERLAY_OPACITY * tint)
    return blended


def _faded(image: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """Without an edge of its own, which a network would take for the cell's."""
    distance = cv2.distanceTransform((~inside).astype(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5)
    away = (distance / (FADING * np.sqrt(inside.size))).clip(max=1)
    return (image * (1 - away**2)[..., None]).astype(np.uint8)


def main_nucleus(mask: np.ndarray) -> np.ndarray:
    """The row and column of each pixel of the largest, since a cell or a crop may hold several."""
    nuclei, count = ndimage.label(mask == 2)
    largest = np.bincount(nuclei.ravel())[1:].argmax() + 1 if count else -1
    return np.argwhere(nuclei == largest)


def around_nucleus(image: np.ndarray, mask: np.ndarray, side: int) -> np.ndarray:
    """A square of the image's own pixels, or its middle if no nucleus was found.

    The edge is repeated beyond the image, where a mirror would show a second nucleus.
    """
    nucleus = main_nucleus(mask)
    centre = nucleus.mean(axis=0) if len(nucleus) else np.divide(mask.shape, 2)
    rows, columns = (np.arange(side) + round(middle) - side // 2 for middle in centre)
    return image.take(rows, axis=0, mode="clip").take(columns, axis=1, mode="clip")


def outlined(image: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """The image with the edges of cell and nucleus drawn in, for people to look at."""
    drawn = image.copy()
    for region, colour in OUTLINE_COLOURS.items():
        inside = mask >= region
        drawn[inside & ~ndimage.binary_erosion(inside)] = colour
    return drawn


def filled_outside(
    square: np.ndarray, x: int, y: int, size: Sequence[float], fill: int = BEYOND_FIELD
) -> np.ndarray:
    """A square around a point, filled where it lies outside a field of this width and height."""
    square, side = square.copy(), len(square)
    columns, rows = (np.arange(side) + centre - side // 2 for centre in (x, y))
    square[(rows < 0) | (rows >= size[1])] = fill
    square[:, (columns < 0) | (columns >= size[0])] = fill
    return square
