"""The screening pipeline's first half: a finder, and the patches for its classifier."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from cervai.config.settings import FinderSettings
from cervai.data.table import SampleTable
from cervai.errors import InputError
from cervai.evaluation.finding import match_points
from cervai.evaluation.screening import best_threshold, points_of
from cervai.imaging.slides import open_scan
from cervai.inference.finding import Cell, Finder, LearnedFinder, ThresholdFinder, find_all
from cervai.pipelines.stages import Stages, TrainVal
from cervai.store import Store

FAINTEST = 0.05


def is_learned(settings: FinderSettings, table: SampleTable) -> bool:
    if settings.method == "learned" and not table.marked:
        raise InputError(
            "The learned finder needs fields whose cells are all marked as points. "
            f"{table.root} labels whole images, regions or only some cells. "
            "Use --finder.method thresholds."
        )
    return table.marked and settings.method != "thresholds"


def train_finder(rows: TrainVal, stages: Stages) -> tuple[Finder, dict[str, float]]:
    """With its score on the validation fields."""
    settings = stages.settings.finder
    rows = replace(rows, train=rows.train.fully_marked(), val=rows.val.fully_marked())
    if rows.train.rows.empty or rows.val.rows.empty:
        raise InputError(
            "The finder needs training and validation fields in which every cell is marked or "
            "confirmed. Finish more fields, or use --finder.method thresholds."
        )
    finder = LearnedFinder(stages.find(rows), settings.zoom, settings.turns, FAINTEST)
    confidences, matched = [], []
    for name, marks in rows.val.rows.groupby("image", sort=False):
        with open_scan(rows.val.root / str(name)) as scan:
            cells = sorted(find_all(finder, scan), key=lambda cell: -cell.confidence)
        # Most confident first, so that each one's verdict holds at any threshold that keeps it.
        truth, places = points_of(marks), _places(cells)
        confidences += [cell.confidence for cell in cells]
        matched += _greedily_matched(truth, places, settings.radius)
    if not confidences:
        return finder, {"finding_f1": 0}
    threshold, f1 = best_threshold(np.array(confidences), np.array(matched), len(rows.val.rows))
    return replace(finder, threshold=threshold), {"finding_f1": f1}


def _places(cells: list[Cell]) -> np.ndarray:
    return np.reshape([(cell.x, cell.y) for cell in cells], (-1, 2)).astype(float)


def _greedily_matched(truth: np.ndarray, places: np.ndarray, radius: float) -> list[bool]:
    free, verdicts = np.ones(len(truth), bool), []
    for place in places:
        distances = np.where(free, np.hypot(*(truth - place).T), np.inf)
        verdicts.append(bool(distances.min() <= radius))
        free[distances.argmin()] &= not verdicts[-1]
    return verdicts


def _segments(store: Store, path: Path, digest: str, scale: float) -> pd.DataFrame:
    """Places in the file's pixels, and sides in the model's."""

    def build(work: Path) -> None:
        with open_scan(path) as scan:
            found = find_all(ThresholdFinder(), scan, scale)
        cells = [(cell.x / scale, cell.y / scale, cell.side) for cell in found]
        np.save(work / "cells.npy", np.array(cells, int).reshape(-1, 3))

    found = np.load(store.obtain("segments", [digest, scale], build) / "cells.npy")
    return pd.DataFrame(found, columns=["x", "y", "side"])


def patches(table: SampleTable, settings: FinderSettings, store: Store, crop: int) -> SampleTable:
    """The extractor's segments: those at a mark with its label, or a sample with their image's."""
    parts = []
    for name, marks in table.rows.groupby("image", sort=False):
        cells = _segments(store, table.root / str(name), marks["digest"].iloc[0], table.scale)
        if "x" in marks:
            marked, found = match_points(
                points_of(marks), points_of(cells), settings.radius / table.scale
            )
            cells, marks = cells.iloc[found], marks.iloc[marked]
        else:
            cells = cells.sample(min(settings.patches, len(cells)), random_state=0).sort_index()
            marks = marks.iloc[[0] * len(cells)]
        parts.append(marks.assign(**{column: cells[column].to_numpy() for column in cells}))
    rows = pd.concat(parts, ignore_index=True).drop_duplicates(["image", "x", "y"])
    if len(rows) < 2:
        raise InputError(
            f"The thresholds find next to no labelled cell in fields such as "
            f"{table.rows['image'].iloc[0]}. They need colour fields at about 0.25 microns a pixel."
        )
    return replace(table, rows=rows, crop=crop, unit="cells")
