"""Scoring the screening pipeline: finding, grading, and the chain of both on whole test fields."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from cervai.data.table import SampleTable
from cervai.evaluation.screening import match_cells, score_cells, score_fields
from cervai.imaging.slides import open_scan
from cervai.inference.finding import ThresholdFinder
from cervai.inference.model import Model
from cervai.inference.screening import fewest_cells, screen_scan, summary_of
from cervai.pipelines.finders import patches
from cervai.pipelines.results import Results
from cervai.pipelines.run_folder import RunFolder
from cervai.pipelines.stages import Stages
from cervai.reporting.examples import Example, Examples
from cervai.reporting.overlays import class_colours, overlay

SHOWN = 4


class ScreeningResults(Results):
    def score(self, model: Model, test: SampleTable, stages: Stages) -> dict[str, pd.DataFrame]:
        settings, graded = stages.settings.finder, test
        if isinstance(model.finder, ThresholdFinder):
            graded = patches(test, settings, stages.store, stages.settings.data.crop)
        tables = field_tables(model, test, settings.radius, self.examples)
        return tables | {"predictions.csv": self.graded(model, graded)}

    def scores(self, run: RunFolder) -> dict[str, Any]:
        return super().scores(run) | field_scores(run, self.data.cohort.table)


def field_tables(
    model: Model, table: SampleTable, radius: float, examples: Examples
) -> dict[str, pd.DataFrame]:
    abnormal: Sequence[str] = table.abnormal or ()
    colours = examples.colours = class_colours(table.classes, abnormal) | class_colours(
        model.classes, model.info.abnormal
    )
    fields, matches = [], []
    complete = set(table.fully_marked().rows["image"])
    every = max(1, table.rows["image"].nunique() // SHOWN)
    for place, (name, marks) in enumerate(table.rows.groupby("image", sort=False)):
        known = {"image": name, "group": marks["group"].iloc[0]}
        with open_scan(table.root / str(name)) as scan:
            cells = screen_scan(model, scan, table.scale)
            summary = summary_of(cells, fewest_cells(scan, table.scale))
            if place % every == 0 and len(examples.fields) < SHOWN:
                shown = overlay(scan, cells, colours, marks if "x" in marks else None)
                examples.fields.append(Example(str(name), f"{len(cells):,} cells found", [shown]))
        fields.append(known | {"sick": marks["label"].isin(abnormal).any()} | summary)
        if name in complete:
            rows = match_cells(marks, cells, radius / table.scale)
            matches.append(pd.concat([pd.DataFrame(known, rows.index), rows], axis=1))
    tables = {"fields.csv": pd.DataFrame(fields)}
    return tables | ({"finding.csv": pd.concat(matches)} if matches else {})


def field_scores(run: RunFolder, table: SampleTable) -> dict[str, Any]:
    matched = (run.path / "finding.csv").exists()
    found = score_cells(run.table("finding.csv"), table.abnormal or ()) if matched else {}
    return {
        "screening": found | score_fields(run.table("fields.csv")),
        "weak": "x" not in table.rows,
    }
