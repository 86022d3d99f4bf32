"""What every annotation format is read as: labelled shapes in an image's pixels."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal, Self

import numpy as np
import shapely

from cervai.data.annotations.detections import areas_of

CELL = "cell"  # The label where classes play no part.
Place = tuple[float, float]
Move = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Shape:
    """A point, a box or an outline.

    `holds` says whether it is drawn round one cell or several, where the format tells.
    `point` is set for a point or a detection. Shapes of one `group` are parts of one cell.
    """

    label: str
    geometry: shapely.Geometry
    holds: Literal["one", "several", "unknown"] = "one"
    point: Place | None = None
    nucleus: shapely.Geometry | None = None
    is_box: bool = False
    group: str | None = None

    @property
    def mark(self) -> Place:
        """Where its cell's row lies."""
        if self.point:
            return self.point
        drawn = self.nucleus or self.geometry
        centre = drawn.centroid
        # The middle of a cell that another one cuts in two lies on that other cell.
        if self.holds == "one" and not drawn.intersects(centre):
            centre = max(shapely.get_parts(drawn), key=shapely.area).point_on_surface()
        return centre.x, centre.y

    def __str__(self) -> str:
        x, y = self.mark
        kind = "region" if self.holds == "several" else "shape"
        return f"the {self.label} {kind} at ({x:.0f}, {y:.0f})"

    def moved(self, move: Move) -> Self:
        geometry, nucleus = shapely.transform([self.geometry, self.nucleus], move)
        point = self.point and _moved([self.point], move)[0]
        return replace(self, geometry=geometry, nucleus=nucleus, point=point)


@dataclass
class Marks:
    """What a person classified in one image, and the places of the cells that no person did.

    `unused` says which other objects give nothing, and why.
    """

    shapes: list[Shape] = field(default_factory=list)
    unconfirmed: list[Place] = field(default_factory=list)
    unclassified: list[Place] = field(default_factory=list)
    unused: list[str] = field(default_factory=list)

    def add(self, drawn: Shape) -> None:
        """File each point of what was drawn, and its areas as one shape. Name its lines."""
        if not np.isfinite(shapely.get_coordinates(drawn.geometry)).all():
            raise ValueError("a coordinate is not a number")
        areas = []
        for part in shapely.get_parts(shapely.get_parts(drawn.geometry)):
            if part.geom_type == "Point":
                self.shapes.append(replace(drawn, geometry=part, point=(part.x, part.y)))
            elif (area := part if drawn.is_box else areas_of(part)).area:
                areas.append(area)
            elif not part.is_empty:
                x, y = shapely.get_coordinates(part)[-1]
                self.unused.append(
                    f"the {drawn.label} line that ends at ({x:.0f}, {y:.0f}) gives no cell. "
                    "Mark the cell with a point or a closed shape."
                )
        if areas and drawn.holds == "unknown":
            # One part for each that was drawn, even if its outline crosses itself.
            self.shapes.append(replace(drawn, geometry=shapely.GeometryCollection(areas)))
        elif areas:
            self.shapes.append(replace(drawn, geometry=shapely.union_all(areas)))

    def add_scored(self, drawn: Shape, score: float | None) -> None:
        """A confidence is what a model gives to its own detections."""
        if score is None and drawn.label:
            self.add(drawn)
            return
        centre = drawn.geometry.envelope.centroid
        self.unclassified.append((centre.x, centre.y))
        why = (
            "shapes without a class give no cell. Classify or delete them."
            if score is None
            else "its detections are a model's predictions, and no labels. Check them in an "
            "annotation tool, and export them without a confidence."
        )
        if why not in self.unused:
            self.unused.append(why)

    def moved(self, move: Move) -> Self:
        return replace(
            self,
            shapes=[shape.moved(move) for shape in self.shapes],
            unconfirmed=_moved(self.unconfirmed, move),
            unclassified=_moved(self.unclassified, move),
        )


def _moved(places: list[Place], move: Move) -> list[Place]:
    return [(x, y) for x, y in move(np.reshape(places, (-1, 2))).tolist()]


def outline_through(corners: object) -> shapely.Geometry:
    """A polygon, or the point or line that too few corners make."""
    places = np.asarray(corners, float).reshape(-1, 2)
    if not len(places) or not np.isfinite(places).all():
        raise ValueError("a shape lacks its coordinates")
    if len(places) > 2:
        return shapely.Polygon(places)
    return shapely.LineString(places) if len(places) == 2 else shapely.Point(places[0])


def label_at(regions: list[Shape], points: np.ndarray) -> list[str | None]:
    """For each (x, y), the label of the smallest region that holds it, edge included."""
    places = np.asarray(points, float).reshape(-1, 2)
    labels: list[str | None] = [None] * len(places)
    tree = shapely.STRtree(shapely.points(places))
    # Smaller regions come later and overwrite.
    for region in sorted(regions, key=lambda shape: -shape.geometry.area):
        for index in tree.query(region.geometry, predicate="intersects"):
            labels[index] = region.label
    return labels
