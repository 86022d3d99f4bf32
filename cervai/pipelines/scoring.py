"""A saved model on raw, labelled files: the per-image tables that every score comes from."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from cervai.console import progress_bar
from cervai.data.table import SampleTable
from cervai.evaluation.classification import Scores, score_predictions
from cervai.evaluation.segmentation import score_mask
from cervai.inference.masking import Masker, in_batches
from cervai.inference.model import Model, Prediction

NO_CLASSES: dict[str, list[str]] = {"classes": [], "abnormal": []}  # Of a model that grades none.


def prediction_rows(
    model: Model, table: SampleTable, results: Iterable[Prediction]
) -> pd.DataFrame:
    """The rows of `predictions.csv`, under the table's index and in its classes."""
    with progress_bar() as bar:
        predicted = model.table(bar.track(results, len(table.rows), description="Scoring"))
    rows, predicted = table.rows, model.with_batch_marks(predicted).set_axis(table.rows.index)
    parts = [rows[["image", "group", "label"]], predicted, rows[table.identity[1:]]]
    if table.classes != model.classes and model.classes:
        parts[1:2] = [as_binary(predicted, model.info.abnormal)]
        parts.append(predicted["prediction"].rename("model_prediction"))
    return pd.concat(parts, axis=1)


def as_binary(predicted: pd.DataFrame, abnormal: list[str]) -> pd.DataFrame:
    sick = predicted["p_abnormal"]
    called = np.where(predicted["prediction"].isin(abnormal), "abnormal", "normal")
    columns = {"prediction": called, "p_abnormal": sick, "p:normal": 1 - sick, "p:abnormal": sick}
    return pd.DataFrame(columns).join(predicted[["flagged", "review"]])


class MaskScores:
    """Scores a table's predicted masks as they come, so that none is kept or made twice."""

    def __init__(self, masker: Masker, table: SampleTable) -> None:
        self.table, self.scores = table, list[dict[str, float]]()
        self._nucleus = masker.regions == len(table.legend or ()) == 2
        self._truths = (mask for _, mask in table.images_and_masks())

    def add(self, guess: Any) -> None:
        self.scores.append(score_mask(next(self._truths), guess, self._nucleus))

    def following(self, results: Iterable[Prediction]) -> Iterator[Prediction]:
        for result in results:
            self.add(result.mask)
            yield result

    def rows(self) -> pd.DataFrame:
        """Those of `segmentation.csv`, under the table's index."""
        rows = self.table.rows
        parts = [rows[["image"]], pd.DataFrame(self.scores, index=rows.index)]
        return pd.concat([*parts, rows[["group", *self.table.identity[1:]]]], axis=1)


def mask_rows(masker: Masker, table: SampleTable) -> pd.DataFrame:
    scores = MaskScores(masker, table)
    for batch in in_batches(table.images()):
        for mask in masker(batch):
            scores.add(mask)
    return scores.rows()


def counts_of(rows: pd.DataFrame) -> dict[str, int]:
    repeats = rows["repeat"].nunique() if "repeat" in rows else 1
    return {"test_samples": len(rows) // repeats, "test_groups": rows["group"].nunique()}


def classification_scores(predictions: pd.DataFrame, table: SampleTable) -> dict[str, Any]:
    classes, abnormal = table.classes, list(table.abnormal or ())
    repeats = predictions.groupby(predictions.get("repeat", np.zeros(len(predictions))))
    return {
        "classes": classes,
        "abnormal": abnormal,
        "grades": dict(table.grades),
        **counts_of(predictions),
        "review_share": float((predictions["review"] != "").mean()),
        **score_predictions(Scores(predictions, classes, abnormal, table.grades)),
        "accuracy_by_repeat": [float((r["label"] == r["prediction"]).mean()) for _, r in repeats],
    }
