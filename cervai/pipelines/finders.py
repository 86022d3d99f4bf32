"""The screening pipeline's first half: a finder, and the patches for its classifier."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from cervai.config.settings import FinderSettings
from cervai.data.table import SampleTable
from cervai.errors import InputError
from cervai.evaluation.finding import match_points
from cervai.evaluation.screening import best_threshold, points_of, recalling_threshold
from cervai.imaging.slides import open_scan
from cervai.inference.finding import LearnedFinder, ThresholdFinder, find_all
from cervai.pipelines.stages import Stages, TrainVal
from cervai.store import Store

FAINTEST = 0.05
FAINTEST_IF_SPARSE = 0.01  # Unmarked nuclei still lower all peaks a little.


def train_finder(
    rows: TrainVal, stages: Stages, sparse: bool
) -> tuple[LearnedFinder, dict[str, float]]:
    """With its score on the validation fields."""
    settings = stages.settings.finder
    rows = replace(rows, train=rows.train.fully_marked(), val=rows.val.fully_marked())
    if rows.train.rows.empty or rows.val.rows.empty:
        raise InputError(
            "The finder needs training and validation fields in which every cell is marked or "
            "confirmed. Finish more fields, or use --finder.method thresholds."
        )
    finder = LearnedFinder(
        stages.find(rows, sparse), settings.zoom, settings.turns, FAINTEST, levelled=True
    )
    return with_threshold(finder, rows.val, settings.radius, sparse)


def with_threshold(
    finder: LearnedFinder, val: SampleTable, radius: float, sparse: bool = False
) -> tuple[LearnedFinder, dict[str, float]]:
    name_of_score, choose = "finding_f1", best_threshold
    if sparse:
        name_of_score, choose = "finding_recall", recalling_threshold
        finder = replace(finder, threshold=FAINTEST_IF_SPARSE)
    fields = []
    for name, marks in val.rows.groupby("image", sort=False):
        with open_scan(val.root / str(name)) as scan:
            cells = np.reshape([(c.x, c.y, c.confidence) for c in find_all(finder, scan)], (-1, 3))
        fields.append((points_of(marks), cells[:, :2], cells[:, 2]))
    if not any(len(found) for _, found, _ in fields):
        return finder, {name_of_score: 0}
    threshold, score = choose(fields, radius)
    return replace(finder, threshold=threshold), {name_of_score: score}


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
