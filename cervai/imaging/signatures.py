"""Recognising a picture again after it was flipped, turned, rescaled or re-saved."""

import hashlib
from collections.abc import Iterator

import cv2
import numpy as np
from scipy import ndimage
from scipy.fft import dctn, fft2, fftfreq

from cervai.imaging.geometry import crop_around

THUMBNAIL = 64
FREQUENCIES = 16
# On real cells, copies saved at JPEG quality 50 lie within 0.16; unrelated cells begin near 0.35.
TOLERANCE = 0.25
_BLOCK = 256

# Frequency pairs on one side of the diagonal, lowest first, without the constant term.
_ROWS, _COLUMNS = (axis[1:] for axis in np.tril_indices(FREQUENCIES))
LENGTH = 2 * len(_ROWS)

CENTRE = 64
# Correlations of centre signatures. On real cells, unrelated ones stay below 0.45.
CENTRE_MATCH = 0.66
_CENTRE_CANDIDATE = 0.5
# Fading the outer 10 pixels lets a crop lie a little off centre.
_FROM_EDGE = np.minimum(np.arange(CENTRE), np.arange(CENTRE)[::-1]) + 1
_FADE = np.sin(np.pi / 2 * np.minimum(1, _FROM_EDGE / 10))
_WINDOW = np.outer(_FADE, _FADE) ** 2
_SQUARED_FREQUENCY = np.add.outer(*[fftfreq(CENTRE, 1 / CENTRE) ** 2] * 2)
# Waves that JPEG keeps. Flips and quarter turns only swap (a, b), (a, -b), (b, a) and (b, -a).
_A, _B = np.array([(a, b) for a in range(15) for b in range(1, a) if np.hypot(a, b) <= 14.5]).T
_SWAPS = [[0, 1, 2, 3], [1, 0, 3, 2], [2, 3, 0, 1], [3, 2, 1, 0]]
CENTRE_LENGTH = 4 * len(_A)


def digest(pixels: np.ndarray) -> str:
    """Equal only for the very same pixels."""
    content = hashlib.sha256(str(pixels.shape).encode())
    content.update(np.ascontiguousarray(pixels).data)
    return content.hexdigest()[:32]


def signature(image: np.ndarray) -> np.ndarray:
    """A unit vector of cosine-transform magnitudes, or zeros for a blank picture.

    A flip changes only the coefficients' signs and a turn swaps the two axes, so magnitudes sorted
    across the diagonal survive both. Without the signs, the vector does not show the picture.
    """
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY).astype(np.float32)
    small = cv2.resize(grey, (THUMBNAIL, THUMBNAIL), interpolation=cv2.INTER_AREA)
    if small.std() < 1:
        return np.zeros(LENGTH, np.float32)
    magnitudes = np.abs(dctn(small, norm="ortho"))
    pairs = np.sort([magnitudes[_ROWS, _COLUMNS], magnitudes[_COLUMNS, _ROWS]], axis=0)
    # Every centred cell has much the same coarse shape; the detail tells them apart.
    vector = (pairs * np.hypot(_ROWS, _COLUMNS)).T.ravel()
    return (vector / max(np.linalg.norm(vector), 1e-6)).astype(np.float32)


def matches(queries: np.ndarray, known: np.ndarray) -> Iterator[np.ndarray]:
    """For each query signature, the indices of the known ones that show the same picture."""
    for start in range(0, len(queries), _BLOCK):
        for close in queries[start : start + _BLOCK] @ known.T >= 1 - TOLERANCE**2 / 2:
            yield np.flatnonzero(close)


def same_picture(signatures: np.ndarray) -> np.ndarray:
    """A number for each signature, equal along any chain of matches."""
    pictures = np.arange(len(signatures))
    for start in range(0, len(signatures), _BLOCK):
        for near in matches(signatures[start : start + _BLOCK], signatures[: start + _BLOCK]):
            if len(linked := np.unique(pictures[near])) > 1:
                pictures[np.isin(pictures, linked)] = linked[0]
    return pictures


def any_match(queries: np.ndarray, known: np.ndarray) -> np.ndarray:
    return np.array([len(found) > 0 for found in matches(queries, known)], bool)


def centre_signature(image: np.ndarray, point: tuple[int, int] | None = None) -> np.ndarray:
    """A unit vector for the square around a point, or around the middle. Zeros if that is blank.

    It holds each Fourier magnitude over the mean of its neighbours: the speckle that is this
    cell's own. A small shift changes only the phases. Without them and without the spectrum's
    envelope, the vector does not show the picture.
    """
    x, y = point or (image.shape[1] // 2, image.shape[0] // 2)
    grey = cv2.cvtColor(crop_around(image, x, y, CENTRE), cv2.COLOR_RGB2GRAY)
    if grey.std() < 1:
        return np.zeros(CENTRE_LENGTH, np.float32)
    faded = (grey - np.average(grey, weights=_WINDOW)) * _WINDOW
    magnitudes = np.abs(fft2(faded)) * _SQUARED_FREQUENCY
    speckle = magnitudes / (ndimage.gaussian_filter(magnitudes, 1, mode="wrap") + 1e-3)
    vector = speckle[[_A, _A, _B, _B], [_B, -_B, _A, -_A]].ravel()
    return _unit(vector - vector.mean())


def any_centre_match(queries: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Which of the queries' centre signatures show a known cell, even flipped or turned."""
    queries, known = (each.reshape(-1, 4, len(_A)) for each in (queries, known))
    # The sum over the swaps is the same for every turn, and a quarter as long: it finds candidates.
    short_queries, short_known = (_unit(each.sum(axis=1)) for each in (queries, known))
    found = np.zeros(len(queries), bool)
    for start in range(0, len(queries), _BLOCK):
        close = short_queries[start : start + _BLOCK] @ short_known.T >= _CENTRE_CANDIDATE
        for index, candidates in enumerate(close, start):
            turns = queries[index][_SWAPS].reshape(4, CENTRE_LENGTH).astype(np.float32)
            cells = known[np.flatnonzero(candidates)].reshape(-1, CENTRE_LENGTH)
            found[index] = (cells @ turns.T >= CENTRE_MATCH).any()
    return found


def _unit(vectors: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return (vectors / np.maximum(lengths, 1e-6)).astype(np.float32)
