"""Fitting a trained chain's calibration, on the rows of its fold."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd

from cervai.config.settings import ClassifierSettings, Settings
from cervai.data.table import SampleTable
from cervai.imaging.morphometry import OF_THE_CROP, OF_THE_MASK, measure
from cervai.inference.calibration import Answers
from cervai.inference.evidence import Evidence
from cervai.inference.model import Model
from cervai.inference.morphometry_head import MorphometryHead
from cervai.pipelines.stages import Segmentation, TrainVal
from cervai.pipelines.variants import VARIANTS

FAMILIAR = 1000  # Training images that abstention learns from.


def _labels(tables: Iterable[SampleTable], classes: list[str]) -> np.ndarray:
    return pd.Index(classes).get_indexer(pd.concat(table.rows["label"] for table in tables))


def crops_follow_cells(variant: str, rows: TrainVal) -> bool:
    """The size of any other image would only tell the camera or the dataset."""
    cells = variant in VARIANTS and rows.train.unit not in ("fields", "photographs")
    return cells and not (rows.train.crop or rows.others)


def _chosen_measurements(model: Model, rows: TrainVal, settings: ClassifierSettings) -> list[str]:
    names = list(OF_THE_MASK) if model.outlines_cells and settings.measurements else []
    sized = settings.crop_size and crops_follow_cells(model.info.variant, rows)
    return [*names, *OF_THE_CROP] if sized else names


def _measured(segmentation: Segmentation | None, tables: Iterable[SampleTable]) -> np.ndarray:
    if segmentation is None:
        return np.stack([measure(image, None) for t in tables for image in t.images()])
    return np.stack([measure(*pair) for t in tables for pair in segmentation.images_and_masks(t)])


def _familiar(model: Model, tables: list[SampleTable]) -> Evidence:
    """Features come from one view of the first network, so the others need not run."""
    info = model.info.model_copy(update={"turns": 1})
    first = replace(model, info=info, classifiers=model.classifiers[:1])
    step = -(-sum(len(table.rows) for table in tables) // FAMILIAR)
    return first.evidence(image for t in tables for image in t.with_rows(t.rows[::step]).images())


def _validation(answers: Answers, labels: np.ndarray, abnormal: np.ndarray) -> dict[str, float]:
    right = answers.probabilities[np.arange(len(labels)), labels]
    rows = {"loss": -np.log(right.clip(1e-12)), "accuracy": answers.decision == labels}
    if abnormal.any():
        rows["binary_accuracy"] = abnormal[answers.decision] == abnormal[labels]
    return {name: float(values.mean()) for name, values in rows.items()}


def calibrated(
    model: Model, rows: TrainVal, segmentation: Segmentation | None, settings: Settings
) -> Model:
    train = [part.train for part in (rows, *rows.others)]
    val = [part.val for part in (rows, *rows.others)]
    labels = _labels(val, rows.classes)
    evidence = model.evidence(image for table in val for image in table.images())
    head = None
    if names := _chosen_measurements(model, rows, settings.classifier):
        measured = _measured(segmentation, train)
        head = MorphometryHead.fit(measured, _labels(train, rows.classes), names)
    calibration = model.calibration.fitted(
        _familiar(model, train), evidence, labels, settings.sensitivity, head
    )
    scores = _validation(calibration.answers(evidence), labels, calibration.abnormal)
    info = model.info.model_copy(update={"validation": model.info.validation | scores})
    return replace(model, info=info, calibration=calibration)
