"""Outlined cells as the prompted segmenter learns from them: a window around each nucleus."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
import shapely

from cervai.data.table import SampleTable
from cervai.imaging.masks import LABEL_LEGEND
from cervai.imaging.outlines import inside_of, prompted

WHOLE_IN_WINDOW = 0.95  # The share of cells. A wider window would show all of them more coarsely.
STEP = 16


def window_for(rows: pd.DataFrame) -> int:
    """The side that holds nearly every cell, with its nucleus in the middle."""
    reach = np.abs(shapely.bounds(rows["outline"]) - rows[["x", "y", "x", "y"]].to_numpy())
    return STEP * int(np.ceil(2 * np.nanquantile(reach.max(axis=1), WHOLE_IN_WINDOW) / STEP))


def regions_of(rows: pd.DataFrame) -> int:
    """2 if most outlined cells have a nucleus drawn, and otherwise 1."""
    return 1 + bool(rows["nucleus"][rows["outline"].notna()].notna().mean() >= 0.5)


def digests_of(rows: pd.DataFrame) -> list[str]:
    shapes = shapely.to_wkb(rows[["outline", "nucleus"]].to_numpy())
    return [hashlib.sha256(b"|".join(each or b"" for each in pair)).hexdigest() for pair in shapes]


class Windows(SampleTable):
    """Its images carry the prompt, and its masks show only the cell that is meant."""

    @classmethod
    def of(cls, table: SampleTable, side: int, regions: int) -> "Windows":
        rows = table.rows.dropna(subset=["outline", "nucleus"][:regions])
        rows = rows.assign(mask_digest=digests_of(rows))
        return replace(cls(**vars(table)), rows=rows, crop=side, legend=LABEL_LEGEND[:regions])

    def images_and_masks(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for row, image in zip(self.rows.to_dict("records"), self.images(), strict=True):
            side = len(image)
            left, top = row["x"] - side // 2, row["y"] - side // 2
            mask = inside_of(row["outline"], left, top, side).astype(np.uint8)
            if len(self.legend or ()) == 2:
                mask[inside_of(row["nucleus"], left, top, side)] = 2
            yield prompted(image), mask
