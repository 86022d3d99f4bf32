"""Scanners' own formats, through OpenSlide."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

import openslide
from PIL import Image

from cervai.imaging.formats.names import unread_planes, unreadable_slide
from cervai.imaging.formats.scene import (
    INCH,
    Box,
    Level,
    Pyramid,
    Scene,
    downsample_of,
    pixel_size,
    require_slide_size,
    resolution_microns,
)

GENERIC_TIFF = "generic-tiff"
_TIFF_UNIT_MICRONS = {"centimeter": 10_000, "inch": INCH}


def vendor_of(path: Path) -> str | None:
    return openslide.OpenSlide.detect_format(path)


def vendor_scene(path: Path, files: ExitStack) -> Scene:
    """OpenSlide lays all the regions of a slide on one canvas, so there is one scene."""
    with _explained():
        slide = files.enter_context(openslide.OpenSlide(path))
        properties = dict(slide.properties)
    if (planes := int(properties.get("hamamatsu.NoLayers", 1))) > 1:
        raise unread_planes(planes)
    background = "#" + properties.get("openslide.background-color", "FFFFFF")
    pyramid = Pyramid(_levels(slide), background=background)
    return Scene(pyramid.levels[0].size, _microns(properties), True, lambda: pyramid)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except openslide.OpenSlideError as error:
        raise unreadable_slide(error) from error


def _levels(slide: openslide.OpenSlide) -> list[Level]:
    left, top, width, height = _bounds(slide)
    require_slide_size(width, height)
    levels = []
    for index, dimensions in enumerate(slide.level_dimensions):
        downsample = downsample_of(slide.dimensions, dimensions)
        if downsample % 1:  # OpenSlide places a level's pixels by its own figure.
            downsample = slide.level_downsamples[index]
        size = max(1, int(width / downsample)), max(1, int(height / downsample))
        crop = partial(_crop, slide, index, (left / downsample, top / downsample))
        levels.append(Level(downsample, size, crop))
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


def _crop(
    slide: openslide.OpenSlide, level: int, origin: tuple[float, float], box: Box
) -> Image.Image:
    left, top, right, bottom = box
    with _explained():
        stated = slide.level_downsamples[level]
        corner = round((origin[0] + left) * stated), round((origin[1] + top) * stated)
        return slide.read_region(corner, level, (right - left, bottom - top))


def _microns(properties: Mapping[str, str]) -> float | None:
    if "openslide.mpp-x" in properties:
        across, down = (float(properties.get(f"openslide.mpp-{axis}", 0)) for axis in "xy")
        return pixel_size(across, down)
    across, down = (float(properties.get(f"tiff.{axis}Resolution", 0)) for axis in "XY")
    unit = _TIFF_UNIT_MICRONS.get(properties.get("tiff.ResolutionUnit", ""), 0)
    return resolution_microns(across, down, unit)
