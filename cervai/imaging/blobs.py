"""Round dark spots: what looks like a nucleus, before any network has learned."""

from functools import cache

import cv2
import numpy as np
import pandas as pd

SIGMAS = 2 * 2 ** (np.arange(6) / 2)  # For spots of about 5 to 35 pixels across.
FAINTEST = 0.06
RINGS = (2, 3, 4)  # In sigmas. They lie in a nucleus's cytoplasm.
AROUND = np.exp(2j * np.pi * np.arange(16) / 16)
GLASS = 0.98  # The quantile of brightness.
SIZE_WINDOW = 81
SIZES = 1.4 * 2 ** (np.arange(15) / 4)


def _light(pixels: np.ndarray) -> np.ndarray:
    return np.log(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY).astype(np.float32) + 16)


@cache
def _laplacians() -> np.ndarray:
    offsets = np.arange(SIZE_WINDOW) - SIZE_WINDOW // 2
    reach = np.add.outer(offsets**2, offsets**2).ravel() / (2 * SIZES[:, None] ** 2)
    kernels = (reach - 1) * np.exp(-reach) / SIZES[:, None] ** 2
    return kernels - kernels.mean(axis=1, keepdims=True)


def spot_size(window: np.ndarray) -> float | None:
    """The sigma of the dark spot in the middle of a square of `SIZE_WINDOW`, if there is one.

    It is the first peak of the Laplacian of Gaussian. A later one would be the cell's.
    """
    responses = _laplacians() @ _light(window).ravel()
    for size, before, peak, after in zip(
        SIZES[1:], responses, responses[1:], responses[2:], strict=False
    ):
        if before < peak >= after and peak > responses.max() / 4:
            vertex = (before - after) / (before - 2 * peak + after) / 2
            return float(size * 2 ** (vertex / 4))
    return None


def dark_blobs(pixels: np.ndarray) -> pd.DataFrame:
    """Each spot's `x`, `y` and `sigma`, and its `strength` in optical density.

    `stain` is the density of the palest place around it, which is 0 on glass. `clutter` is how much
    the density varies around it, as a share of its own contrast.
    """
    light = _light(pixels)
    strength, sigmas = _roundness(light)
    highest = cv2.dilate(strength, np.ones((9, 9), np.uint8))
    y, x = np.nonzero((strength == highest) & (strength >= FAINTEST))
    smooth = cv2.GaussianBlur(light, (0, 0), 1)
    density = np.quantile(smooth, GLASS) - smooth

    def on_rings(*radii: float) -> np.ndarray:
        steps = np.outer(sigmas[y, x], np.outer(radii, AROUND))
        rows = (y[:, None] + steps.imag).round().astype(int).clip(0, light.shape[0] - 1)
        columns = (x[:, None] + steps.real).round().astype(int).clip(0, light.shape[1] - 1)
        return density[rows, columns]

    around = on_rings(*RINGS)
    contrast = np.median(on_rings(0.5), axis=1) - around.min(axis=1)
    return pd.DataFrame({"x": x, "y": y, "sigma": sigmas[y, x]}).assign(
        strength=strength[y, x],
        stain=around.min(axis=1),
        clutter=np.ptp(around, axis=1) / np.maximum(contrast, FAINTEST),
    )


def _roundness(light: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The Hessian's lesser eigenvalue, which an edge or a fold lacks, at its best sigma."""
    strength, sigmas = np.zeros_like(light), np.zeros_like(light)
    for sigma in SIGMAS.tolist():
        smooth = cv2.GaussianBlur(light, (0, 0), sigma) * sigma**2 / 4
        xx, yy, xy = (cv2.Sobel(smooth, -1, *order) for order in ((2, 0), (0, 2), (1, 1)))
        lesser = (xx + yy) / 2 - np.hypot((xx - yy) / 2, xy)
        sigmas[lesser > strength] = sigma
        strength = np.maximum(strength, lesser)
    return strength, sigmas
