"""Estimating an image's magnification from its pixels, where nothing states it.

Scales are in octaves here: 1 means that the image must be doubled to suit the model.
"""

import math
from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel

from cervai.imaging.blobs import SIZE_WINDOW, spot_size
from cervai.imaging.slides import Scan
from cervai.imaging.tiling import Tile
from cervai.inference.finding import LearnedFinder
from cervai.inference.network import network_input

WINDOW, WINDOWS = 128, 6
STAINED, LEAST_STAINED = 200, 0.15  # A level of the darkest colour, and a share of a window.
SURVEYED = 512  # The side of the parts in which nuclei are measured, in the finder's pixels.
CLOSER = 1.5  # Nuclei are measured at this many times the finder's zoom.
ROUNDS, STEP, FURTHEST = 6, 1 / 8, 3


class Ruler(BaseModel, frozen=True, allow_inf_nan=False):
    """A linear model from the finder's features to the octaves by which a window is too large.

    `nucleus` is the median size of the nuclei in the training fields, as `nucleus_sizes` gives it.
    """

    weights: list[float]
    bias: float
    nucleus: float


def stained_places(scan: Scan, count: int, seed: int = 0) -> np.ndarray:
    """Random points that are not on glass, as x, y."""
    small = scan.levelled().preview(int(np.clip(max(scan.size) / 8, 128, 2048)))
    places = np.argwhere(small.min(axis=2) < STAINED)[:, ::-1]
    chosen = np.random.default_rng(seed).choice(len(places), min(count, len(places)), replace=False)
    return (places[chosen] + 0.5) * max(scan.size) / max(small.shape[:2])


def windows_at(
    scan: Scan, places: np.ndarray, scale: float, most: int = WINDOWS
) -> list[np.ndarray]:
    """Up to `most` around these places, without those that show little but glass."""
    windows, levelled = [], scan.levelled()
    for left, top in (places * scale - WINDOW / 2).astype(int).tolist():
        window = levelled.read(left, top, WINDOW, WINDOW, scale)
        if np.mean(window[::4, ::4].min(axis=2) < STAINED) > LEAST_STAINED:
            windows.append(window)
        if len(windows) == most:
            break
    return windows


def textures(finder: LearnedFinder, windows: Sequence[np.ndarray]) -> np.ndarray:
    """As logarithms, in which more cells only add a constant."""
    features = finder.network.infer(network_input(windows, WINDOW))[1]
    return np.log(np.abs(features) + 0.01)


def nucleus_sizes(finder: LearnedFinder, scan: Scan, octaves: float) -> np.ndarray:
    """Of some nuclei that are found at that scale, in octaves of the image's own pixels."""
    scale, sizes = 2**octaves, []
    width, height = scan.scaled_size(seen := scale * finder.zoom)
    corners = stained_places(scan, 3) * seen // SURVEYED * SURVEYED
    for left, top in np.unique(corners.astype(int), axis=0).tolist():
        tile = Tile(left, top, min(left + SURVEYED, width), min(top + SURVEYED, height))
        for cell in finder.find(scan, scale, tile):
            x, y = (round(n * finder.zoom * CLOSER) - SIZE_WINDOW // 2 for n in (cell.x, cell.y))
            sizes.append(spot_size(scan.read(x, y, SIZE_WINDOW, SIZE_WINDOW, seen * CLOSER)))
    known = np.array([size for size in sizes if size])
    return np.log2(known / (seen * CLOSER))


def excess_at(
    finder: LearnedFinder, ruler: Ruler, scan: Scan, octaves: float, count: int = WINDOWS
) -> float:
    """The octaves by which it looks too large at that scale. NaN if it shows only glass."""
    windows = windows_at(scan, stained_places(scan, 3 * count), 2**octaves * finder.zoom, count)
    return (
        float(np.mean(textures(finder, windows) @ ruler.weights) + ruler.bias)
        if windows
        else math.nan
    )


def by_texture(finder: LearnedFinder, ruler: Ruler, scan: Scan, start: float = 0) -> float:
    """Rescales the image until it looks like the training fields. NaN if it never does."""
    octaves = start
    for attempt in range(ROUNDS):
        excess = excess_at(finder, ruler, scan, octaves)
        if attempt >= ROUNDS // 2:  # It swings about the answer.
            excess /= 2
        if abs(excess) < 1.5 * STEP:
            return octaves - excess
        if not abs(octaves - excess) <= FURTHEST:
            break
        octaves = STEP * round((octaves - excess) / STEP)
    return math.nan
