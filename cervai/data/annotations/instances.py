"""Cells and nuclei that are given as images: a mask for each, or one label image for all."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import scipy
import shapely
from scipy import ndimage

from cervai.data.annotations.marks import SPECK
from cervai.data.annotations.shapes import CELL, Shape
from cervai.errors import InputError
from cervai.imaging.masks import frame_of, read_codes
from cervai.imaging.outlines import polygon_of

# A nucleus this many times the field's usual area may be two that touch.
DOUBLE = 1.2
# Masks of regions, such as cytoplasm and nucleus, have no more values than this.
MOST_REGIONS = 4
_NEVER = 1e9


def _codes(path: Path, size: tuple[int, int]) -> np.ndarray:
    try:
        codes = read_codes(path)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    if codes.shape[::-1] != size:
        raise InputError(
            f"{path} is {codes.shape[1]}×{codes.shape[0]}, but its field is {size[0]}×{size[1]}. "
            "Export it at the field's size."
        )
    if frame_of(codes).all() and (frame_of(codes) == codes[0, 0]).mean() > 0.5:
        raise InputError(f"{path} has a background that is not black. Give it the value 0.")
    return codes


def _polygons(labels: np.ndarray) -> list[shapely.Geometry]:
    boxes = enumerate(ndimage.find_objects(labels), 1)
    found = (polygon_of(labels[box] == n, box[1].start, box[0].start) for n, box in boxes if box)
    return [each for each in found if each.area > SPECK]


def one_cell(path: Path, size: tuple[int, int]) -> list[shapely.Geometry]:
    """All that is not black. Nothing, if the mask is empty."""
    found = _polygons((_codes(path, size) != 0).astype(np.uint8))
    if _are_scattered(found):
        raise InputError(
            f"{path} holds many separate shapes, but a file in a field's folder is one cell or "
            "nucleus. Put a mask of them all beside that folder, under the field's name."
        )
    return found


def instances(path: Path, size: tuple[int, int]) -> list[shapely.Geometry]:
    """One for each value or, in a mask of one value, for each connected piece."""
    codes = _codes(path, size)
    values = np.union1d(codes, [0])
    if len(values) <= 2:
        return _polygons(ndimage.label(codes, np.ones((3, 3)))[0])
    found = _polygons(np.searchsorted(values, codes))
    if _are_scattered(found) or (len(values) <= MOST_REGIONS and _are_regions(found)):
        raise InputError(
            f"{path} seems to hold regions or classes, such as cytoplasm and nucleus, not single "
            "cells. Give each cell its own value, and put the nuclei in a folder named nuclei."
        )
    return found


def _are_scattered(found: list[shapely.Geometry]) -> bool:
    """A neighbour may cut a cell in two, but most of each then still lies in one piece."""
    largest = sum(shapely.area(shapely.get_parts(each)).max() for each in found)
    return bool(largest < sum(each.area for each in found) / 2)


def filled(shape: shapely.Geometry) -> shapely.Geometry:
    return shapely.union_all(shapely.polygons(shapely.get_exterior_ring(shapely.get_parts(shape))))


def _are_regions(found: list[shapely.Geometry]) -> bool:
    """Whether all of one value lies in the holes of another."""
    solid = list(map(filled, found))
    return any(a is not b and a.covers(b) for a in solid for b in solid)


def paired(cells: list[shapely.Geometry], nuclei: list[shapely.Geometry]) -> list[Shape]:
    """Each cell with its nucleus, and each nucleus that no cell takes as a cell without an area."""
    cells = list(map(filled, cells))  # A mask of cytoplasm has a hole where the nucleus is.
    owned, nuclei = _owned(cells, nuclei), list(nuclei)
    least = DOUBLE * np.median(shapely.area(nuclei)) if nuclei else 0
    for cell in (cell for n, cell in enumerate(cells) if n not in owned):
        within = [each for each in nuclei if each.area > least and cell.intersects(each.centroid)]
        if within:
            nuclei.remove(double := max(within, key=shapely.area))
            nuclei += _halves(double)
    owned = _owned(cells, nuclei)
    shapes = [Shape(CELL, cell) for cell in cells]
    for cell, nucleus in owned.items():
        shapes[cell] = replace(shapes[cell], nucleus=nuclei[nucleus])
    lone = (nuclei[n] for n in sorted(set(range(len(nuclei))) - set(owned.values())))
    return shapes + [Shape(CELL, each.centroid, nucleus=each) for each in lone]


def _owned(cells: list[shapely.Geometry], nuclei: list[shapely.Geometry]) -> dict[int, int]:
    """A nucleus may lie in several cells. As many are paired as can be, nearest the middle."""
    if not cells or not nuclei:
        return {}
    outlines, centres = np.array(cells)[:, None], shapely.centroid(nuclei)
    costs = shapely.distance(shapely.centroid(outlines), centres) ** 2
    costs[~shapely.intersects(outlines, centres)] = _NEVER
    pairs = zip(*scipy.optimize.linear_sum_assignment(costs), strict=True)
    return {int(cell): int(nucleus) for cell, nucleus in pairs if costs[cell, nucleus] < _NEVER}


def _halves(double: shapely.Geometry) -> list[shapely.Geometry]:
    """Cut across its length."""
    corners, centre = shapely.get_coordinates(double), shapely.get_coordinates(double.centroid)
    along = np.linalg.eigh(np.cov(corners.T))[1][:, -1]
    sides = shapely.voronoi_polygons(
        shapely.multipoints(centre + np.array([along, -along])), extend_to=double
    )
    return [double.intersection(side) for side in shapely.get_parts(sides)]
