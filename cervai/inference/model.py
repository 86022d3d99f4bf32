"""A trained chain: segment, render the classifier's view, classify, calibrate."""

import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from PIL import Image
from pydantic import BaseModel, Field

from cervai import hardware
from cervai.console import say
from cervai.data.inputs import Input, find_inputs, inputs_from
from cervai.errors import InputError
from cervai.evaluation.calibration import apply_temperature, blend
from cervai.imaging import signatures
from cervai.imaging.cervigram import lesion_map
from cervai.imaging.morphometry import MEASUREMENTS, OF_THE_CROP, as_columns, measure
from cervai.imaging.views import View, render
from cervai.inference.finding import Finder, ThresholdFinder
from cervai.inference.framing import classifier_input, transform_in
from cervai.inference.inputs import readable
from cervai.inference.masking import Masker, in_batches
from cervai.inference.measurer import Measurer
from cervai.inference.review import Reviewer, is_flat, margins
from cervai.models.classifier import Classifier, majority_vote

ImageLike = str | os.PathLike[str] | np.ndarray | Image.Image


class ModelInfo(BaseModel, frozen=True):
    """All of a model that is not weights."""

    variant: str
    trained_on: str
    synthetic: bool
    classes: list[str]
    abnormal: list[str]
    grades: dict[str, int]
    view: View
    crop: int | None
    turns: int = Field(ge=1, le=4)
    measurer: Measurer | None = None
    temperature: float = Field(default=1.0, gt=0)
    sensitivity: float | None = None
    threshold: float | None = None
    averaged: bool = False
    microns: float | None = None
    lesions: Literal["morphology", "learned"] | None = None
    weak: bool = False
    validation: dict[str, float] = {}


@dataclass(frozen=True)
class Prediction:
    probabilities: np.ndarray
    view: np.ndarray
    mask: np.ndarray | None
    features: np.ndarray
    measurements: np.ndarray
    review: str


@dataclass(frozen=True)
class Model:
    """`seen` holds the signatures of the images that any stage trained or validated on."""

    info: ModelInfo
    classifiers: Sequence[Classifier]
    masker: Masker | None
    seen: np.ndarray
    finder: Finder | None = None
    reviewer: Reviewer | None = None

    @property
    def is_abnormal(self) -> np.ndarray:
        return np.isin(self.classes, self.info.abnormal)

    @property
    def outlines_cells(self) -> bool:
        return self.masker is not None and not self.info.lesions

    @property
    def classes(self) -> list[str]:
        return self.info.classes

    @property
    def exported(self) -> bool:
        return not isinstance(self.classifiers[0], Classifier)

    def predict(self, images: ImageLike | Iterable[ImageLike]) -> pd.DataFrame:
        """A row for each image: a file, a folder, a table of files, an array or a Pillow image.

        An unreadable image gives a warning, and a row without a prediction.
        """
        inputs: list[Input]
        if isinstance(images, str | os.PathLike):
            inputs, _ = find_inputs(Path(images), self.info.crop)
        elif isinstance(images, Image.Image) or (
            isinstance(images, np.ndarray) and images.ndim < 4
        ):
            inputs = inputs_from([images])
        else:
            inputs = inputs_from(images)
        model = self.suited_to(inputs)
        failures: dict[int, InputError] = {}
        table = model.table(model.run(readable(inputs, self.info.crop, failures)))
        for index, error in failures.items():
            warnings.warn(f"{inputs[index].name}: {error}", stacklevel=2)
        table.index = pd.RangeIndex(len(inputs)).difference(list(failures))
        return named(table.reindex(range(len(inputs))), inputs)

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
        if not self.info.measurer or set(OF_THE_CROP).isdisjoint(self.info.measurer.columns):
            return self
        say("Squares around points do not show a cell's size, so the network answers alone.")
        return replace(self, info=self.info.model_copy(update={"measurer": None}))

    def run(self, images: Iterable[np.ndarray]) -> Iterator[Prediction]:
        """Stream predictions for 8-bit RGB images."""
        for batch in in_batches(images):
            masks: Sequence[Any] = [None] * len(batch)
            if self.masker and self.outlines_cells:
                masks = self.masker(batch)
            measured = np.stack(list(map(measure, batch, masks)))
            views = [render(self.info.view, *pair) for pair in zip(batch, masks, strict=True)]
            probabilities, features = self._classify(views)
            if measurer := self.info.measurer:
                probabilities = blend(
                    probabilities, measurer.probabilities(measured), measurer.share
                )
            probabilities = apply_temperature(probabilities, self.info.temperature)
            if self.info.lesions:
                masks = list(map(self._lesions, batch, probabilities))
            reasons = [""] * len(batch)
            if self.reviewer:
                margin, flat = margins(probabilities, self.is_abnormal), list(map(is_flat, batch))
                reasons = self.reviewer.reasons(features, margin, np.array(flat))
            yield from map(Prediction, probabilities, views, masks, features, measured, reasons)

    @hardware.predicting()
    def _classify(self, views: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """The probabilities, and the first network's features of the unturned views."""
        opinions, features = [], []
        for member in self.classifiers:
            inputs = classifier_input(views, member)
            turned = [member.outputs(inputs.rot90(k, (2, 3))) for k in range(self.info.turns)]
            opinions.append(
                torch.stack([logits.softmax(dim=1) for logits, _ in turned]).mean(dim=0)
            )
            features.append(turned[0][1])
        stacked = torch.stack(opinions)
        joint = stacked.mean(dim=0) if self.info.averaged else majority_vote(stacked)
        return joint.cpu().numpy().astype(float), features[0].cpu().numpy()

    def _lesions(self, image: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
        """Only an image that is called abnormal has any."""
        if probabilities[self.is_abnormal].sum() < 0.5:
            return np.zeros(image.shape[:2], np.uint8)
        if self.masker:
            return self.masker([image])[0].clip(max=1)
        spec = self.classifiers[0].spec
        return lesion_map(image, spec["size"], transform_in(spec) or "gabor")

    def table(self, results: Iterable[Prediction]) -> pd.DataFrame:
        """The columns of `predictions.csv` that come from the model. No picture is kept."""
        kept = [(each.probabilities, each.review, each.measurements) for each in results]
        values = np.reshape([row[0] for row in kept], (-1, len(self.classes)))
        abnormal = self.is_abnormal
        p_abnormal = values[:, abnormal].sum(axis=1).clip(0, 1) if abnormal.any() else np.nan
        columns: dict[str, Any] = {
            "prediction": [self.classes[index] for index in values.argmax(axis=1)],
            "p_abnormal": p_abnormal,
            **{f"p:{name}": values[:, index] for index, name in enumerate(self.classes)},
        }
        if self.info.threshold is not None:
            columns["flagged"] = p_abnormal >= self.info.threshold
        if self.reviewer:
            columns["review"] = [row[1] for row in kept]
        if self.outlines_cells:
            measured = np.array([row[2] for row in kept]).reshape(-1, len(MEASUREMENTS))
            columns |= as_columns(measured, self.info.microns)
        return pd.DataFrame(columns)

    def has_seen(self, queries: np.ndarray) -> np.ndarray:
        return signatures.any_match(queries, self.seen)


def named(table: pd.DataFrame, inputs: Sequence[Input]) -> pd.DataFrame:
    """Put each input's name first and its point, if any, last."""
    table = table.copy()
    table.insert(0, "image", [each.name for each in inputs])
    if inputs and all(each.point for each in inputs):
        table[["x", "y"]] = np.array([each.point for each in inputs])
    return table
