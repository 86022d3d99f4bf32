"""Outlined cells as the prompted segmenter learns from them: a window around each nucleus."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import shapely

from cervai.data.table import SampleTable
from cervai.imaging.masks import LABEL_LEGEND
from cervai.imaging.outlines import inside_of
from cervai.imaging.slides import open_scan

WHOLE_IN_WINDOW = 0.95  # The share of cells. A wider window would show all of them more coarsely.
AROUND_NUCLEUS = 2  # Where only nuclei are outlined, the window is this many times wider.
STEP = 16
# In a mask, beside 1 for cytoplasm and 2 for nucleus: the one part of a cell that was drawn.
ONLY_CELL, ONLY_NUCLEUS = 3, 4
# The columns of the parts that a segmenter draws, in the order of its outputs.
Parts = tuple[str, ...]


def parts_of(tables: Sequence[SampleTable]) -> Parts:
    """Those that are drawn for a fair share of the cells of some dataset."""
    drawn = [each.rows[["outline", "nucleus"]].notna() for each in tables]
    shares = pd.DataFrame([each[each.any(axis=1)].mean() for each in drawn]).max()
    return tuple(name for name, least in (("outline", 0), ("nucleus", 0.5)) if shares[name] > least)


def window_for(tables: Sequence[SampleTable], parts: Parts) -> int:
    """The side that holds nearly every cell, with its nucleus in the middle."""
    reaches = [
        each.scale * np.abs(shapely.bounds(each.rows[parts[0]]) - each.rows[["x", "y"] * 2].values)
        for each in tables
    ]
    side = 2 * np.nanquantile(np.vstack(reaches).max(axis=1), WHOLE_IN_WINDOW)
    return STEP * int(np.ceil(side * (1 if "outline" in parts else AROUND_NUCLEUS) / STEP))


def nucleus_size(rows: pd.DataFrame) -> float | None:
    """The median diameter of the outlined nuclei. Disease enlarges them, so normal ones decide."""
    drawn = rows.dropna(subset="nucleus")
    areas = shapely.area(drawn["nucleus"][~drawn["abnormal"]])
    return float(2 * np.sqrt(np.median(areas) / np.pi)) if len(areas) else None


def digests_of(rows: pd.DataFrame) -> list[str]:
    shapes = shapely.to_wkb(rows[["outline", "nucleus"]].to_numpy())
    return [hashlib.sha256(b"|".join(each or b"" for each in pair)).hexdigest() for pair in shapes]


class Windows(SampleTable):
    """Its images are read as `screen` reads them, and its masks show only the cell that is meant.

    For a segmenter of one part, that part is in the column `outline`.
    """

    @classmethod
    def of(cls, table: SampleTable, side: int, parts: Parts) -> "Windows":
        rows = table.rows.dropna(subset=list(parts), how="all")
        if len(parts) == 1:
            rows = rows.assign(outline=rows[parts[0]], nucleus=None)
        rows = rows.assign(mask_digest=digests_of(rows))
        return replace(cls(**vars(table)), rows=rows, crop=side, legend=LABEL_LEGEND[: len(parts)])

    def images_and_masks(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        side = self.crop
        assert side
        # Runs of rows keep the table's order, and still open each field once.
        fields = (self.rows["image"] != self.rows["image"].shift()).cumsum()
        for _, rows in self.rows.groupby(fields):
            corners = ((rows[["x", "y"]].to_numpy() + 0.5) * self.scale).astype(int) - side // 2
            shapes = shapely.transform(
                rows[["outline", "nucleus"]].values, lambda p: p * self.scale
            )
            with open_scan(self.root / rows["image"].iloc[0]) as scan:
                levelled = scan.levelled()
                for (left, top), drawn in zip(corners.tolist(), shapes, strict=True):
                    image = levelled.read(left, top, side, side, self.scale)
                    yield image, self._mask(*drawn, left, top, side)

    def _mask(
        self, cell: shapely.Geometry | None, nucleus: shapely.Geometry | None, *window: int
    ) -> np.ndarray:
        is_whole = len(self.legend or ()) == 1 or (cell is not None and nucleus is not None)
        codes = (1, 2) if is_whole else (ONLY_CELL, ONLY_NUCLEUS)
        mask = np.zeros((window[2], window[2]), np.uint8)
        for shape, code in zip((cell, nucleus), codes, strict=True):
            if shape is not None:
                mask[inside_of(shape, *window)] = code
        return mask
