"""Photographs of the cervix, scored by image, by case, and by lesion pixel."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from cervai.data.labels import with_verdict
from cervai.data.loading.cache import content_key
from cervai.data.table import SampleTable
from cervai.errors import InputError
from cervai.evaluation import cervigrams
from cervai.evaluation.classification import Scores
from cervai.inference.lesions import LesionModel
from cervai.inference.model import Model
from cervai.models.registry import preprocessing_of
from cervai.pipelines.base import Pipeline, Tables
from cervai.pipelines.idle import Idle
from cervai.pipelines.run_data import RunData
from cervai.pipelines.seen import Seen
from cervai.pipelines.stages import Stages
from cervai.reporting.examples import Examples
from cervai.reporting.galleries import Example, Gallery, thumbnail

SHOWN = 6
STEPS, LESIONS = "Each step, on one test image", "Lesion maps"
ON_LESIONS = (
    "On the most suspicious of one model's test images. A map made by dilation minus erosion "
    "marks edges of any kind, glare and instruments among them."
)


class CervigramPipeline(Pipeline):
    def labelled(self, table: SampleTable) -> SampleTable:
        return with_verdict(table)

    def reads_masks(self, table: SampleTable) -> bool:
        return bool(table.abnormal)

    @property
    def masks_may_be_empty(self) -> bool:
        return True

    def _learns_lesions(self, data: RunData) -> bool:
        return bool(data.cohort.table.abnormal) and self.settings.lesions == "learned"

    def check_table(self, table: SampleTable) -> SampleTable:
        self.refuse_further_datasets()
        if table.crop:
            raise InputError(f"{table.root} marks cells in fields. Use `screening` or `baseline`.")
        return super().check_table(table)

    def check(self, data: RunData) -> RunData:
        for fold in data.cohort.split.folds if self._learns_lesions(data) else ():
            rows = data.learning(fold)
            if not (rows.train.has_masks and rows.val.has_masks):
                raise InputError(
                    f"Fold {fold} lacks training or validation images with a mask to learn lesions "
                    "from. Add masks, or set --lesions morphology."
                )
        return data

    def sections(self, data: RunData) -> list[str]:
        return ["segmenter"] * self._learns_lesions(data) + ["classifier"]

    def idle(self, data: RunData) -> Idle:
        reason = None if data.cohort.table.abnormal else "no class is abnormal"
        return dict.fromkeys(("lesions", "data.masks", "data.mask_values"), reason)

    def data_key(self, data: RunData) -> list[Any]:
        table = data.cohort.table
        masks = [content_key(table.masked(), masks=True)] if table.has_masks else []
        return super().data_key(data) + masks

    def fit(self, data: RunData, stages: Stages) -> tuple[Model, Seen]:
        masker = None
        if self._learns_lesions(data):
            rows = data.learning(stages.fold)
            masker = stages.segment(
                replace(rows, train=rows.train.masked(), val=rows.val.masked())
            ).masker
        model, seen = super().fit(data, stages)
        if not model.info.abnormal:
            return model, seen
        info = model.info.model_copy(update={"lesions": self.settings.lesions})
        return LesionModel(info, model.classifiers, model.calibration, lesion_masker=masker), seen

    def methods(self, metrics: Mapping[str, Any]) -> list[str]:
        if not (lesions := metrics["models"][0]["lesions"]):
            return []
        source = "the segmenter" if lesions == "learned" else "dilation minus erosion"
        return [f"On images called abnormal, {source} marked the lesion pixels."]

    def score(self, model: Model, table: SampleTable, examples: Examples) -> Tables:
        [predictions] = super().score(model, table, examples).values()
        if not examples.galleries:
            likeliest = predictions.sort_values("p_abnormal", ascending=False).index[:SHOWN]
            examples.galleries = _galleries(model, table.with_rows(table.rows.loc[likeliest]))
        images = predictions.assign(case=table.rows["given_group"])
        cases = cervigrams.by_case(images, table.classes, table.abnormal or ())
        tables = {"predictions.csv": images, "cases.csv": cases}
        if isinstance(model, LesionModel) and table.has_masks:
            masked = table.masked()
            called = predictions["prediction"].isin(table.abnormal or ())[masked.rows.index]
            counts = (
                cervigrams.count_pixels(truth, model.lesion_map(image, sick))
                for (image, truth), sick in zip(masked.images_and_masks(), called, strict=True)
            )
            named = masked.rows[["image", "group"]]
            tables["lesions.csv"] = named.join(pd.DataFrame(counts, named.index))
        return tables

    def summarise(self, tables: Tables, table: SampleTable) -> dict[str, Any]:
        scheme = table.classes, table.abnormal or ()
        found = cervigrams.score_cases(Scores(tables["cases.csv"], *scheme))
        if table.abnormal:
            found |= cervigrams.detection_indices(Scores(tables["predictions.csv"], *scheme))
        if "lesions.csv" in tables:
            found |= cervigrams.score_lesions(tables["lesions.csv"])
        return super().summarise(tables, table) | {"cervigram": found}


def _galleries(model: Model, table: SampleTable) -> dict[str, Gallery]:
    steps, lesions, spec = Gallery(), Gallery(ON_LESIONS), model.classifiers[0].spec
    for name, image in zip(table.rows["image"], table.images(), strict=True):
        if not steps.examples:
            pictures = preprocessing_of(spec).step_pictures(image)
            steps.examples += [
                Example(name, title, [thumbnail(p)]) for title, p in pictures.items()
            ]
        [found] = model.run([image])
        if found.mask is not None and found.mask.any():
            pair = [thumbnail(image), thumbnail(image, found.mask)]
            lesions.examples.append(Example(name, "called abnormal", pair))
    return {STEPS: steps, LESIONS: lesions}
