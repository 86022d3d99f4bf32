"""Texture around each pixel of an 8-bit grey image, as maps of its size. Borders are mirrored."""

from collections.abc import Iterable, Iterator

import cv2
import numpy as np
from scipy.special import entr

LTP_TOLERANCE = 5
GLCM_LEVELS = 16
GLCM_WINDOW = 11
GLCM_PROPERTIES = ("energy", "correlation", "entropy", "homogeneity")
_PAIRS = (GLCM_WINDOW - 1) ** 2  # In one window. They are counted in 8 bits.
# Clockwise from the top left, which is the highest bit.
_RING = ((0, 0), (0, 1), (0, 2), (1, 2), (2, 2), (2, 1), (2, 0), (1, 0))


def lbp(grey: np.ndarray) -> np.ndarray:
    """Local binary patterns. As in CervixNet, a bit is 0 where the neighbour is brighter."""
    return _code(rise <= 0 for rise in _rises(grey))


def ltp(grey: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Local ternary patterns: the neighbours clearly brighter (upper) and darker (lower)."""
    rises = list(_rises(grey))
    upper = _code(rise >= LTP_TOLERANCE for rise in rises)
    lower = _code(rise <= -LTP_TOLERANCE for rise in rises)
    return upper, lower


def _rises(grey: np.ndarray) -> Iterator[np.ndarray]:
    height, width = grey.shape
    padded = np.pad(grey, 1, mode="symmetric").astype(np.int16)
    for top, left in _RING:
        yield padded[top : top + height, left : left + width] - grey


def _code(bits: Iterable[np.ndarray]) -> np.ndarray:
    first, *others = bits
    code = first.astype(np.uint8)
    for bit in others:
        code = 2 * code + bit
    return code


def glcm(grey: np.ndarray) -> dict[str, np.ndarray]:
    """`GLCM_PROPERTIES` of each window's symmetric grey-level co-occurrence matrix at 45°.

    A pixel is paired with the one above and to its right. Energy is the root of the summed
    squares, entropy is in nats, and the correlation of a flat window is 1.
    """
    levels = np.pad(grey // (256 // GLCM_LEVELS), GLCM_WINDOW // 2, mode="symmetric")
    first, second = levels[1:, :-1], levels[:-1, 1:]
    energy, entropy = _energy_and_entropy(first, second)
    # The other two are means over the pairs, and need no matrix.
    a, b = first.astype(np.float64), second.astype(np.float64)
    squared_total = _window_sums(a + b) ** 2
    variance = 2 * _PAIRS * _window_sums(a * a + b * b) - squared_total
    covariance = 4 * _PAIRS * _window_sums(a * b) - squared_total
    correlation = np.divide(covariance, variance, out=np.ones_like(variance), where=variance > 0)
    homogeneity = _window_sums(1 / (1 + (a - b) ** 2)) / _PAIRS
    maps = (energy, correlation, entropy, homogeneity)
    return {name: m.astype(np.float32) for name, m in zip(GLCM_PROPERTIES, maps, strict=True)}


def _energy_and_entropy(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Count one kind of pair at a time, in all windows at once."""
    kinds = np.minimum(first, second) * GLCM_LEVELS + np.maximum(first, second)
    squares, entropy = np.zeros((2, *_window_sums(kinds).shape), np.float32)
    for kind in np.flatnonzero(np.bincount(kinds.ravel())).tolist():
        counts = _window_sums((kinds == kind).view(np.uint8))
        # Unequal levels share their count between two cells of the symmetric matrix.
        cells = 1 if kind // GLCM_LEVELS == kind % GLCM_LEVELS else 2
        shares = np.arange(256, dtype=np.float32) / (cells * _PAIRS)
        squares += cv2.LUT(counts, cells * shares**2)
        entropy += cv2.LUT(counts, cells * entr(shares))
    return np.sqrt(squares), entropy


def _window_sums(pairs: np.ndarray) -> np.ndarray:
    side = GLCM_WINDOW - 1
    sums = cv2.boxFilter(pairs, -1, (side, side), anchor=(0, 0), normalize=False)
    return sums[: 1 - side, : 1 - side]
