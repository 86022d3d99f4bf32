"""The COCO, YOLO and labelme annotations in a folder, laid on their images' upright pixels."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

import numpy as np
import shapely

from cervai.data.annotations import coco, labelme, yolo
from cervai.data.annotations.detections import areas_of
from cervai.data.annotations.drawings import FRACTIONS, Drawing, Export
from cervai.data.annotations.formats import COCO, LABELME, YOLO, Format, format_of
from cervai.data.annotations.shapes import Shape
from cervai.errors import InputError
from cervai.imaging.formats.opening import open_scenes
from cervai.imaging.orientation import Orientation

# A resized image keeps its proportions this closely, and shapes pass its edge by no more.
TOLERANCE = 0.02
# A click on an image's edge lies within so many pixels of its last one.
EDGE = 2


def find_exports(
    images: Sequence[PurePosixPath], folder: Path, files: Sequence[PurePosixPath]
) -> list[Export]:
    """`files` are relative to `folder`, which is the images' own or has the same subfolders."""
    kinds: dict[Format | None, list[PurePosixPath]] = defaultdict(list)
    for file in files:
        if file.suffix.lower() in (".json", ".txt"):
            kinds[format_of(folder / file)].append(file)
    found = []
    if kinds[COCO]:
        found.append(coco.read(images, folder, kinds[COCO]))
    if kinds[YOLO]:  # Its empty files and its lists have no sign.
        found.append(yolo.read(images, folder, files))
    if kinds[LABELME]:
        found.append(labelme.read(images, folder, kinds[LABELME]))
    return [export for export in found if export.drawings or export.lost]


def frame_of(image: Path) -> Orientation:
    """How a file is turned, and its stored size. Errors leave its name to the caller."""
    with open_scenes(image) as scenes:
        return replace(scenes[0].orientation(), size=scenes[0].size)


def is_resized(drawing: Drawing, frame: Orientation) -> bool:
    return drawing.size not in (None, FRACTIONS, frame.size, frame.inverse.size)


def reach_of(drawing: Drawing) -> np.ndarray:
    """How far right and down its shapes go."""
    corners = shapely.get_coordinates([None, *(each.geometry for each in drawing.marks.shapes)])
    return corners.max(axis=0, initial=0)


def fitted(drawing: Drawing, frame: Orientation) -> Drawing:
    """These tools show a photograph upright, but a script may state its size as it is stored."""
    upright, stated, reach = frame.inverse.size, drawing.size, reach_of(drawing)
    if stated != FRACTIONS and 0 < reach.max() <= 1 + TOLERANCE:
        raise InputError(f"the places in {drawing.file} run from 0 to 1. Give them in pixels.")
    if stated is None or stated == upright or not drawing.marks.shapes:
        marks = drawing.marks
    elif stated == frame.size:
        if not _fits(reach, stated) and _fits(reach, upright):
            raise InputError(other_size(drawing, frame))
        marks = drawing.marks.moved(frame.to_upright)
    else:
        factors = np.divide(upright, stated)
        in_proportion = math.isclose(*factors, rel_tol=TOLERANCE)
        if stated != FRACTIONS and not (in_proportion and _fits(reach, stated)):
            raise InputError(other_size(drawing, frame))
        marks = drawing.marks.moved(lambda places: places * factors)
    pixels = shapely.box(0, 0, upright[0] - 1, upright[1] - 1)
    are_inside = shapely.covers(pixels, [None, *(each.geometry for each in marks.shapes)])[1:]
    shapes = [
        shape if is_inside else _seen_part(shape, pixels)
        for shape, is_inside in zip(marks.shapes, are_inside, strict=True)
    ]
    return replace(drawing, marks=replace(marks, shapes=shapes), size=upright)


def _fits(reach: np.ndarray, size: tuple[float, float]) -> bool:
    return bool((reach <= np.multiply(size, 1 + TOLERANCE)).all())


def _seen_part(shape: Shape, pixels: shapely.Polygon) -> Shape:
    """A cell that the edge cuts off is marked in the image. One far outside is refused later."""
    if pixels.covers(shapely.Point(shape.mark)):
        return shape
    if seen := areas_of(shape.geometry.intersection(pixels)):
        return replace(shape, geometry=seen)
    gap = shapely.shortest_line(pixels, shape.geometry)
    if gap.length > EDGE:
        return shape
    x, y = gap.coords[0]
    return replace(shape, geometry=shapely.Point(x, y), point=(x, y))


def other_size(drawing: Drawing, frame: Orientation) -> str:
    stated, found = ("{:g}×{:g}".format(*size or ()) for size in (drawing.size, frame.inverse.size))
    return (
        f"{drawing.file} states {stated} pixels for {drawing.image}, which has {found}, so it is "
        "unclear where its shapes lie. Use the image that was annotated, or correct the size."
    )
