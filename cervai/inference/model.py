"""A trained chain: segment, render the classifier's view, classify, calibrate."""

import os
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from PIL import Image
from pydantic import BaseModel, Field

from cervai import hardware
from cervai.console import say
from cervai.data.inputs import Input, find_inputs, inputs_from
from cervai.data.left_out import LeftOut
from cervai.errors import InputError
from cervai.evaluation.decision import ABNORMAL_FROM, p_abnormal
from cervai.imaging.appearance import appearance, is_flat
from cervai.imaging.cervigram.maps import lesion_map
from cervai.imaging.morphometry import MEASUREMENTS, as_columns, measure
from cervai.imaging.views import View, render
from cervai.inference.abstention import SHIFTED, UNLIKE
from cervai.inference.calibration import Calibration
from cervai.inference.evidence import Evidence
from cervai.inference.finding import Finder, ThresholdFinder
from cervai.inference.framing import classifier_input, transform_in
from cervai.inference.masking import Masker, in_batches
from cervai.inference.optics import Optics
from cervai.inference.samples import SampleReader
from cervai.models.classifier import Classifier, majority_vote
from cervai.models.tensors import finite

ImageLike = str | os.PathLike[str] | np.ndarray | Image.Image
_NONE = np.empty(0)  # In place of a picture, which a table must not keep in memory.


class ModelInfo(BaseModel, frozen=True):
    """All of a model that is neither weights nor calibration."""

    variant: str
    trained_on: str
    synthetic: bool
    classes: list[str]
    abnormal: list[str]
    grades: dict[str, int]
    view: View
    crop: int | None
    turns: int = Field(ge=1, le=4)
    averaged: bool = False
    microns: float | None = None
    lesions: Literal["morphology", "learned"] | None = None
    weak: bool = False
    validation: dict[str, float] = {}
    radius: float | None = None  # Within which a found cell matched a mark in its run.
    patches: int | None = None
    identity: str = ""  # Of the trained weights. An export keeps its original's.

    @property
    def is_abnormal(self) -> np.ndarray:
        return np.isin(self.classes, self.abnormal)


@dataclass(frozen=True)
class Prediction:
    probabilities: np.ndarray
    decision: int
    review: str
    unusual: bool
    view: np.ndarray
    mask: np.ndarray | None
    features: np.ndarray
    measurements: np.ndarray


@dataclass(frozen=True)
class Model:
    info: ModelInfo
    classifiers: Sequence[Classifier]
    calibration: Calibration
    masker: Masker | None = None
    finder: Finder | None = None

    @property
    def outlines_cells(self) -> bool:
        return self.masker is not None and not self.info.lesions

    @property
    def classes(self) -> list[str]:
        return self.info.classes

    @property
    def exported(self) -> bool:
        return not isinstance(self.classifiers[0], Classifier)

    def predict(
        self, images: ImageLike | Iterable[ImageLike], microns: float | None = None
    ) -> pd.DataFrame:
        """A row for each image: a file, a folder, a table of files, an array or a Pillow image.

        `microns` a pixel hold for all of them, whatever the files state. An unreadable image gives
        a warning, and a row without a prediction.
        """
        left_out: list[LeftOut] = []
        if isinstance(images, str | os.PathLike):
            inputs, left_out = find_inputs(Path(images), self.info.crop)
        elif isinstance(images, Image.Image) or getattr(images, "ndim", 4) in (2, 3):
            inputs = inputs_from([images])
        else:
            inputs = inputs_from(images)
        model = self.suited_to(inputs)
        reader = SampleReader(self.info.crop, Optics(microns, self.info.microns))
        table = model.table(model.run(sample.pixels for sample in reader.read(inputs)))
        for failure in (*left_out, *reader.failures):
            warnings.warn(str(failure), stacklevel=2)
        table = model.with_batch_marks(table, [inputs[place].name for place in reader.places])
        return named(table.set_axis(reader.places).reindex(range(len(inputs))), inputs)

    def trained_at(self, microns: float | None) -> "Model":
        """With the microns a pixel of its training images, if the user gives them."""
        info = self.info.model_copy(update={"microns": microns or self.info.microns})
        return replace(self, info=info)

    def suited_to(self, inputs: Sequence[Input]) -> "Model":
        if not any(each.point for each in inputs):
            return self
        if isinstance(self.finder, ThresholdFinder):
            raise InputError(
                "This model grades the segments that its thresholds cut out, not squares around "
                "points. Use `cervai screen`."
            )
        return self.for_squares()

    def for_squares(self) -> "Model":
        """Without a blend that would take the side of a square around a point for the cell's."""
        if not self.calibration.scaling.reads_crop_size:
            return self
        say("Squares around points do not show a cell's size, so the network answers alone.")
        return replace(self, calibration=self.calibration.without_blend())

    def evidence(self, images: Iterable[np.ndarray]) -> Evidence:
        return Evidence.joined(self._examine(batch)[0] for batch in in_batches(images))

    def run(self, images: Iterable[np.ndarray]) -> Iterator[Prediction]:
        """Stream predictions for 8-bit RGB images."""
        for batch in in_batches(images):
            evidence, views, masks = self._examine(batch)
            answers = self.calibration.answers(evidence)
            if self.info.lesions:
                masks = list(map(self._lesions, batch, answers.decision))
            parts = (*answers, views, masks, evidence.features, evidence.measurements)
            yield from (Prediction(*row) for row in zip(*parts, strict=True))

    def _examine(self, batch: list[np.ndarray]) -> tuple[Evidence, list[np.ndarray], list[Any]]:
        """With each image's view and mask."""
        masks: list[Any] = [None] * len(batch)
        if self.masker and self.outlines_cells:
            masks = self.masker(batch)
        pairs = list(zip(batch, masks, strict=True))
        views = [render(self.info.view, image, mask) for image, mask in pairs]
        empty = [is_flat(image) or (mask is not None and not mask.any()) for image, mask in pairs]
        evidence = Evidence(
            *self._classify(views),
            measurements=np.stack([measure(image, mask) for image, mask in pairs]),
            appearance=np.stack([appearance(image) for image in batch]),
            empty=np.array(empty),
        )
        return evidence, views, masks

    @hardware.predicting()
    def _classify(self, views: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """The probabilities, and the first network's features of the unturned views."""
        opinions, features = [], []
        for member in self.classifiers:
            inputs = classifier_input(views, member)
            turned = [member.outputs(inputs.rot90(k, (2, 3))) for k in range(self.info.turns)]
            logits = finite(torch.stack([logits for logits, _ in turned]), "classifier")
            opinions.append(logits.softmax(dim=2).mean(dim=0))
            features.append(finite(turned[0][1], "classifier"))
        stacked = torch.stack(opinions)
        joint = stacked.mean(dim=0) if self.info.averaged else majority_vote(stacked)
        return joint.cpu().numpy().astype(float), features[0].cpu().numpy()

    def _lesions(self, image: np.ndarray, decision: int) -> np.ndarray:
        """Only an image that is called abnormal has any."""
        if not self.calibration.abnormal[decision]:
            return np.zeros(image.shape[:2], np.uint8)
        if self.masker:
            return self.masker([image])[0].clip(max=1)
        spec = self.classifiers[0].spec
        return lesion_map(image, spec["size"], transform_in(spec) or "gabor")

    def table(self, results: Iterable[Prediction]) -> pd.DataFrame:
        """The model's columns of `predictions.csv`, to be finished by `with_batch_marks`."""
        kept = [replace(each, view=_NONE, mask=None, features=_NONE) for each in results]
        values = np.reshape([each.probabilities for each in kept], (-1, len(self.classes)))
        columns: dict[str, Any] = {
            "prediction": [self.classes[each.decision] for each in kept],
            "p_abnormal": p_abnormal(values, self.calibration.abnormal),
            **{f"p:{name}": values[:, index] for index, name in enumerate(self.classes)},
        }
        if self.info.abnormal:
            threshold = self.calibration.scaling.threshold
            least = ABNORMAL_FROM if threshold is None else min(threshold, ABNORMAL_FROM)
            columns["flagged"] = columns["p_abnormal"] >= least
        columns["review"] = [each.review for each in kept]
        columns["unusual"] = np.array([each.unusual for each in kept], bool)
        if self.outlines_cells:
            measured = np.reshape([each.measurements for each in kept], (-1, len(MEASUREMENTS)))
            columns |= as_columns(measured, self.info.microns)
        return pd.DataFrame(columns)

    def with_batch_marks(self, table: pd.DataFrame, names: Iterable[str] = ()) -> pd.DataFrame:
        """Mark every row of a batch that has shifted.

        The whole table is a batch and, given each row's file, so is each folder.
        """
        unusual, shifted = table["unusual"].to_numpy(bool), np.zeros(len(table), bool)
        batches: dict[str, list[int]] = defaultdict(list)
        for place, name in enumerate(names):
            for folder in PurePosixPath(name).parents[:-1]:
                batches[str(folder)].append(place)
        if abstention := self.calibration.abstention:
            for rows in (list(range(len(table))), *batches.values()):
                shifted[rows] |= abstention.has_shifted(unusual[rows])
        review = table["review"].mask(shifted & (table["review"] != UNLIKE), SHIFTED)
        return table.assign(review=review).drop(columns="unusual")


def named(table: pd.DataFrame, inputs: Sequence[Input]) -> pd.DataFrame:
    """Put each input's name first and its point, if any, last."""
    table = table.copy()
    table.insert(0, "image", [each.name for each in inputs])
    if inputs and all(each.point for each in inputs):
        table[["x", "y"]] = np.array([each.point for each in inputs])
    return table
