"""Fields that show partly the same place, known by the pattern of their cells."""

from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import scipy

from cervai.imaging.reading import read_image

SAME_PATTERN = 6  # In pixels, between two cells' steps to their two nearest neighbours.
SIDE = 96
SLACK = 6
SAME_PIXELS = 0.9  # Their correlation.


def overlapping_fields(root: Path, rows: pd.DataFrame) -> list[tuple[str, str]]:
    """Pairs of images. The pattern proposes a cell that both show, and the pixels decide."""
    cells, patterns = list[tuple[str, int, int]](), []
    for name, own in rows.groupby("image", sort=False):
        if len(points := own[["x", "y"]].to_numpy()) > 2:
            nearest = scipy.spatial.KDTree(points).query(points, [2, 3])[1]
            patterns.append((points[nearest] - points[:, None]).reshape(-1, 4))
            cells += [(str(name), x, y) for x, y in points.tolist()]
    if not cells:
        return []
    tree = scipy.spatial.KDTree(np.vstack(patterns))
    alike = tree.query(tree.data, 3, distance_upper_bound=SAME_PATTERN)[1].tolist()

    @lru_cache(maxsize=8)
    def grey(name: str) -> np.ndarray:
        return cv2.cvtColor(read_image(root / name), cv2.COLOR_RGB2GRAY)

    def detail(cell: tuple[str, int, int], side: int) -> np.ndarray:
        """Any two nuclei look alike from afar, so only the fine grain counts."""
        name, x, y = cell
        square = cv2.getRectSubPix(grey(name), (side, side), (x, y)).astype(np.float32)
        return cv2.GaussianBlur(square, (0, 0), 1) - cv2.GaussianBlur(square, (0, 0), 3)

    pairs: dict[tuple[str, str], None] = {}
    for cell, others in zip(cells, alike, strict=True):
        for other in (cells[n] for n in others if n < len(cells)):
            if cell[0] < other[0] and (cell[0], other[0]) not in pairs:
                squares = detail(cell, SIDE + 2 * SLACK), detail(other, SIDE)
                if cv2.matchTemplate(*squares, cv2.TM_CCOEFF_NORMED).max() > SAME_PIXELS:
                    pairs[cell[0], other[0]] = None
    return list(pairs)
