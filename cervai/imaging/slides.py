"""One way to read a whole slide or an ordinary field, a window at a time and at any scale."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import product
from pathlib import Path, PurePosixPath

import cv2
import numpy as np
import openslide
from PIL import Image

from cervai.errors import InputError
from cervai.imaging.geometry import mirrored
from cervai.imaging.reading import PIXEL_LIMIT, read_image

# Always slides. A TIFF is a slide if it is tiled, and otherwise a field.
SLIDE_SUFFIXES = frozenset({".svs", ".ndpi", ".mrxs"})
SLIDE_SIDE_LIMIT = 1_000_000
SLIDE_PIXEL_LIMIT = 100 * 10**9
# Outside this range a resolution is a printing default: 300 dpi is 85 microns a pixel.
PLAUSIBLE_MICRONS = (0.05, 5.0)
# Glass is judged on pixels no wider than this, in scaled pixels and in microns: under a nucleus.
PROBE_PIXELS = 5
PROBE_MICRONS = 2.5
# Glass varies by no more than this many levels within a square of so many probe pixels.
GLASS_RANGE = 12
GLASS_SIDE = 7

_BLOCK = 512
_CACHED_BLOCKS = 64
_CHUNK = 1024
_OPAQUE = 128
_TIFF_UNIT_MICRONS = {"centimeter": 10_000, "inch": 25_400}

Box = tuple[int, int, int, int]


@dataclass(frozen=True)
class _Level:
    """One resolution. `crop` takes left, top, right and bottom in the level's own pixels."""

    downsample: float
    size: tuple[int, int]
    crop: Callable[[Box], Image.Image]

    def reduced(self, box: Box, factor: int) -> Image.Image:
        """Part of the level averaged over squares of `factor`, never all in memory at once."""
        left, top, right, bottom = box
        result = Image.new("RGBA", (right - left, bottom - top))
        step = _CHUNK // factor
        for y, x in product(range(top, bottom, step), range(left, right, step)):
            far_x = min(min(x + step, right) * factor, self.size[0])
            far_y = min(min(y + step, bottom) * factor, self.size[1])
            chunk = self.crop((x * factor, y * factor, far_x, far_y))
            result.paste(chunk.reduce(factor) if factor > 1 else chunk, (x - left, y - top))
        return result

    def cover(self, axis: int, start: float, stop: float, factor: int) -> tuple[int, int]:
        """The reduced pixels along an axis that exist and cover a span; one at the least."""
        length = math.ceil(self.size[axis] / factor)
        first = min(max(math.floor(start), 0), length - 1)
        return first, min(max(math.ceil(stop), first + 1), length)


class Scan:
    """A slide or a field, from `open_scan`.

    Windows are in pixels of the image rescaled by `scale`, and are mirrored past its edges.
    """

    def __init__(
        self,
        levels: Sequence[_Level],
        is_slide: bool,
        microns: float | None = None,
        background: str = "white",
    ) -> None:
        self.size = levels[0].size
        self.is_slide = is_slide
        self.microns = microns
        self.notes: tuple[str, ...] = ()
        self._levels = levels
        self._background = background
        self._block = lru_cache(_CACHED_BLOCKS)(self._render_block)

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
        if (x, y, right, bottom) == (left, top, left + width, top + height):
            return pixels
        return pixels.take(rows - y, axis=0).take(columns - x, axis=1)

    def preview(self, longest_side: int) -> np.ndarray:
        """The whole image, shrunk to fit and never enlarged."""
        scale = min(1, longest_side / max(self.size))
        return self.read(0, 0, *self.scaled_size(scale), scale)

    def is_blank(self, left: int, top: int, width: int, height: int, scale: float = 1) -> bool:
        """Whether a window is flat wherever it was scanned. Slow changes of light are flat."""
        columns, rows = self._places(left, top, width, height, scale)
        probe = min(PROBE_PIXELS / scale, PROBE_MICRONS / self.microns if self.microns else np.inf)
        level, factor = self._coarsest(probe, probe)
        pitch = scale * level.downsample * factor
        # The margin keeps some glass beside a nucleus that the window's edge cuts or it fills.
        (x, right), (y, bottom) = (
            level.cover(axis, places.min() / pitch - 2, (places.max() + 1) / pitch + 2, factor)
            for axis, places in enumerate((columns, rows))
        )
        darkest = np.array(level.reduced((x, y, right, bottom), factor))
        lightest = darkest.copy()
        unscanned = darkest[..., 3] < _OPAQUE
        darkest[unscanned], lightest[unscanned] = 255, 0
        square = np.ones((GLASS_SIDE, GLASS_SIDE), np.uint8)
        ranges = cv2.subtract(cv2.dilate(lightest, square), cv2.erode(darkest, square))
        return all(channel.max() <= GLASS_RANGE for channel in cv2.split(ranges)[:3])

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

    def _coarsest(self, downsample: float, reduced: float) -> tuple[_Level, int]:
        """The last level within `downsample`, and the factor that takes it closest to `reduced`."""
        # Levels are often a hair coarser than their nominal downsample.
        fine_enough = [level for level in self._levels if level.downsample <= downsample * 1.01]
        level = fine_enough[-1] if fine_enough else self._levels[0]
        return level, min(max(int(reduced / level.downsample), 1), _CHUNK)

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
        scanned = level.reduced((x, y, right, bottom), factor)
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
    """Open a slide or a field. Errors leave the file's name to the caller."""
    if not is_slide(path):
        field = Image.fromarray(read_image(path))
        yield from _lent(Scan([_Level(1, field.size, field.crop)], is_slide=False))
        return
    with _explained():
        slide = openslide.OpenSlide(path)
    with slide:
        background = "#" + slide.properties.get("openslide.background-color", "FFFFFF")
        yield from _lent(Scan(_levels(slide), True, _microns(slide.properties), background))


def scenes_of(path: Path) -> list[float | None]:
    """For each scene that `open_scan` can open, the microns a pixel that it states."""
    if not is_slide(path):
        return [None]
    with open_scan(path) as scan:
        return [scan.microns]


def parts_of_slides(root: Path, files: Sequence[PurePosixPath]) -> set[PurePosixPath]:
    """The files that only belong to a slide which another of `files` opens."""
    inner = {file.with_suffix("") for file in files if file.suffix.lower() == ".mrxs"}
    return {file for file in files if not inner.isdisjoint(file.parents)}


def _lent(scan: Scan) -> Iterator[Scan]:
    """The cache refers back to its scan, and would keep both until a garbage collection."""
    try:
        yield scan
    finally:
        del scan._block


def is_slide(path: Path) -> bool:
    if not path.exists():
        raise InputError("there is no such file. Check its path and letter case.")
    suffix = path.suffix.lower()
    if suffix in (".tif", ".tiff"):
        return openslide.OpenSlide.detect_format(path) is not None
    return suffix in SLIDE_SUFFIXES


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except openslide.OpenSlideError as error:
        raise InputError(
            f"it is not a readable slide ({error}). Copy or export it again; "
            "an MRXS file needs its folder of the same name beside it."
        ) from error


def _levels(slide: openslide.OpenSlide) -> list[_Level]:
    left, top, width, height = _bounds(slide)
    if max(width, height) > SLIDE_SIDE_LIMIT or width * height > SLIDE_PIXEL_LIMIT:
        raise InputError(
            f"its {width}×{height} pixels are over the limit of {SLIDE_SIDE_LIMIT:,} a side or "
            f"{SLIDE_PIXEL_LIMIT // 10**9} gigapixels. Export the smear alone, or scale it down."
        )
    levels = []
    for index, stated in enumerate(slide.level_downsamples):
        # OpenSlide divides rounded sizes, so a level shrunk by exactly 4 may state 4.0003.
        misfit = np.divide(slide.dimensions, round(stated)) - slide.level_dimensions[index]
        downsample = round(stated) if np.abs(misfit).max() < 1 else stated
        size = max(1, int(width / downsample)), max(1, int(height / downsample))
        crop = partial(_crop_slide, slide, index, (left / downsample, top / downsample))
        levels.append(_Level(downsample, size, crop))
    return levels


def _bounds(slide: openslide.OpenSlide) -> Box:
    """The scanned rectangle, to which QuPath crops by default and from which it counts pixels."""
    try:
        left, top, width, height = (
            int(slide.properties[f"openslide.bounds-{name}"])
            for name in ("x", "y", "width", "height")
        )
    except (KeyError, ValueError):
        return 0, 0, *slide.dimensions
    return left, top, width, height


def _crop_slide(
    slide: openslide.OpenSlide, level: int, origin: tuple[float, float], box: Box
) -> Image.Image:
    left, top, right, bottom = box
    stated = slide.level_downsamples[level]
    corner = round((origin[0] + left) * stated), round((origin[1] + top) * stated)
    with _explained():
        return slide.read_region(corner, level, (right - left, bottom - top))


def _microns(properties: Mapping[str, str]) -> float | None:
    try:
        if "openslide.mpp-x" in properties:
            microns = float(properties["openslide.mpp-x"])
        else:
            unit = _TIFF_UNIT_MICRONS[properties["tiff.ResolutionUnit"]]
            microns = unit / float(properties["tiff.XResolution"])
    except (KeyError, ValueError, ZeroDivisionError):
        return None
    return microns if PLAUSIBLE_MICRONS[0] <= microns <= PLAUSIBLE_MICRONS[1] else None
