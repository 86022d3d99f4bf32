"""The strongest Gabor response over all orientations, at one scale."""

from functools import cache

import cv2
import numpy as np

FREQUENCY = 0.125  # Cycles a pixel.
ORIENTATIONS = 180
# The round Gaussian envelope that gives a bandwidth of one octave.
SIGMA = 3 * np.sqrt(np.log(2) / 2) / (np.pi * FREQUENCY)

_Wave = tuple[np.ndarray, np.ndarray]
_UNCHANGED = np.ones(1, np.float32)


def gabor_maximum(grey: np.ndarray) -> np.ndarray:
    """Each pixel's largest magnitude over orientations a degree apart, with mirrored borders.

    A round envelope makes each kernel a row filter times a column filter. An angle and its mirror
    image differ only in the sign of one sine, so the same four real responses serve both.
    """
    grey = np.ascontiguousarray(grey, np.float32)
    strongest = np.zeros_like(grey)
    # Reused, because allocating them for every angle costs as much as the filtering.
    rows, cos_cos, cos_sin, sin_cos, sin_sin, power = np.empty((6, *grey.shape), np.float32)
    for across, down in _bank():
        for wave, responses in zip(across, ((cos_cos, cos_sin), (sin_cos, sin_sin)), strict=True):
            _filter(grey, wave, _UNCHANGED, rows)
            for column_wave, response in zip(down, responses, strict=True):
                _filter(rows, _UNCHANGED, column_wave, response)
        for real, imaginary in ((np.subtract, np.add), (np.add, np.subtract)):
            np.square(real(cos_cos, sin_sin, out=power), out=power)
            cv2.accumulateSquare(imaginary(sin_cos, cos_sin, out=rows), power)
            np.maximum(strongest, power, out=strongest)
    return np.sqrt(strongest)


def _filter(grey: np.ndarray, across: np.ndarray, down: np.ndarray, out: np.ndarray) -> None:
    cv2.sepFilter2D(grey, -1, across, down, dst=out, borderType=cv2.BORDER_REFLECT)


@cache
def _bank() -> list[tuple[_Wave, _Wave]]:
    """Row and column filters from 0° to 90°. They do not depend on the image's size."""
    bank = []
    for angle in np.linspace(0, np.pi / 2, ORIENTATIONS // 2 + 1):
        across, down = np.cos(angle), np.sin(angle)
        reach = int(np.ceil(3 * SIGMA * max(across, down)))  # Where scikit-image cuts its kernels.
        bank.append((_wave(FREQUENCY * across, reach), _wave(FREQUENCY * down, reach)))
    return bank


def _wave(frequency: float, reach: int) -> _Wave:
    places = np.arange(-reach, reach + 1)
    envelope = np.exp(-0.5 * (places / SIGMA) ** 2) / (np.sqrt(2 * np.pi) * SIGMA)
    wave = envelope * np.exp(2j * np.pi * frequency * places)
    return wave.real.astype(np.float32), wave.imag.astype(np.float32)
