"""What is fitted after the networks: the blend, the temperature, the threshold and the reviewer."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

from cervai.data.table import SampleTable
from cervai.evaluation import calibration
from cervai.imaging.morphometry import measure
from cervai.inference.measurer import Measurer
from cervai.inference.model import Model
from cervai.inference.review import Reviewer, margins
from cervai.pipeline.stages import Learning, Segmentation

FAMILIAR = 1000  # Training images that the reviewer learns from.


def _labels(tables: Iterable[SampleTable], classes: list[str]) -> np.ndarray:
    return pd.Index(classes).get_indexer(pd.concat(table.rows["label"] for table in tables))


def fit_measurer(measurements: np.ndarray, labels: np.ndarray) -> Measurer:
    columns = pd.DataFrame(measurements)
    scale = columns.std().fillna(0).clip(lower=1e-3)
    blank = Measurer(mean=list(columns.mean().fillna(0)), scale=list(scale), weights=[], bias=[])
    fitted = LogisticRegression(max_iter=1000).fit(blank.standardise(measurements), labels)
    weights, bias = fitted.coef_, fitted.intercept_
    if len(weights) == 1:  # With two classes, scikit-learn gives only the second's log-odds.
        weights, bias = np.vstack([0 * weights, weights]), np.array([0, bias[0]])
    return blank.model_copy(update={"weights": weights.tolist(), "bias": bias.tolist()})


def _measured(segmentation: Segmentation, tables: Iterable[SampleTable]) -> np.ndarray:
    return np.stack([measure(*pair) for t in tables for pair in segmentation.images_and_masks(t)])


def _familiar(model: Model, tables: list[SampleTable]) -> np.ndarray:
    """Features come from one view of the first network, so the others need not run."""
    brief = {"turns": 1, "lesions": None}
    masker = None if model.info.lesions else model.masker
    first = Model(model.info.model_copy(update=brief), model.classifiers[:1], masker, model.seen)
    step = -(-sum(len(table.rows) for table in tables) // FAMILIAR)
    images = (image for t in tables for image in t.with_rows(t.rows[::step]).images())
    return np.stack([result.features for result in first.run(images)])


def finished(
    model: Model, rows: Learning, segmentation: Segmentation | None, sensitivity: float
) -> Model:
    train, val = (
        [getattr(part, role) for part in (rows, *rows.others)] for role in ("train", "val")
    )
    labels = _labels(val, rows.classes)
    results = model.run(image for table in val for image in table.images())
    probabilities, features = map(
        np.stack, zip(*((r.probabilities, r.features) for r in results), strict=True)
    )
    measurer = None
    if segmentation:
        measurer = fit_measurer(_measured(segmentation, train), _labels(train, rows.classes))
        opinion = measurer.probabilities(_measured(segmentation, val))
        share = calibration.fit_share(probabilities, opinion, labels)
        measurer = measurer.model_copy(update={"share": share})
        probabilities = calibration.blend(probabilities, opinion, share)
    temperature = calibration.fit_temperature(probabilities, labels)
    probabilities = calibration.apply_temperature(probabilities, temperature)
    abnormal = model.is_abnormal
    p_abnormal = probabilities[:, abnormal].sum(axis=1)
    threshold = calibration.fit_threshold(p_abnormal, abnormal[labels], sensitivity)
    validation = {
        "loss": -np.log(probabilities[np.arange(len(labels)), labels].clip(1e-12)).mean(),
        "accuracy": (probabilities.argmax(axis=1) == labels).mean(),
        **(
            {"binary_accuracy": ((p_abnormal >= 0.5) == abnormal[labels]).mean()}
            if abnormal.any()
            else {}
        ),
    }
    fitted = {
        "measurer": measurer,
        "temperature": temperature,
        "threshold": threshold,
        "sensitivity": None if threshold is None else sensitivity,
        "validation": model.info.validation
        | {name: float(value) for name, value in validation.items()},
    }
    reviewer = Reviewer.fit(_familiar(model, train), features, margins(probabilities, abnormal))
    return replace(model, info=model.info.model_copy(update=fitted), reviewer=reviewer)
