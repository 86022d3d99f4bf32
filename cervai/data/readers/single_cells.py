"""Cropped cells with a mask of cytoplasm and nucleus, such as Herlev's, as outlined cells."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import shapely

from cervai.data.annotations import instances
from cervai.data.annotations.shapes import CELL, Shape
from cervai.data.groups import with_groups
from cervai.data.inventory import Inventory
from cervai.data.options import DataOptions
from cervai.data.pairing import with_masks
from cervai.data.readers import read_table, with_folder_roles, with_mask_values
from cervai.data.readers.accounting import with_rest
from cervai.data.readers.common import Source
from cervai.data.readers.outlined import SPAN
from cervai.data.survey import survey
from cervai.data.table import SampleTable
from cervai.errors import InputError
from cervai.imaging.outlines import polygon_of

NAME = "Cropped cells"
SAMPLE = 12  # The masks that tell crops from fields.
MAIN_PIECE = 0.8  # A shape is one thing if this share of it is in one piece.


def masked_crops(root: Path, options: DataOptions) -> SampleTable | None:
    """The table that the variants would read, if most of its masks show one cell."""
    with suppress(InputError):  # The reader of fields says what is wrong with the others.
        table = _with_any_labels(root, options)
        if table.has_masks and "x" not in table.rows:
            rows = table.masked().rows
            found = survey(table.with_rows(rows[:: max(1, len(rows) // SAMPLE)])).table
            if (
                found.legend
                and np.mean([_is_one_cell(m) for _, m in found.images_and_masks()]) > 0.5
            ):
                return table
    return None


def _with_any_labels(root: Path, options: DataOptions) -> SampleTable:
    """Outlines need no classes, so a flat folder will do."""
    with suppress(InputError):
        return read_table(root, options)
    inventory = Inventory.of(root)
    source = Source(root, inventory.files, options)
    if not (names := list(map(str, source.images))):
        raise InputError(f"{root} holds no image.")
    rows = pd.DataFrame({"image": names, "label": CELL, "group": names})
    table = with_rest(with_masks(SampleTable(NAME, root, rows), source.masks), [inventory], ())
    table = with_mask_values(table, options.mask_values) if options.mask_values else table
    return with_groups(with_folder_roles(table, options), options)


def _largest(shape: shapely.Geometry) -> shapely.Geometry:
    return max(shapely.get_parts(shape), key=shapely.area, default=shape)


def _is_one_cell(mask: np.ndarray) -> bool:
    cell, cytoplasm, nucleus = map(polygon_of, (mask > 0, mask == 1, mask == 2))
    if cell.is_empty or any(_largest(s).area < MAIN_PIECE * s.area for s in (cell, nucleus)):
        return False
    left, top, right, bottom = cell.bounds
    holds_nucleus = nucleus.is_empty or cytoplasm.convex_hull.intersects(nucleus.centroid)
    return holds_nucleus and max(right - left, bottom - top) >= SPAN * max(mask.shape)


def cells_in(table: SampleTable) -> Iterator[tuple[str, Shape]]:
    """Each readable image's cell, with its class."""
    found = survey(table)
    found.require_usable(masks=True)
    rows = found.table.rows
    for name, label, (_, mask) in zip(
        rows["image"], rows["label"], found.table.images_and_masks(), strict=True
    ):
        cell, nucleus = instances.filled(_largest(polygon_of(mask > 0))), polygon_of(mask == 2)
        yield name, Shape(label, cell, nucleus=_largest(nucleus) if nucleus.area else None)
