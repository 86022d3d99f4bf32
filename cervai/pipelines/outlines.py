"""Fields of overlapping cells: a finder, and a segmenter that is prompted with each nucleus."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cervai.data.demo_outlines import write_demo_outlines
from cervai.data.loading.datamodules import AnyDataModule
from cervai.data.readers.outlines import read_outlines
from cervai.data.splits import ROLES, Split, crossings
from cervai.data.table import SampleTable
from cervai.data.windows import Windows, digests_of, regions_of, window_for
from cervai.errors import InputError, listing
from cervai.evaluation.outlines import GOOD_DICE, dice_of, match_outlines, score_outlines
from cervai.evaluation.screening import SPARSE, is_sparse, match_cells, score_finding
from cervai.imaging.masks import LABEL_LEGEND
from cervai.imaging.slides import open_scan
from cervai.inference.model import Model
from cervai.inference.outlining import Outliner, polygons_of
from cervai.inference.screening import screen_scan
from cervai.pipelines.base import Tables
from cervai.pipelines.fields import FieldsPipeline
from cervai.pipelines.idle import Idle
from cervai.pipelines.run_data import RunData
from cervai.pipelines.scoring import counts_of
from cervai.pipelines.seen import Seen
from cervai.pipelines.stages import Stages
from cervai.reporting.examples import Example, Examples, Gallery
from cervai.reporting.outlines import outlines_picture

SHOWN = 4
LEGEND = "For each field, the given outlines and then the found ones. Each cell has its own colour."


class OutlinesPipeline(FieldsPipeline):
    """It finds cells as screening does, and outlines them in place of grading them."""

    def write_demo(self, folder: Path) -> None:
        write_demo_outlines(folder)

    def read(self, source: AnyDataModule) -> SampleTable:
        return read_outlines(source.locate(), source.options)

    def check_table(self, table: SampleTable) -> SampleTable:
        self.refuse_further_datasets()
        if self.settings.segmenter.model:
            raise InputError("This pipeline trains the segmenter. Leave out segmenter.model.")
        if self.settings.finder.method == "thresholds":
            raise InputError("Outlines need the learned finder. Leave out finder.method.")
        return table

    def split(self, table: SampleTable) -> Split:
        """Composites are only trained on. A split that the user gives is taken as it is."""
        table = replace(table, legend=LABEL_LEGEND[: regions_of(table.rows)])
        if self.settings.split:
            return super().split(table)
        rows = table.rows
        # A real field that has a copy among the composites is in their group.
        trained = rows["group"].isin(rows["group"][rows["composite"]])
        if "role" in rows and (crossed := crossings(rows[trained])):
            raise InputError(
                "The given split leaks: synthetic fields are trained on, and some are copies of "
                f"held-out fields. Remove those copies:{listing(crossed)}"
            )
        split = super().split(table.with_rows(rows[~trained]))
        return replace(
            split, table=table, roles=split.roles.reindex(table.rows.index).fillna("train")
        )

    def check(self, data: RunData) -> RunData:
        split = data.cohort.split
        for fold, role in product(split.folds, ROLES):
            part = split.part(fold, role)
            part = _scored(part) if role == "test" else part.fully_marked()
            if Windows.of(part, 1, len(part.legend or ())).rows.empty:
                raise InputError(
                    f"No {role} field of fold {fold} is real, fully marked and has outlined "
                    "cells. Outline more fields."
                )
        return super().check(data)

    def sections(self, data: RunData) -> list[str]:
        return [*super().sections(data), "segmenter"]

    def idle(self, data: RunData) -> Idle:
        return super().idle(data) | {"data.crop": "the window's side follows from the outlines"}

    def data_key(self, data: RunData) -> list[Any]:
        return [*super().data_key(data), digests_of(data.cohort.table.rows)]

    def fit(self, data: RunData, stages: Stages) -> tuple[Model, Seen]:
        rows = data.learning(stages.fold)
        finder, validation = self.finder(data, stages)
        side, regions = window_for(rows.train.rows), len(rows.train.legend or ())
        train, val = (Windows.of(table, side, regions) for table in (rows.train, rows.val))
        masker = stages.segment(replace(rows, train=train, val=val)).masker
        info = {"classes": [], "radius": self.settings.finder.radius}
        model = replace(
            self.model(data, [], **info), finder=finder, outliner=Outliner(masker, side)
        )
        scores = score_outlines(self.tables(model, rows.val, Examples(), False)["outlines.csv"])
        validation |= {name: v["value"] for name, v in scores.items() if v["value"] is not None}
        described = model.info.model_copy(update={"validation": validation})
        return replace(model, info=described), self.seen(data, stages.fold)

    def methods(self, metrics: Mapping[str, Any]) -> list[str]:
        return [
            *super().methods(metrics),
            "Each nucleus was the prompt for a segmenter, which saw a window around it. A given "
            f"cell counted as outlined if one found cell had a Dice over {GOOD_DICE} with it.",
        ]

    def tables(self, model: Model, table: SampleTable, examples: Examples, sparse: bool) -> Tables:
        if (rows := _scored(table).rows)["outline"].isna().all():
            raise InputError(f"{table.root} has no real, fully marked field to score outlines on.")
        shown = examples.galleries.setdefault("Outlines", Gallery(LEGEND, wide=True)).examples
        outlines, finds = [], []
        for name, marks in rows.groupby("image", sort=False):
            drawn = marks.dropna(subset="outline")
            with open_scan(table.root / str(name)) as scan:
                cells = screen_scan(model, scan, table.scale).rows
                found = polygons_of(cells)
                outlines.append(_compared(drawn, found))
                if len(shown) < 2 * SHOWN:
                    good = (outlines[-1]["dice_cell"] > GOOD_DICE).sum()
                    captions = (
                        f"{len(drawn):,} given",
                        f"{len(cells):,} found, {good:,} of them well",
                    )
                    for each, caption in zip((drawn, found), captions, strict=True):
                        shown.append(Example(str(name), caption, [outlines_picture(scan, each)]))
            matches = match_cells(marks, cells, self.settings.finder.radius / table.scale)
            finds.append(matches.assign(image=name, group=marks["group"].iloc[0]))
        finding = pd.concat(finds).assign(**{SPARSE: True} if sparse else {})
        return {"outlines.csv": pd.concat(outlines), "finding.csv": finding}

    def summarise(self, tables: Tables, table: SampleTable) -> dict[str, Any]:
        rows = tables["outlines.csv"]
        scores = {
            "outlines": score_outlines(rows),
            "screening": score_finding(tables["finding.csv"]),
            SPARSE: is_sparse(tables["finding.csv"]),
        }
        return counts_of(rows) | scores | {"classes": [], "abnormal": []}


def _scored(table: SampleTable) -> SampleTable:
    return table.with_rows(table.rows[~table.rows["composite"]]).fully_marked()


def _compared(drawn: pd.DataFrame, found: pd.DataFrame) -> pd.DataFrame:
    """The rows of `outlines.csv` for one field: each given cell, and its Dice."""
    given, taken = match_outlines(drawn["outline"].to_numpy(), found["outline"].to_numpy())
    rows = drawn[["image", "x", "y", "group"]].assign(dice_cell=0.0, dice_nucleus=np.nan)
    for column, name in (("dice_cell", "outline"), ("dice_nucleus", "nucleus")):
        pairs = drawn[name].to_numpy()[given], found[name].to_numpy()[taken]
        rows.loc[rows.index[given], column] = dice_of(*pairs)
    return rows
