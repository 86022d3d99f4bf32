"""A saved model on raw, labelled files: the per-image tables that every score comes from."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from cervai.console import progress_bar
from cervai.data.table import SampleTable
from cervai.evaluation.classification import Scores, score_predictions
from cervai.evaluation.segmentation import score_mask, score_masks
from cervai.inference.masking import Masker, in_batches
from cervai.inference.model import Model


def prediction_rows(model: Model, table: SampleTable) -> pd.DataFrame:
    """The rows of `predictions.csv`, under the table's index."""
    with progress_bar() as bar:
        results = bar.track(model.run(table.images()), len(table.rows), description="Scoring")
        predicted = model.with_batch_marks(model.table(results))
    rows = table.rows
    parts = [rows[["image", "group", "label"]], predicted.set_axis(rows.index)]
    return pd.concat([*parts, rows[table.identity[1:]]], axis=1)


def mask_rows(masker: Masker, table: SampleTable) -> pd.DataFrame:
    """The rows of `segmentation.csv`, under the table's index."""
    nucleus = masker.regions == len(table.legend or ()) == 2
    guesses = (mask for batch in in_batches(table.images()) for mask in masker(batch))
    truths = (mask for _, mask in table.images_and_masks())
    scores = [score_mask(*pair, nucleus) for pair in zip(truths, guesses, strict=True)]
    rows = table.rows
    parts = [rows[["image"]], pd.DataFrame(scores, index=rows.index)]
    return pd.concat([*parts, rows[["group", *table.identity[1:]]]], axis=1)


def summarise(
    predictions: pd.DataFrame,
    masks: pd.DataFrame | None,
    classes: Sequence[str],
    abnormal: Sequence[str],
    grades: Mapping[str, int],
) -> dict[str, Any]:
    """The scores in `metrics.json`."""
    repeats = predictions.groupby(predictions.get("repeat", np.zeros(len(predictions))))
    return {
        "classes": list(classes),
        "abnormal": list(abnormal),
        "grades": dict(grades),
        "test_samples": len(predictions) // repeats.ngroups,
        "test_groups": predictions["group"].nunique(),
        "review_share": float((predictions["review"].fillna("") != "").mean()),
        **score_predictions(Scores(predictions, classes, abnormal, grades)),
        "accuracy_by_repeat": [float((r["label"] == r["prediction"]).mean()) for _, r in repeats],
        "segmentation": None if masks is None else score_masks(masks),
    }
