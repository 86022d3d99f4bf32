"""Overlapping outlines as pictures."""

import cv2
import numpy as np
import pandas as pd
import shapely

from cervai.data.table import SampleTable
from cervai.imaging.slides import Scan, open_scan
from cervai.reporting.galleries import Example, jpeg_url
from cervai.reporting.overlays import SIDE
from cervai.reporting.palette import NEIGHBOURS

FIELDS_SHOWN = 6


def outlines_picture(scan: Scan, cells: pd.DataFrame) -> str:
    """Each cell's `outline` and `nucleus`, which are polygons or None, in one colour."""
    picture = scan.preview(SIDE).copy()
    scale = picture.shape[1] / scan.size[0]
    for index, shapes in enumerate(cells[["outline", "nucleus"]].to_numpy()):
        rings = shapely.get_rings(shapely.get_parts(shapes))
        lines = [(shapely.get_coordinates(ring) * scale).astype(np.int32) for ring in rings]
        cv2.polylines(picture, lines, True, NEIGHBOURS[index % len(NEIGHBOURS)], 2, cv2.LINE_AA)
    return jpeg_url(picture)


def given_outlines(table: SampleTable) -> list[Example]:
    """In evenly spread fields."""
    names, examples = table.rows["image"].unique(), []
    for name in names[:: max(1, len(names) // FIELDS_SHOWN)][:FIELDS_SHOWN]:
        cells = table.rows[table.rows["image"] == name]
        caption = f"{cells['outline'].count():,} cells and {cells['nucleus'].count():,} nuclei"
        with open_scan(table.root / name) as scan:
            examples.append(Example(name, caption, [outlines_picture(scan, cells)]))
    return examples
