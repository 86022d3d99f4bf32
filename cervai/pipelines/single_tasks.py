"""Scoring a segmenter or a cell finder that was fitted alone."""

from typing import Any

import pandas as pd

from cervai.data.sparse_marks import taken_as_sparse
from cervai.data.table import SampleTable
from cervai.errors import InputError
from cervai.evaluation.screening import SPARSE, is_sparse, match_cells, score_finding
from cervai.evaluation.segmentation import score_masks
from cervai.imaging.slides import open_scan
from cervai.inference.finding import LearnedFinder, find_all
from cervai.inference.model import Model
from cervai.pipelines.base import Pipeline, Tables
from cervai.pipelines.scoring import NO_CLASSES, counts_of, mask_rows
from cervai.reporting.examples import Examples


class MaskScoring(Pipeline):
    def reads_masks(self, table: SampleTable) -> bool:
        return True

    def score(self, model: Model, table: SampleTable, examples: Examples) -> Tables:
        assert model.masker
        if not table.has_masks:
            raise InputError(f"{table.root} has no masks to score this segmenter against.")
        examples.add_scored_masks(model.masker, table, rows := mask_rows(model.masker, table))
        return {"segmentation.csv": rows}

    def summarise(self, tables: Tables, table: SampleTable) -> dict[str, Any]:
        rows = tables["segmentation.csv"]
        return counts_of(rows) | NO_CLASSES | {"segmentation": score_masks(rows)}


class FinderScoring(Pipeline):
    def score(self, model: Model, table: SampleTable, examples: Examples) -> Tables:
        assert isinstance(model.finder, LearnedFinder)
        if not table.marked:
            raise InputError(f"{table.root} has no fully marked field to score this finder on.")
        matches = []
        for name, marks in table.fully_marked().rows.groupby("image", sort=False):
            with open_scan(table.root / str(name)) as scan:
                found = find_all(model.finder, scan, table.scale)
            cells = pd.DataFrame([(cell.x, cell.y) for cell in found], columns=["x", "y"])
            rows = match_cells(
                marks, cells / table.scale, self.settings.finder.radius / table.scale
            )
            matches.append(rows.assign(image=name, group=marks["group"].iloc[0]))
        few = taken_as_sparse(self.settings.finder.marks, table, model.finder.zoom)
        sparse = {SPARSE: True} if few else {}
        return {"finding.csv": pd.concat(matches).assign(**sparse)}

    def summarise(self, tables: Tables, table: SampleTable) -> dict[str, Any]:
        rows = tables["finding.csv"]
        scores = {"screening": score_finding(rows), SPARSE: is_sparse(rows)}
        return counts_of(rows.dropna(subset="label")) | NO_CLASSES | scores
