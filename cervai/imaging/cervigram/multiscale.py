"""Transforms that keep every band at the image's size: contourlets and wavelets."""

from functools import lru_cache

import cv2
import numpy as np
from scipy import fft
from scipy.special import betainc

STAGES = 2
DIRECTIONS = 4
# Fine stage first. Direction k holds waves that travel at 45k° to 45(k + 1)°, turning from
# rightwards to downwards; their stripes lie at right angles to that.
BANDS = (
    *(f"{stage}_{direction}" for stage in ("fine", "coarse") for direction in range(DIRECTIONS)),
    "low",
)
# Orders of the maximally flat filters. Higher ones part the bands more sharply and ring further.
PYRAMID_ORDER = 4
FAN_ORDER = 12
_MARGIN = 24

# The Le Gall 5/3 wavelet is symmetric, so its bands stay aligned with the image.
_WAVELET_LOW = np.array([-1, 2, 6, 2, -1], np.float32) / 8
_WAVELET_HIGH = np.array([-1, 2, -1], np.float32) / 4


def nsct(grey: np.ndarray) -> np.ndarray:
    """The non-subsampled contourlet transform of a periodic image: `BANDS` × height × width."""
    spectrum = fft.rfft2(np.asarray(grey, np.float32))
    return fft.irfft2(spectrum * _responses(*grey.shape), grey.shape)


def mirrored_nsct(grey: np.ndarray) -> np.ndarray:
    """`nsct` for a photograph, whose opposite borders would otherwise meet in a false edge."""
    height, width = grey.shape
    margins = [
        (_MARGIN, fft.next_fast_len(length + 2 * _MARGIN, real=True) - length - _MARGIN)
        for length in grey.shape
    ]
    bands = nsct(np.pad(grey, margins, mode="symmetric"))
    return bands[:, _MARGIN : _MARGIN + height, _MARGIN : _MARGIN + width]


def contourlet_maximum(grey: np.ndarray) -> np.ndarray:
    """Each pixel's largest magnitude over the directional bands."""
    return np.abs(mirrored_nsct(grey)[:-1]).max(axis=0)


def wavelet_maximum(grey: np.ndarray) -> np.ndarray:
    """Each pixel's largest magnitude over the detail bands of a stationary wavelet transform."""
    smooth: np.ndarray = np.asarray(grey, np.float32)
    details = []
    for stage in range(STAGES):
        low, high = (_with_holes(taps, 2**stage) for taps in (_WAVELET_LOW, _WAVELET_HIGH))
        smooth, *bands = [
            cv2.sepFilter2D(smooth, -1, across, down, borderType=cv2.BORDER_REFLECT)
            for across in (low, high)
            for down in (low, high)
        ]
        details += bands
    return np.abs(details).max(axis=0)


def _with_holes(taps: np.ndarray, step: int) -> np.ndarray:
    spread = np.zeros((len(taps) - 1) * step + 1, np.float32)
    spread[::step] = taps
    return spread


@lru_cache(maxsize=2)
def _responses(height: int, width: int) -> np.ndarray:
    """Each band's frequency response: the product of the filters on its path through the tree."""
    down = 2 * np.pi * fft.fftfreq(height)[:, None]
    across = 2 * np.pi * fft.rfftfreq(width)
    remaining = np.ones((height, len(across)))
    responses = []
    for stage in range(STAGES):
        # Upsampling the filters takes the place of downsampling the image.
        x, y = across * 2**stage, down * 2**stage
        low, high = _split((1 + np.cos(x)) * (1 + np.cos(y)) / 2 - 1, PYRAMID_ORDER)
        responses += [remaining * high * wedge for wedge in _wedges(x, y)]
        remaining = remaining * low
    return np.array([*responses, remaining], np.float32)


def _wedges(x: np.ndarray, y: np.ndarray) -> list[np.ndarray]:
    """The directional bank: fan filters, then the same ones upsampled on the quincunx lattice."""
    across, down = _fans(x, y)
    like_signs, unlike_signs = _fans(x + y, x - y)
    return [across * like_signs, down * like_signs, down * unlike_signs, across * unlike_signs]


def _fans(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Filters that pass |x| > |y| and |x| < |y|."""
    return _split((np.cos(y) - np.cos(x)) / 2, FAN_ORDER)


def _split(mapping: np.ndarray, order: int) -> tuple[np.ndarray, np.ndarray]:
    """A two-channel bank that passes where the mapping, from −1 to 1, is positive and negative.

    This is McClellan's transformation of the maximally flat half-band filter, which is an
    incomplete beta function. The two responses' squares sum to one.
    """
    power = betainc(order, order, np.clip((1 + mapping) / 2, 0, 1))
    return np.sqrt(power), np.sqrt(1 - power)
