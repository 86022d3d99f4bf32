"""QuPath's GeoJSON: the marks that a cytologist exported."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from shapely.geometry import shape

from cervai.data.annotations.confirmation import is_models_own
from cervai.data.annotations.detections import CENTRE, OUTLINE_MIDDLE, middle_of
from cervai.data.annotations.drawings import json_in, parsing
from cervai.data.annotations.shapes import CELL, Marks, Shape

# QuPath exports two decimals and keeps single precision; a smaller shift is not a move.
SMALLEST_MOVE = 0.25
# No rounding moves an outline this far, so a person did.
MOVED_BY_HAND = 2
MOST_IN_A_CELL = 8

# QuPath 0.2 kept the object's type in its id, under the longer names.
_CELL_TYPES = ("detection", "cell", "PathDetectionObject", "PathCellObject")
_LAYOUT_TYPES = ("root", "tmaCore", "tma_core", "PathRootObject", "TMACoreObject")
_REMEDY = "In QuPath, use File > Export objects as GeoJSON."


def read_marks(path: Path, classless: bool = False) -> Marks:
    """Read any of QuPath's GeoJSON exports. Errors leave the file's name to the caller.

    Where only outlines matter, `classless` takes objects without a class too.
    """
    with parsing("it is not readable GeoJSON", _REMEDY):
        marks, document = Marks(), json_in(path)
    with parsing("it does not hold QuPath objects", _REMEDY):
        features = _features(document)
        bare = [drawn for each in features if (drawn := _add(marks, each, classless))]
        if classless:
            for drawn in _without_frames(bare, marks):
                marks.add(Shape("unclassified", drawn, "unknown"))
        else:
            marks.unused += _without_class(bare, marks)
    return marks


def _features(node: Any) -> Iterator[dict[str, Any]]:
    if isinstance(node, list):
        for item in node:
            yield from _features(item)
    elif isinstance(node, dict) and node.get("type") == "FeatureCollection":
        yield from _features(node["features"])
    elif isinstance(node, dict) and "geometry" in node:
        yield node
        yield from _features((node.get("properties") or {}).get("childObjects", []))
    else:
        raise ValueError("an entry is not a feature")


def _add(marks: Marks, feature: dict[str, Any], classless: bool) -> shapely.Geometry | None:
    """File one object. An annotation without a class is given back."""
    properties = feature.get("properties") or {}
    kind = properties.get("objectType") or properties.get("object_type") or feature.get("id")
    label = _label(properties.get("classification"))
    drawn = feature.get("nucleusGeometry") or feature["geometry"]
    if label.endswith("*") or kind in _LAYOUT_TYPES or not drawn:
        return None
    with np.errstate(invalid="ignore"):
        geometry = shape(drawn)
    if not np.isfinite(shapely.get_coordinates(geometry)).all():
        raise ValueError("a coordinate is not a number")
    if geometry.is_empty:
        return None
    measured = _measurements(properties)
    if classless and kind in _CELL_TYPES:
        label = label or CELL
    if label and is_models_own(label, feature, measured):
        moved = _shift(geometry, measured) >= MOVED_BY_HAND
        if not moved:
            marks.unconfirmed.append(_centre(geometry, measured))
            return None
    if kind in _CELL_TYPES and geometry.geom_type != "MultiPoint":
        if label:
            nucleus = geometry if feature.get("nucleusGeometry") else None
            outline = shape(feature["geometry"]) if nucleus and feature["geometry"] else geometry
            point = _centre(geometry, measured)
            marks.shapes.append(Shape(label, outline, point=point, nucleus=nucleus))
        else:
            marks.unclassified.append(_centre(geometry, measured))
    elif label:
        marks.add(Shape(label, geometry, "unknown"))
    else:
        return geometry
    return None


def _without_class(annotations: list[shapely.Geometry], marks: Marks) -> list[str]:
    """An annotation around other objects is only their frame, and needs no class."""
    places = shapely.points(np.reshape(marks.unconfirmed + marks.unclassified, (-1, 2)))
    drawn = (shapely.Point(each.point) if each.point else each.geometry for each in marks.shapes)
    others = shapely.STRtree([*places, *drawn])
    count = sum(not len(others.query(each.envelope, "covers")) for each in annotations)
    count += len(marks.unclassified)
    return [f"{count:,} objects have no class. Classify or delete them."] if count else []


def _without_frames(annotations: list[shapely.Geometry], marks: Marks) -> list[shapely.Geometry]:
    """A cell may cover a few nuclei and small cells. A frame is a box, or covers many."""
    valid = shapely.make_valid(annotations)
    drawn = (each.geometry.centroid if each.point else each.geometry for each in marks.shapes)
    shapes = shapely.STRtree([*valid, *drawn, *map(shapely.Point, marks.unconfirmed)])

    def is_frame(each: shapely.Geometry) -> bool:
        covered = len(shapes.query(each, "covers")) - 1
        is_box = each.area > 0.999 * each.envelope.area
        return covered > (0 if is_box else MOST_IN_A_CELL)

    return [each for each in valid if not is_frame(each)]


def _label(classification: Any) -> str:
    """The class as QuPath shows it, a derived one as `Parent: Child`; empty if there is none."""
    if isinstance(classification, dict):
        own = classification.get("names") or classification.get("name")
        classification = [classification.get("parentClass"), own]
    if isinstance(classification, list):
        return ": ".join(filter(None, map(_label, classification)))
    return "" if classification is None else str(classification).strip()


def _measurements(properties: dict[str, Any]) -> dict[str, Any]:
    measurements = properties.get("measurements") or {}
    if isinstance(measurements, list):  # As before QuPath 0.4.
        return {entry["name"]: entry["value"] for entry in measurements}
    return measurements


def _shift(geometry: shapely.Geometry, measured: dict[str, Any]) -> float:
    """How far an outline has moved since `screen` wrote it; NaN if that is not known."""
    written = [float(measured.get(name, "nan")) for name in OUTLINE_MIDDLE]
    return math.dist(written, middle_of(geometry))


def _centre(geometry: shapely.Geometry, measured: dict[str, Any]) -> tuple[float, float]:
    x, y = (float(measured.get(name, "nan")) for name in CENTRE)
    if math.isfinite(x + y) and _shift(geometry, measured) < SMALLEST_MOVE:
        return x, y
    centroid = (geometry if geometry.is_valid else shapely.make_valid(geometry)).centroid
    return centroid.x, centroid.y
