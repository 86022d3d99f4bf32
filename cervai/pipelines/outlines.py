"""Fields of overlapping cells: a finder, and a segmenter that is prompted with each nucleus."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cervai.console import say
from cervai.data.annotations.shapes import CELL
from cervai.data.demo_outlines import write_demo_outlines
from cervai.data.loading.datamodules import AnyDataModule
from cervai.data.options import DataOptions
from cervai.data.pasting import as_fields, holds_crops, with_crops_known
from cervai.data.readers.outlines import read_outlines
from cervai.data.splits import ROLES, Split, crossings, make_split
from cervai.data.table import SampleTable
from cervai.data.windows import Windows, digests_of, nucleus_size, parts_of, window_for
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
from cervai.pipelines.magnification import drawn_scale, stated_scale
from cervai.pipelines.run_data import Cohort, RunData
from cervai.pipelines.scoring import NO_CLASSES, counts_of
from cervai.pipelines.seen import Seen
from cervai.pipelines.stages import Stages, TrainVal
from cervai.reporting.examples import Examples
from cervai.reporting.galleries import Example, Gallery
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
        if self.settings.segmenter.model:
            raise InputError("This pipeline trains the segmenter. Leave out segmenter.model.")
        if self.settings.finder.method == "thresholds":
            raise InputError("Outlines need the learned finder. Leave out finder.method.")
        return table

    def read_further(self, path: Path, options: DataOptions) -> SampleTable:
        return read_outlines(path, options)

    def in_common(self, tables: list[SampleTable]) -> list[SampleTable]:
        return tables

    def split(self, table: SampleTable) -> Split:
        """A split that the user gives is taken as it is."""
        table = with_crops_known(replace(table, legend=LABEL_LEGEND[: len(parts_of([table]))]))
        return super().split(table) if self.settings.split else _split(table, super().split)

    def further_split(self, table: SampleTable, main: Cohort) -> Split:
        size = nucleus_size(main.learning(main.split.folds[0]).train.rows)
        if not (scale := stated_scale(table, main.table.microns) or drawn_scale(table, size)):
            raise InputError(
                "its magnification against the run's own is unknown, as not both have microns or "
                "outlined normal nuclei. Give --data.microns M, and this one as PATH@MICRONS."
            )
        say(f"  It is brought to {scale:.3g} times its size.")
        table = with_crops_known(replace(table, scale=scale))
        return _split(table, partial(make_split, seed=self.settings.seed))

    def learns_finder(self, table: SampleTable) -> bool:
        return not self.settings.finder.model

    def check(self, data: RunData) -> RunData:
        split = data.cohort.split
        for fold, role in product(split.folds, ROLES):
            part = split.part(fold, role)
            if not _has_shapes(_scored(part) if role == "test" else _complete(part)):
                raise InputError(
                    f"No {role} field of fold {fold} is real, fully marked and has outlined "
                    "cells. Outline more fields."
                )
        return super().check(data)

    def fields(self, data: RunData, fold: int) -> TrainVal:
        def pasted(rows: TrainVal) -> TrainVal:
            train, val = (as_fields(table, self.store) for table in (rows.train, rows.val))
            return replace(rows, train=train, val=val, others=tuple(map(pasted, rows.others)))

        return pasted(data.learning(fold))

    def sections(self, data: RunData) -> list[str]:
        return [*super().sections(data), "segmenter"]

    def idle(self, data: RunData) -> Idle:
        return super().idle(data) | {
            "data.masks": None,
            "data.mask_values": None,
            "data.crop": "the window's side follows from the outlines",
        }

    def data_key(self, data: RunData) -> list[Any]:
        return [*super().data_key(data), *(digests_of(table.rows) for table in data.tables)]

    def facts(self, data: RunData) -> dict[str, Any]:
        train = data.cohort.learning(data.cohort.split.folds[0]).train
        return super().facts(data) | {
            "nucleus_size": nucleus_size(train.rows),
            "also_scales": [table.scale for table in data.other_tables],
            "pasted": any(map(holds_crops, data.tables)),
        }

    def fit(self, data: RunData, stages: Stages) -> tuple[Model, Seen]:
        size = nucleus_size(data.cohort.learning(stages.fold).train.rows)
        fitted = self.for_nuclei_of(size, "zoom", "radius")
        finder, validation = fitted.finder(data, replace(stages, settings=fitted.settings))
        ruler = self.ruler(finder, data, stages)
        model = self.model(data, [], classes=[], radius=fitted.settings.finder.radius, ruler=ruler)
        model = replace(model, finder=finder, outliner=self._outliner(data, stages))
        val = data.learning(stages.fold).val
        scores = score_outlines(self.tables(model, val, Examples(), False)["outlines.csv"])
        validation |= {name: v["value"] for name, v in scores.items() if v["value"] is not None}
        described = model.info.model_copy(update={"validation": validation})
        return replace(model, info=described), self.seen(data, stages.fold)

    def _outliner(self, data: RunData, stages: Stages) -> Outliner:
        rows = self.fields(data, stages.fold)
        sources = [each.train for each in (rows, *rows.others)]
        side = window_for(sources, parts := parts_of(sources))

        def windows(each: TrainVal) -> TrainVal:
            train, val = (Windows.of(table, side, parts) for table in (each.train, each.val))
            return TrainVal(train, val, [CELL])

        others = (
            each for each in map(windows, rows.others) if len(each.train.rows) * len(each.val.rows)
        )
        masker = stages.segment(replace(windows(rows), others=tuple(others))).masker
        sizes = (each.scale * size for each in sources if (size := nucleus_size(each.rows)))
        return Outliner(masker, side, next(sizes, None), only_nuclei="outline" not in parts)

    def methods(self, metrics: Mapping[str, Any]) -> list[str]:
        scales = ", ".join(f"{scale:.3g}" for scale in metrics["also_scales"])
        return [
            *[f"The further datasets were seen at {scales} times their size."] * bool(scales),
            *["Cropped cells were learned from pasted together into fields."] * metrics["pasted"],
            *FieldsPipeline.methods(
                self.for_nuclei_of(metrics["nucleus_size"], "zoom", "radius"), metrics
            ),
            "Each nucleus was the prompt for a segmenter, which saw a window around it. A given "
            f"cell counted as outlined if one found cell had a Dice over {GOOD_DICE} with it.",
        ]

    def score(self, model: Model, table: SampleTable, examples: Examples) -> Tables:
        return super().score(model, with_crops_known(table), examples)

    def tables(self, model: Model, table: SampleTable, examples: Examples, sparse: bool) -> Tables:
        if not _has_shapes(scored := _scored(table)):
            raise InputError(f"{table.root} has no real, fully marked field to score outlines on.")
        assert model.outliner
        assert model.info.radius
        shown = examples.galleries.setdefault("Outlines", Gallery(LEGEND, wide=True)).examples
        outlines, finds = [], []
        for name, marks in scored.rows.groupby("image", sort=False):
            with open_scan(table.root / str(name)) as scan:
                cells = screen_scan(model, scan, table.scale).rows
                found = polygons_of(cells)
                outlines.append(_compared(marks, found, model.outliner))
                if len(shown) < 2 * SHOWN:
                    for each, word in ((marks, "given"), (found, "found")):
                        picture = outlines_picture(scan, each)
                        shown.append(Example(str(name), f"{len(each):,} {word}", [picture]))
            matches = match_cells(marks, cells, model.info.radius / table.scale)
            finds.append(matches.assign(image=name, group=marks["group"].iloc[0]))
        if (rows := pd.concat(outlines)).empty:
            raise InputError(
                f"This model outlines only {'nuclei' if model.outliner.only_nuclei else 'cells'}, "
                f"and {table.root} has none drawn. Give it a dataset that has."
            )
        # A crop's other cells are not marked.
        sparse = sparse or holds_crops(table)
        finding = pd.concat(finds).assign(**{SPARSE: True} if sparse else {})
        return {"outlines.csv": rows, "finding.csv": finding}

    def summarise(self, tables: Tables, table: SampleTable) -> dict[str, Any]:
        rows = tables["outlines.csv"]
        scores = {
            "outlines": score_outlines(rows),
            "screening": score_finding(tables["finding.csv"]),
            SPARSE: is_sparse(tables["finding.csv"]),
        }
        return counts_of(rows) | scores | NO_CLASSES


def _split(table: SampleTable, split_of: Callable[[SampleTable], Split]) -> Split:
    """Composites are only trained on."""
    rows = table.rows
    # A real field that has a copy among the composites is in their group.
    trained = rows["group"].isin(rows["group"][rows["composite"]])
    if "role" in rows and (crossed := crossings(rows[trained])):
        raise InputError(
            "The given split leaks: synthetic fields are trained on, and some are copies of "
            f"held-out fields. Remove those copies:{listing(crossed)}"
        )
    split = split_of(table.with_rows(rows[~trained]))
    return replace(split, table=table, roles=split.roles.reindex(rows.index).fillna("train"))


def _has_shapes(table: SampleTable) -> bool:
    return bool(table.rows[["outline", "nucleus"]].notna().any(axis=None))


def _complete(table: SampleTable) -> SampleTable:
    return table if holds_crops(table) else table.fully_marked()


def _scored(table: SampleTable) -> SampleTable:
    return _complete(table.with_rows(table.rows[~table.rows["composite"]]))


def _compared(marks: pd.DataFrame, found: pd.DataFrame, outliner: Outliner) -> pd.DataFrame:
    """The rows of `outlines.csv` for one field: each given cell, or else nucleus, and its Dice."""
    by_cell = marks["outline"].notna().any() and not outliner.only_nuclei
    drawn = marks.dropna(subset=(part := "outline" if by_cell else "nucleus"))
    given, taken = match_outlines(drawn[part].to_numpy(), found[part].to_numpy())
    rows = drawn[["image", "x", "y", "group"]]
    rows = rows.assign(dice_cell=0.0 if by_cell else np.nan, dice_nucleus=np.nan)
    has_nuclei = outliner.only_nuclei or outliner.masker.regions == 2
    columns = [("dice_cell", "outline")] * bool(by_cell) + [
        ("dice_nucleus", "nucleus")
    ] * has_nuclei
    for column, name in columns:
        pairs = drawn[name].to_numpy()[given], found[name].to_numpy()[taken]
        rows.loc[rows.index[given], column] = dice_of(*pairs)
    return rows
