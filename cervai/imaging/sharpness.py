"""How well a field or slide is focused, from the width of its strongest edges."""

import math

import cv2
import numpy as np

from cervai.imaging.slides import Scan
from cervai.imaging.tiling import tiles_of

WINDOW = 256
MOST_WINDOWS = 6, 64  # Of a field, and of a slide.
# Finer pixels show the optics' own blur, which is no fault.
FINEST_MICRONS = 0.25
PREVIEW = 900
# Shares of the glass's brightness: the range within a window that shows something, and how much
# darker the smear is in a preview.
LEAST_CONTRAST, TISSUE = 0.1, 0.03
# Edges are compared at two smoothings, the finer of which is above the sensor's noise.
FINE, COARSE = 1.0, 3.0
EDGE_SHARE = 0.005
WIDEST = 20.0


def blur_of(scan: Scan, scale: float, microns: float | None) -> list[float]:
    """The blur of windows spread over what is not glass, in pixels no finer than the model's."""
    zoom = min(1, scale, microns / FINEST_MICRONS if microns else 1)
    width, height = scan.scaled_size(zoom)
    if scan.is_slide:
        corners = _tissue_corners(scan, zoom)
    else:
        corners = [tile[:2] for tile in tiles_of(width, height, WINDOW, whole=True)]
    blurs = []
    for index in np.random.default_rng(0).permutation(len(corners)):
        left, top = corners[index]
        window = scan.read(left, top, min(WINDOW, width), min(WINDOW, height), zoom)
        green = np.ascontiguousarray(window[..., 1])
        if (blur := edge_blur(green)) is not None:
            blurs.append(round(blur, 2))
        if len(blurs) == MOST_WINDOWS[scan.is_slide]:
            break
    return blurs


def edge_blur(grey: np.ndarray) -> float | None:
    """The standard deviation of the Gaussian that would blur a step so, or None for glass.

    Smoothing by s lowers the slope of a step of blur b to 1 / sqrt(b² + s²), whatever its contrast.
    """
    fine = cv2.GaussianBlur(grey.astype(np.float32), (0, 0), FINE)
    if np.ptp(fine) <= LEAST_CONTRAST * fine.max():
        return None
    coarse = cv2.GaussianBlur(fine, (0, 0), math.sqrt(COARSE**2 - FINE**2))
    ratio = _squared_slope(fine) / max(_squared_slope(coarse), 1e-9)
    if ratio <= 1:
        return WIDEST
    return min(math.sqrt(max(COARSE**2 - ratio * FINE**2, 0) / (ratio - 1)), WIDEST)


def _squared_slope(grey: np.ndarray) -> float:
    across, down = (cv2.Sobel(grey, cv2.CV_32F, *axes)[::2, ::2] for axes in ((1, 0), (0, 1)))
    slopes = (across**2 + down**2).ravel()
    count = max(1, int(EDGE_SHARE * slopes.size))
    return float(np.partition(slopes, -count)[-count:].mean())


def _tissue_corners(scan: Scan, zoom: float) -> list[tuple[int, int]]:
    """Windows on the smear, chosen at a small level of the pyramid. Some will prove to be glass."""
    green = scan.preview(PREVIEW)[..., 1]
    tissue = np.argwhere(green < (1 - TISSUE) * np.quantile(green, 0.9))[:, ::-1]
    size = np.array(scan.scaled_size(zoom))
    places = (tissue + 0.5) * size / green.shape[::-1]
    chosen = np.random.default_rng(0).choice(places, min(len(places), 4 * MOST_WINDOWS[1]), False)
    corners = np.minimum(chosen.astype(int) // WINDOW * WINDOW, (size - WINDOW).clip(min=0))
    return sorted({(left, top) for left, top in corners.tolist()})
