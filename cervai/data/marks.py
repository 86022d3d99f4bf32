"""The labelled cells that a QuPath export marks in one image."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import shapely
from scipy.spatial import KDTree

from cervai.data.qupath import Marks, read_marks
from cervai.errors import InputError
from cervai.imaging.extractor import extract_cells
from cervai.imaging.slides import Scan, open_scan

SUFFIX = ".geojson"
SEARCHED = 2048
SAME_CELL = 15
COLUMNS = ["x", "y", "label", "extracted"]


def marked_cells(image: Path, geojson: Path, crop: int) -> pd.DataFrame:
    """A row for each point, each region of a cell's size, and each cell found in a larger one."""
    try:
        marks = read_marks(geojson)
    except InputError as error:
        raise InputError(f"{geojson}: {error}") from error
    cells = [(x, y, label, False) for x, y, label in marks.points]
    points = shapely.STRtree([shapely.Point(x, y) for x, y, _ in marks.points])
    wide = []
    for region, label in marks.regions:
        left, top, right, bottom = region.bounds
        if max(right - left, bottom - top) > 2 * crop:
            wide.append((region, label))
        elif not len(points.query(region, "contains")):
            cells.append((region.centroid.x, region.centroid.y, label, False))
    if wide:
        known = KDTree(np.reshape([cell[:2] for cell in cells], (-1, 2)))
        try:
            with open_scan(image) as scan:
                found = list(_extracted(scan, Marks(regions=wide)))
        except InputError as error:
            raise InputError(f"{image}: {error}") from error
        cells += [cell for cell in found if known.query(cell[:2])[0] > SAME_CELL]
    rows = pd.DataFrame(cells, columns=COLUMNS).round().astype({"x": int, "y": int})
    rows = rows.drop_duplicates(["x", "y", "label"])
    if len(twice := rows[rows.duplicated(["x", "y"])]):
        x, y = twice.iloc[0][["x", "y"]]
        raise InputError(f"{geojson} gives the cell at ({x}, {y}) two classes. Keep one.")
    return rows


def _extracted(scan: Scan, marks: Marks) -> Iterator[tuple[float, float, str, bool]]:
    regions = shapely.STRtree([region for region, _ in marks.regions])
    for top in range(0, scan.size[1], SEARCHED):
        for left in range(0, scan.size[0], SEARCHED):
            width, height = np.minimum(np.subtract(scan.size, (left, top)), SEARCHED).tolist()
            if len(regions.query(shapely.box(left, top, left + width, top + height), "intersects")):
                found = extract_cells(scan.read(left, top, width, height))
                places = np.reshape([(c.x + left, c.y + top) for c in found], (-1, 2))
                for (x, y), label in zip(places.tolist(), marks.label_at(places), strict=True):
                    if label:
                        yield x, y, label, True
