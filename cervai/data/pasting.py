"""Cropped single cells, pasted together into fields in which every cell is known.

A crop shows neighbours that no one outlined, and its edges give the outline away. So each cell is
cut out along its outline, and laid on clean glass among others (copy-paste augmentation).
"""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pandas as pd
import shapely
from PIL import Image

from cervai.data.loading.cache import content_key
from cervai.data.readers.outlined import SPAN
from cervai.data.table import SampleTable
from cervai.data.windows import digests_of
from cervai.imaging import glass
from cervai.imaging.outlines import inside_of
from cervai.imaging.reading import read_image
from cervai.store import Store, key_of

COVER = 0.6  # The cells of a field add up to this share of its area.
FIELD_CELLS = 2.5  # A field is as wide as this many of the largest cells.
MOST_COPIES = 3  # Of a large cell, since those fill most of a real field.
TRIES = 20
FEATHER = 0.02  # Of a cell's width: how softly it is cut out.
NOISE = 2


def with_crops_known(table: SampleTable) -> SampleTable:
    """For a surveyed table. If most images are one cell, none is a fully marked field."""
    rows = table.rows
    bounds = shapely.bounds(rows["outline"])
    spans = (bounds[:, 2:] - bounds[:, :2]).max(axis=1) / rows[["width", "height"]].max(axis=1)
    single = (spans >= SPAN) & ~rows["image"].duplicated(keep=False)
    if 2 * single.sum() <= rows["image"].nunique():
        return table
    return table.with_rows(rows.assign(cropped=True, extracted=True))


def holds_crops(table: SampleTable) -> bool:
    return "cropped" in table.rows


def as_fields(table: SampleTable, store: Store) -> SampleTable:
    """Crops as pasted fields, which are kept in the store. Fields stay as they are."""
    if not holds_crops(table):
        return table
    table = table.with_rows(table.rows.dropna(subset="outline"))
    bounds = shapely.bounds(table.rows["outline"])
    side = int(FIELD_CELLS * np.quantile((bounds[:, 2:] - bounds[:, :2]).max(axis=1), 0.95))
    rows = pd.DataFrame(_placed(table.rows, side))
    key = key_of([content_key(replace(table, scale=1)), digests_of(table.rows)])

    def build(work: Path) -> None:
        for name, cells in rows.groupby("field"):
            Image.fromarray(_painted(table.root, cells, side)).save(work / str(name))

    root = store.obtain("pasted", [key], build)
    shifts = rows[["left", "top"]].to_numpy()
    moved = {
        name: [_moved(s, shift, side) for s, shift in zip(rows[name], shifts, strict=True)]
        for name in ("outline", "nucleus")
    }
    rows = (
        rows[["label", "abnormal"]]
        .assign(image=rows["field"], group=rows["field"], digest=key + rows["field"], **moved)
        .assign(x=rows["x"] + rows["left"], y=rows["y"] + rows["top"], width=side, height=side)
    )
    return replace(table, root=root, rows=rows.assign(composite=False))


def _moved(shape: shapely.Geometry | None, shift: np.ndarray, side: int) -> Any:
    moved = shapely.transform(shape, lambda corners: corners + shift)
    return shapely.intersection(moved, shapely.box(0, 0, side, side))


def _placed(rows: pd.DataFrame, side: int) -> Iterator[dict[Any, Any]]:
    """Each row with its `field`, and the `left` and `top` of its crop there."""
    random, records = np.random.default_rng(0), rows.to_dict("records")
    areas = shapely.area(rows["outline"].to_numpy())
    copies = np.sqrt(areas / np.median(areas)).round().clip(1, MOST_COPIES).astype(int)
    field, covered, taken = 0, 0.0, np.empty((0, 3))
    for index in random.permutation(np.repeat(np.arange(len(rows)), copies)):
        row = records[index]
        if covered > COVER * side**2:
            field, covered, taken = field + 1, 0, taken[:0]
        radius = np.sqrt(row["nucleus"].area if row["nucleus"] else areas[index] / 4)
        places = random.integers(side // 12, side - side // 12, (TRIES, 2))
        gaps = np.linalg.norm(places[:, None] - taken[:, :2], axis=2) - taken[:, 2] - radius
        # The first place at which its nucleus is clear of the others, or else the clearest.
        x, y = places[gaps.min(axis=1, initial=0).argmax()].tolist()
        covered, taken = covered + areas[index], np.vstack([taken, (x, y, radius)])
        yield row | {"field": f"{field:06}.png", "left": x - row["x"], "top": y - row["y"]}


def _painted(root: Path, cells: pd.DataFrame, side: int) -> np.ndarray:
    """Cells are translucent, so where they overlap, the shares of light that pass multiply."""
    light = np.full((side, side, 3), glass.LEVEL, np.float32)
    for cell in cells.to_dict("records"):
        shift = np.array([[1, 0, cell["left"]], [0, 1, cell["top"]]], float)
        absorbed = _absorbed(read_image(root / cell["image"]), cell["outline"])
        light *= 1 - cv2.warpAffine(absorbed, shift, (side, side))
    light += np.random.default_rng(len(cells)).normal(0, NOISE, (side, side, 1))
    return light.clip(0, 255).astype(np.uint8)


def _absorbed(crop: np.ndarray, outline: shapely.Geometry) -> np.ndarray:
    """The share of the light that the cell takes, fading to none just outside it."""
    height, width = crop.shape[:2]
    soft = FEATHER * np.sqrt(outline.area)
    near = inside_of(outline.buffer(soft), 0, 0, max(height, width))[:height, :width]
    weight = cv2.GaussianBlur(near.astype(np.float32), (0, 0), soft)
    return weight[..., None] * (1 - glass.levelled(crop) / np.float32(glass.LEVEL)).clip(min=0)
