"""Fields, and the GeoJSON that QuPath and `screen` write for them."""

import json

import numpy as np
import shapely

from cervai.data.annotations.detections import Detection, write_detections
from cervai.data.demo import draw_field
from cervai.imaging.orientation import Orientation


def field(seed=0):
    """Pixels, and the x, y and label of six cells."""
    return draw_field(["NILM", "HSIL"], np.random.default_rng(seed))


def drawn(geometry, label):
    properties = {"objectType": "annotation", "classification": label and {"name": label}}
    return {"type": "Feature", "geometry": geometry.__geo_interface__, "properties": properties}


def points(cells):
    return [drawn(shapely.Point(x, y), label) for x, y, label in cells]


def export(path, features):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return path


def screened(path, cells, orientation=None):
    """Write the cells as a model's detections, and give the features."""
    square = np.array([[-8, -8], [8, -8], [8, 8], [-8, 8]])
    detections = [
        Detection(x, y, square + np.array([x, y]), label, (0, 0, 0), {}) for x, y, label in cells
    ]
    write_detections(path, detections, orientation or Orientation())
    return json.loads(path.read_text())["features"]


def cells_of(rows):
    return sorted(rows[["x", "y", "label"]].itertuples(index=False, name=None))
