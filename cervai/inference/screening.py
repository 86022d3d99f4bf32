"""One field or slide: find its cells and grade them, keeping each finished tile."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from cervai.console import progress_bar
from cervai.imaging.slides import Scan
from cervai.imaging.tiling import Tile
from cervai.inference.cell_table import SHAPES, CellTable
from cervai.inference.finding import TILE, Cell
from cervai.inference.model import Model
from cervai.inference.outlining import measurement_columns


def crop_of(scan: Scan, scale: float, x: int, y: int, side: int) -> np.ndarray:
    return scan.read(x - side // 2, y - side // 2, side, side, scale)


def _described(
    model: Model, scan: Scan, scale: float, cells: list[Cell], microns: float | None
) -> CellTable:
    rows, embeddings = pd.DataFrame(index=range(len(cells))), np.empty((len(cells), 0), np.float16)
    places = (np.reshape([(cell.x, cell.y) for cell in cells], (-1, 2)) + 0.5) / scale
    rows[["x", "y"]] = places.astype(int)
    if model.classifiers:
        crop = model.info.crop
        assert crop, "a model with a finder grades crops"
        graded = list(model.run(crop_of(scan, scale, c.x, c.y, c.side or crop) for c in cells))
        rows = rows.join(model.table(graded))
        embeddings = (
            np.array([each.features for each in graded], np.float16) if cells else embeddings
        )
    rows["p_cell"] = np.array([cell.confidence for cell in cells], float)
    outlines = [None if cell.outline is None else (cell.outline / scale).round(1) for cell in cells]
    rows = rows.assign(outline=pd.Series(outlines, dtype=object), nucleus=None)
    if model.outliner:
        outlined = pd.DataFrame(
            model.outliner.describe(scan, scale, cells, microns),
            columns=[*measurement_columns(bool(model.info.microns)), *SHAPES],
        )
        rows = rows.drop(columns=list(SHAPES)).join(outlined)
    return CellTable(rows, embeddings)


def cell_columns(model: Model) -> list[str]:
    """All but the shapes. Only a model that knows its own microns can be told those of a scan."""
    graded = model.table([]).columns if model.classifiers else []
    measured = measurement_columns(bool(model.info.microns)) if model.outliner else []
    return ["x", "y", *graded, "p_cell", *measured]


def screen_scan(
    model: Model,
    scan: Scan,
    scale: float = 1,
    tile: int = TILE,
    journal: Path | None = None,
    microns: float | None = None,
) -> CellTable:
    """Its cells, from top to bottom. The folder `journal` keeps each tile as it is finished."""
    finder = model.finder
    assert finder is not None

    def screened(box: Tile) -> CellTable:
        kept = journal and journal / f"{box.left}_{box.top}.safetensors"
        if kept and kept.exists():
            return CellTable.load(kept)
        cells = _described(model, scan, scale, finder.find(scan, scale, box), microns)
        if kept and len(cells):
            cells.save(kept)
        return cells

    if journal:
        journal.mkdir(parents=True, exist_ok=True)
    with progress_bar() as bar:
        tiles = bar.track(finder.tiles(scan, scale, tile), description="Screening")
        cells = CellTable.joined(list(map(screened, tiles)))
    cells = cells.take(np.lexsort((cells.rows["x"], cells.rows["y"])))
    if not model.classifiers:
        return cells
    marked = model.with_batch_marks(cells.rows).assign(unusual=cells.rows["unusual"])
    return replace(cells, rows=marked)
