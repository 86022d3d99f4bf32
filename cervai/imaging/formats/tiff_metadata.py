"""What TIFF tags, OME-XML and ImageJ state about a picture: scale, depth and channels."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from xml.etree.ElementTree import Element

import numpy as np
from tifffile import RESUNIT, TiffPage

from cervai.imaging.formats.scene import (
    INCH,
    PLAUSIBLE_PIXEL_SIZES,
    pixel_size,
    resolution_microns,
)
from cervai.imaging.formats.tiff_planes import not_brightfield

_MICRONS = {
    **dict.fromkeys(("µm", "μm", "um", r"\u00b5m", "micron", "microns", "micrometer"), 1.0),
    **{"pm": 1e-6, "å": 1e-4, "nm": 1e-3, "mm": 1e3, "cm": 1e4, "dm": 1e5, "m": 1e6, "in": INCH},
}
_TAG_UNITS: dict[int, float] = {
    RESUNIT.INCH: INCH,
    RESUNIT.CENTIMETER: 1e4,
    RESUNIT.MILLIMETER: 1e3,
    RESUNIT.MICROMETER: 1,
}
_APERIO_MICRONS = re.compile(r"^Aperio.*\|MPP = (\d*\.?\d+)", re.S)
_FLUOROPHORE = re.compile(r"dapi|hoechst|fitc|tritc|alexa|texas|[gry]fp\b|\bcy[2-7]", re.I)
_PRIMARY = re.compile(r"(?<![a-z])(red|green|blue|r|g|b)(?![a-z])")
_RGB = (0, 1, 2)
_RESOLUTION_TAGS = (282, 283)


@dataclass(frozen=True)
class Stated:
    """`channels` are the places of red, green and blue, if those have a page each."""

    microns: float | None = None
    bits: int | None = None
    channels: Sequence[int] = _RGB


def stated_by(page: TiffPage, ome_image: Element | None = None) -> Stated:
    microns, bits = _tag_microns(page), _tag_bits(page)
    if ome_image is not None and (pixels := ome_image.find("{*}Pixels")) is not None:
        significant = int(pixels.get("SignificantBits", 0))
        return Stated(_ome_microns(pixels) or microns, significant or bits, _ome_channels(pixels))
    if page.parent.is_imagej and (imagej := page.parent.imagej_metadata):
        if unit := _MICRONS.get(str(imagej.get("unit")).lower()):
            across, down = _resolution(page)
            down *= unit / _MICRONS.get(str(imagej.get("yunit")).lower(), unit)
            microns = resolution_microns(across, down, unit, PLAUSIBLE_PIXEL_SIZES)
        tables = imagej.get("LUTs", [])
        colours = [table[:, -1] for table in tables] if isinstance(tables, list) else []
        return Stated(microns, bits, _order(colours))
    return Stated(microns, bits)


def _resolution(page: TiffPage) -> tuple[float, float]:
    """Pixels a unit, across and down; 0 where that is not stated."""
    fractions = (page.tags.valueof(code, (0, 1)) for code in _RESOLUTION_TAGS)
    across, down = (
        (value[0] / value[1] if value[1] else 0) if isinstance(value, tuple) else float(value)
        for value in fractions
    )
    return across, down


def _tag_microns(page: TiffPage) -> float | None:
    if found := _APERIO_MICRONS.search(page.description):
        return pixel_size(float(found[1]), 0)
    return resolution_microns(*_resolution(page), _TAG_UNITS.get(page.resolutionunit, 0))


def _tag_bits(page: TiffPage) -> int | None:
    if page.bitspersample == 8:
        return None
    if bits := page.tags.valueof("MicroManagerMetadata", {}).get("BitDepth"):
        return int(bits)
    # Some programs store the picture's own brightest value here, which is no depth.
    largest = int(np.max(page.tags.valueof("MaxSampleValue", 0)))
    return largest.bit_length() if largest > 1 and (largest + 1).bit_count() == 1 else None


def _ome_microns(pixels: Element) -> float | None:
    across, down = (
        float(pixels.get(f"PhysicalSize{axis}", 0))
        * _MICRONS.get(pixels.get(f"PhysicalSize{axis}Unit", "µm").lower(), 0)
        for axis in "XY"
    )
    return pixel_size(across, down)


def _ome_channels(pixels: Element) -> Sequence[int]:
    channels = pixels.findall("{*}Channel")
    names = [channel.get("Name", "").lower() for channel in channels]
    if any(map(_FLUOROPHORE.search, names)):
        raise not_brightfield(f"fluorescence channels ({', '.join(names)})")
    initials = [found[0][0] if (found := _PRIMARY.search(name)) else "" for name in names]
    if sorted(initials) == sorted("rgb"):
        return [initials.index(initial) for initial in "rgb"]
    # A colour is RGBA in a signed integer.
    colours = (int(channel.get("Color", -1)) % 2**32 for channel in channels)
    return _order([list(colour.to_bytes(4)[:3]) for colour in colours])


def _order(colours: Sequence[Sequence[int]]) -> Sequence[int]:
    """By the colour in which each channel is displayed, if those are red, green and blue."""
    lit = [tuple(np.flatnonzero(colour).tolist()) for colour in colours]
    primaries = [(index,) for index in _RGB]
    return [lit.index(primary) for primary in primaries] if sorted(lit) == primaries else _RGB
