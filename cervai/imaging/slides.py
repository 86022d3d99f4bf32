"""One way to read a whole slide or an ordinary field, a window at a time and at any scale."""

import copy
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, lru_cache
from itertools import product
from pathlib import Path
from threading import Lock

import cv2
import numpy as np
from PIL import Image

from cervai.errors import InputError
from cervai.imaging import glass
from cervai.imaging.formats.names import SLIDE_SUFFIXES
from cervai.imaging.formats.opening import open_scenes
from cervai.imaging.formats.parts import parts_of_slides
from cervai.imaging.formats.scene import CHUNK, PIXEL_LIMIT, Box, Level, Pyramid
from cervai.imaging.geometry import mirrored
from cervai.imaging.reading import upright_pixels
from cervai.imaging.tiling import Tile

__all__ = ["Scan", "is_slide", "open_scan", "parts_of_slides", "scenes_of"]

# Glass is judged on pixels no wider than this, in scaled pixels and in microns: under a nucleus.
PROBE_PIXELS = 5
PROBE_MICRONS = 2.5
# Glass varies by no more than this many levels within a square of so many probe pixels.
GLASS_RANGE = 12
GLASS_SIDE = 7

_BLOCK = 512
_CACHED_BLOCKS = 64
_OPAQUE = 128


class Scan:
    """A slide or a field, from `open_scan`.

    Windows are in pixels of the image rescaled by `scale`, and are mirrored past its edges.
    """

    def __init__(self, pyramid: Pyramid, is_slide: bool, microns: float | None = None) -> None:
        self.size = pyramid.levels[0].size
        self.is_slide = is_slide
        self.microns = microns
        self.notes = pyramid.notes
        self._levels = pyramid.levels
        self._background = pyramid.background
        self._reading = Lock()
        self._gains: np.ndarray | None = None
        self._block = lru_cache(_CACHED_BLOCKS)(self._render_block)

    @cached_property
    def glass(self) -> np.ndarray:
        """The colour of the empty glass, as it was scanned."""
        level, factor = self._coarsest(*[glass.reduction(self.size)] * 2)
        (_, right), (_, bottom) = (
            level.cover(axis, 0, level.size[axis], factor) for axis in (0, 1)
        )
        return glass.colour_among(self._reduced(level, (0, 0, right, bottom), factor))

    def levelled(self) -> "Scan":
        """The same image, with its glass brought to one light grey."""
        factors = glass.gains(self.glass)
        other = copy.copy(self)
        other._gains = factors
        return other

    def scaled_size(self, scale: float) -> tuple[int, int]:
        if not 0 < scale < math.inf:
            raise InputError(f"a scale of {scale} is impossible. Check the microns per pixel.")
        return max(1, round(self.size[0] * scale)), max(1, round(self.size[1] * scale))

    def read(self, left: int, top: int, width: int, height: int, scale: float = 1) -> np.ndarray:
        """8-bit RGB. A pixel has the same value through every window that holds it."""
        columns, rows = self._places(left, top, width, height, scale)
        x, y, right, bottom = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
        pixels = np.empty((bottom - y, right - x, 3), np.uint8)
        # OpenSlide and Pillow both round by where a request starts, so requests are fixed blocks.
        for (row, block_rows, to_rows), (column, block_columns, to_columns) in product(
            _block_parts(int(y), int(bottom)), _block_parts(int(x), int(right))
        ):
            pixels[to_rows, to_columns] = self._block(column, row, scale)[block_rows, block_columns]
        if self._gains is not None:
            pixels = glass.with_gains(pixels, self._gains)
        if (x, y, right, bottom) == (left, top, left + width, top + height):
            return pixels
        return pixels.take(rows - y, axis=0).take(columns - x, axis=1)

    def preview(self, longest_side: int) -> np.ndarray:
        """The whole image, shrunk to fit and never enlarged."""
        scale = min(1, longest_side / max(self.size))
        return self.read(0, 0, *self.scaled_size(scale), scale)

    def is_blank(self, left: int, top: int, width: int, height: int, scale: float = 1) -> bool:
        """Whether a window is flat wherever it was scanned. Slow changes of light are flat."""
        return self.occupied(left, top, width, height, scale) is None

    def occupied(
        self, left: int, top: int, width: int, height: int, scale: float = 1
    ) -> Tile | None:
        """A box around all in a window that is not flat. It may reach a little past the window."""
        columns, rows = self._places(left, top, width, height, scale)
        probe = min(PROBE_PIXELS / scale, PROBE_MICRONS / self.microns if self.microns else np.inf)
        level, factor = self._coarsest(probe, probe)
        pitch = scale * level.downsample * factor
        # The margin keeps some glass beside a nucleus that the window's edge cuts or it fills.
        (x, right), (y, bottom) = (
            level.cover(axis, places.min() / pitch - 2, (places.max() + 1) / pitch + 2, factor)
            for axis, places in enumerate((columns, rows))
        )
        darkest = np.array(self._reduced(level, (x, y, right, bottom), factor))
        lightest = darkest.copy()
        unscanned = darkest[..., 3] < _OPAQUE
        darkest[unscanned], lightest[unscanned] = 255, 0
        square = np.ones((GLASS_SIDE, GLASS_SIDE), np.uint8)
        ranges = cv2.subtract(cv2.dilate(lightest, square), cv2.erode(darkest, square))
        # In a dim image, cells are faint too.
        gains = np.ones(3) if self._gains is None else self._gains.clip(min=1)
        flat = cv2.inRange(ranges, (0, 0, 0, 0), (*(GLASS_RANGE // gains).tolist(), 255))
        column, row, across, down = cv2.boundingRect(cv2.bitwise_not(flat))
        box = np.array([x + column, y + row, x + column + across, y + row + down]) * pitch
        return Tile(*box.round().astype(int).tolist()) if across else None

    def _reduced(self, level: Level, box: Box, factor: int) -> Image.Image:
        with self._reading:  # Threads share the file's position.
            return level.reduced(box, factor)

    def _places(
        self, left: int, top: int, width: int, height: int, scale: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """The columns and the rows of the scaled image that a window shows."""
        if min(width, height) < 1 or width * height > PIXEL_LIMIT:
            raise InputError(
                f"a window of {width}×{height} pixels cannot be read. "
                f"Choose one of 1 to {PIXEL_LIMIT // 10**6} million pixels."
            )
        full_width, full_height = self.scaled_size(scale)
        return mirrored(left, width, full_width), mirrored(top, height, full_height)

    def _coarsest(self, downsample: float, reduced: float) -> tuple[Level, int]:
        """The last level within `downsample`, and the factor that takes it closest to `reduced`."""
        # Levels are often a hair coarser than their nominal downsample.
        fine_enough = [level for level in self._levels if level.downsample <= downsample * 1.01]
        level = fine_enough[-1] if fine_enough else self._levels[0]
        return level, min(max(int(reduced / level.downsample), 1), CHUNK)

    def _render_block(self, column: int, row: int, scale: float) -> np.ndarray:
        # Averaging stops at twice the resolution asked for, and leaves the rest to the filter.
        level, factor = self._coarsest(1 / scale, 0.5 / scale)
        stride = 1 / (scale * level.downsample * factor)
        reach = 0 if stride == 1 else max(stride, 1) + 1
        corner = np.array([column, row]) * _BLOCK
        size = np.minimum(self.scaled_size(scale) - corner, _BLOCK)
        start, stop = corner * stride, (corner + size) * stride
        (x, right), (y, bottom) = (
            level.cover(axis, start[axis] - reach, stop[axis] + reach, factor) for axis in (0, 1)
        )
        scanned = self._reduced(level, (x, y, right, bottom), factor)
        source = Image.new("RGB", scanned.size, self._background)
        # Sub-pixel placement leaves edges partly transparent; blending would draw a pale line.
        source.paste(scanned, mask=Image.fromarray(np.asarray(scanned)[..., 3] >= _OPAQUE))
        # Rounded sizes can leave the last pixel hanging over the level's edge.
        extra_x, extra_y = np.maximum(np.ceil(stop).astype(int) - (right, bottom), 0)
        if extra_x or extra_y:
            padding = (0, extra_y), (0, extra_x), (0, 0)
            source = Image.fromarray(np.pad(np.asarray(source), padding, "edge"))
        box = (start[0] - x, start[1] - y, stop[0] - x, stop[1] - y)
        return np.asarray(source.resize(size.tolist(), Image.Resampling.BILINEAR, box))


def _block_parts(start: int, stop: int) -> Iterator[tuple[int, slice, slice]]:
    """Each block that a span crosses, with their overlap in the block and in the span."""
    for corner in range(start - start % _BLOCK, stop, _BLOCK):
        first, last = max(start, corner), min(stop, corner + _BLOCK)
        yield (
            corner // _BLOCK,
            slice(first - corner, last - corner),
            slice(first - start, last - start),
        )


@contextmanager
def open_scan(path: Path, scene: int = 0) -> Iterator[Scan]:
    """Open one scene of a slide or a field. Errors leave the file's name to the caller."""
    with open_scenes(path) as scenes:
        if not 0 <= scene < len(scenes):
            raise InputError(f"it has no scene {scene + 1}, only {len(scenes)}.")
        chosen = scenes[scene]
        pyramid = chosen.load()
        if not chosen.is_slide:
            pyramid = replace(pyramid, levels=_in_memory(upright_pixels(chosen, pyramid)))
        scan = Scan(pyramid, chosen.is_slide, chosen.microns)
        try:
            yield scan
        finally:
            # The cache refers back to its scan, and would keep both until a garbage collection.
            del scan._block


def _in_memory(pixels: np.ndarray) -> list[Level]:
    field = Image.fromarray(pixels)
    return [Level(1, field.size, field.crop)]


def scan_of(pixels: np.ndarray) -> Scan:
    return Scan(Pyramid(_in_memory(pixels)), False, None)


def scenes_of(path: Path) -> list[float | None]:
    """For each scene that `open_scan` can open, the microns a pixel that it states."""
    with open_scenes(path) as scenes:
        return [scene.microns for scene in scenes]


def is_slide(path: Path) -> bool:
    """Whether it is read by window: a scanner's format, a tiled TIFF, or a very large one."""
    try:
        with open_scenes(path) as scenes:
            return scenes[0].is_slide
    except InputError:
        if not path.exists():
            raise
        return path.suffix.lower() in SLIDE_SUFFIXES  # Reading it will tell what is wrong.
