"""QuPath's GeoJSON: detections out, and a cytologist's marks back in."""

import json
import math
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from shapely.geometry import mapping, shape

from cervai.errors import InputError
from cervai.files import replacing

BYTE_LIMIT = 256 * 10**6
CENTRE = ("Centre x px", "Centre y px")
# The middle of the outline's box when it was written, which shows whether it has moved since.
OUTLINE_MIDDLE = ("Outline x px", "Outline y px")
# QuPath exports two decimals and keeps single precision; a smaller shift is not a move.
DECIMALS = 2
SMALLEST_MOVE = 0.25

_IDS = uuid.uuid5(uuid.NAMESPACE_OID, "cervai detection")
# QuPath 0.2 kept the object's type in its id, under the longer names.
_CELL_TYPES = ("detection", "cell", "PathDetectionObject", "PathCellObject")
_LAYOUT_TYPES = ("root", "tmaCore", "tma_core", "PathRootObject", "TMACoreObject")
_REMEDY = "In QuPath, use File > Export objects as GeoJSON, without compression."


@dataclass(frozen=True)
class Detection:
    """A found cell. The centre and the N × 2 (x, y) outline are in full-resolution pixels."""

    x: float
    y: float
    outline: np.ndarray
    name: str
    colour: tuple[int, int, int]
    measurements: dict[str, float]


@dataclass
class Marks:
    """Classified points and regions, and the number of objects that give neither."""

    points: list[tuple[float, float, str]] = field(default_factory=list)
    regions: list[tuple[shapely.Geometry, str]] = field(default_factory=list)
    skipped: int = 0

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


def write_detections(path: Path, detections: Iterable[Detection]) -> None:
    """Write a FeatureCollection, one detection a line, without holding them all."""
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        file.write('{"type":"FeatureCollection","features":[')
        for index, detection in enumerate(detections):
            text = json.dumps(_feature(index, detection), separators=(",", ":"), allow_nan=False)
            file.write(f"{',' if index else ''}\n{text}")
        file.write("\n]}\n")


def _feature(index: int, detection: Detection) -> dict[str, Any]:
    x, y = float(detection.x), float(detection.y)
    if not math.isfinite(x + y):
        raise InputError(f"a detection lies at ({x}, {y}). Give its centre in pixels.")
    polygon = _valid_polygon(detection.outline, x, y)
    measurements = {
        **{name: float(value) for name, value in detection.measurements.items()},
        **dict(zip(CENTRE + OUTLINE_MIDDLE, (x, y, *_middle(polygon)), strict=True)),
    }
    return {
        "type": "Feature",
        "id": str(uuid.uuid5(_IDS, f"{index} {x} {y}")),
        "geometry": mapping(polygon),
        "properties": {
            "objectType": "detection",
            "classification": {"name": detection.name, "color": list(map(int, detection.colour))},
            "measurements": {name: n for name, n in measurements.items() if math.isfinite(n)},
        },
    }


def _valid_polygon(outline: np.ndarray, x: float, y: float) -> shapely.Polygon:
    """The outline, or its largest loop if it crosses itself, or a small square if it is flat."""
    corners = np.asarray(outline, float).reshape(-1, 2)
    corners = corners[np.isfinite(corners).all(axis=1)].round(DECIMALS)
    polygon = shapely.Polygon(corners if len(corners) > 2 else None)
    if not polygon.is_valid:
        # Crossings make new corners, which must stay valid at the precision that QuPath keeps.
        loops = shapely.set_precision(_areas(polygon), 10**-DECIMALS)
        polygon = max(shapely.get_parts(loops), key=shapely.area, default=shapely.Polygon())
    if polygon.area < 1:
        return shapely.box(*np.round([x - 1, y - 1, x + 1, y + 1], DECIMALS))
    return polygon


def _areas(geometry: shapely.Geometry) -> shapely.Geometry:
    """A valid geometry, without the lines and points that mending leaves behind."""
    parts = shapely.get_parts(shapely.get_parts(shapely.make_valid(geometry)))
    return shapely.union_all(parts[shapely.area(parts) > 0])


def _middle(geometry: shapely.Geometry) -> tuple[float, float]:
    left, top, right, bottom = geometry.bounds
    return round((left + right) / 2, DECIMALS), round((top + bottom) / 2, DECIMALS)


def read_marks(path: Path) -> Marks:
    """Read any of QuPath's GeoJSON exports. Errors leave the file's name to the caller."""
    marks, document = Marks(), _load(path)
    try:
        for feature in _features(document):
            _add(marks, feature)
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
        if path.stat().st_size > BYTE_LIMIT:
            raise InputError(
                f"it is over {BYTE_LIMIT // 10**6} MB. Export only the objects you have checked."
            )
        return json.loads(path.read_bytes())
    except InputError:
        raise
    except FileNotFoundError as error:
        raise InputError("there is no such file. Check its path and letter case.") from error
    except (OSError, ValueError, RecursionError) as error:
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


def _add(marks: Marks, feature: dict[str, Any]) -> None:
    properties = feature.get("properties") or {}
    kind = properties.get("objectType") or properties.get("object_type") or feature.get("id")
    label = _label(properties.get("classification"))
    drawn = feature.get("nucleusGeometry") or feature["geometry"]
    if not label or label.endswith("*") or kind in _LAYOUT_TYPES or not drawn:
        marks.skipped += 1
        return
    with np.errstate(invalid="ignore"):
        geometry = shape(drawn)
    corners = shapely.get_coordinates(geometry)
    if not np.isfinite(corners).all():
        raise ValueError("a coordinate is not a number")
    if geometry.is_empty:
        marks.skipped += 1
    elif geometry.geom_type in ("Point", "MultiPoint"):
        marks.points.extend((x, y, label) for x, y in corners.tolist())
    elif kind in _CELL_TYPES:
        marks.points.append((*_centre(geometry, properties.get("measurements") or {}), label))
    elif (region := _areas(geometry)).area:
        marks.regions.append((region, label))
    else:
        marks.skipped += 1


def _label(classification: Any) -> str:
    """The class as QuPath shows it, a derived one as `Parent: Child`; empty if there is none."""
    if isinstance(classification, dict):
        own = classification.get("names") or classification.get("name")
        classification = [classification.get("parentClass"), own]
    if isinstance(classification, list):
        return ": ".join(filter(None, map(_label, classification)))
    return "" if classification is None else str(classification).strip()


def _centre(geometry: shapely.Geometry, measurements: Any) -> tuple[float, float]:
    if isinstance(measurements, list):  # As before QuPath 0.4.
        measurements = {entry["name"]: entry["value"] for entry in measurements}
    x, y, *middle = (float(measurements.get(name, "nan")) for name in CENTRE + OUTLINE_MIDDLE)
    if math.isfinite(x + y) and math.dist(middle, _middle(geometry)) < SMALLEST_MOVE:
        return x, y
    centroid = (geometry if geometry.is_valid else shapely.make_valid(geometry)).centroid
    return centroid.x, centroid.y
