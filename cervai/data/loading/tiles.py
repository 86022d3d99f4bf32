"""Fields with marked points as square tiles, for the cell finder to learn from."""

import math
from collections.abc import Iterator

import numpy as np

from cervai.data.loading.cache import ArrayCache, Sample, content_key, write_samples
from cervai.data.sparse_marks import marking_of, spots_of
from cervai.data.table import SampleTable
from cervai.imaging.slides import open_scan
from cervai.imaging.tiling import tiles_of
from cervai.store import Store

SPREAD = 3.5  # Of a mark's bump, in pixels of the rescaled field.
UNKNOWN = 1  # In the mask of sparse marks: a nucleus may be here.
FOOT = 10  # The height at which a bump ends.


def bumps(points: np.ndarray, width: int, height: int) -> np.ndarray:
    """0 to 255. Points are x, y in pixels, a whole number being a pixel's centre."""
    drawn, reach = np.zeros((height, width), np.uint8), math.ceil(4 * SPREAD)
    for x, y in points:
        rows, columns = (
            np.arange(max(0, round(centre) - reach), min(length, round(centre) + reach + 1))
            for centre, length in ((y, height), (x, width))
        )
        bump = 255 * np.exp(-np.add.outer((rows - y) ** 2, (columns - x) ** 2) / (2 * SPREAD**2))
        drawn[np.ix_(rows, columns)] = np.maximum(drawn[np.ix_(rows, columns)], bump.round())
    return drawn


def sparse_bumps(pixels: np.ndarray, points: np.ndarray, smallest: float) -> np.ndarray:
    """Bumps on the marks, and `UNKNOWN` on the other spots that may be nuclei."""
    height, width = pixels.shape[:2]
    spots = spots_of(pixels, points)
    unmarked = spots[spots["possible"] & ~spots["marked"] & (spots["sigma"] >= smallest)]
    possible, drawn = unmarked[["x", "y"]].to_numpy(float), bumps(points, width, height)
    drawn[drawn == UNKNOWN] = 0
    drawn[(bumps(possible, width, height) > FOOT) & (drawn <= FOOT)] = UNKNOWN
    return drawn


def with_abnormal(mask: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Above `FOOT`, the bumps on these points get odd heights, and all others even ones."""
    theirs = bumps(points, *mask.shape[::-1]) >= mask
    return np.where(mask > FOOT, (mask & 0xFE) | theirs, mask)


def cache_tiles(
    store: Store, table: SampleTable, scale: float, side: int, sparse: bool = False
) -> ArrayCache:
    """Tiles that cover each rescaled field, with the bumps as their mask."""
    fields = list(table.rows.groupby("image", sort=False))

    def corners(width: int, height: int) -> list[tuple[int, int]]:
        across, down = (max(1, round(n * scale)) for n in (width, height))
        return sorted(tile[:2] for tile in tiles_of(across, down, side, whole=True))

    def tiles() -> Iterator[Sample]:
        smallest = marking_of(table, scale).smallest if sparse else 0
        for name, marks in fields:
            with open_scan(table.root / str(name)) as scan:
                width, height = scan.scaled_size(scale)
                points = (marks[["x", "y"]].to_numpy(float) + 0.5) * scale - 0.5
                pixels = scan.levelled().read(0, 0, width, height, scale)
                mask = (
                    sparse_bumps(pixels, points, smallest)
                    if sparse
                    else bumps(points, width, height)
                )
                sick = marks["label"].isin(table.abnormal or ()).to_numpy()
                field = np.dstack([pixels, with_abnormal(mask, points[sick])])
                padding = (0, max(0, side - height)), (0, max(0, side - width)), (0, 0)
                field = np.pad(field, padding, "symmetric")
                for x, y in corners(*scan.size):
                    tile = field[y : y + side, x : x + side]
                    yield {"image": tile[..., :3], "mask": tile[..., 3]}

    count = sum(len(corners(*marks[["width", "height"]].iloc[0])) for _, marks in fields)
    inputs = [content_key(table), scale, side, "levelled", table.abnormal, *["sparse"] * sparse]
    return ArrayCache.open(
        store.obtain("tiles", inputs, lambda work: write_samples(work, tiles(), count))
    )
