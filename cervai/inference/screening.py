"""One field or slide: find its cells and grade them, keeping each finished tile."""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cervai.console import progress_bar
from cervai.evaluation.decision import ABNORMAL_FROM
from cervai.imaging.slides import Scan
from cervai.imaging.views import filled_outside
from cervai.inference.abstention import DISPUTED, SHIFTED, UNLIKE
from cervai.inference.finding import TILE, Cell
from cervai.inference.model import Model
from cervai.inference.outlining import measurement_columns

SUMMARY = ("cells", "score", "abnormal", "flagged", "review", "status")
CLEAR = "no abnormal cell found"
FEWEST_CELLS = (10, 5000)
Record = dict[str, Any]
MARKER_SHARE = 1 / 6  # A found point is drawn as a circle, of this share of the crop in radius.
_CIRCLE = np.exp(2j * np.pi * np.arange(12) / 12).view(float).reshape(-1, 2)


def crop_of(scan: Scan, scale: float, x: int, y: int, side: int) -> np.ndarray:
    return scan.read(x - side // 2, y - side // 2, side, side, scale)


def picture_of(scan: Scan, scale: float, x: int, y: int, side: int) -> np.ndarray:
    """`crop_of` for people, who must not take the mirror image past an edge for the cell."""
    return filled_outside(crop_of(scan, scale, x, y, side), x, y, scan.scaled_size(scale))


def _described(
    model: Model, scan: Scan, scale: float, cells: list[Cell], microns: float | None
) -> list[Record]:
    records: list[Any] = [{} for _ in cells]
    if model.classifiers:
        crop = model.info.crop
        assert crop, "a model with a finder grades crops"
        crops = (crop_of(scan, scale, cell.x, cell.y, cell.side or crop) for cell in cells)
        records = model.table(model.run(crops)).to_dict("records")
    for cell, record in zip(cells, records, strict=True):
        x, y = (int((place + 0.5) / scale) for place in (cell.x, cell.y))
        outline = None if cell.outline is None else (cell.outline / scale).round(1).tolist()
        record.update(x=x, y=y, p_cell=cell.confidence, outline=outline)
    if model.outliner:
        outlined = model.outliner.describe(scan, scale, cells, microns)
        records = [record | more for record, more in zip(records, outlined, strict=True)]
    return records


def cell_columns(model: Model) -> list[str]:
    """All but the shapes. Only a model that knows its own microns can be told those of a scan."""
    graded = model.table([]).columns if model.classifiers else []
    measured = measurement_columns(bool(model.info.microns)) if model.outliner else []
    return ["x", "y", *graded, "p_cell", *measured]


def _kept(journal: Path) -> Iterator[list[Record]]:
    """The tiles that an earlier run finished. A line that a kill cut short is dropped."""
    with journal.open("ab+") as file:
        file.seek(0)
        for line in iter(file.readline, b""):
            if line.endswith(b"\n"):
                yield json.loads(line)
            else:
                file.truncate(file.tell() - len(line))
                break


def screen_scan(
    model: Model,
    scan: Scan,
    scale: float = 1,
    tile: int = TILE,
    journal: Path | None = None,
    microns: float | None = None,
) -> pd.DataFrame:
    """A row for each cell, with `x`, `y`, `outline` and `nucleus` in the scan's own pixels.

    `nucleus` is None for a cell that was not outlined, and `outline` may then be only a marker.
    """
    finder = model.finder
    assert finder is not None
    tiles = finder.tiles(scan, scale, tile)
    columns = [*cell_columns(model), "outline", "nucleus"]

    def as_table(records: list[Record]) -> pd.DataFrame:
        for record in records:
            circle = MARKER_SHARE * (model.info.crop or 0) / scale * _CIRCLE + (
                record["x"],
                record["y"],
            )
            nucleus = np.array(record.get("nucleus", ()), np.float32).reshape(-1, 2)
            record["nucleus"] = nucleus if model.outliner and record["outline"] else None
            record["outline"] = np.array(record["outline"] or circle, np.float32)
        return pd.DataFrame(records, columns=columns)

    done = [
        as_table(records) if records else None for records in (_kept(journal) if journal else ())
    ]
    with progress_bar() as bar:
        for box in bar.track(tiles[len(done) :], description="Screening"):
            records = _described(model, scan, scale, finder.find(scan, scale, box), microns)
            if journal:
                with journal.open("a", encoding="utf-8") as file:
                    file.write(json.dumps(records) + "\n")
            done.append(as_table(records) if records else None)
    parts = [part for part in done if part is not None] or [as_table([])]
    cells = pd.concat(parts).sort_values(["y", "x"], ignore_index=True)
    if not model.classifiers:
        return cells
    return model.with_batch_marks(cells).assign(unusual=cells["unusual"])


def fewest_cells(scan: Scan, scale: float = 1) -> int:
    """For a negative: one a megapixel, from a field's few up to Bethesda's least for a slide."""
    return int(np.clip(math.prod(scan.scaled_size(scale)) / 10**6, *FEWEST_CELLS))


def summary_of(cells: pd.DataFrame, fewest: int) -> Record:
    """The row of `images.csv`. Without cells there is no score, least of all a normal one."""
    abnormal, doubted = cells["p_abnormal"] >= ABNORMAL_FROM, cells["review"] != ""
    flagged = cells["flagged"]
    if (abnormal & ~cells["review"].isin([UNLIKE, SHIFTED])).any():
        status = "abnormal cells"
    elif flagged.any() or doubted.mean() > 0.5 or (cells["review"] == DISPUTED).any():
        status = "review"
    else:
        status = CLEAR if (~doubted).sum() >= fewest else "inadequate"
    counts = (len(cells), cells["p_abnormal"].max(), abnormal.sum(), flagged.sum(), doubted.sum())
    return dict(zip(SUMMARY, (*counts, status), strict=True))
