"""A trained chain: segment, render the classifier's view, classify, calibrate."""

import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image
from pydantic import BaseModel, Field

from cervai import hardware
from cervai.errors import InputError
from cervai.evaluation.calibration import apply_temperature, blend
from cervai.imaging import signatures
from cervai.imaging.morphometry import measure
from cervai.imaging.views import View, render
from cervai.inference.inputs import Input, find_inputs, inputs_from, readable
from cervai.inference.masking import Masker, in_batches, network_input
from cervai.inference.measurer import Measurer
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


@dataclass(frozen=True)
class Prediction:
    probabilities: np.ndarray
    view: np.ndarray
    mask: np.ndarray | None


@dataclass(frozen=True)
class Model:
    """`seen` holds the signatures of the images that any stage trained or validated on."""

    info: ModelInfo
    classifiers: Sequence[Classifier]
    masker: Masker | None
    seen: np.ndarray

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
            inputs = find_inputs(Path(images), self.info.crop)
        elif isinstance(images, Image.Image) or (
            isinstance(images, np.ndarray) and images.ndim < 4
        ):
            inputs = inputs_from([images])
        else:
            inputs = inputs_from(images)
        failures: dict[int, InputError] = {}
        results = self.run(readable(inputs, self.info.crop, failures))
        table = self.table([result.probabilities for result in results])
        for index, error in failures.items():
            warnings.warn(f"{inputs[index].name}: {error}", stacklevel=2)
        table.index = pd.RangeIndex(len(inputs)).difference(list(failures))
        return named(table.reindex(range(len(inputs))), inputs)

    def run(self, images: Iterable[np.ndarray]) -> Iterator[Prediction]:
        """Stream predictions for 8-bit RGB images."""
        for batch in in_batches(images):
            masks: Sequence[Any] = self.masker(batch) if self.masker else [None] * len(batch)
            views = [render(self.info.view, *pair) for pair in zip(batch, masks, strict=True)]
            probabilities = self._classify(views)
            if measurer := self.info.measurer:
                measured = measurer.probabilities(np.stack(list(map(measure, batch, masks))))
                probabilities = blend(probabilities, measured, measurer.share)
            calibrated = apply_temperature(probabilities, self.info.temperature)
            yield from map(Prediction, calibrated, views, masks)

    @hardware.predicting()
    def _classify(self, views: Sequence[np.ndarray]) -> np.ndarray:
        opinions = []
        for member in self.classifiers:
            inputs = network_input(views, member.spec["size"], member)
            turned = [
                member(inputs.rot90(k, (2, 3))).softmax(dim=1) for k in range(self.info.turns)
            ]
            opinions.append(torch.stack(turned).mean(dim=0))
        return majority_vote(torch.stack(opinions)).cpu().numpy().astype(float)

    def table(self, probabilities: Sequence[np.ndarray] | np.ndarray) -> pd.DataFrame:
        """The columns of `predictions.csv` that come from the model."""
        values = np.reshape(probabilities, (-1, len(self.classes)))
        abnormal = np.isin(self.classes, self.info.abnormal)
        p_abnormal = values[:, abnormal].sum(axis=1).clip(0, 1) if abnormal.any() else np.nan
        columns: dict[str, Any] = {
            "prediction": [self.classes[index] for index in values.argmax(axis=1)],
            "p_abnormal": p_abnormal,
            **{f"p:{name}": values[:, index] for index, name in enumerate(self.classes)},
        }
        if self.info.threshold is not None:
            columns["flagged"] = p_abnormal >= self.info.threshold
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
