"""Outlining found cells: a segmenter is shown a window around each nucleus in turn."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import shapely

from cervai.imaging.morphometry import MEASUREMENTS, as_columns, measure
from cervai.imaging.outlines import piece_at_centre, polygon_of, prompted
from cervai.imaging.slides import Scan
from cervai.imaging.views import filled_outside
from cervai.inference.finding import Cell
from cervai.inference.masking import BATCH_IMAGES, Masker

DESCRIBED = ("window", "nucleus_size", "only_nuclei")
_AREAS = np.char.endswith(MEASUREMENTS, "_log_area")
_OF_THE_CELL = np.char.startswith(MEASUREMENTS, "cell_") | np.isin(MEASUREMENTS, "nucleus_share")


@dataclass(frozen=True)
class Outliner:
    """`window` is the side of the square that the segmenter is shown, in the model's pixels.

    `nucleus_size` is the diameter of the normal nuclei that it learned from, in the same pixels.
    With `only_nuclei`, the segmenter's one output is the nucleus.
    """

    masker: Masker
    window: int
    nucleus_size: float | None = None
    only_nuclei: bool = False

    def described(self) -> dict[str, Any]:
        """What a model folder keeps of it, beside the segmenter."""
        return {name: getattr(self, name) for name in DESCRIBED}

    def at(self, scale: float) -> "Outliner":
        """For pixels that `scale` brings to those that it learned from."""
        size = self.nucleus_size and self.nucleus_size / scale
        return replace(self, window=round(self.window / scale), nucleus_size=size)

    def describe(
        self, scan: Scan, scale: float, cells: Sequence[Cell], microns: float | None
    ) -> Iterator[dict[str, Any]]:
        """Each cell's measurements, `outline` and `nucleus`, in the scan's pixels and microns."""
        side, size, scan = self.window, scan.scaled_size(scale), scan.levelled()
        for start in range(0, len(cells), BATCH_IMAGES):
            batch = cells[start : start + BATCH_IMAGES]
            corners = [(cell.x - side // 2, cell.y - side // 2) for cell in batch]
            windows = [scan.read(*corner, side, side, scale) for corner in corners]
            masks = self.masker(list(map(prompted, windows)))
            for cell, corner, window, mask in zip(batch, corners, windows, masks, strict=True):
                inside = piece_at_centre(filled_outside(mask, cell.x, cell.y, size, 0) > 0)
                nucleus = inside if self.only_nuclei else piece_at_centre(inside & (mask == 2))
                whole, core = polygon_of(inside, *corner), polygon_of(nucleus, *corner)
                seen = shapely.box(*corner, *np.add(corner, side)) & shapely.box(0, 0, *size)
                measured = measure(window, inside.astype(np.uint8) + nucleus)
                measured[_OF_THE_CELL & self.only_nuclei] = np.nan
                columns = as_columns(measured[None] - 2 * np.log(scale) * _AREAS, microns)
                yield {
                    **{name: values.item() for name, values in columns.items()},
                    "cut_off": whole.intersects(seen.boundary),
                    "outline": _corners(whole, scale),
                    "nucleus": None if whole.is_empty else _corners(core, scale),
                }


def measurement_columns(in_microns: bool) -> list[str]:
    return [*as_columns(np.empty((0, len(MEASUREMENTS))), float(in_microns)), "cut_off"]


def polygons_of(cells: pd.DataFrame) -> pd.DataFrame:
    """Their `outline` and `nucleus` as valid geometries, which are empty where there is none."""
    corners = cells[["outline", "nucleus"]].to_numpy()
    polygons = shapely.make_valid(np.frompyfunc(shapely.Polygon, 1, 1)(corners))
    return pd.DataFrame(polygons, columns=["outline", "nucleus"])


def _corners(pixels: shapely.Geometry, scale: float) -> np.ndarray:
    """Through the middle of each stair step, which keeps the area and needs far fewer corners."""
    steps = shapely.get_coordinates(shapely.segmentize(pixels, 1))
    smooth = shapely.simplify(shapely.Polygon((steps[:-1] + steps[1:]) / 2), 0.4)
    return (shapely.get_coordinates(smooth) / scale).round(2).astype(np.float32)
