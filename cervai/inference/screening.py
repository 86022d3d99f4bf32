"""One field or slide: find its cells and grade them, keeping each finished tile."""

from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cervai import cpu
from cervai.console import progress_bar
from cervai.imaging.slides import Scan
from cervai.imaging.tiling import Tile
from cervai.inference.cell_table import SHAPES, CellTable
from cervai.inference.finding import TILE, Cell, LearnedFinder
from cervai.inference.model import Model
from cervai.inference.outlining import measurement_columns


def crop_of(scan: Scan, scale: float, x: int, y: int, side: int) -> np.ndarray:
    return scan.read(x - side // 2, y - side // 2, side, side, scale)


def _graded(model: Model, scan: Scan, scale: float, tile: Tile) -> tuple[list[Cell], CellTable]:
    """Peaks below the finder's threshold are graded too, and kept the more abnormal they look."""
    finder, info = model.finder, model.info
    assert finder is not None
    threshold, keen = finder.threshold, finder
    if isinstance(finder, LearnedFinder):
        keen = replace(finder, threshold=finder.threshold * info.faint)
    cells = keen.find(scan, scale, tile)
    embeddings = np.empty((len(cells), 0), np.float16)
    if not model.classifiers:
        return cells, CellTable(pd.DataFrame(index=range(len(cells))), embeddings)
    assert info.crop, "a model with a finder grades crops"
    shown = scan.levelled() if info.levelled else scan
    graded = list(model.run(crop_of(shown, scale, c.x, c.y, c.side or info.crop) for c in cells))
    if threshold and info.faint < 1:
        suspicion = (each.probabilities[info.is_abnormal].sum() for each in graded)
        kept = [
            c.confidence >= threshold * info.faint**p for c, p in zip(cells, suspicion, strict=True)
        ]
        cells, graded = list(compress(cells, kept)), list(compress(graded, kept))
    embeddings = (
        np.array([each.features for each in graded], np.float16) if cells else embeddings[:0]
    )
    return cells, CellTable(model.table(graded), embeddings)


def _measured_columns(model: Model) -> list[str]:
    """A model that can neither work out a scan's scale nor estimate it is told no microns."""
    in_microns = bool(model.info.microns or model.info.ruler)
    return measurement_columns(in_microns) if model.outliner else []


def _described(
    model: Model, scan: Scan, scale: float, tile: Tile, microns: float | None
) -> CellTable:
    cells, graded = _graded(model, scan, scale, tile)
    x, y = ((np.reshape([(cell.x, cell.y) for cell in cells], (-1, 2)) + 0.5) / scale).astype(int).T
    columns: dict[Any, Any] = {"x": x, "y": y, **dict(graded.rows.items())}
    columns["p_cell"] = np.array([cell.confidence for cell in cells], float)
    if model.outliner:
        names = [*_measured_columns(model), *SHAPES]
        wanted = np.ones(len(cells), bool)
        if scan.is_slide and model.classifiers and not model.outline_all:
            wanted = (graded.rows["flagged"] | (graded.rows["review"] != "")).to_numpy(bool)
        drawn = model.outliner.describe(scan, scale, list(compress(cells, wanted)), microns)
        passed_over = {"cut_off": False, **dict.fromkeys(SHAPES)}
        outlined = [next(drawn) if each else passed_over for each in wanted]
        table = pd.DataFrame(outlined, columns=names)
        columns |= dict(table.astype(dict.fromkeys(SHAPES, object)).items())
    else:
        outlines = [None if c.outline is None else (c.outline / scale).round(1) for c in cells]
        columns |= {"outline": pd.Series(outlines, dtype=object), "nucleus": None}
    return CellTable(pd.DataFrame(columns), graded.embeddings)


def cell_columns(model: Model) -> list[str]:
    """All but the shapes."""
    graded = model.table([]).columns if model.classifiers else []
    return ["x", "y", *graded, "p_cell", *_measured_columns(model)]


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
        cells = _described(model, scan, scale, box, microns)
        if scan.is_slide and len(cells):
            cpu.release_freed_memory()
        if kept and len(cells):
            cells.save(kept)
        return cells

    if journal:
        journal.mkdir(parents=True, exist_ok=True)
    tiles = finder.tiles(scan, scale, tile)
    parts = cpu.side_by_side(screened, tiles)
    if scan.is_slide:
        with progress_bar() as bar:
            parts = iter(list(bar.track(parts, len(tiles), description="Screening")))
    cells = CellTable.joined(list(parts))
    cells = cells.take(np.lexsort((cells.rows["x"], cells.rows["y"])))
    if not model.classifiers:
        return cells
    marked = model.with_batch_marks(cells.rows).assign(unusual=cells.rows["unusual"])
    return replace(cells, rows=marked)
