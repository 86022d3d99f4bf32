"""What the folds and repeats of a run give: its tables, its scores and its report's pictures."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from cervai.data.table import SampleTable
from cervai.files import write_csv
from cervai.inference.model import Model
from cervai.pipelines.run_data import RunData
from cervai.pipelines.run_folder import RunFolder
from cervai.pipelines.scoring import mask_rows, prediction_rows, summarise
from cervai.pipelines.stages import Stages
from cervai.reporting.examples import Examples


@dataclass
class Results:
    """`tables` holds each file's rows so far, a part for each model."""

    data: RunData
    tables: dict[str, list[pd.DataFrame]] = field(default_factory=lambda: defaultdict(list))
    examples: Examples = field(default_factory=Examples)

    def add(self, model: Model, stages: Stages, repeat: int | None) -> None:
        test = self.data.cohort.split.part(stages.fold, "test")
        for name, rows in self.score(model, test, stages).items():
            self.tables[name].append(rows if repeat is None else rows.assign(repeat=repeat))

    def graded(self, model: Model, test: SampleTable) -> pd.DataFrame:
        predictions = prediction_rows(model, test)
        self.examples.add_mistakes(model, test, predictions)
        return predictions

    def score(self, model: Model, test: SampleTable, stages: Stages) -> dict[str, pd.DataFrame]:
        tables = {"predictions.csv": self.graded(model, test)}
        if model.masker is None:
            return tables
        source, fold = self.data.mask_source(stages.fold)
        marked = source.split.part(fold, "test")
        # A second dataset has one set of test rows, which the first fold scores.
        first = stages.fold == self.data.cohort.split.folds[0]
        if marked.has_masks and (self.data.lender is None or first):
            tables["segmentation.csv"] = mask_rows(model.masker, marked)
            self.examples.add_scored_masks(model.masker, marked, tables["segmentation.csv"])
        if not test.has_masks:
            self.examples.add_unscored_masks(model.masker, test)
        return tables

    def write(self, run: RunFolder) -> None:
        for name, parts in self.tables.items():
            write_csv(run.path / name, _pooled(parts))

    def scores(self, run: RunFolder) -> dict[str, Any]:
        """From the written tables."""
        table = self.data.cohort.table
        masks = run.table("segmentation.csv") if "segmentation.csv" in self.tables else None
        return summarise(
            run.table("predictions.csv"), masks, table.classes, table.abnormal or (), table.grades
        )


def _pooled(parts: list[pd.DataFrame]) -> pd.DataFrame:
    rows = pd.concat(parts)
    if "flagged" in rows and rows["flagged"].isna().any():  # A fold had no threshold.
        rows = rows.drop(columns="flagged")
    order = [
        name
        for name in ("repeat", "image" if "image" in rows else "case", "x", "y")
        if name in rows
    ]
    return rows.sort_values(order, kind="stable")
