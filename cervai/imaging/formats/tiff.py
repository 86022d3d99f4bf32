"""TIFF in all its kinds: plain, BigTIFF, OME, ImageJ, and scanners' own."""

import logging
import os
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from PIL import ExifTags, Image
from tifffile import COMPRESSION, PHOTOMETRIC, TiffFile, TiffPage

from cervai.errors import InputError
from cervai.imaging.formats import names, vendors
from cervai.imaging.formats.focus import sharpest
from cervai.imaging.formats.plain import first_page, require_field_size
from cervai.imaging.formats.scene import (
    PIXEL_LIMIT,
    Level,
    Pyramid,
    Scene,
    damaged,
    decoding,
    downsample_of,
    require_slide_size,
)
from cervai.imaging.formats.tiff_pages import Page, SegmentCache, require_tags
from cervai.imaging.formats.tiff_planes import Plane, Whites
from cervai.imaging.formats.tiff_stacks import Stack, stacks_of
from cervai.imaging.orientation import Orientation

# So many scenes are looked at to find the depth of a file.
_DEPTH_SCENES = 8

# What matters of tifffile's complaints is found by the checks here, and raised.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


def tiff_scenes(path: Path, files: ExitStack) -> list[Scene]:
    tiff = _open(path, files)
    first = tiff.pages.first
    if first.is_dng:
        raise names.unreadable(".dng")
    _require_last_page(tiff)
    require_tags(first)
    vendor = vendors.vendor_of(path) if first.is_tiled or first.is_ndpi else None
    if vendor not in (None, vendors.GENERIC_TIFF) and not _has_focal_planes(tiff, vendor):
        return [vendors.vendor_scene(path, files)]
    if first.is_scn or first.is_bif or first.is_philips:  # Their pages are not laid out plainly.
        raise names.unreadable_slide("OpenSlide does not know this variant of its format")
    cache = SegmentCache()
    files.callback(cache.clear)
    stacks = stacks_of(tiff, cache)
    for stack in stacks:
        require_slide_size(*stack.first.size)
    is_slide = any(stack.first.tags.is_tiled or stack.area > PIXEL_LIMIT for stack in stacks)
    # OpenSlide converts every colour space, and notices damage that tifffile's JPEG decoder hides.
    only = stacks[0].first
    is_simple = len(stacks) == len(stacks[0].levels[0]) == len(only.pages) == 1
    is_simple = is_simple and only.tags.parent is tiff and only.tags.offset == first.offset
    is_jpeg = first.compression == COMPRESSION.JPEG and first.bitspersample == 8
    if is_simple and vendor and (only.needs_libtiff or (is_jpeg and only.colours == 3)):
        load = partial(_through_openslide, path, files, stacks[0])
        return [Scene(only.size, stacks[0].stated.microns, True, load)]
    scenes = [_scene(stack, stacks, is_slide) for stack in stacks]
    if is_simple and only.needs_libtiff and not is_slide:
        return [replace(scenes[0], load=partial(_through_pillow, path, scenes[0].orientation()))]
    return scenes


def further_files(path: Path) -> set[str]:
    """The other files whose pages an OME-TIFF shows, relative to its folder."""
    with decoding(), ExitStack() as files:
        tiff = _open(path, files)
        own = tiff.filehandle.path
        paths = {page.parent.filehandle.path for s in tiff.series for page in s if page is not None}
        return {
            Path(os.path.relpath(other, Path(own).parent)).as_posix() for other in paths - {own}
        }


def stored_labels(path: Path) -> np.ndarray | None:
    """The upright values of a mask, as stored and of any type. None if it holds colours."""
    with decoding(), TiffFile(path) as tiff:
        first = tiff.pages.first
        if tiff.pages.is_multipage and tiff.pages[1].shape == first.shape:
            raise InputError("it is a stack of several planes. Export one plane.")
        if first.samplesperpixel > 1 or first.photometric == PHOTOMETRIC.PALETTE:
            return None
        page = Page(first, SegmentCache())
        require_field_size(*page.size)
        page.check()
        return Orientation(_orientation_tag(first)).upright(first.asarray())


def _orientation_tag(page: TiffPage) -> int:
    return int(page.tags.valueof(ExifTags.Base.Orientation, 1))


def _open(path: Path, files: ExitStack) -> TiffFile:
    tiff = files.enter_context(TiffFile(path))
    if not tiff.pages:
        raise damaged("it has no pages, as when the file is truncated")
    if not tiff.is_ome or "BinaryOnly" not in (xml := tiff.ome_metadata or ""):
        return tiff
    pointer = ElementTree.fromstring(xml).find("{*}BinaryOnly")
    if pointer is None:
        return tiff
    source = path.with_name(Path(pointer.attrib["MetadataFile"]).name)
    if not source.is_file():
        raise InputError(f"its metadata is in {source.name}, which is missing. Put that beside it.")
    if source.suffix.lower() in (".ome", ".xml"):
        return files.enter_context(TiffFile(path, omexml=source.read_text(encoding="utf-8")))
    return files.enter_context(TiffFile(path, omexml=_description(source)))


def _description(path: Path) -> str:
    with TiffFile(path) as tiff:
        return tiff.pages.first.description


def _require_last_page(tiff: TiffFile) -> None:
    """tifffile stops at a page that it cannot reach, and the scenes after it would be lost."""
    position = tiff.pages.next_page_offset
    if position is not None:
        tiff.filehandle.seek(position)
        if any(tiff.filehandle.read(tiff.tiff.offsetsize)):
            raise damaged("pages are missing, as when the file is truncated")


def _has_focal_planes(tiff: TiffFile, vendor: str) -> bool:
    """OpenSlide reads one plane of a z-stack. tifffile reads all of Aperio's and Hamamatsu's."""
    if (depth := tiff.pages.first.imagedepth) > 1:
        raise names.unread_planes(depth)
    return vendor in ("aperio", "hamamatsu") and "Z" in tiff.series[0].axes


def _scene(stack: Stack, stacks: list[Stack], is_slide: bool) -> Scene:
    size = stack.first.size
    orientation = (
        Orientation() if is_slide else Orientation(_orientation_tag(stack.first.tags), size)
    )
    load = partial(_pyramid, stack, stacks)
    return Scene(size, stack.stated.microns, is_slide, load, lambda: orientation)


def _pyramid(stack: Stack, stacks: list[Stack]) -> Pyramid:
    with decoding():
        if stack.first.needs_libtiff:
            raise InputError("its colour space cannot be read in such a file. Export it as RGB.")
        _check(stack)
        planes, notes, index = stack.levels[0], list(stack.notes), 0
        if len(planes) > 1:
            index = sharpest(planes)
            notes.append(f"plane {index + 1} of {len(planes)} is read, as the sharpest")
        whites = _whites(planes[index], stack, stacks)
    return Pyramid([_level(level[index], stack, whites) for level in stack.levels], tuple(notes))


def _check(stack: Stack) -> None:
    for level in stack.levels:
        for plane in level:
            plane.check()


def _level(plane: Plane, stack: Stack, whites: Whites) -> Level:
    downsample = downsample_of(stack.first.size, plane.size)
    return Level(downsample, plane.size, partial(plane.crop, whites))


def _whites(plane: Plane, stack: Stack, stacks: list[Stack]) -> Whites:
    """One scale for the whole slide: a dark scene is no shallower than the others."""
    found = [plane.whites(stack.stated.bits)]
    for other in stacks[:: -(-len(stacks) // _DEPTH_SCENES)]:
        if other is not stack and _depth(other) == _depth(stack):
            found.append(other.first.whites(other.stated.bits))
    return replace(found[0], colour=max(whites.colour for whites in found))


def _depth(stack: Stack) -> tuple[object, ...]:
    tags = stack.first.tags
    return tags.dtype, tags.bitspersample, tags.photometric, stack.stated.bits


def _through_openslide(path: Path, files: ExitStack, stack: Stack) -> Pyramid:
    """It does not see the levels that OME-TIFF hangs from a page, so those are added."""
    with decoding():
        _check(stack)
        seen = vendors.vendor_scene(path, files).load().levels
    own = (_level(planes[0], stack, Whites()) for planes in stack.levels)
    levels = [next((s for s in seen if abs(s.size[0] - o.size[0]) <= 1), o) for o in own]
    return Pyramid(levels, tuple(stack.notes))


def _through_pillow(path: Path, orientation: Orientation) -> Pyramid:
    stored = Image.fromarray(orientation.inverse.upright(np.asarray(first_page(path))))
    return Pyramid([Level(1, stored.size, stored.crop)])
