"""Which pages of a TIFF are scenes, and which their planes, levels, labels and previews."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from math import isclose, prod
from xml.etree import ElementTree

import numpy as np
from tifffile import COMPRESSION, FILETYPE, TiffFile, TiffPage, TiffPageSeries

from cervai.errors import InputError
from cervai.imaging.formats.focus import is_copy
from cervai.imaging.formats.scene import Size, damaged
from cervai.imaging.formats.tiff_metadata import Stated, stated_by
from cervai.imaging.formats.tiff_pages import Page, SegmentCache
from cervai.imaging.formats.tiff_planes import Plane, not_brightfield

SCENE_LIMIT = 1000
_PAGE_NAME = 285
# A picture of the glass or its label, by the name or the description that it is given.
_ASSOCIATED = re.compile(
    r"(^|\n)(slide )?(label|macro|thumbnail|overview|preview|map)([ _]?image)?(\s+\d+x\d+|\s*$)"
    r"|<ImageType>(label|overview|thumbnail)<",
    re.I,
)
# An unnamed page is a thumbnail if it is within this side, and so many times smaller in area.
_THUMBNAIL_SIDE = 256
_THUMBNAIL_SHRINK = 16
# Two pages whose sides differ by more than this factor are not compared.
_MOST_COMPARED = 16


@dataclass(eq=False)
class Stack:
    """The focal planes of one view, at each resolution from the finest."""

    levels: list[list[Plane]]
    stated: Stated
    name: str = ""
    notes: list[str] = field(default_factory=list)

    @property
    def first(self) -> Plane:
        return self.levels[0][0]

    @property
    def area(self) -> int:
        return prod(self.first.size)

    def fits(self, planes: list[Plane]) -> bool:
        """Whether those planes can be one of its levels."""
        own, other = self.first, planes[0]
        return (
            _is_shrunk(other.size, own.size)
            and (len(planes), other.colours) == (len(self.levels[0]), own.colours)
            and (other.tags.bitspersample, other.tags.dtype)
            == (own.tags.bitspersample, own.tags.dtype)
            and not other.needs_libtiff
        )

    def add(self, planes: list[Plane]) -> None:
        if self.fits(planes):
            self.levels.append(planes)
            self.levels.sort(key=lambda level: -level[0].size[0])


def _is_shrunk(small: Size, large: Size) -> bool:
    """Whether the shape is the same, but for rounding."""
    across, down = small[0] / large[0], small[1] / large[1]
    return max(across, down) < 1 and abs(across - down) <= 1 / large[0] + 1 / large[1]


def stacks_of(tiff: TiffFile, cache: SegmentCache) -> list[Stack]:
    """A stack for each scene, in the file's order."""
    if _is_edited(tiff):
        stack = next(_by_page(tiff, cache))
        stack.notes.append("its metadata describes other pages, so only its TIFF tags are read")
        return [stack]
    stacks = []
    for stack in _described(tiff, cache) if _is_described(tiff) else _by_page(tiff, cache):
        stacks.append(stack)
        if len(stacks) > 10 * SCENE_LIMIT:
            break
    if len(stacks) == 1:
        return stacks
    smear = [stack for stack in stacks if not _is_associated(stack)] or stacks
    scenes: list[Stack] = []
    for stack in sorted(smear, key=lambda stack: -stack.area):
        if not _absorbed(stack, [scene for scene in scenes if scene.area > stack.area]):
            scenes.append(stack)
        if len(scenes) > SCENE_LIMIT:
            raise InputError(f"it has over {SCENE_LIMIT} scenes. Export them as separate files.")
    if len(scenes) == 3 and not tiff.is_ome and _may_be_channels(scenes):
        raise InputError(
            "it has three grey pages, and does not say whether they are colours, focal planes or "
            "scenes. Export it as RGB or as OME-TIFF."
        )
    return [stack for stack in stacks if stack in scenes]


def _may_be_channels(scenes: list[Stack]) -> bool:
    return all(s.first.tags.samplesperpixel == s.first.colours == 1 for s in scenes) and (
        len({scene.first.size for scene in scenes}) == 1
    )


def _is_associated(stack: Stack) -> bool:
    tags = stack.first.tags
    is_mask = bool(tags.subfiletype & FILETYPE.MASK)
    description = "" if tags.parent.is_ome else tags.description
    return is_mask or any(_ASSOCIATED.search(text) for text in (stack.name, description))


def _absorbed(stack: Stack, larger: list[Stack]) -> bool:
    """Whether it is only a level or a preview of a larger scene. A level joins its scene."""
    if not larger:
        return False
    size, is_reduced = stack.first.size, stack.first.tags.is_reduced
    shaped = [scene for scene in larger if _is_shrunk(size, scene.first.size)]
    for scene in shaped:
        # Only pixels can tell a shrunken copy from a smaller scene, or whose copy it is.
        is_stated = len(shaped) == 1 and (is_reduced or _covers(stack, scene))
        if is_stated or _shows(stack, scene):
            for level in stack.levels:
                scene.add(level)
            return True
    if is_reduced:
        return True
    largest = larger[0]
    if stack.stated.microns and any(_same_scale(stack, scene) for scene in larger):
        return False
    is_tiny = max(size) <= _THUMBNAIL_SIDE and stack.area * _THUMBNAIL_SHRINK <= largest.area
    if not stack.first.tags.is_tiled and (is_tiny or largest.first.tags.is_tiled):
        largest.notes.append(
            f"a page of {size[0]}×{size[1]} pixels is taken for a label or preview"
        )
        return True
    return False


def _same_scale(stack: Stack, scene: Stack, ratio: float = 1) -> bool:
    own, other = stack.stated.microns, scene.stated.microns
    return bool(own and other and isclose(own, other * ratio, rel_tol=0.02))


def _covers(stack: Stack, scene: Stack) -> bool:
    """Whether their microns say that both span the same part of the glass."""
    ratio = scene.first.size[0] / stack.first.size[0]
    return not _same_scale(stack, scene) and _same_scale(stack, scene, ratio)


def _shows(stack: Stack, scene: Stack) -> bool:
    width = stack.first.size[0]
    nearest = [level[0] for level in scene.levels if level[0].size[0] > width][-1]
    if nearest.size[0] > _MOST_COMPARED * width or nearest.needs_libtiff:
        return False
    return not stack.first.needs_libtiff and is_copy(stack.first, nearest)


def _is_edited(tiff: TiffFile) -> bool:
    """Editors keep the description of a file that they crop or flatten to one colour page."""
    first = tiff.pages.first
    if tiff.pages.is_multipage or first.samplesperpixel < 3:
        return False
    if tiff.is_imagej:  # Uncompressed, it may be a stack that was cut short.
        planes = (tiff.imagej_metadata or {}).get("images", 1)
        return planes > 1 and first.compression != COMPRESSION.NONE
    return tiff.is_ome and tiff.series[0].kind != "ome"


def _is_described(tiff: TiffFile) -> bool:
    """Whether metadata says what the pages are. tifffile's guesses for other files lose scenes."""
    if tiff.is_ome or tiff.is_imagej:
        return True
    if not tiff.pages.is_multipage:
        return '"truncated": true' in tiff.pages.first.description  # tifffile's own short form.
    return any(set(series.axes) & set("ZCT") for series in tiff.series)


def _by_page(tiff: TiffFile, cache: SegmentCache) -> Iterator[Stack]:
    for entry in tiff.pages:
        page = entry.aspage()
        if page.shape:
            name = str(page.tags.valueof(_PAGE_NAME, ""))
            stack = Stack([[Plane([Page(page, cache)])]], stated_by(page), name)
            children = [child.aspage() for child in page.pages or ()]
            planes = [Plane([Page(child, cache)]) for child in children if child.shape]
            yield stack
            for plane in planes:
                if prod(plane.size) < stack.area:
                    stack.add([plane])
                else:  # The page is the preview, and the picture hangs from it.
                    yield Stack([[plane]], stated_by(plane.tags))


def _described(tiff: TiffFile, cache: SegmentCache) -> Iterator[Stack]:
    images: list[ElementTree.Element | None] = [None] * len(tiff.series)
    if tiff.series[0].kind == "ome":
        images = [*ElementTree.fromstring(tiff.ome_metadata or "").findall("{*}Image")]
        if len(images) != len(tiff.series):
            raise _incomplete()
    elif tiff.series[0].kind in ("generic", "uniform") and (tiff.is_ome or tiff.is_imagej):
        raise damaged("its pages are not those that its metadata describes")
    for series, image in zip(tiff.series, images, strict=True):
        if _ASSOCIATED.search(series.name or "") and len(images) > 1:
            continue
        stated = stated_by(series.keyframe, image)
        finest, *coarser = (_views(level, stated, cache) for level in series.levels)
        for index, planes in enumerate(finest):
            stack = Stack([planes], stated)
            for views in coarser:
                if len(views) == len(finest):
                    stack.add(views[index])
            yield stack


def _views(series: TiffPageSeries, stated: Stated, cache: SegmentCache) -> list[list[Plane]]:
    """For each position in a series, its focal planes."""
    pages = _pages(series, cache)
    outer = len(series.shape) - len(series.keyframe.shape)
    sizes = dict(zip(series.axes[:outer], series.shape, strict=False))
    if prod(series.shape[:outer]) != len(pages):
        raise _incomplete()
    if sizes.get("T", 1) > 1:
        raise InputError(f"it is a series of {sizes['T']} time points. Export one of them.")
    channel_axis = "S" if "S" in sizes else "C"
    channels, depth = sizes.get(channel_axis, 1), sizes.get("Z", 1)
    samples = series.keyframe.samplesperpixel
    if channels > 1 and (channels != 3 or samples > 1):
        raise not_brightfield(f"{channels * samples} channels")
    axes = [series.axes.index(axis) for axis in ("Z", channel_axis) if axis in sizes]
    places = np.arange(len(pages)).reshape(series.shape[:outer])
    places = np.moveaxis(places, axes, range(-len(axes), 0)).reshape(-1, depth, channels)
    if channels > 1:
        places = places[..., list(stated.channels)]
    return [[Plane([pages[place] for place in plane]) for plane in view] for view in places]


def _pages(series: TiffPageSeries, cache: SegmentCache) -> list[Page]:
    first: TiffPage = series.keyframe
    if series.is_truncated:
        count = series.size // first.size
        if count * first.nbytes > first.parent.filehandle.size:
            raise damaged("the file is truncated")
        return [Page(first, cache, index * first.nbytes) for index in range(count)]
    frames = list(series)
    if any(frame is None for frame in frames):
        raise _incomplete()
    return [Page(frame, cache) for frame in frames if frame is not None]


def _incomplete() -> InputError:
    return InputError(
        "pages that its metadata lists are missing. Copy it again, with every file of the set "
        "under its first name."
    )
