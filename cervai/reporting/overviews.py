"""A whole field or slide in small, with a heat map, its cells and a scale bar."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
import pandas as pd

from cervai.imaging.sharpness import PREVIEW
from cervai.imaging.slides import Scan
from cervai.inference.model import ModelInfo
from cervai.inference.screened import ImageRecord
from cervai.inference.slide_rule import by_severity, discounted
from cervai.reporting.galleries import data_url
from cervai.reporting.overlays import MARKER_SHARE
from cervai.reporting.palette import HEAT, NEIGHBOURS, class_colours, strokes

OPACITY = 0.35, 0.7  # Over a field, whose nuclei must show through, and over a slide.
BIN = 6  # Pixels of the overview in one of the heat map's.
MOST_MARKED = 60  # Of abnormal cells that are too small to outline. More would hide the map.
SMALLEST_RING = 5  # In radius.
QUALITY = 80


@dataclass(frozen=True)
class Overview:
    """The browser lays `heat` over the `picture`. The `bar` is a share of its width."""

    name: str
    picture: str
    heat: str
    bar: float
    bar_label: str


def overview_of(
    scan: Scan,
    image: ImageRecord,
    cells: pd.DataFrame | None,
    tiles: pd.DataFrame | None,
    info: ModelInfo,
) -> Overview:
    picture = _preview(scan, image.scale)
    zoom = picture.shape[1] / scan.size[0]
    radius = MARKER_SHARE * (info.crop or 0) / image.scale * zoom
    graded = cells is not None and "p_abnormal" in cells
    heat, opacity = "", OPACITY[scan.is_slide]
    if tiles is not None:
        scores = tiles["p_abnormal"].to_numpy()
        heat = _heat(picture, tiles, scores, tiles["side"] * zoom, zoom, opacity)
    elif cells is not None and graded:
        scores = discounted(cells["p_abnormal"].to_numpy(), info.discount)
        heat = _heat(picture, cells, scores, 4 * radius, zoom, opacity)
    if cells is not None:
        _mark(picture, cells, info, zoom, radius)
    bgr = cv2.cvtColor(picture, cv2.COLOR_RGB2BGR)
    content = cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, QUALITY])[1].tobytes()
    bar = scale_bar(scan.size[0], image.microns)
    return Overview(image.name, data_url("image/jpeg", content), heat, *bar)


def scale_bar(width: int, microns: float | None) -> tuple[float, str]:
    """A round length of up to a fifth of the width, as a share of it and in words."""
    whole = width * (microns or 1)
    power = 10 ** math.floor(math.log10(whole / 5))
    length = max((step * power for step in (2, 5) if step * power <= whole / 5), default=power)
    if not microns:
        return length / whole, f"{length:,g} pixels"
    return length / whole, f"{length / 1000:g} mm" if length >= 1000 else f"{length:g} µm"


def _preview(scan: Scan, scale: float) -> np.ndarray:
    if scan.is_slide or scale > 1 or not PREVIEW <= max(scan.scaled_size(scale)) <= 4 * PREVIEW:
        return scan.preview(PREVIEW).copy()
    # The scan holds a field at the scale that it was screened at, and shrinking that is quicker.
    pixels = scan.read(0, 0, *scan.scaled_size(scale), scale)
    while max(pixels.shape) >= 2 * PREVIEW:
        pixels = cv2.pyrDown(pixels)
    zoom = PREVIEW / max(pixels.shape)
    return cv2.resize(pixels, [max(1, round(zoom * side)) for side in pixels.shape[1::-1]])


def _heat(
    picture: np.ndarray,
    rows: pd.DataFrame,
    scores: np.ndarray,
    sides: pd.Series | float,
    zoom: float,
    opacity: float,
) -> str:
    """The highest score in each place, so that one cell among thousands still shows."""
    heat = np.zeros([max(1, round(side / BIN)) for side in picture.shape[:2]], np.float32)
    down, across = (
        (rows[axis].to_numpy() * zoom * bins / side).astype(int).clip(0, bins - 1)
        for axis, bins, side in zip("yx", heat.shape, picture.shape, strict=False)
    )
    np.maximum.at(heat, (down, across), scores)
    reach = math.ceil(np.max(np.asarray(sides), initial=0) / BIN) | 1
    shape = cv2.MORPH_RECT if isinstance(sides, pd.Series) else cv2.MORPH_ELLIPSE
    spread = cv2.dilate(heat, cv2.getStructuringElement(shape, (reach, reach)))
    layer = np.empty((*heat.shape, 4), np.uint8)
    layer[..., :3], layer[..., 3] = HEAT[::-1], 255 * opacity * spread
    return data_url("image/png", cv2.imencode(".png", layer)[1].tobytes())


def _mark(
    picture: np.ndarray, cells: pd.DataFrame, info: ModelInfo, zoom: float, radius: float
) -> None:
    """Outlines or rings, from the mildest class to the worst, which so lies on top."""
    places, outlines = cells[["x", "y"]].to_numpy() * zoom, cells["outline"].to_numpy()
    nuclei = cells["nucleus"].to_numpy()

    def draw(index: int, colour: tuple[int, int, int], width: int) -> None:
        outline = outlines[index]
        if outline is not None and len(outline) and np.ptp(outline, axis=0).max() * zoom > 8:
            shapes = [each for each in (outline, nuclei[index]) if each is not None and len(each)]
            lines = [(shape * zoom).round().astype(np.int32) for shape in shapes]
            cv2.polylines(picture, lines, True, colour, width, cv2.LINE_AA)
        else:
            centre = places[index].astype(int).tolist()
            cv2.circle(
                picture, centre, round(max(radius, SMALLEST_RING)), colour, width, cv2.LINE_AA
            )

    if "prediction" not in cells:
        for index in range(len(cells)):
            draw(index, NEIGHBOURS[index % len(NEIGHBOURS)], 1)
        return
    colours = class_colours(info.classes, info.abnormal)
    order = np.argsort(-cells["p_abnormal"].to_numpy(), kind="stable")
    called = cells["prediction"].to_numpy()[order]
    severe = by_severity(info.classes, info.abnormal, info.grades)
    ranked = [(index, name) for name in severe for index in order[called == name].tolist()]
    if radius < 3:
        ranked = [each for each in ranked[:MOST_MARKED] if each[1] in info.abnormal]
    for index, name in reversed(ranked):
        worst = name == ranked[0][1]
        for ink, width in strokes(colours[name], 2 + worst if name in info.abnormal else 1):
            draw(index, ink, width)
