"""Comparing the planes of a TIFF: which is sharpest, and whether two show the same view."""

from collections.abc import Sequence
from itertools import pairwise

import cv2
import numpy as np

from cervai.errors import InputError
from cervai.imaging.formats.scene import Box
from cervai.imaging.formats.tiff_planes import Plane

# So many windows are searched for detail, and so many of them are judged in each plane.
_SEARCHED = 1024
_JUDGED = 16
# Edges are measured at this blur, in pixels, above the sensor's noise; only the strongest count.
_EDGE_SIGMA = 1.2
_EDGE_SHARE = 0.01
_THUMBNAIL = 16
# Empty glass varies by no more than this share of its brightness.
_FLAT = 0.03
# How well neighbouring focal planes correlate, and a picture with its shrunken copy.
_SAME_VIEW = 0.5
_SAME_PICTURE = 0.9
_COPY_SEARCHED = 256
_COPY_JUDGED = 4


def sharpest(planes: Sequence[Plane]) -> int:
    """The index of the plane in best focus, where the picture has most to show."""
    boxes = _detailed(planes[len(planes) // 2], _SEARCHED)[:_JUDGED]
    scores, views = [], []
    for plane in planes:
        greys = [plane.grey(box) for box in boxes]
        scores.append(sum(map(_edge_strength, greys)))
        views.append(np.array([_thumbnail(grey) for grey in greys]))
    # ImageJ calls the pictures of any stack slices, and all but one would be lost.
    if not all(_same_view(*pair) for pair in pairwise(views)):
        raise InputError(
            f"its {len(planes)} planes are stored as a z-stack, but show different things. "
            "Export each as a picture of its own."
        )
    return int(np.argmax(scores))


def is_copy(small: Plane, large: Plane) -> bool:
    """Whether one plane is the other, shrunk. In doubt it is not, so that both get screened."""
    searched = _detailed(small, _COPY_SEARCHED)
    boxes = searched[:_COPY_JUDGED]
    ratios = np.tile(np.divide(large.size, small.size), 2)
    enlarged = [tuple(np.rint(box * ratios).astype(int).tolist()) for box in boxes]
    copy = np.array([_thumbnail(small.grey(box)) for box in boxes])
    source = np.array([_thumbnail(large.grey(box)) for box in enlarged])
    if _is_flat(copy) or _is_flat(source):
        return _is_flat(copy) and _is_flat(source) and len(searched) < _COPY_SEARCHED
    return _correlation(copy, source) > _SAME_PICTURE


def _detailed(plane: Plane, most: int) -> list[Box]:
    """Windows, those with most contrast first."""
    return sorted(plane.windows(most), key=lambda box: -_thumbnail(plane.grey(box)).std())


def _thumbnail(grey: np.ndarray) -> np.ndarray:
    return cv2.resize(grey, (_THUMBNAIL, _THUMBNAIL), interpolation=cv2.INTER_AREA)


def _edge_strength(grey: np.ndarray) -> float:
    # The median takes out hot pixels.
    smooth = cv2.GaussianBlur(cv2.medianBlur(grey, 3), (0, 0), _EDGE_SIGMA)
    energy = np.square(cv2.Laplacian(smooth, cv2.CV_32F)).ravel()
    count = max(int(energy.size * _EDGE_SHARE), 1)
    return float(np.partition(energy, -count)[-count:].mean())


def _is_flat(view: np.ndarray) -> bool:
    return bool(np.ptp(view) <= _FLAT * abs(view.mean()))


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.corrcoef(first.ravel(), second.ravel())[0, 1])


def _same_view(first: np.ndarray, second: np.ndarray) -> bool:
    return _is_flat(first) or _is_flat(second) or _correlation(first, second) > _SAME_VIEW
