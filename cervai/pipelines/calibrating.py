"""Fitting a trained chain's calibration, on the rows of its fold."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
import pandas as pd
from sklearn.metrics import f1_score, roc_auc_score

from cervai.data.table import SampleTable
from cervai.evaluation.decision import p_abnormal
from cervai.imaging.morphometry import measure
from cervai.inference.calibration import Answers
from cervai.inference.evidence import Evidence
from cervai.inference.model import Masked, Model
from cervai.inference.morphometry_head import MorphometryHead
from cervai.inference.slide_rule import fit_discount
from cervai.pipelines.stages import Segmentation, TrainVal

FAMILIAR = 1000  # Training images that abstention learns from.


def _labels(tables: Iterable[SampleTable], classes: list[str]) -> np.ndarray:
    return pd.Index(classes).get_indexer(pd.concat(table.rows["label"] for table in tables))


def _cells(tables: Iterable[SampleTable], segmentation: Segmentation | None) -> Iterator[Masked]:
    """With the masks that the classifier's stage has stored."""
    for table in tables:
        if segmentation:
            yield from segmentation.images_and_masks(table)
        else:
            yield from ((image, None) for image in table.images())


def _familiar(
    model: Model, tables: list[SampleTable], segmentation: Segmentation | None
) -> Evidence:
    step = -(-sum(len(table.rows) for table in tables) // FAMILIAR)
    if segmentation:
        return model.brief().evidence(islice(_cells(tables, segmentation), 0, None, step))
    return model.brief().evidence(_cells([t.with_rows(t.rows[::step]) for t in tables], None))


def validation_of(answers: Answers, labels: np.ndarray, abnormal: np.ndarray) -> dict[str, float]:
    right = answers.probabilities[np.arange(len(labels)), labels]
    rows = {"loss": -np.log(right.clip(1e-12)), "accuracy": answers.decision == labels}
    if abnormal.any():
        rows["binary_accuracy"] = abnormal[answers.decision] == abnormal[labels]
    scores = {name: float(values.mean()) for name, values in rows.items()}
    scores["macro_f1"] = float(f1_score(labels, answers.decision, average="macro"))
    if 0 < abnormal[labels].mean() < 1:
        ranked = p_abnormal(answers.probabilities, abnormal)
        scores["auroc"] = float(roc_auc_score(abnormal[labels], ranked))
    return scores


def calibrated(
    model: Model,
    rows: TrainVal,
    sensitivity: float,
    blended: Sequence[str] = (),
    segmentation: Segmentation | None = None,
) -> Model:
    """`blended` names the measurements that join the networks' answer."""
    train = [part.train for part in (rows, *rows.others)]
    val = [part.val for part in (rows, *rows.others)]
    labels, evidence = _labels(val, rows.classes), model.evidence(_cells(val, segmentation))
    head = None
    if blended:
        measured = np.stack([measure(*pair) for pair in _cells(train, segmentation)])
        head = MorphometryHead.fit(measured, _labels(train, rows.classes), blended)
    familiar = _familiar(model, train, segmentation)
    calibration = model.calibration.fitted(familiar, evidence, labels, sensitivity, head)
    answers, abnormal = calibration.answers(evidence), calibration.abnormal
    validation = model.info.validation | validation_of(answers, labels, abnormal)
    info = model.info.model_copy(update={"validation": validation})
    fitted = replace(model, info=info, calibration=calibration)
    return with_slide_rule(fitted, evidence.take(~abnormal[labels]))


def with_slide_rule(model: Model, normal: Evidence) -> Model:
    """The rule rests on the answers to `normal` cells, so it is fitted whenever those change."""
    if not model.finder:
        return model
    calibration = model.calibration
    scores = p_abnormal(calibration.scaling.probabilities(normal), calibration.abnormal)
    return replace(model, info=model.info.model_copy(update={"discount": fit_discount(scores)}))
