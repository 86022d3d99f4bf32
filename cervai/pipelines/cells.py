"""The seven variants for single cells: GAN, segmenter, view, classifier."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from cervai.data.loading.cache import content_key
from cervai.data.table import SampleTable
from cervai.errors import InputError
from cervai.evaluation.segmentation import score_masks
from cervai.imaging.morphometry import OF_THE_CROP, OF_THE_MASK
from cervai.imaging.views import ROI_VIEWS, View
from cervai.inference.model import Model
from cervai.models.registry import preprocessing_of
from cervai.pipelines.base import Pipeline, Tables
from cervai.pipelines.calibrating import calibrated
from cervai.pipelines.close_ups import train_close_up
from cervai.pipelines.further_data import lender, saved_segmenter
from cervai.pipelines.idle import Idle
from cervai.pipelines.run_data import RunData
from cervai.pipelines.scoring import MaskScores, mask_rows, prediction_rows
from cervai.pipelines.seen import Seen
from cervai.pipelines.stages import Segmentation, Stages, TrainVal
from cervai.pipelines.variants import VARIANTS, Variant
from cervai.reporting.examples import Examples


def _crops_follow_cells(rows: TrainVal) -> bool:
    """The size of any other image would only tell the camera or the dataset."""
    return rows.train.unit not in ("fields", "photographs") and not (rows.train.crop or rows.others)


def _outlines_nuclei(data: RunData) -> bool:
    return (data.saved.masker.regions if data.saved else data.regions) > 1


class CellsPipeline(Pipeline):
    @property
    def variant(self) -> Variant:
        return VARIANTS[self.name]

    @property
    def view(self) -> View:
        if self.variant.view == "roi":
            return ROI_VIEWS[self.settings.classifier.background]
        return self.variant.view

    def reads_masks(self, table: SampleTable) -> bool:
        segmenter = self.settings.segmenter
        return self.variant.segments and not (segmenter.data or segmenter.model)

    def check_table(self, table: SampleTable) -> SampleTable:
        table, segmenter = super().check_table(table), self.settings.segmenter
        if self.reads_masks(table) and not table.has_masks:
            raise InputError(
                f"{table.root} has no masks to train on. Borrow them with "
                "--segmenter.data DATASET, use a trained one with --segmenter.model MODEL, "
                "or run `baseline`."
            )
        specs = ({"backbones": names, "size": 0} for names in self.settings.classifier.members)
        if self.variant.gan_feeds == "classifier" and any(preprocessing_of(s).key for s in specs):
            raise InputError(
                "The GAN draws pictures, and this network takes feature maps. "
                "Choose another pipeline."
            )
        if segmenter.data and segmenter.model:
            raise InputError("Give either --segmenter.data or --segmenter.model, not both.")
        if segmenter.model and self.variant.gan_feeds == "segmenter":
            raise InputError(
                f"{self.name} trains its segmenter on generated cells, so it cannot use a saved "
                "one. Give --segmenter.data DATASET, or run `normal` or `roi`."
            )
        return table

    def check(self, data: RunData) -> RunData:
        segmenter = self.settings.segmenter
        if self.variant.segments and segmenter.data and not data.lenders:
            return data.with_lender(lender(segmenter.data, self.settings))
        if self.variant.segments and segmenter.model and not data.saved:
            return replace(data, saved=saved_segmenter(segmenter.model, data.cohort, self.trust))
        return data

    def sections(self, data: RunData) -> list[str]:
        trained = {
            "gan": self.variant.gan_feeds,
            "segmenter": self.variant.segments and not data.saved,
        }
        return [*filter(trained.get, trained), "classifier"]

    def idle(self, data: RunData) -> Idle:
        used = ["classifier.crop_size"] * _crops_follow_cells(
            data.learning(data.cohort.split.folds[0])
        )
        if self.variant.segments:
            used += ["classifier.measurements", "segmenter.data", "segmenter.model"]
            used += ["classifier.close_up"] * _outlines_nuclei(data)
            used += ["data.mask_values"] * (not data.saved)
            used += ["data.masks"] * self.reads_masks(data.cohort.table)
        used += ["classifier.background"] * (self.variant.view == "roi")
        return dict.fromkeys(used)

    def data_key(self, data: RunData) -> list[Any]:
        _, *parts = super().data_key(data)
        table, lent = data.cohort.table, data.lent_table
        if self.variant.segments:
            parts += [lent and content_key(lent, masks=True), data.saved and data.saved.key]
        return [content_key(table, self.reads_masks(table)), *parts]

    def fit(self, data: RunData, stages: Stages) -> tuple[Model, Seen]:
        variant, rows = self.variant, data.learning(stages.fold)
        segmentation, seen = self._segmentation(data, stages) if variant.segments else (None, [])
        renderer = segmentation.renderer(self.view) if segmentation else None
        drawn = [stages.generate(rows, renderer)] if variant.gan_feeds == "classifier" else []
        classifiers = stages.classify(rows, renderer, drawn)
        model = self.model(data, classifiers, view=self.view, crop=rows.crop)
        model = replace(model, masker=segmentation.masker if segmentation else None)

        classifier = self.settings.classifier
        if segmentation and classifier.close_up and _outlines_nuclei(data):
            model = replace(model, close_up=train_close_up(stages, rows, segmentation))
        blended = list(OF_THE_MASK) if segmentation and classifier.measurements else []
        blended += OF_THE_CROP if classifier.crop_size and _crops_follow_cells(rows) else ()
        model = calibrated(model, rows, self.settings.sensitivity, blended, segmentation)
        return model, Seen.joined([data.seen(stages.fold), *seen])

    def _segmentation(self, data: RunData, stages: Stages) -> tuple[Segmentation, list[Seen]]:
        """With what its segmenter learned from, if that is known."""
        if saved := data.saved:
            return Segmentation(saved.masker, saved.key, self.store), [
                saved.seen
            ] if saved.seen else []
        source, fold = data.mask_source(stages.fold)
        rows = source.learning(fold)
        drawn = [stages.generate(rows)] if self.variant.gan_feeds == "segmenter" else []
        return stages.segment(rows, drawn), [source.seen(rows.train, rows.val)]

    def facts(self, data: RunData) -> dict[str, Any]:
        lent, saved = (data.lent_table, data.saved) if self.variant.segments else (None, None)
        return {
            "masks_from": lent and lent.describe(),
            "saved_segmenter": saved and saved.trained_on,
            "saved_segmenter_unchecked": bool(saved and not saved.seen),
        }

    def methods(self, metrics: Mapping[str, Any]) -> list[str]:
        lent, saved = metrics["masks_from"], metrics["saved_segmenter"]
        sentences = {
            f"Masks were learned from, and scored on, {lent}.": lent,
            f"Masks came from a saved model, of a run on {saved}.": saved,
            "Whether it had learned from the test images was not checked.": (
                metrics["saved_segmenter_unchecked"]
            ),
        }
        return list(filter(sentences.get, sentences))

    def score(self, model: Model, table: SampleTable, examples: Examples) -> Tables:
        if model.masker and not table.has_masks:
            examples.add_unscored_masks(model.masker, table)
        if not (model.masker and table.has_masks):
            return super().score(model, table, examples)
        masks = MaskScores(model.masker, table)
        predictions = prediction_rows(model, table, masks.following(model.run(table.images())))
        examples.add_mistakes(model, table, predictions)
        examples.add_scored_masks(model.masker, table, rows := masks.rows())
        return {"predictions.csv": predictions, "segmentation.csv": rows}

    def score_fold(self, model: Model, data: RunData, fold: int, examples: Examples) -> Tables:
        tables = super().score_fold(model, data, fold, examples)
        # A second dataset has one set of test rows, which the first fold scores.
        if model.masker and data.lenders and fold == data.cohort.split.folds[0]:
            marked = data.lenders[fold].split.part(0, "test")
            tables["segmentation.csv"] = mask_rows(model.masker, marked)
            examples.add_scored_masks(model.masker, marked, tables["segmentation.csv"])
        return tables

    def summarise(self, tables: Tables, table: SampleTable) -> dict[str, Any]:
        masks = tables.get("segmentation.csv")
        scores = None if masks is None else score_masks(masks)
        return super().summarise(tables, table) | {"segmentation": scores}
