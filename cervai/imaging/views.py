"""What the classifier is shown, given an image and its mask, and what people are shown."""

from typing import Literal

import numpy as np
from scipy import ndimage

from cervai.imaging.geometry import crop_around

View = Literal["image", "overlay", "roi"]

REGION_COLOURS = np.array([[0, 0, 0], [0, 255, 0], [255, 255, 0]], np.uint8)
OVERLAY_OPACITY = 0.25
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
    blended = image.copy()
    tint = REGION_COLOURS[mask[inside]]
    blended[inside] = np.rint((1 - OVERLAY_OPACITY) * image[inside] + OVERLAY_OPACITY * tint)
    return blended


def outlined(image: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """The image with the edges of cell and nucleus drawn in, for people to look at."""
    drawn = image.copy()
    for region in (1, 2):
        inside = mask >= region
        drawn[inside & ~ndimage.binary_erosion(inside)] = REGION_COLOURS[region]
    return drawn


def plain_crop(
    field: np.ndarray, x: int, y: int, side: int, fill: int = BEYOND_FIELD
) -> np.ndarray:
    """`crop_around` for people to look at: past the field's edge it is filled, not mirrored."""
    crop = crop_around(field, x, y, side)
    rows, columns = (np.arange(side) + centre - side // 2 for centre in (y, x))
    crop[(rows < 0) | (rows >= field.shape[0])] = fill
    crop[:, (columns < 0) | (columns >= field.shape[1])] = fill
    return crop
