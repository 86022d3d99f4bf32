"""QuPath's GeoJSON: the marks that a cytologist exported."""

import json
import math
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import shapely
from shapely.geometry import shape

from cervai.data.annotations.confirmation import is_models_own
from cervai.data.annotations.detections import CENTRE, OUTLINE_MIDDLE, areas_of, middle_of
from cervai.data.annotations.formats import first_bytes
from cervai.errors import InputError
from cervai.imaging.orientation import Orientation

BYTE_LIMIT = 256 * 10**6
# QuPath exports two decimals and keeps single precision; a smaller shift is not a move.
SMALLEST_MOVE = 0.25
# No rounding moves an outline this far, so a person did.
MOVED_BY_HAND = 2

# QuPath 0.2 kept the object's type in its id, under the longer names.
_CELL_TYPES = ("detection", "cell", "PathDetectionObject", "PathCellObject")
_LAYOUT_TYPES = ("root", "tmaCore", "tma_core", "PathRootObject", "TMACoreObject")
_REMEDY = "In QuPath, use File > Export objects as GeoJSON."


@dataclass
class Marks:
    """What a person classified, and the places of the detections that no person did.

    `unused` says which other objects give nothing, and why.
    """

    points: list[tuple[float, float, str]] = field(default_factory=list)
    regions: list[tuple[shapely.Geometry, str]] = field(default_factory=list)
    unconfirmed: list[tuple[float, float]] = field(default_factory=list)
    unclassified: list[tuple[float, float]] = field(default_factory=list)
    unused: list[str] = field(default_factory=list)

    def upright(self, orientation: Orientation) -> Self:
        """QuPath ignores EXIF, so its places are in the pixels as the file stores them."""
        if not orientation.turns:
            return self
        turn = orientation.to_upright
        places = turn(np.reshape([point[:2] for point in self.points], (-1, 2))).tolist()
        return replace(
            self,
            points=[(x, y, old[2]) for (x, y), old in zip(places, self.points, strict=True)],
            regions=[(shapely.transform(region, turn), label) for region, label in self.regions],
            unconfirmed=turn(np.reshape(self.unconfirmed, (-1, 2))).tolist(),
            unclassified=turn(np.reshape(self.unclassified, (-1, 2))).tolist(),
        )

    def label_at(self, points: np.ndarray) -> list[str | None]:
        """For each (x, y), the label of the smallest region that holds it, edge included."""
        places = np.asarray(points, float).reshape(-1, 2)
        labels: list[str | None] = [None] * len(places)
        tree = shapely.STRtree(shapely.points(places))
        # Smaller regions come later and overwrite.
        for region, label in sorted(self.regions, key=lambda pair: -pair[0].area):
            for index in tree.query(region, predicate="intersects"):
                labels[index] = label
        return labels


def read_marks(path: Path) -> Marks:
    """Read any of QuPath's GeoJSON exports. Errors leave the file's name to the caller."""
    marks, document = Marks(), _load(path)
    try:
        classless = [drawn for feature in _features(document) if (drawn := _add(marks, feature))]
        marks.unused += _without_class(classless, marks)
    except (
        ArithmeticError,
        AttributeError,
        LookupError,
        RecursionError,
        TypeError,
        ValueError,
        shapely.errors.ShapelyError,
    ) as error:
        raise InputError(f"it does not hold QuPath objects ({error}). {_REMEDY}") from error
    return marks


def _load(path: Path) -> Any:
    try:
        too_large = path.stat().st_size > BYTE_LIMIT
        if too_large or len(content := first_bytes(path, BYTE_LIMIT + 1)) > BYTE_LIMIT:
            raise InputError(
                f"it is over {BYTE_LIMIT // 10**6} MB. Export only the objects you have checked."
            )
        return json.loads(content)
    except InputError:
        raise
    except FileNotFoundError as error:
        raise InputError("there is no such file. Check its path and letter case.") from error
    except (OSError, EOFError, ValueError, RecursionError, zlib.error) as error:
        raise InputError(f"it is not readable GeoJSON ({error}). {_REMEDY}") from error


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


def _add(marks: Marks, feature: dict[str, Any]) -> shapely.Geometry | None:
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
    if label and is_models_own(label, feature, measured):
        moved = _shift(geometry, measured) >= MOVED_BY_HAND
        if not moved:
            marks.unconfirmed.append(_centre(geometry, measured))
            return None
    if kind in _CELL_TYPES and geometry.geom_type != "MultiPoint":
        if label:
            marks.points.append((*_centre(geometry, measured), label))
        else:
            marks.unclassified.append(_centre(geometry, measured))
    elif label:
        _add_annotation(marks, geometry, label)
    else:
        return geometry
    return None


def _add_annotation(marks: Marks, geometry: shapely.Geometry, label: str) -> None:
    areas = []
    for part in shapely.get_parts(shapely.get_parts(geometry)):
        if part.geom_type == "Point":
            marks.points.append((part.x, part.y, label))
        elif (area := areas_of(part)).area:
            areas.append(area)
        elif not part.is_empty:
            x, y = shapely.get_coordinates(part)[-1]
            marks.unused.append(
                f"the {label} line that ends at ({x:.0f}, {y:.0f}) gives no cell. "
                "Mark the cell with a point or a closed shape."
            )
    if areas:  # One part for each that was drawn, even if its outline crosses itself.
        marks.regions.append((shapely.GeometryCollection(areas), label))


def _without_class(annotations: list[shapely.Geometry], marks: Marks) -> list[str]:
    """An annotation around other objects is only their frame, and needs no class."""
    places = [point[:2] for point in marks.points] + marks.unconfirmed + marks.unclassified
    others = shapely.STRtree(
        [*shapely.points(np.reshape(places, (-1, 2))), *(area for area, _ in marks.regions)]
    )
    count = sum(not len(others.query(each.envelope, "covers")) for each in annotations)
    count += len(marks.unclassified)
    return [f"{count:,} objects have no class. Classify or delete them."] if count else []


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
