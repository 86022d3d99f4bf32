"""EXIF orientation: between the pixels as a file stores them, and the upright picture."""

from dataclasses import dataclass

import numpy as np

# For each value of the tag: mirror the stored x, mirror the stored y, then swap the axes.
_STEPS = {
    1: (False, False, False),
    2: (True, False, False),
    3: (True, True, False),
    4: (False, True, False),
    5: (False, False, True),
    6: (False, True, True),
    7: (True, True, True),
    8: (True, False, True),
}


@dataclass(frozen=True)
class Orientation:
    """`size` is the stored width and height. Points are x, y from the top left pixel's corner."""

    tag: int = 1
    size: tuple[int, int] = (0, 0)

    @property
    def turns(self) -> bool:
        return any(self._steps)

    @property
    def inverse(self) -> "Orientation":
        """The turn that takes the upright picture back to the stored one."""
        size = self.size[::-1] if self._steps[2] else self.size
        return Orientation({6: 8, 8: 6}.get(self.tag, self.tag), size)

    @property
    def _steps(self) -> tuple[bool, bool, bool]:
        return _STEPS.get(self.tag, _STEPS[1])

    def upright(self, pixels: np.ndarray) -> np.ndarray:
        across, down, swap = self._steps
        pixels = pixels[:: -1 if down else 1, :: -1 if across else 1]
        return np.ascontiguousarray(pixels.swapaxes(0, 1) if swap else pixels)

    def to_upright(self, points: np.ndarray) -> np.ndarray:
        return self._swapped(self._mirrored(np.asarray(points, float)))

    def to_stored(self, points: np.ndarray) -> np.ndarray:
        return self._mirrored(self._swapped(np.asarray(points, float)))

    def _mirrored(self, points: np.ndarray) -> np.ndarray:
        return np.where(self._steps[:2], np.subtract(self.size, points), points)

    def _swapped(self, points: np.ndarray) -> np.ndarray:
        return points[..., ::-1] if self._steps[2] else points
