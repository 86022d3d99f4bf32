"""One field or slide: find its cells and grade them, keeping each finished tile."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cervai.console import progress_bar
from cervai.imaging.slides import Scan
from cervai.inference.finding import TILE, Box, Cell
from cervai.inference.model import Model

Record = dict[str, Any]
MARKER_SHARE = 1 / 6  # A found point is drawn as a circle, of this share of the crop in radius.
_CIRCLE = np.exp(2j * np.pi * np.arange(12) / 12).view(float).reshape(-1, 2)


def crop_of(scan: Scan, scale: float, x: int, y: int, side: int) -> np.ndarray:
    return scan.read(x - side // 2, y - side // 2, side, side, scale)


def _graded(model: Model, scan: Scan, scale: float, cells: list[Cell]) -> list[Record]:
    crop = model.info.crop
    assert crop, "a model with a finder grades crops"
    crops = (crop_of(scan, scale, cell.x, cell.y, cell.side or crop) for cell in cells)
    records = model.table(model.run(crops)).to_dict("records")
    for cell, record in zip(cells, records, strict=True):
        centre = np.array([cell.x, cell.y])
        outline = centre + MARKER_SHARE * crop * _CIRCLE if cell.outline is None else cell.outline
        x, y = np.floor((centre + 0.5) / scale).astype(int).tolist()
        record.update(x=x, y=y, p_cell=cell.confidence, outline=(outline / scale).round(1).tolist())
    return records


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
    model: Model, scan: Scan, scale: float = 1, tile: int = TILE, journal: Path | None = None
) -> pd.DataFrame:
    """A row for each cell, with `x`, `y` and `outline` in the scan's full-resolution pixels."""
    finder = model.finder
    assert finder is not None
    tiles: list[Box] = finder.tiles(scan, scale, tile)
    done = list(_kept(journal)) if journal else []
    with progress_bar() as bar:
        for box in bar.track(tiles[len(done) :], description="Screening"):
            done.append(_graded(model, scan, scale, finder.find(scan, scale, box)))
            if journal:
                with journal.open("a", encoding="utf-8") as file:
                    file.write(json.dumps(done[-1]) + "\n")
    columns = ["x", "y", *model.table([]), "p_cell", "outline"]
    cells = pd.DataFrame([record for records in done for record in records], columns=columns)
    return cells.sort_values(["y", "x"], ignore_index=True)


def summary_of(cells: pd.DataFrame) -> Record:
    """The row of `images.csv`. Without cells there is no score, least of all a normal one."""
    if cells.empty:
        return {"cells": 0, "score": np.nan, "abnormal": 0, "review": 0, "status": "inadequate"}
    abnormal = int((cells["p_abnormal"] >= 0.5).sum())
    review = int((cells["review"] != "").sum())
    doubt = "review" if review > len(cells) / 2 else "no abnormal cell found"
    return {
        "cells": len(cells),
        "score": float(cells["p_abnormal"].max()),
        "abnormal": abnormal,
        "review": review,
        "status": "abnormal cells" if abnormal and doubt != "review" else doubt,
    }
