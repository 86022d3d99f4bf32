"""Fields: a cell finder and a classifier, scored alone and as a chain."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from cervai.data.demo import write_demo_fields
from cervai.data.splits import Split
from cervai.data.table import SampleTable
from cervai.errors import InputError
from cervai.evaluation.screening import (
    SPARSE,
    chain_curve,
    is_sparse,
    match_cells,
    score_cells,
    score_fields,
)
from cervai.imaging.slides import open_scan
from cervai.inference.image_status import fewest_cells, summary_of
from cervai.inference.model import Model
from cervai.inference.screening import screen_scan
from cervai.pipelines import laboratories
from cervai.pipelines.base import Pipeline, Tables
from cervai.pipelines.calibrating import calibrated
from cervai.pipelines.fields import UNCHECKED, FieldsPipeline
from cervai.pipelines.finders import patches
from cervai.pipelines.further_data import saved_outliner
from cervai.pipelines.magnification import marked_size
from cervai.pipelines.run_data import Cohort, RunData
from cervai.pipelines.seen import Seen
from cervai.pipelines.stages import Stages
from cervai.reporting.examples import Examples
from cervai.reporting.galleries import Example, Gallery
from cervai.reporting.overlays import drawn_outlines, overlay
from cervai.reporting.palette import class_colours

SHOWN = 4
LEGEND = (
    "Outlines are found cells, in the colour of their predicted class. "
    "Dots are the marked cells, if any, in that of their label."
)


class ScreeningPipeline(FieldsPipeline):
    def write_demo(self, folder: Path) -> None:
        write_demo_fields(folder)

    def check_table(self, table: SampleTable) -> SampleTable:
        table = super().check_table(table)
        settings = self.settings.finder
        if self.settings.data.also and not (self.learns_finder(table) or settings.model):
            raise InputError("data.also needs the learned finder, and so cells marked as points.")
        if settings.model and settings.method == "thresholds":
            raise InputError("Give either --finder.model or --finder.method thresholds, not both.")
        if settings.model and "x" not in table.rows:
            raise InputError(
                f"A saved finder needs a classifier of marked cells, and {table.root} labels only "
                "whole images. Leave out --finder.model."
            )
        if settings.method == "learned" and not (table.marked or settings.model):
            raise InputError(
                "The learned finder needs fields whose cells are marked as points. "
                f"{table.root} labels whole images or regions, or its fields are unfinished. "
                "Use --finder.method thresholds."
            )
        if not table.abnormal:
            raise InputError(
                "Screening needs normal and abnormal classes. Give --data.abnormal A,B."
            )
        if table.unit == "cells" and not (table.crop or table.synthetic):
            raise InputError(
                f"{table.root} holds cropped cells, not fields. Use `baseline` or `roi`."
            )
        return table

    def in_common(self, tables: list[SampleTable]) -> list[SampleTable]:
        return laboratories.with_common_classes(tables, self.settings.data)

    def further_split(self, table: SampleTable, main: Cohort) -> Split:
        return laboratories.further_split(table, main.table, self.settings.seed)

    def check(self, data: RunData) -> RunData:
        if path := self.settings.segmenter.model:
            data = replace(data, saved_outliner=saved_outliner(path, data.cohort, self.trust))
        return super().check(data)

    def sections(self, data: RunData) -> list[str]:
        return [*super().sections(data), "classifier"]

    def fit(self, data: RunData, stages: Stages) -> tuple[Model, Seen]:
        table, rows, settings = data.cohort.table, data.learning(stages.fold), self.settings.finder
        fitted = self.for_nuclei_of(self._nucleus_size(rows.train), "zoom")
        finder, validation = fitted.finder(data, replace(stages, settings=fitted.settings))
        if not finder.grades_squares:
            crop = self.settings.data.crop
            train, val = (patches(t, settings, self.store, crop) for t in (rows.train, rows.val))
            rows = replace(rows, train=train, val=val)
        elif rows.crop:
            rows = rows.levelled()
        model = self.model(
            data,
            stages.classify(rows),
            crop=rows.crop,
            validation=validation,
            weak="x" not in table.rows,
            levelled=rows.train.levelled,
            ruler=self.ruler(finder, data, stages),
            **settings.picked("radius", "faint", "patches"),
        )
        model = calibrated(replace(model, finder=finder), rows, self.settings.sensitivity)
        outliner = data.saved_outliner.outliner if data.saved_outliner else None
        return replace(model, outliner=outliner), self.seen(data, stages.fold)

    def _nucleus_size(self, train: SampleTable) -> float | None:
        return marked_size(train) if self.learns_finder(train) else None

    def facts(self, data: RunData) -> dict[str, Any]:
        outliner = data.saved_outliner
        train = data.cohort.learning(data.cohort.split.folds[0]).train
        return super().facts(data) | {
            "nucleus_size": self._nucleus_size(train),
            "saved_outliner": outliner and outliner.trained_on,
            "saved_outliner_unchecked": bool(outliner and not outliner.seen),
        }

    def methods(self, metrics: Mapping[str, Any]) -> list[str]:
        sentences = FieldsPipeline.methods(
            self.for_nuclei_of(metrics["nucleus_size"], "zoom"), metrics
        )
        learned = metrics["saved_finder"] or any(s["stage"] == "find" for s in metrics["stages"])
        if learned:
            sentences += ["Each field was white-balanced on its empty glass."]
        if learned and (faint := self.settings.finder.faint) < 1:
            sentences += [
                "The finder's threshold was lowered for cells that look abnormal: it was "
                f"multiplied by {faint:g}^p, where p is the cell's probability of being abnormal."
            ]
        if saved := metrics["saved_outliner"]:
            sentences += [f"Found cells were outlined by a saved segmenter, of a run on {saved}."]
        return sentences + [UNCHECKED] * metrics["saved_outliner_unchecked"]

    def graded(self, model: Model, table: SampleTable) -> SampleTable:
        if model.finder and not model.finder.grades_squares:
            crop = model.info.crop or self.settings.data.crop
            return patches(table, self.settings.finder, self.store, crop)
        return replace(table, levelled=model.info.levelled)

    def tables(self, model: Model, table: SampleTable, examples: Examples, sparse: bool) -> Tables:
        graded = self.graded(model, table)
        tables = Pipeline.score(self, model, graded, examples)
        if graded.crop:
            tables |= self._field_tables(model, table, examples)
        for name in tables.keys() & {"finding.csv", "fields.csv"} if sparse else ():
            tables[name][SPARSE] = True
        return tables

    def _field_tables(self, model: Model, table: SampleTable, examples: Examples) -> Tables:
        abnormal, radius = table.abnormal or (), self.settings.finder.radius / table.scale
        colours = class_colours(table.classes, abnormal)
        colours |= class_colours(model.classes, model.info.abnormal)
        shown = examples.galleries.setdefault(
            "Test fields", Gallery(LEGEND, colours, wide=True)
        ).examples
        complete = set(table.fully_marked().rows["image"])
        every = max(1, table.rows["image"].nunique() // SHOWN)
        fields, matches = [], []
        for place, (name, marks) in enumerate(table.rows.groupby("image", sort=False)):
            known = {"image": name, "group": marks["group"].iloc[0]}
            with open_scan(table.root / str(name)) as scan:
                # Outlines change no score, and cost more than the grading.
                cells = screen_scan(replace(model, outliner=None), scan, table.scale).rows
                summary = summary_of(cells, fewest_cells(scan, table.scale))
                if place % every == 0 and len(shown) < SHOWN:
                    drawn = drawn_outlines(cells, (model.info.crop or 0) / table.scale)
                    picture = overlay(scan, drawn, colours, marks if "x" in marks else None)
                    shown.append(Example(str(name), f"{len(cells):,} cells found", [picture]))
            fields.append(known | {"sick": marks["label"].isin(abnormal).any()} | summary)
            if name in complete:
                rows = match_cells(marks, cells, radius)
                matches.append(pd.concat([pd.DataFrame(known, rows.index), rows], axis=1))
        tables = {"fields.csv": pd.DataFrame(fields)}
        return tables | ({"finding.csv": pd.concat(matches)} if matches else {})

    def summarise(self, tables: Tables, table: SampleTable) -> dict[str, Any]:
        scores = super().summarise(tables, table)
        if "fields.csv" not in tables:
            return scores
        found = score_fields(tables["fields.csv"])
        if "finding.csv" in tables:
            found = score_cells(tables["finding.csv"], table.abnormal or ()) | found
        labels: dict[str, Any] = {
            "weak": "x" not in table.rows,
            SPARSE: is_sparse(tables["fields.csv"]),
        }
        if "finding.csv" in tables:
            labels["chain_curve"] = chain_curve(tables["finding.csv"], table.abnormal or ())
        return scores | {"screening": found} | labels
