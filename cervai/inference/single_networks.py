"""Models without a classifier: a segmenter, a cell finder, an outliner, or a grader of slides."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from cervai.errors import InputError
from cervai.imaging.morphometry import MEASUREMENTS, as_columns, measure
from cervai.imaging.slides import scan_of
from cervai.inference.finding import find_all
from cervai.inference.model import Model, Prediction
from cervai.inference.samples import SampleReader

_NONE = np.empty(0)


def _ungraded(image: np.ndarray, mask: np.ndarray | None, values: np.ndarray) -> Prediction:
    return Prediction(_NONE, 0, "", False, image, mask, _NONE, values)


class MaskModel(Model):
    """Gives masks and their measurements."""

    def predict_batch(self, images: list[np.ndarray]) -> list[Prediction]:
        assert self.masker
        pairs = zip(images, self.masker(images), strict=True)
        return [_ungraded(image, mask, measure(image, mask)) for image, mask in pairs]

    def tabulate(self, results: Iterable[Prediction], reader: SampleReader) -> pd.DataFrame:
        measured = np.reshape([each.measurements for each in results], (-1, len(MEASUREMENTS)))
        columns: Any = as_columns(measured, self.info.microns)
        return reader.named(reader.places).assign(**columns)


class FinderModel(Model):
    """Gives a row for each cell that it finds."""

    def run(self, images: Iterable[np.ndarray]) -> Iterator[Prediction]:
        assert self.finder
        for image in images:
            cells = [(c.x, c.y, c.confidence) for c in find_all(self.finder, scan_of(image))]
            yield _ungraded(image, None, np.reshape(cells, (-1, 3)))

    def tabulate(self, results: Iterable[Prediction], reader: SampleReader) -> pd.DataFrame:
        found = [each.measurements for each in results]
        counts = list(map(len, found))
        x, y, confidence = np.vstack([np.empty((0, 3)), *found]).T
        x, y = (np.array([x, y]) / np.repeat(reader.scales, counts)).astype(int)
        named = reader.named(np.repeat(reader.places, counts).astype(int))
        return named[["image"]].assign(x=x, y=y, p_cell=confidence)


class OutlineModel(Model):
    """Finds the cells of fields and outlines them. It grades nothing."""

    def run(self, images: Iterable[np.ndarray]) -> Iterator[Prediction]:
        raise InputError("This model outlines the cells of whole fields. Use `cervai screen`.")


class TileModel(Model):
    """Grades slides from their tiles, and knows nothing of single cells."""

    def run(self, images: Iterable[np.ndarray]) -> Iterator[Prediction]:
        raise InputError("This model grades whole slides and their fields. Use `cervai screen`.")
