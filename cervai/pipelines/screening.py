"""Fields: a cell finder and a classifier, scored alone and as a chain."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from cervai.config.settings import FinderSettings
from cervai.data.demo import write_demo_fields
from cervai.data.table import SampleTable
from cervai.errors import InputError
from cervai.evaluation.screening import match_cells, score_cells, score_fields
from cervai.imaging.slides import open_scan
from cervai.inference.finding import Finder, ThresholdFinder
from cervai.inference.model import Model
from cervai.inference.screening import fewest_cells, screen_scan, summary_of
from cervai.pipelines.base import Pipeline, Tables
from cervai.pipelines.calibrating import calibrated
from cervai.pipelines.finders import patches, train_finder
from cervai.pipelines.idle import Idle
from cervai.pipelines.run_data import RunData
from cervai.pipelines.seen import Seen
from cervai.pipelines.stages import Stages
from cervai.reporting.examples import Example, Examples, Gallery
from cervai.reporting.methods import epochs_of, network_of
from cervai.reporting.overlays import class_colours, overlay

SHOWN = 4
LEGEND = (
    "Outlines are found cells, in the colour of their predicted class. "
    "Dots are the marked cells, if any, in that of their label."
)


class ScreeningPipeline(Pipeline):
    def write_demo(self, folder: Path) -> None:
        write_demo_fields(folder)

    def _learns_finder(self, table: SampleTable) -> bool:
        return table.marked and self.settings.finder.method != "thresholds"

    def check_table(self, table: SampleTable) -> SampleTable:
        table = super().check_table(table)
        if self.settings.data.also:
            raise InputError("data.also is for the variants. Leave it out in this pipeline.")
        if self.settings.finder.method == "learned" and not table.marked:
            raise InputError(
                "The learned finder needs fields whose cells are all marked as points. "
                f"{table.root} labels whole images, regions or only some cells. "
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

    def sections(self, data: RunData) -> list[str]:
        return ["finder"] * self._learns_finder(data.cohort.table) + ["classifier"]

    def idle(self, data: RunData) -> Idle:
        points = "x" in data.cohort.table.rows
        return {
            "finder.method": None,
            "finder.patches": "only weak labels take a sample of patches" if points else None,
            "finder.radius": None if points else "there are no marks to match",
        }

    def fit(self, data: RunData, stages: Stages) -> tuple[Model, Seen]:
        table, rows, settings = data.cohort.table, data.learning(stages.fold), self.settings.finder
        finder: Finder = ThresholdFinder()
        validation: dict[str, float] = {}
        if self._learns_finder(table):
            finder, validation = train_finder(rows, stages)
        else:
            crop = self.settings.data.crop
            train, val = (patches(t, settings, self.store, crop) for t in (rows.train, rows.val))
            rows = replace(rows, train=train, val=val)
        model = self.model(
            data,
            stages.classify(rows),
            crop=rows.crop,
            validation=validation,
            weak="x" not in table.rows,
            **settings.picked("radius", "patches"),
        )
        model = calibrated(replace(model, finder=finder), rows, self.settings.sensitivity)
        return model, data.seen(stages.fold)

    def methods(self, metrics: Mapping[str, Any]) -> list[str]:
        settings: FinderSettings = self.settings.finder
        matched = f"Found and marked cells were matched one to one within {settings.radius:g} px."
        if not (records := [each for each in metrics["stages"] if each["stage"] == "find"]):
            weak = "Patches took their whole image's label (weak labels)."
            cut = "Cells were cut out by three thresholds on saturation, and a watershed."
            return [cut, weak if metrics["weak"] else matched]
        network = network_of(settings, f"a feature pyramid on {settings.encoder}")
        return [
            f"The cell finder ({network}) learned from tiles of fields at {settings.zoom:g} times "
            f"their size for {epochs_of(records)}, and its threshold was chosen by F1 on "
            "validation fields.",
            matched,
        ]

    def graded(self, model: Model, table: SampleTable) -> SampleTable:
        if model.finder and not model.finder.grades_squares:
            crop = model.info.crop or self.settings.data.crop
            return patches(table, self.settings.finder, self.store, crop)
        return table

    def score(self, model: Model, table: SampleTable, examples: Examples) -> Tables:
        graded = self.graded(model, table)
        tables = super().score(model, graded, examples)
        return tables | self._field_tables(model, table, examples) if graded.crop else tables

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
                cells = screen_scan(model, scan, table.scale)
                summary = summary_of(cells, fewest_cells(scan, table.scale))
                if place % every == 0 and len(shown) < SHOWN:
                    picture = overlay(scan, cells, colours, marks if "x" in marks else None)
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
        return scores | {"screening": found, "weak": "x" not in table.rows}
