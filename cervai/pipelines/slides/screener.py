"""Where a slides model gets its cells: a saved screening model, or the dataset's own marks."""

from dataclasses import dataclass, replace

import pandas as pd

from cervai.console import say
from cervai.data.splits import Split, hold_out
from cervai.data.survey import survey
from cervai.data.table import SampleTable
from cervai.errors import InputError
from cervai.inference.optics import Optics
from cervai.pipelines.run_data import Cohort, RunData, SavedScreener
from cervai.pipelines.slides.stored import optics_for

VAL_PARTS = 5
NO_MARKS = "To use no marks, give --slides.cells false."


@dataclass(frozen=True)
class SlideRunData(RunData):
    """`marked` is the data of a screening run on the marked cells, under the slides' split."""

    screener: SavedScreener | None = None
    marked: RunData | None = None

    @property
    def optics(self) -> Optics:
        """Those of the model. Its cells and its tiles are read at one scale."""
        if saved := self.screener:
            return optics_for(self.cohort.table, saved.model.info.microns, saved.scale)
        return Optics(trained=(self.marked or self).cohort.table.microns)


def marked_data(marks: SampleTable, data: RunData, seed: int, microns: float | None) -> RunData:
    """Each cell has the group and the role of its slide."""
    slides = data.cohort.table
    images = slides.rows.set_index("image")
    rows = marks.rows[marks.rows["image"].isin(images.index)]
    rows = rows.assign(group=rows["image"].map(images["group"]))
    rows = rows.sort_values(marks.identity, ignore_index=True)
    if rows.empty or images["whole"][rows["image"]].any():
        raise InputError(
            f"The marks of {slides.root} are in no diagnosed field. Those of whole slides must be "
            f"cut out by `cervai cut`, to train a model for --slides.model. {NO_MARKS}"
        )
    known = {"grouping": slides.grouping, "synthetic": slides.synthetic, "unit": "cells"}
    found = survey(replace(marks, rows=rows, **known), masks=False, microns=microns)  # type: ignore[arg-type]
    found.require_usable(masks=False)
    say(f"  Marked cells, {found.table.describe()}")
    rows = found.table.rows
    roles = data.cohort.split.roles.set_axis(images.index).loc[rows["image"]].set_axis(rows.index)
    for fold in roles:
        roles[fold] = _with_validation(rows, roles[fold], seed)
    split = Split(found.table, roles)
    return RunData(Cohort(found, split), data.audit, {fold: [] for fold in split.folds})


def _with_validation(rows: pd.DataFrame, roles: pd.Series, seed: int) -> pd.Series:
    """Where only some slides are marked, the split may leave none of them to validate on."""
    learning = rows[roles != "test"]
    if learning["group"].nunique() < 2:
        raise InputError(f"Too few slides outside the test set have marked cells. {NO_MARKS}")
    if {"train", "val"} <= set(roles):
        return roles
    held_out = pd.Series(hold_out(learning, seed, VAL_PARTS), learning.index)
    return held_out.map({True: "val", False: "train"}).reindex(roles.index, fill_value="test")
