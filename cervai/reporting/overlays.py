"""Screened fields and slides as pictures."""

import cv2
import numpy as np
import pandas as pd

from cervai.imaging.slides import Scan
from cervai.imaging.views import filled_outside
from cervai.reporting.galleries import jpeg_url
from cervai.reporting.palette import Colour, strokes

SIDE = 1100
MARKER_SHARE = 1 / 6  # A found point is drawn as a circle, of this share of the crop in radius.
_CIRCLE = np.exp(2j * np.pi * np.arange(12) / 12).view(float).reshape(-1, 2)


def picture_of(scan: Scan, scale: float, x: int, y: int, side: int) -> np.ndarray:
    """A square for people, who must not take the mirror image past an edge for the cell."""
    square = scan.read(x - side // 2, y - side // 2, side, side, scale)
    return filled_outside(square, x, y, scan.scaled_size(scale))


def drawn_outlines(cells: pd.DataFrame, crop: float) -> pd.DataFrame:
    """With a circle for each cell that has no outline. `crop` is in the same pixels."""
    circle = (MARKER_SHARE * crop * _CIRCLE).astype(np.float32)
    places = cells[["x", "y"]].to_numpy(np.float32)
    outlines = [
        circle + place if outline is None or not len(outline) else outline
        for outline, place in zip(cells["outline"], places, strict=True)
    ]
    return cells.assign(outline=pd.Series(outlines, cells.index, dtype=object))


def overlay(
    scan: Scan, cells: pd.DataFrame, colours: dict[str, Colour], marks: pd.DataFrame | None = None
) -> str:
    """Found cells as outlines, the most suspicious on top, and any given `marks` as dots."""
    picture = scan.preview(SIDE).copy()
    scale = picture.shape[1] / scan.size[0]
    for cell in cells.sort_values("p_abnormal").to_dict("records"):
        outline, colour = np.array(cell["outline"]) * scale, colours[cell["prediction"]]
        if np.ptp(outline, axis=0).max() < 6:
            cv2.circle(picture, outline.mean(axis=0).astype(int).tolist(), 2, colour, -1)
            continue
        for ink, width in strokes(colour, 2):
            cv2.polylines(
                picture, [outline.round().astype(np.int32)], True, ink, width, cv2.LINE_AA
            )
    for mark in [] if marks is None else marks.to_dict("records"):
        place = round(mark["x"] * scale), round(mark["y"] * scale)
        cv2.circle(picture, place, 5, (255, 255, 255), -1, cv2.LINE_AA)
        cv2.circle(picture, place, 4, colours[mark["label"]], -1, cv2.LINE_AA)
    return jpeg_url(picture)
