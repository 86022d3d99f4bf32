"""Finding the cells of a field or slide, a tile at a time. A cell belongs to exactly one tile.

Places are in the model's pixels: those of the scan, times the `scale` that brings it to the
magnification that the model was trained at.
"""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import expit

from cervai.imaging.extractor import extract_cells
from cervai.imaging.slides import Scan
from cervai.imaging.tiling import Tile, tiles_of
from cervai.inference.network import finite
from cervai.models.specs import STRIDE

TILE, PAPER_TILE = 1536, 2048
ALIGNMENT = 32
MARGIN = 160  # Further than the network sees, in its own pixels.
PEAK_SIDE = 5
EDGE = 12  # Nearer to the image's edge, a nucleus is cut, and people neither mark nor grade it.
PAPER_MARGIN = 128
PATCH_SIDES = (16, 512)


@dataclass(frozen=True)
class Cell:
    """`side` is that of the square to grade, where the finder settles it."""

    x: int
    y: int
    confidence: float = math.nan
    side: int | None = None
    outline: np.ndarray | None = None


@dataclass(frozen=True)
class LearnedFinder:
    """The network sees the model's pixels times `zoom`. Peaks from `threshold` up are cells.

    Before format 4, finders learned from fields whose glass was not `levelled`.
    """

    network: Any
    zoom: float
    turns: int
    threshold: float
    levelled: bool = False
    grades_squares: ClassVar[bool] = True

    def tiles(self, scan: Scan, scale: float, side: int = TILE) -> list[Tile]:
        step = ALIGNMENT * max(1, round(side * self.zoom / ALIGNMENT))
        return tiles_of(*scan.scaled_size(scale * self.zoom), step)

    def find(self, scan: Scan, scale: float, tile: Tile) -> list[Cell]:
        size = scan.scaled_size(scale := scale * self.zoom)
        scan = scan.levelled() if self.levelled else scan
        if not (occupied := scan.occupied(*tile.window, scale=scale)):
            return []
        tile = _trimmed(tile, occupied)
        # Windows are aligned alike, and end with the image or beyond the network's sight.
        right, bottom, *bounds = (n + -n % ALIGNMENT for n in (*tile[2:], *size))
        left, top, width, height = Tile(*tile[:2], right, bottom).widened(MARGIN, *bounds).window
        heat = self._heat(scan.read(left, top, width, height, scale))
        places, centres, heights = _peaks(heat, self.threshold)
        places = places * STRIDE + (left, top)
        owned = ((places >= tile[:2]) & (places < tile[2:])).all(axis=1)
        centres, edge = (centres + 0.5) * STRIDE + (left, top), EDGE * self.zoom
        owned &= ((centres >= edge) & (centres <= np.array(size) - edge)).all(axis=1)
        points = np.floor(centres / self.zoom).astype(int)[owned].tolist()
        return [
            Cell(x, y, peak) for (x, y), peak in zip(points, heights[owned].tolist(), strict=True)
        ]

    def _heat(self, pixels: np.ndarray) -> np.ndarray:
        maps = []
        for axes in [(), (0, 1), (0,), (1,)][: self.turns]:
            logits = self.network.infer(np.flip(pixels, axes)[None])[0]
            maps.append(expit(np.flip(logits[0, 0], axes)))
        return finite(np.mean(maps, axis=0), "finder")


def _trimmed(tile: Tile, occupied: Tile) -> Tile:
    """Without the glass along its sides. It still starts at a multiple of `ALIGNMENT`."""
    start = np.maximum(tile[:2], (np.array(occupied[:2]) // ALIGNMENT - 1) * ALIGNMENT)
    stop = np.minimum(tile[2:], np.array(occupied[2:]) + ALIGNMENT)
    return Tile(*start.tolist(), *stop.tolist())


def _peaks(heat: np.ndarray, threshold: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each peak's place and finer centre, both as x, y, and its height."""
    rows, columns = np.nonzero(heat >= threshold)
    fenced = np.pad(heat, PEAK_SIDE // 2, constant_values=-np.inf)
    windows = sliding_window_view(fenced, (PEAK_SIDE, PEAK_SIDE))[rows, columns]
    # Of equal neighbours, the first is the peak.
    own = windows.reshape(-1, PEAK_SIDE**2).argmax(axis=1) == PEAK_SIDE**2 // 2
    rows, columns = rows[own], columns[own]
    padded, offsets = np.pad(heat, 1, "edge"), np.arange(3)
    around = padded[rows[:, None, None] + offsets[:, None], columns[:, None, None] + offsets] ** 2
    shifts = np.stack([around.sum(axis=axis) @ (offsets - 1) for axis in (1, 2)], axis=1)
    places = np.stack([columns, rows], axis=1)
    return (places, places + shifts / around.sum(axis=(1, 2))[:, None], heat[rows, columns])


@dataclass(frozen=True)
class ThresholdFinder:
    """The paper's extractor. Its thresholds depend on all that it sees, so its tiles are fixed."""

    network: ClassVar[None] = None
    threshold: ClassVar[None] = None
    grades_squares: ClassVar[bool] = False  # The classifier gets its segments.

    def tiles(self, scan: Scan, scale: float, side: int = TILE) -> list[Tile]:
        return tiles_of(*scan.scaled_size(scale), PAPER_TILE)

    def find(self, scan: Scan, scale: float, tile: Tile) -> list[Cell]:
        if scan.is_blank(*tile.window, scale=scale):
            return []
        left, top, width, height = tile.widened(PAPER_MARGIN, *scan.scaled_size(scale)).window
        return [
            Cell(
                x,
                y,
                side=int(np.clip(np.ptp(found.outline, axis=0).max(), *PATCH_SIDES)),
                outline=found.outline + np.array([left, top]),
            )
            for found in extract_cells(scan.read(left, top, width, height, scale))
            if tile[0] <= (x := found.x + left) < tile[2]
            and tile[1] <= (y := found.y + top) < tile[3]
        ]


Finder = LearnedFinder | ThresholdFinder


def find_all(finder: Finder, scan: Scan, scale: float = 1) -> list[Cell]:
    return [cell for tile in finder.tiles(scan, scale) for cell in finder.find(scan, scale, tile)]
