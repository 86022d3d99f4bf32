"""Scoring the screening pipeline: finding, grading, and the chain of both on whole test fields."""

from typing import Any

import pandas as pd

from cervai.data.table import SampleTable
from cervai.evaluation.screening import match_cells, score_cells, score_fields
from cervai.imaging.slides import open_scan
from cervai.inference.finding import ThresholdFinder
from cervai.inference.model import Model
from cervai.inference.screening import screen_scan, summary_of
from cervai.pipeline.finders import patches
from cervai.pipeline.results import Results
from cervai.pipeline.run_folder import RunFolder
from cervai.pipeline.stages import Stages
from cervai.reporting.examples import Example
from cervai.reporting.overlays import class_colours, overlay

SHOWN = 4


class ScreeningResults(Results):
    def score(self, model: Model, test: SampleTable, stages: Stages) -> dict[str, pd.DataFrame]:
        settings, graded = stages.settings.finder, test
        if isinstance(model.finder, ThresholdFinder):
            graded = patches(test, settings, stages.store, stages.settings.data.crop)
        self.examples.colours = class_colours(model.classes, model.info.abnormal)
        fields, matches = [], []
        every = max(1, test.rows["image"].nunique() // SHOWN)
        for place, (name, marks) in enumerate(test.rows.groupby("image", sort=False)):
            known = {"image": name, "group": marks["group"].iloc[0]}
            with open_scan(test.root / str(name)) as scan:
                cells = screen_scan(model, scan)
                if place % every == 0 and len(self.examples.fields) < SHOWN:
                    shown = overlay(
                        scan, cells, self.examples.colours, marks if "x" in marks else None
                    )
                    caption = f"{len(cells):,} cells found"
                    self.examples.fields.append(Example(str(name), caption, [shown]))
            sick = marks["label"].isin(model.info.abnormal).any()
            fields.append(known | {"sick": sick} | summary_of(cells))
            if test.marked:
                rows = match_cells(marks, cells, settings.radius)
                matches.append(pd.concat([pd.DataFrame(known, rows.index), rows], axis=1))
        tables = {"predictions.csv": self.graded(model, graded), "fields.csv": pd.DataFrame(fields)}
        return tables | ({"finding.csv": pd.concat(matches)} if matches else {})

    def scores(self, run: RunFolder) -> dict[str, Any]:
        table, found = self.study.cohort.table, {}
        if "finding.csv" in self.tables:
            found = score_cells(run.table("finding.csv"), table.abnormal or ())
        return super().scores(run) | {
            "screening": found | score_fields(run.table("fields.csv")),
            "weak": "x" not in table.rows,
        }
