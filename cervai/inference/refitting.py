"""A model's calibration, fitted again to a new laboratory's labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from cervai.evaluation.calibration import fit_threshold
from cervai.evaluation.decision import ABNORMAL_FROM, p_abnormal
from cervai.imaging.morphometry import MEASUREMENTS, OF_THE_CROP
from cervai.inference.abstention import Abstention, margins
from cervai.inference.calibration import Calibration, Scaling
from cervai.inference.correction import Correction, Inputs, LinearHead, by_side, logs_of
from cervai.inference.evidence import Evidence
from cervai.inference.regression import fit_head

FOLDS = 5
FREEDOMS = (1.0, 2.0, 4.0)
MEASUREMENT_EMPHASIS = 5.0
FEWEST_OF_A_CLASS = 3
FULL_WEIGHT_FROM = 20  # Labels of a class. Or a handful would claim an equal part of their side.
UNKNOWN = -1


@dataclass(frozen=True)
class Lessons:
    """A row for each labelled cell. Its class is `UNKNOWN` if only `sick` or not was said.

    `fresh` are the cells that the model has not learned from already.
    """

    evidence: Evidence
    classes: np.ndarray
    sick: np.ndarray
    groups: np.ndarray
    fresh: np.ndarray


def folds_of(groups: np.ndarray) -> np.ndarray:
    """By group if there are enough, and else by row."""
    codes, names = pd.factorize(groups)
    return (codes if len(names) >= FOLDS else np.arange(len(codes))) % FOLDS


def refitted(
    calibration: Calibration,
    lessons: Lessons,
    usual: Evidence,
    usual_groups: np.ndarray,
    sensitivity: float,
    columns: Sequence[str] = (),
) -> Calibration:
    """`usual` are cells as the laboratory has them, labelled or not, which become familiar.

    `columns` names the measurements that may join the features.
    """
    abnormal = calibration.abnormal
    scaling = corrected(calibration.scaling, abnormal, lessons, sensitivity, columns)
    alone = None
    if scaling.reads_crop_size:
        start = calibration.scaling
        start = calibration.without_blend().scaling if start.reads_crop_size else start
        sizeless = [name for name in columns if name not in OF_THE_CROP]
        alone = corrected(start, abnormal, lessons, sensitivity, sizeless)
    held = folds_of(usual_groups) < 2
    train, val = usual.take(~held), usual.take(held)
    abstention = Abstention.fit(train, val, margins(scaling.probabilities(usual), abnormal))
    return Calibration(abnormal, scaling, abstention, alone)


def corrected(
    scaling: Scaling,
    abnormal: np.ndarray,
    lessons: Lessons,
    sensitivity: float,
    columns: Sequence[str] = (),
) -> Scaling:
    """With one more correction, and a threshold from answers that did not see their own label."""
    earlier, folds = scaling.probabilities(lessons.evidence), folds_of(lessons.groups)
    inputs = _inputs(lessons.evidence, columns)
    values = inputs.of(lessons.evidence)
    emphasis = np.ones(values.shape[1])
    emphasis[lessons.evidence.features.shape[1] :] = MEASUREMENT_EMPHASIS

    within = []
    counts = np.bincount(lessons.classes[lessons.classes != UNKNOWN], minlength=len(abnormal))
    for side in (~abnormal, abnormal):
        if len(classes := np.flatnonzero(side & (counts >= FEWEST_OF_A_CLASS))) > 1:
            rows = np.isin(lessons.classes, classes)
            labels = np.searchsorted(classes, lessons.classes[rows])
            shares = np.exp(logs_of(earlier[rows][:, classes]))
            shares /= shares.sum(axis=1, keepdims=True)
            head, _ = _validated(
                values[rows], shares, labels, folds[rows], emphasis, FULL_WEIGHT_FROM
            )
            within.append((classes.tolist(), head))
    known = {"abnormal": abnormal.tolist(), "inputs": inputs, "within": within}
    if abnormal.any():
        sides, labels = by_side(earlier, abnormal), lessons.sick.astype(int)
        known["side"], unseen = _validated(values, sides, labels, folds, emphasis)
        known |= _guards(earlier, abnormal, lessons)
        fresh = lessons.fresh | ((lessons.fresh & lessons.sick).sum() < FEWEST_OF_A_CLASS)
        threshold = fit_threshold(unseen[fresh, 1], lessons.sick[fresh], sensitivity)
        known["threshold_cells"] = int(lessons.sick[fresh].sum())
        known["shown"] = np.flatnonzero(abnormal & (counts >= FEWEST_OF_A_CLASS)).tolist()
        scaling = scaling.model_copy(update={"threshold": threshold, "sensitivity": sensitivity})
    corrections = [*scaling.corrections, Correction.model_validate(known)]
    return scaling.model_copy(update={"corrections": corrections})


def _inputs(evidence: Evidence, columns: Sequence[str]) -> Inputs:
    measured = pd.DataFrame(evidence.measurements, columns=MEASUREMENTS)[list(columns)]
    measured = measured.loc[:, measured.nunique() > 1]
    bounds = zip(measured.quantile(0.01), measured.quantile(0.99), strict=True)
    return Inputs(columns=list(measured), bounds=list(bounds))


def _validated(
    values: np.ndarray,
    earlier: np.ndarray,
    labels: np.ndarray,
    folds: np.ndarray,
    emphasis: np.ndarray,
    full_from: int = 1,
) -> tuple[LinearHead, np.ndarray]:
    """The head whose freedom cross-validates best, and its answers to the rows held out."""
    if len(set(folds)) < 2:
        folds = np.arange(len(folds)) % FOLDS

    fit = partial(fit_head, emphasis=emphasis, full_from=full_from)

    def held_out(freedom: float) -> np.ndarray:
        answers = np.empty_like(earlier)
        for held in (folds == fold for fold in np.unique(folds)):
            head = fit(values[~held], earlier[~held], labels[~held], freedom)
            answers[held] = head.probabilities(values[held], earlier[held])
        return answers

    answers = {freedom: held_out(freedom) for freedom in FREEDOMS}
    rows, counts = np.arange(len(labels)), np.bincount(labels).clip(min=full_from)[labels]
    best = max(answers, key=lambda freedom: logs_of(answers[freedom][rows, labels]) @ (1 / counts))
    return fit(values, earlier, labels, best), answers[best]


def _guards(earlier: np.ndarray, abnormal: np.ndarray, lessons: Lessons) -> dict[str, object]:
    """A cell that is only known to be abnormal stands for the class that the model gives it."""
    likeliest = np.where(abnormal, earlier, -1).argmax(axis=1)
    shown = np.where(lessons.classes == UNKNOWN, likeliest, lessons.classes)[lessons.sick]
    lacking = abnormal & (np.bincount(shown, minlength=len(abnormal)) < FEWEST_OF_A_CLASS)
    # Not the very surest, since one label may be a slip.
    mistaken = np.sort(p_abnormal(earlier[~lessons.sick], abnormal))[-FEWEST_OF_A_CLASS]
    return {
        "kept": np.flatnonzero(lacking).tolist(),
        "surest_overturned": max(ABNORMAL_FROM, float(mistaken)),
    }
