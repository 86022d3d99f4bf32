"""Found cells as GeoJSON detections for QuPath."""

import json
import math
import uuid
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from shapely.geometry import mapping

from cervai.data.annotations.confirmation import MEASUREMENT, METADATA
from cervai.errors import InputError
from cervai.files import replacing
from cervai.imaging.orientation import Orientation

SUFFIX = ".geojson"
CENTRE = ("Centre x px", "Centre y px")
# The middle of the outline's box when it was written, which shows whether it has moved since.
OUTLINE_MIDDLE = ("Outline x px", "Outline y px")
DECIMALS = 2  # As QuPath exports them.

_IDS = uuid.uuid5(uuid.NAMESPACE_OID, "cervai detection")
_AS_STORED = Orientation()


@dataclass(frozen=True)
class Detection:
    """A found cell. The centre and the N × 2 (x, y) outline are in full-resolution pixels.

    With a `nucleus`, even of no corners, it is a cell object. Without a `colour` it has no class.
    """

    x: float
    y: float
    outline: np.ndarray
    name: str
    colour: tuple[int, int, int] | None
    measurements: dict[str, float]
    nucleus: np.ndarray | None = None


def write_detections(
    path: Path, detections: Iterable[Detection], orientation: Orientation = _AS_STORED
) -> None:
    """Write a FeatureCollection, one detection a line, without holding them all.

    The detections lie in the upright image, and are written where QuPath shows them.
    """
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        file.write('{"type":"FeatureCollection","features":[')
        for index, detection in enumerate(detections):
            feature = _feature(index, detection, orientation)
            text = json.dumps(feature, separators=(",", ":"), allow_nan=False)
            file.write(f"{',' if index else ''}\n{text}")
        file.write("\n]}\n")


def _feature(index: int, detection: Detection, orientation: Orientation) -> dict[str, Any]:
    x, y = orientation.to_stored(np.array([detection.x, detection.y])).tolist()
    if not math.isfinite(x + y):
        raise InputError(f"a detection lies at ({x}, {y}). Give its centre in pixels.")
    polygon = _valid_polygon(orientation.to_stored(np.reshape(detection.outline, (-1, 2))), x, y)
    shapes = {"geometry": polygon}
    if detection.nucleus is not None and len(detection.nucleus):
        shapes["nucleusGeometry"] = _valid_polygon(orientation.to_stored(detection.nucleus), x, y)
    middle = middle_of(shapes.get("nucleusGeometry", polygon))
    classified = detection.colour and {
        "classification": {"name": detection.name, "color": list(map(int, detection.colour))}
    }
    measurements = {
        MEASUREMENT + detection.name: 1,
        **{name: float(value) for name, value in detection.measurements.items()},
        **dict(zip(CENTRE + OUTLINE_MIDDLE, (x, y, *middle), strict=True)),
    }
    return {
        "type": "Feature",
        "id": str(uuid.uuid5(_IDS, f"{index} {x} {y}")),
        **{key: mapping(each) for key, each in shapes.items()},
        "properties": {
            "objectType": "detection" if detection.nucleus is None else "cell",
            **(classified or {}),
            "measurements": {name: n for name, n in measurements.items() if math.isfinite(n)},
            "metadata": {METADATA: detection.name},
        },
    }


def _valid_polygon(outline: np.ndarray, x: float, y: float) -> shapely.Polygon:
    """The outline, or its largest loop if it crosses itself, or a small square if it is flat."""
    corners = outline[np.isfinite(outline).all(axis=1)].round(DECIMALS)
    polygon = shapely.Polygon(corners if len(corners) > 2 else None)
    if not polygon.is_valid:
        # Crossings make new corners, which must stay valid at the precision that QuPath keeps.
        loops = shapely.set_precision(areas_of(polygon), 10**-DECIMALS)
        polygon = max(shapely.get_parts(loops), key=shapely.area, default=shapely.Polygon())
    if polygon.area < 1:
        return shapely.box(*np.round([x - 1, y - 1, x + 1, y + 1], DECIMALS))
    return polygon


def areas_of(geometry: shapely.Geometry) -> shapely.Geometry:
    """A valid geometry, without the lines and points that mending leaves behind."""
    parts = shapely.get_parts(shapely.get_parts(shapely.make_valid(geometry)))
    return shapely.union_all(parts[shapely.area(parts) > 0])


def middle_of(geometry: shapely.Geometry) -> tuple[float, float]:
    left, top, right, bottom = geometry.bounds
    return round((left + right) / 2, DECIMALS), round((top + bottom) / 2, DECIMALS)
