"""Attention over a slide's tiles, joined by its cells and clinical columns where there are any."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from cervai.console import say
from cervai.data import clinical
from cervai.data.sheets import column_name
from cervai.data.slides.demo import write_demo_slides
from cervai.data.slides.survey import GLASS
from cervai.data.slides.table import further_values
from cervai.data.splits import Split
from cervai.data.table import SampleTable
from cervai.errors import InputError
from cervai.evaluation.slides import glass_opinion
from cervai.inference.calibration import Calibration
from cervai.inference.cell_table import CellTable
from cervai.inference.model import Model, ModelInfo
from cervai.inference.optics import Optics
from cervai.inference.slide_blend import cell_summary
from cervai.inference.tile_encoder import TileEncoder
from cervai.inference.weights import ready
from cervai.pipelines.base import Tables
from cervai.pipelines.further_data import saved_screener
from cervai.pipelines.idle import Idle
from cervai.pipelines.run_data import RunData
from cervai.pipelines.screening import ScreeningPipeline
from cervai.pipelines.seen import Seen
from cervai.pipelines.slides.learning import KnownSlide, fit_grader
from cervai.pipelines.slides.scoring import SlideScoring, glass_of, slides_in
from cervai.pipelines.slides.screener import NO_MARKS, SlideRunData, marked_data
from cervai.pipelines.slides.stored import StoredSlides, each_slide, scales_of
from cervai.pipelines.stages import Stages
from cervai.reporting.examples import Examples
from cervai.reporting.methods import epochs_of
from cervai.store import key_of
from cervai.training.build_networks import classifier_network

TILE_MICRONS, TILE_PIXELS = 128, 256
ENCODER_KEYS = (
    *("backbones", "network", "weights", "pretrained", "timm_options"),
    *("size", "depth", "pooling", "frozen"),
)


def _own(data: RunData) -> SlideRunData:
    assert isinstance(data, SlideRunData)
    return data


class SlidesPipeline(SlideScoring):
    @property
    def _screening(self) -> ScreeningPipeline:
        return ScreeningPipeline(self.name, self.settings, self.store, self.trust)

    def write_demo(self, folder: Path) -> None:
        write_demo_slides(folder)

    def check_table(self, table: SampleTable) -> SampleTable:
        table = super().check_table(table)
        self.refuse_further_datasets()
        if not table.abnormal:
            raise InputError("Slides need normal and abnormal classes. Give --data.abnormal A,B.")
        if len(self.settings.classifier.members) > 1:
            raise InputError("Tiles have one encoder. Name one in classifier.backbones.")
        if self.settings.slides.model and not self.settings.slides.cells:
            raise InputError("Give either --slides.model or --slides.cells false, not both.")
        if columns := self._clinical(table):
            table = table.with_note(f"These clinical columns join the grade: {', '.join(columns)}.")
        return table

    def _clinical(self, table: SampleTable) -> list[str]:
        present, named = slides_in(table).further_columns, self.settings.slides.clinical
        if named is None:
            return list(filter(clinical.USUAL.fullmatch, present))
        if unknown := [name for name in named if column_name(name) not in present]:
            raise InputError(
                f"slides.clinical names {unknown[0]}, which is no filled column of the sheet. "
                f"Its further columns are: {', '.join(present) or 'none'}."
            )
        return list(dict.fromkeys(map(column_name, named)))

    def split(self, table: SampleTable) -> Split:
        if self.settings.split:
            return super().split(table)
        # By slide, or those with many fields would count for more in the classes' balance.
        return slides_in(table).split_like(super().split(slides_in(table).by_slide()))

    def check(self, data: RunData) -> RunData:
        own, settings = SlideRunData(**vars(data)), self.settings
        if path := settings.slides.model:
            own = replace(own, screener=saved_screener(path, data.cohort, self.trust))
        elif marks := slides_in(data.cohort.table).marks:
            try:
                marks = self._screening.check_table(replace(marks, crop=settings.data.crop))
            except InputError as error:
                raise InputError(f"The marked cells: {error} {NO_MARKS}") from error
            marked = marked_data(marks, data, settings.seed, settings.data.microns)
            own = replace(own, marked=self._screening.check(marked))
        scales_of(data.cohort.table.rows, own.optics)
        return own

    def sections(self, data: RunData) -> list[str]:
        marked = _own(data).marked
        return [*(self._screening.sections(marked) if marked else ()), "slides"]

    def idle(self, data: RunData) -> Idle:
        idle: Idle = {"cuda_graphs": "slides differ in size"}
        if marked := _own(data).marked:
            return idle | self._screening.idle(marked) | {"data.crop": None}
        return idle | {f"classifier.{key}": None for key in ENCODER_KEYS}

    def data_key(self, data: RunData) -> list[Any]:
        own, table = _own(data), slides_in(data.cohort.table)
        slides = (further_values(rows) for _, rows in table.rows.groupby("slide"))
        columns = self._clinical(table)
        return [
            *super().data_key(data),
            [[values[name] for name in columns] for values in slides],
            scales_of(table.rows, own.optics),
            own.screener and own.screener.model.info.identity,
            own.marked and self._screening.data_key(own.marked),
        ]

    def _encoder(self, stages: Stages, optics: Optics) -> TileEncoder:
        microns = optics.trained
        if saved := stages.start and stages.start.encoder:
            usual = round(TILE_MICRONS / microns) if microns else saved.side
            return replace(saved, side=self.settings.slides.tile or usual)
        [settings], [backbones] = stages.members, self.settings.classifier.members
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)  # Its unused head is random, and must not change its key.
            network = classifier_network(settings, 2, backbones)
        self.trust.update(getattr(network, "needs", ()))
        usual = round(TILE_MICRONS / microns) if microns else round(TILE_PIXELS * optics.unstated)
        return TileEncoder(ready(network), self.settings.slides.tile or usual)

    def _with_cells(self, data: SlideRunData, stages: Stages) -> tuple[Model, str, list[Seen]]:
        """The model without its grader, a key for its cells, and what else it learned from."""
        if saved := data.screener:
            return saved.model, saved.model.info.identity, [saved.seen] if saved.seen else []
        if data.marked:
            model, seen = self._screening.fit(data.marked, stages)
            made = [record["key"] for record in stages.records]
            return (
                model,
                key_of([made, self.settings.recipe(["slides"]), self.data_key(data)]),
                [seen],
            )
        info = ModelInfo.of(data.cohort.table, variant=self.name)
        return Model(info, [], Calibration(info.is_abnormal)), "", []

    def fit(self, data: RunData, stages: Stages) -> tuple[Model, Seen]:
        data, parts = _own(data), data.learning(stages.fold)
        encoder = self._encoder(stages, data.optics)
        model, key, seen = self._with_cells(data, stages)
        learning = pd.concat([parts.train.rows, parts.val.rows]).sort_index()
        table = slides_in(parts.train).with_rows(learning)
        stored, slides = StoredSlides(self.store, table.root, data.optics), []
        cell_classes = model.classes if model.finder else []
        for rows in each_slide(table, "Embedding slides"):
            first, tiles = rows.iloc[0], stored.tiles(rows, encoder)
            if not len(CellTable.load(tiles, embeddings=False)):
                say(f"{first['slide']} shows nothing but glass, so nothing is learned from it.")
                continue
            cells = np.empty(0)
            if cell_classes:
                cells = cell_summary([stored.cells(rows, model, key)], cell_classes)
            known = first["label"], first["group"], tiles, cells, further_values(rows)
            slides.append(KnownSlide(*known))
        columns = self._clinical(table)
        grader, validation = fit_grader(slides, table, encoder, cell_classes, columns, stages)
        for name in (name for name in columns if name not in grader.clinical):
            say(f"The column {name} is not used, as too few of these slides differ in it.")
        described = {
            "variant": self.name,
            "trained_on": data.describe(),
            "synthetic": table.synthetic or model.info.synthetic,
            "microns": data.optics.trained,
            "prescale": data.optics.unstated,
            "ruler": None,  # A new estimate each night would show the grader other scales.
            "validation": validation,
            "identity": "",
        }
        model = replace(model, info=model.info.model_copy(update=described), slide_grader=grader)
        return model, Seen.joined([data.seen(stages.fold), *seen])

    def score_fold(self, model: Model, data: RunData, fold: int, examples: Examples) -> Tables:
        split, saved = data.cohort.split, _own(data).screener
        test = slides_in(split.part(fold, "test"))
        known = pd.concat(glass_of(split.part(fold, role)) for role in ("train", "val"))
        new = glass_of(test)[GLASS]
        opinions = glass_opinion(known[GLASS].to_numpy(), known["sick"].to_numpy(), new.to_numpy())
        key = (saved.model if saved else model).info.identity
        return self.tables(model, test, examples, pd.Series(opinions, new.index), key)

    def facts(self, data: RunData) -> dict[str, Any]:
        own = _own(data)
        return (self._screening.facts(own.marked) if own.marked else {}) | {
            "clinical": self._clinical(data.cohort.table),
            "marked_cells": own.marked and own.marked.cohort.table.describe(),
            "saved_screener": own.screener and own.screener.model.info.trained_on,
            "saved_screener_unchecked": bool(own.screener and not own.screener.seen),
        }

    def methods(self, metrics: Mapping[str, Any]) -> list[str]:
        settings, model = self.settings.slides, metrics["models"][0]
        records = [record for record in metrics["stages"] if record["stage"] == "attend"]
        sentences = [
            f"Slides were white-balanced and cut into tiles of {model['tile']} px, and "
            f"those that were not blank were embedded by {model['encoder']}, frozen.",
            f"An ensemble of {model['members']} gated attention networks, started from a ridge "
            f"regression, learned from the slides' diagnoses for {epochs_of(records)}.",
            "Training and validation slides were pooled and "
            "dealt by group into as many parts. Each part validated the member that skipped it.",
        ]
        if settings.dilution:
            sentences.append(
                f"Half of the training bags were diluted with up to {settings.dilution:g} times "
                "as many tiles of normal slides."
            )
        if saved := metrics["saved_screener"]:
            sentences.append(f"Cells were graded by a saved model, of a run on {saved}.")
            if metrics["saved_screener_unchecked"]:
                sentences.append("Whether it had learned from the test slides was not checked.")
        joined = ["the cells' class shares and quantiles"] * bool(saved or metrics["marked_cells"])
        if joined := [*joined, *metrics["clinical"]]:
            sentences.append(f"A logistic regression joined {', '.join(joined)} to that grade.")
        return sentences + (self._screening.methods(metrics) if metrics["marked_cells"] else [])
