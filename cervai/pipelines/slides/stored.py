"""Each slide's tiles and cells, computed once for all folds and runs that share a store."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cervai.console import progress_bar
from cervai.data.slides.table import SlideTable
from cervai.data.table import SampleTable
from cervai.errors import InputError
from cervai.imaging.slides import Scan, open_scan
from cervai.inference.cell_table import SHAPES, CellTable
from cervai.inference.model import Model
from cervai.inference.optics import Optics
from cervai.inference.screening import screen_scan
from cervai.inference.tile_encoder import TileEncoder
from cervai.store import Store

FILE = "table.safetensors"


def optics_for(table: SampleTable, trained: float | None, scale: float) -> Optics:
    """For a model to whose pixels `scale` brings the table's usual image."""
    return Optics(trained=trained or (table.microns and table.microns / scale), unstated=scale)


def scales_of(rows: pd.DataFrame, optics: Optics) -> list[float]:
    """What brings each image to a model's pixels."""
    if optics.trained is None:
        return [optics.unstated] * len(rows)
    scales = []
    for name, stated, whole in rows[["image", "microns", "whole"]].itertuples(index=False):
        if whole and np.isnan(stated):
            raise InputError(f"{name} states no microns per pixel. Give them with --data.microns.")
        try:
            scales.append(optics.scale(None if np.isnan(stated) else stated))
        except InputError as error:
            raise InputError(f"{name}: {error}") from error
    return scales


def each_slide(table: SlideTable, doing: str) -> Iterator[pd.DataFrame]:
    slides = table.rows.groupby("slide", sort=False)
    with progress_bar() as bar:
        for _, rows in bar.track(slides, len(slides), description=doing):
            yield rows


@dataclass(frozen=True)
class StoredSlides:
    """Gives a slide's file: a `CellTable` whose `place` and `scene` say which image a row is in."""

    store: Store
    root: Path
    optics: Optics

    def tiles(self, rows: pd.DataFrame, encoder: TileEncoder) -> Path:
        return self._file("slide_tiles", encoder.key, rows, encoder)

    def cells(self, rows: pd.DataFrame, model: Model, key: str) -> CellTable:
        """`key` stands for the model's finder, classifier and calibration."""

        def graded(scan: Scan, scale: float) -> CellTable:
            found = screen_scan(replace(model, outliner=None), scan, scale).rows
            return CellTable(found.drop(columns=list(SHAPES)), np.empty((len(found), 0)))

        return CellTable.load(self._file("slide_cells", key, rows, graded))

    def _file(
        self, kind: str, key: str, rows: pd.DataFrame, make: Callable[[Scan, float], CellTable]
    ) -> Path:
        scales = scales_of(rows, self.optics)

        def parts() -> Iterator[CellTable]:
            for place, (name, scenes) in enumerate(zip(rows["image"], rows["scenes"], strict=True)):
                for scene in range(scenes):
                    try:
                        with open_scan(self.root / name, scene) as scan:
                            found = make(scan, scales[place])
                    except InputError as error:
                        raise type(error)(f"{name}: {error}") from error
                    yield replace(found, rows=found.rows.assign(place=place, scene=scene))

        def build(work: Path) -> None:
            CellTable.joined(list(parts())).save(work / FILE)

        inputs: Any = [key, rows["digest"].tolist(), list(map(float, scales))]
        return self.store.obtain(kind, inputs, build) / FILE
