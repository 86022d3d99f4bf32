"""What every format is opened as: scenes, each with levels of resolution."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product

from PIL import Image

from cervai.errors import InputError
from cervai.imaging.orientation import Orientation

PIXEL_LIMIT = 150_000_000
SLIDE_SIDE_LIMIT = 1_000_000
SLIDE_PIXEL_LIMIT = 100 * 10**9
# Outside this range a resolution is a printing default: 300 dpi is 85 microns a pixel.
PLAUSIBLE_MICRONS = (0.05, 5.0)
# A pixel's size is believed further, but converters derive it from printing defaults too.
PLAUSIBLE_PIXEL_SIZES = (0.01, 20.0)
# Scanners' pixels are out of square by less than this.
SQUARE_TOLERANCE = 0.03
INCH = 25_400
CHUNK = 1024

Box = tuple[int, int, int, int]
Size = tuple[int, int]


@dataclass(frozen=True)
class Level:
    """One resolution. `crop` takes left, top, right and bottom in the level's own pixels."""

    downsample: float
    size: tuple[int, int]
    crop: Callable[[Box], Image.Image]

    def reduced(self, box: Box, factor: int) -> Image.Image:
        """Part of the level averaged over squares of `factor`, never all in memory at once."""
        left, top, right, bottom = box
        result = Image.new("RGBA", (right - left, bottom - top))
        step = CHUNK // factor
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


@dataclass(frozen=True)
class Pyramid:
    """A scene's levels, finest first. `background` shows where nothing was scanned."""

    levels: Sequence[Level]
    notes: tuple[str, ...] = ()
    background: str = "white"


@dataclass(frozen=True)
class Scene:
    """One picture of a file, as its headers tell it. Only `load` and what it gives read pixels."""

    size: Size
    microns: float | None
    is_slide: bool
    load: Callable[[], Pyramid]
    orientation: Callable[[], Orientation] = Orientation


def require_slide_size(width: int, height: int) -> None:
    if max(width, height) > SLIDE_SIDE_LIMIT or width * height > SLIDE_PIXEL_LIMIT:
        raise InputError(
            f"its {width}×{height} pixels are over the limit of {SLIDE_SIDE_LIMIT:,} a side or "
            f"{SLIDE_PIXEL_LIMIT // 10**9} gigapixels. Export the smear alone, or scale it down."
        )


def downsample_of(full: Size, level: Size) -> float:
    """Sizes are rounded, so a level that was shrunk by exactly 4 may seem shrunk by 4.0003."""
    ratio = max(full) / max(level)
    whole = max(round(ratio), 1)
    is_whole = all(abs(a / whole - b) < 1 for a, b in zip(full, level, strict=True))
    return whole if is_whole else ratio


def pixel_size(
    across: float, down: float, plausible: tuple[float, float] = PLAUSIBLE_PIXEL_SIZES
) -> float | None:
    """The microns of a pixel, if they can be a microscope's."""
    if not plausible[0] <= across <= plausible[1]:
        return None
    if plausible[0] <= down <= plausible[1] and abs(down / across - 1) > SQUARE_TOLERANCE:
        raise InputError(
            f"its pixels are not square ({across:.3g} by {down:.3g} microns), which distorts "
            "every cell. Export it resampled to square pixels."
        )
    return across


def resolution_microns(
    across: float, down: float, unit: float, plausible: tuple[float, float] = PLAUSIBLE_MICRONS
) -> float | None:
    """The microns of a pixel, from the pixels in `unit` microns."""
    if not across > 0:
        return None
    return pixel_size(unit / across, unit / (down or across), plausible)


@contextmanager
def decoding() -> Iterator[None]:
    """Around a decoder's work only. On damaged bytes, decoders raise errors of every kind."""
    try:
        yield
    except InputError:
        raise
    except FileNotFoundError as error:
        raise InputError("there is no such file. Check its path and letter case.") from error
    except Exception as error:
        raise damaged(str(error) or type(error).__name__) from error


def damaged(cause: str) -> InputError:
    return InputError(f"it cannot be read ({cause}). Copy or export it again, or remove it.")
