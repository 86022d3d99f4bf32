"""What a picture tells of its laboratory: stain, lamp, focus and scale."""

from itertools import pairwise

import cv2
import numpy as np

from cervai.imaging.morphometry import GRAIN_SIGMAS, SMOOTHEST

PERCENTILES = (5, 50, 95)  # Nucleus, cytoplasm and glass, roughly.
WINDOW = 256
FLAT = 2.0  # Grey levels.
# For each value of `appearance`, a difference too small to matter.
NEGLIGIBLE = np.array([*[0.01] * 9, *[0.05] * 3, 0.1])


def _thinned(image: np.ndarray) -> np.ndarray:
    step = max(1, min(image.shape[:2]) // 64)
    return image[::step, ::step].reshape(-1, 3)


def _density(levels: np.ndarray) -> np.ndarray:
    return -np.log((levels.astype(np.float32) + 1) / 256)


def is_flat(image: np.ndarray) -> bool:
    return bool(_thinned(image).std(axis=0).max() < FLAT)


def appearance(image: np.ndarray) -> np.ndarray:
    """Nine optical densities, the contrast at three scales, and the logarithm of the area."""
    colours = _density(np.percentile(_thinned(image), PERCENTILES, axis=0))
    top, left = (max(0, (side - WINDOW) // 2) for side in image.shape[:2])
    middle = np.ascontiguousarray(image[top : top + WINDOW, left : left + WINDOW])
    sharp = _density(cv2.cvtColor(middle, cv2.COLOR_RGB2GRAY))
    blurs = [sharp, *(cv2.GaussianBlur(sharp, (0, 0), sigma) for sigma in GRAIN_SIGMAS)]
    contrasts = [(finer - coarser).std() + SMOOTHEST for finer, coarser in pairwise(blurs)]
    return np.array([*colours.ravel(), *np.log(contrasts), np.log(image[..., 0].size)])
