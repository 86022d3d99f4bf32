"""The one way to cover an image with tiles."""

from itertools import product
from typing import NamedTuple

import numpy as np


class Tile(NamedTuple):
    left: int
    top: int
    right: int
    bottom: int

    @property
    def window(self) -> tuple[int, int, int, int]:
        """Left, top, width and height, as a scan is read."""
        return self.left, self.top, self.right - self.left, self.bottom - self.top

    def widened(self, margin: int, width: int, height: int) -> "Tile":
        """Within an image of this size."""
        right, bottom = min(width, self.right + margin), min(height, self.bottom + margin)
        return Tile(max(0, self.left - margin), max(0, self.top - margin), right, bottom)


def tiles_of(width: int, height: int, side: int, whole: bool = False) -> list[Tile]:
    """Row by row. The last ones are cut short or, to be `whole`, all overlap a little."""

    def starts(length: int) -> list[int]:
        grid = range(0, length, side)
        even = np.linspace(0, max(0, length - side), len(grid)).round().astype(int)
        return even.tolist() if whole else list(grid)

    return [
        Tile(x, y, min(x + side, width), min(y + side, height))
        for y, x in product(starts(height), starts(width))
    ]
