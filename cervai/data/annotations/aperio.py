"""Aperio ImageScope's XML: layers of regions, in a slide's full-resolution pixels."""

from pathlib import Path
from xml.etree.ElementTree import Element, fromstring

import shapely
from shapely.affinity import scale

from cervai.data.annotations.detections import areas_of
from cervai.data.annotations.drawings import content_of, parsing
from cervai.data.annotations.shapes import Marks, Shape, outline_through
from cervai.data.labels import is_known_class

RECTANGLE, ELLIPSE = "1", "2"
ANALYSIS_LAYER = "3"


def read_marks(path: Path) -> Marks:
    """Errors leave the file's name to the caller."""
    marks = Marks()
    with parsing("it is not readable ImageScope XML", "Export the annotations again."):
        for layer in fromstring(content_of(path)).iter("Annotation"):
            if layer.get("Type") == ANALYSIS_LAYER:
                marks.unused.append("a layer holds an algorithm's results. Delete it.")
            else:
                _add_layer(marks, layer)
    return marks


def _add_layer(marks: Marks, layer: Element) -> None:
    regions = {region: _geometry(region) for region in layer.iter("Region")}
    negative = [region for region in regions if region.get("NegativeROA") == "1"]
    excluded = shapely.union_all([areas_of(regions.pop(region)) for region in negative])
    for region, drawn in regions.items():
        if drawn.area and drawn.intersects(excluded):
            drawn = areas_of(drawn).difference(excluded) or drawn.boundary
        # A region's text may be its class or only a remark, and so may its layer's name.
        names = [
            name
            for each in (region.get("Text"), layer.get("Name"))
            if (name := (each or "").strip())
        ]
        label = next(filter(is_known_class, names), next(iter(names), ""))
        marks.add_scored(Shape(label, drawn, "unknown"), None)


def _geometry(region: Element) -> shapely.Geometry:
    drawn = outline_through([(each.get("X"), each.get("Y")) for each in region.iter("Vertex")])
    if region.get("Type") == ELLIPSE:  # Its vertices are the corners of its box.
        left, top, right, bottom = drawn.bounds
        circle = shapely.Point((left + right) / 2, (top + bottom) / 2).buffer(0.5)
        return scale(circle, right - left, bottom - top)
    is_diagonal = region.get("Type") == RECTANGLE and not drawn.area
    return drawn.envelope if is_diagonal else drawn
