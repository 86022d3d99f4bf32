"""A trained chain: segment, render the classifier's view, classify, calibrate."""

import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from cervai import cpu
from cervai.console import say
from cervai.data.inputs import Input, find_inputs, inputs_from
from cervai.data.left_out import LeftOut
from cervai.errors import InputError
from cervai.evaluation.decision import ABNORMAL_FROM, p_abnormal
from cervai.imaging.appearance import appearance, is_flat
from cervai.imaging.morphometry import MEASUREMENTS, as_columns, measure
from cervai.imaging.views import render
from cervai.inference.abstention import SHIFTED, UNLIKE
from cervai.inference.calibration import Calibration
from cervai.inference.ensemble import CloseUp, classify
from cervai.inference.evidence import Evidence
from cervai.inference.finding import Finder
from cervai.inference.masking import Masker, in_batches
from cervai.inference.model_info import ModelInfo
from cervai.inference.optics import Optics
from cervai.inference.outlining import Outliner
from cervai.inference.samples import SampleReader
from cervai.inference.slide_model import SlideGrader

ImageLike = str | os.PathLike[str] | np.ndarray | Image.Image
Images = ImageLike | Iterable[ImageLike]
Masked = tuple[np.ndarray, np.ndarray | None]
_AHEAD = 2  # Batches for each lane, which keeps them busy and memory flat.
_NONE = np.empty(0)  # In place of a picture, which a table must not keep in memory.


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


@dataclass(frozen=True, repr=False)
class Model:
    """A trained model, as `cervai.load` and `Run.model` give it."""

    # `masker` outlines cropped cells, and `outliner` those that the finder finds in a field.
    # `info` has the classes of cells, if it grades any, and a `slide_grader` has those of slides.
    info: ModelInfo
    classifiers: Sequence[Any]
    calibration: Calibration
    masker: Masker | None = None
    finder: Finder | None = None
    folder: Path = Path()
    """The folder that it was loaded from."""
    outliner: Outliner | None = None
    slide_grader: SlideGrader | None = None
    close_up: CloseUp | None = None
    outline_all: bool = False  # On a slide too, where plainly normal cells are passed over.

    def __repr__(self) -> str:
        return f"Model({self.info.variant}, classes={self.classes})"

    @property
    def classes(self) -> list[str]:
        """The names of the classes, in the order of the probabilities."""
        return self.info.classes

    @property
    def segmenter(self) -> Masker | None:
        """A model has at most one, whatever it serves."""
        return self.outliner.masker if self.outliner else self.masker

    @property
    def exported(self) -> bool:
        part = self.masker or self.finder
        first = self.classifiers[0] if self.classifiers else part and part.network
        first = self.slide_grader.encoder.network if self.slide_grader else first
        return getattr(first, "exported", False)

    def predict(self, images: Images, microns: float | None = None) -> pd.DataFrame:
        """Classify images, and return the rows of `predictions.csv`. Nothing is written.

        An unreadable image gives a warning, and a row without a prediction.

        Args:
            images: A file, a folder or a table of files. Or RGB arrays, Pillow images or paths,
                singly or in a list.
            microns: The images' microns per pixel, in place of those that they state.
        """
        with self._reading(images, microns) as (model, reader):
            table = model.tabulate(model.run(sample.pixels for sample in reader), reader)
        unread = pd.RangeIndex(len(reader.inputs)).difference(reader.places)
        return (
            pd.concat([table, reader.named(unread)]).sort_index(kind="stable")
            if len(unread)
            else table
        )

    def embed(self, images: Images, microns: float | None = None) -> np.ndarray:
        """Return the classifier's pooled features, with a row for each image.

        The arguments are those of `predict`. An unreadable image gives a warning, and a row of NaN.
        """
        if not self.classifiers:
            raise InputError("This model has no classifier, and so no embeddings.")
        with self._reading(images, microns) as (model, reader):
            found = [each.features for each in model.brief().run(s.pixels for s in reader)]
        rows = np.full((len(reader.inputs), len(found[0]) if found else 0), np.nan, np.float32)
        rows[reader.places] = found
        return rows

    @contextmanager
    def _reading(
        self, images: Images, microns: float | None
    ) -> Iterator[tuple["Model", SampleReader]]:
        left_out: list[LeftOut] = []
        if isinstance(images, str | os.PathLike):
            inputs, left_out = find_inputs(Path(images), self.info.crop)
        elif isinstance(images, Image.Image) or getattr(images, "ndim", 4) in (2, 3):
            inputs = inputs_from([images])
        else:
            inputs = inputs_from(images)
        reader = self.reader(inputs, microns)
        yield self.suited_to(inputs), reader
        for failure in (*left_out, *reader.failures):
            warnings.warn(str(failure), stacklevel=4)

    def reader(self, inputs: Sequence[Input], microns: float | None) -> SampleReader:
        info = self.info
        return SampleReader(inputs, info.crop, Optics(microns, info.microns), info.levelled)

    def tabulate(self, results: Iterable[Prediction], reader: SampleReader) -> pd.DataFrame:
        """The rows of `predictions.csv`, under their inputs' places."""
        table = self.table(results).set_axis(reader.places)
        named = reader.named(reader.places)
        parts = [named["image"], self.with_batch_marks(table, named["image"]), named.iloc[:, 1:]]
        return pd.concat(parts, axis=1)

    def brief(self) -> "Model":
        """Enough for features, which come from one view of the first network."""
        info = self.info.model_copy(update={"turns": 1})
        return Model(info, self.classifiers[:1], self.calibration, self.masker)

    def trained_at(self, microns: float | None) -> "Model":
        """With the microns a pixel of its training images, if the user gives them."""
        own = microns / self.info.prescale if microns else self.info.microns
        info = self.info.model_copy(update={"microns": own})
        return replace(self, info=info)

    def suited_to(self, inputs: Sequence[Input]) -> "Model":
        if not any(each.point for each in inputs):
            return self
        if self.finder and not self.finder.grades_squares:
            raise InputError(
                "This model grades the segments that its thresholds cut out, not squares around "
                "points. Use `cervai screen`."
            )
        return self.for_squares()

    def for_squares(self) -> "Model":
        """Without a blend that would take the side of a square around a point for the cell's."""
        if not self.calibration.scaling.reads_crop_size:
            return self
        say("Squares around points do not show a cell's size, so no measurements are blended in.")
        return replace(self, calibration=self.calibration.without_blend())

    def evidence(self, cells: Iterable[Masked]) -> Evidence:
        """For images that come with this model's own masks."""
        batches = in_batches(cells, lambda cell: cell[0].nbytes)
        examined = cpu.side_by_side(self._examine, batches, _AHEAD)
        return Evidence.joined(evidence for evidence, _ in examined)

    def run(self, images: Iterable[np.ndarray]) -> Iterator[Prediction]:
        """Stream predictions for 8-bit RGB images, in their order. It reads a few batches ahead."""
        for results in cpu.side_by_side(self.predict_batch, in_batches(images), _AHEAD):
            yield from results

    def predict_batch(self, images: list[np.ndarray]) -> list[Prediction]:
        masks: Sequence[Any] = self.masker(images) if self.masker else [None] * len(images)
        evidence, views = self._examine(list(zip(images, masks, strict=True)))
        answers = self.calibration.answers(evidence)
        parts = (*answers, views, masks, evidence.features, evidence.measurements)
        return [Prediction(*row) for row in zip(*parts, strict=True)]

    def _examine(self, cells: list[Masked]) -> tuple[Evidence, list[np.ndarray]]:
        """With each image's view."""
        views = [render(self.info.view, image, mask) for image, mask in cells]
        needed = 2 if self.close_up else 1  # The mask's value for the nucleus, or for the cell.
        empty = [
            is_flat(image) or (mask is not None and mask.max() < needed) for image, mask in cells
        ]
        closer = np.full((len(cells), len(self.classes)), np.nan)
        if self.close_up:
            closer, _ = classify(self.close_up.classifiers, self.close_up.views(cells), self.info)
        evidence = Evidence(
            *classify(self.classifiers, views, self.info),
            measurements=np.stack([measure(image, mask) for image, mask in cells]),
            appearance=np.stack([appearance(image) for image, _ in cells]),
            empty=np.array(empty),
            close_up=closer,
        )
        return evidence, views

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
        if self.masker:
            measured = np.reshape([each.measurements for each in kept], (-1, len(MEASUREMENTS)))
            columns |= as_columns(measured, self.info.microns)
        return pd.DataFrame(columns)

    def with_batch_marks(self, table: pd.DataFrame, names: Iterable[str] = ()) -> pd.DataFrame:
        """Mark every row of a batch that has shifted. `names` are the rows' files."""
        shifted = self.calibration.shifted(table["unusual"].to_numpy(bool), names)
        review = table["review"].mask(shifted & (table["review"] != UNLIKE), SHIFTED)
        return table.assign(review=review).drop(columns="unusual")
