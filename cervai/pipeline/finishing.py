"""What is fitted after the networks: the blend, the temperature, the threshold and the reviewer."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

from cervai.data.table import SampleTable
from cervai.evaluation import calibration
from cervai.imaging.morphometry import MEASUREMENTS, OF_THE_CROP, OF_THE_MASK, measure
from cervai.inference.measurer import Measurer
from cervai.inference.model import Model
from cervai.inference.review import Reviewer, margins
from cervai.pipeline.settings import ClassifierSettings, Settings
from cervai.pipeline.stages import Learning, Segmentation
from cervai.pipeline.variants import VARIANTS

FAMILIAR = 1000  # Training images that the reviewer learns from.


def _labels(tables: Iterable[SampleTable], classes: list[str]) -> np.ndarray:
    return pd.Index(classes).get_indexer(pd.concat(table.rows["label"] for table in tables))


def fit_measurer(measurements: np.ndarray, labels: np.ndarray, names: Sequence[str]) -> Measurer:
    own = pd.DataFrame(measurements, columns=MEASUREMENTS)[list(names)]
    mean, scale = own.mean().fillna(0), own.std().fillna(0).clip(lower=1e-3)
    blank = Measurer(columns=list(names), mean=list(mean), scale=list(scale), weights=[], bias=[])
    fitted = LogisticRegression(max_iter=1000).fit(blank.standardise(measurements), labels)
    weights, bias = fitted.coef_, fitted.intercept_
    if len(weights) == 1:  # With two classes, scikit-learn gives only the second's log-odds.
        weights, bias = np.vstack([0 * weights, weights]), np.array([0, bias[0]])
    return blank.model_copy(update={"weights": weights.tolist(), "bias": bias.tolist()})


def _chosen_measurements(model: Model, rows: Learning, settings: ClassifierSettings) -> list[str]:
    names = list(OF_THE_MASK) if model.outlines_cells and settings.measurements else []
    # The size of anything but a crop that follows its cell would only tell the camera or dataset.
    cells = model.info.variant in VARIANTS and rows.train.unit not in ("fields", "photographs")
    follows_cell = cells and not (rows.train.crop or rows.others)
    return [*names, *OF_THE_CROP] if settings.crop_size and follows_cell else names


def _measured(segmentation: Segmentation | None, tables: Iterable[SampleTable]) -> np.ndarray:
    if segmentation is None:
        return np.stack([measure(image, None) for t in tables for image in t.images()])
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
    model: Model, rows: Learning, segmentation: Segmentation | None, settings: Settings
) -> Model:
    train, val = (
        [getattr(part, role) for part in (rows, *rows.others)] for role in ("train", "val")
    )
    labels = _labels(val, rows.classes)
    results = model.run(image for table in val for image in table.images())
    kept = ((r.probabilities, r.features, r.measurements) for r in results)
    probabilities, features, measurements = map(np.stack, zip(*kept, strict=True))
    measurer, sensitivity = None, settings.sensitivity
    if names := _chosen_measurements(model, rows, settings.classifier):
        measurer = fit_measurer(_measured(segmentation, train), _labels(train, rows.classes), names)
        opinion = measurer.probabilities(measurements)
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
