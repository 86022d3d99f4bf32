"""Three of ImageJ's automatic thresholds.

Each takes a histogram and gives the last level of the background, or None if it finds no split.
"""

import numpy as np

SMOOTHING_LIMIT = 10_000


def minimum(histogram: np.ndarray) -> int | None:
    """Prewitt and Mendelsohn (1966): smooth until two peaks are left, and take the valley."""
    curve = histogram.astype(float)
    for _ in range(SMOOTHING_LIMIT):
        inner = curve[1:-1]
        peaks = np.flatnonzero((inner > curve[:-2]) & (inner > curve[2:])) + 1
        if len(peaks) == 2:
            return int(peaks[0] + curve[peaks[0] : peaks[1]].argmin())
        curve = np.convolve(curve, np.full(3, 1 / 3), mode="same")
    return None


def shanbhag(histogram: np.ndarray) -> int | None:
    """Shanbhag (1994): the split whose two fuzzy classes carry the most equal information."""
    return min(
        _splits(histogram),
        key=lambda level: abs(
            _information(histogram[: level + 1]) - _information(histogram[:level:-1])
        ),
        default=None,
    )


def _information(counts: np.ndarray) -> float:
    """Membership falls from 1 at a class's far end, which comes first, to ½ at the threshold."""
    shares = counts / counts.sum()
    membership = 1 - (np.cumsum(shares) - shares) / 2
    return float(-shares @ np.log(membership))


def otsu(histogram: np.ndarray) -> int | None:
    """Otsu (1979): the split with the most variance between its classes."""
    if not (splits := _splits(histogram)):
        return None
    shares = histogram / histogram.sum()
    weighted = shares * np.arange(len(shares))
    share, moment = np.cumsum(shares)[splits], np.cumsum(weighted)[splits]
    return splits[np.argmax((weighted.sum() * share - moment) ** 2 / (share * (1 - share)))]


def _splits(histogram: np.ndarray) -> list[int]:
    """The levels in use that leave pixels on both sides."""
    return np.flatnonzero(histogram)[:-1].tolist()
