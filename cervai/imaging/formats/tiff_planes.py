"""One focal plane of a TIFF at one resolution, and the colours that its values stand for."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffPage

from cervai.errors import InputError
from cervai.imaging.depth import OVERSHOOT, eight_bits, white_level
from cervai.imaging.formats.scene import Box, Size, damaged, decoding
from cervai.imaging.formats.tiff_pages import Page

WINDOW = 256
_DEPTH_WINDOWS = 256
_ONE_SAMPLE = (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.PALETTE)
_INVERTED = (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.SEPARATED)
_ALPHAS = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)


@dataclass(frozen=True)
class Whites:
    """The values that stand for full colour and for full opacity."""

    colour: float = 255
    alpha: float = 255


class Plane:
    """One page, or a page each for red, green and blue."""

    def __init__(self, pages: Sequence[Page]) -> None:
        self.pages = pages
        self.tags: TiffPage = pages[0].tags
        self.size: Size = pages[0].size
        tags = self.tags
        samples = len(pages) * tags.samplesperpixel
        self.photometric = PHOTOMETRIC.RGB if len(pages) > 1 else tags.photometric
        is_colour = self.photometric not in _ONE_SAMPLE
        # Pillow and OpenCV write RGBA without saying what the fourth sample is.
        last = tags.extrasamples[-1] if tags.extrasamples else None
        is_bare_rgba = last is None and samples == 4 and self.photometric == PHOTOMETRIC.RGB
        self.has_alpha = len(pages) == 1 and (last in _ALPHAS or is_bare_rgba)
        self.colours = samples - self.has_alpha
        if is_colour and len(pages) == 1:
            self.colours = 4 if self.photometric == PHOTOMETRIC.SEPARATED else 3
        self._premultiplied = last == EXTRASAMPLE.ASSOCALPHA

    @property
    def needs_libtiff(self) -> bool:
        """Whether its colours are in a space that tifffile leaves unconverted."""
        is_jpeg = self.tags.compression == COMPRESSION.JPEG
        if self.tags.compression == COMPRESSION.OJPEG:
            return True
        if self.photometric == PHOTOMETRIC.YCBCR:
            return not is_jpeg or self.tags.shaped[0] > 1
        if self.photometric == PHOTOMETRIC.SEPARATED:
            return is_jpeg
        return self.photometric not in (*_ONE_SAMPLE, PHOTOMETRIC.RGB)

    def check(self) -> None:
        if self.colours not in (1, 3) and self.photometric != PHOTOMETRIC.SEPARATED:
            raise not_brightfield(f"{self.colours} channels")
        if self.colours + self.has_alpha > len(self.pages) * self.tags.samplesperpixel:
            raise damaged("colours are missing")
        if self.tags.imagedepth > 1:
            raise InputError("its tiles are volumes. Export it as OME-TIFF, a page for each plane.")
        for page in self.pages:
            page.check()

    def windows(self, most: int) -> list[Box]:
        """Squares that were scanned: all of them, or always the same sample."""
        width, height = self.size
        x, y = (grid.ravel() for grid in np.mgrid[0:width:WINDOW, 0:height:WINDOW])
        x, y = np.minimum(x, max(width - WINDOW, 0)), np.minimum(y, max(height - WINDOW, 0))
        corners = np.column_stack([y, x])
        if (scanned := self.pages[0].scanned(x, y)).any():
            corners = corners[scanned]
        chosen = np.random.default_rng(0).permutation(corners)[:most].tolist()
        return [(x, y, min(x + WINDOW, width), min(y + WINDOW, height)) for y, x in sorted(chosen)]

    def values(self, box: Box) -> tuple[np.ndarray, np.ndarray | None]:
        """The stored samples, and where tiles are left out, if any are."""
        with decoding():
            parts, holes = zip(*(page.read(box) for page in self.pages), strict=True)
        holes = tuple(hole for hole in holes if hole is not None)
        values = np.dstack(parts) if len(parts) > 1 else parts[0]
        return values, np.any(holes, axis=0) if holes else None

    def grey(self, box: Box) -> np.ndarray:
        """Brightness on the file's own scale, to compare planes by."""
        values, unscanned = self.values(box)
        if self.photometric == PHOTOMETRIC.PALETTE:
            values = self._palette()[values[..., 0]]
        else:
            values = values[..., : self.colours]
        grey = values.astype(np.float32) @ np.full(values.shape[2], 1 / values.shape[2], np.float32)
        if unscanned is not None:
            grey[unscanned] = np.median(grey[~unscanned]) if not unscanned.all() else 0
        return grey

    def whites(self, stated_bits: int | None) -> Whites:
        bits = self.tags.bitspersample
        if self.photometric == PHOTOMETRIC.PALETTE or not isinstance(bits, int):
            return Whites()  # tifffile brings packed colours, such as RGB565, to 8 bits.
        if bits not in (16, 32, 64) and self.tags.dtype is not None and self.tags.dtype.kind != "f":
            return Whites(2**bits - 1, 2**bits - 1)
        boxes = self.windows(_DEPTH_WINDOWS)
        step = 1 + len(boxes) // 16
        parts = (self.values(box)[0] for box in boxes)
        sample = np.concatenate([part.reshape(-1, part.shape[2])[::step].copy() for part in parts])
        alpha = white_level(sample[:, -1:]) if self.has_alpha else 255
        white = white_level(sample[:, : self.colours], stated_bits)
        if self.photometric in _INVERTED and white == 2**14 - 1 and stated_bits != 14:
            white = 2**16 - 1  # Glass is 0 here, and pale cells reach only a quarter of the range.
        return Whites(white, alpha)

    def crop(self, whites: Whites, box: Box) -> Image.Image:
        values, unscanned = self.values(box)
        with decoding():
            picture = self._coloured(values[..., : self.colours], whites.colour)
        if not self.has_alpha and unscanned is None:
            return picture
        alpha = np.full(values.shape[:2], 255, np.uint8)
        if self.has_alpha:
            alpha[:] = eight_bits(values[..., -1], whites.alpha)
        if unscanned is not None:
            alpha[unscanned] = 0
        mode = "RGBa" if self._premultiplied else "RGBA"
        return Image.merge(mode, (*picture.split(), Image.fromarray(alpha))).convert("RGBA")

    def _coloured(self, values: np.ndarray, white: float) -> Image.Image:
        if self.photometric == PHOTOMETRIC.PALETTE:
            return Image.fromarray(self._palette().take(values[..., 0], axis=0))
        if values.itemsize > 1:
            _refuse_clipping(values, white)
        levels = eight_bits(values, white)
        if self.photometric == PHOTOMETRIC.MINISWHITE:
            levels = 255 - levels
        if self.colours == 3:
            return Image.fromarray(levels)
        mode = "L" if self.colours == 1 else "CMYK"
        return Image.frombytes(mode, levels.shape[1::-1], levels.tobytes()).convert("RGB")

    def _palette(self) -> np.ndarray:
        """Its entries should have 16 bits, but some programs write 8."""
        palette = np.asarray(self.tags.colormap).T
        return (palette >> 8 if palette.max() > 255 else palette).astype(np.uint8)


def _refuse_clipping(values: np.ndarray, white: float) -> None:
    """A slide's depth is judged on a sample. A part that it missed must not turn white."""
    sample = values[::4, ::4].astype(np.float32)
    beyond = (sample > max(white * OVERSHOOT, 2)) & (sample != 2**16 - 1)
    if np.count_nonzero(beyond) > max(sample.size / 4, 100):
        raise InputError(
            f"most of it has values of up to {white:g}, but a part is far brighter. "
            "Export it with 8 bits."
        )


def not_brightfield(found: str) -> InputError:
    return InputError(
        f"it has {found}, where a brightfield picture is grey, or red, green and blue. "
        "Export it as RGB."
    )
