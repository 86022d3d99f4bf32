"""Every classification score, from a table of predictions."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from cervai.evaluation.intervals import RESAMPLES, estimate, ratio, weighted_mean

CALIBRATION_BINS = 10
PER_CLASS = ("precision", "recall", "f1")


def _indicator(codes: np.ndarray, count: int, values: np.ndarray | None = None) -> sparse.csr_array:
    """Multiplying row weights by this sums them, or `values` times them, for each code."""
    data = np.ones(len(codes)) if values is None else values.astype(float)
    return sparse.csr_array((data, (np.arange(len(codes)), codes)), shape=(len(codes), count))


def confidence_bins(confidence: np.ndarray) -> np.ndarray:
    return np.minimum(confidence * CALIBRATION_BINS, CALIBRATION_BINS - 1).astype(int)


class Scores:
    """The statistics of one table: `label`, `prediction`, `p:<class>`, `p_abnormal`, `flagged`."""

    def __init__(
        self,
        table: pd.DataFrame,
        classes: Sequence[str],
        abnormal: Sequence[str] = (),
        grades: Mapping[str, int] | None = None,
    ) -> None:
        self.table, self.classes, self.grades = table, list(classes), grades
        self.truth = pd.Index(classes).get_indexer(table["label"])
        self.guess = pd.Index(classes).get_indexer(table["prediction"])
        self.correct = self.truth == self.guess
        probabilities = table[[f"p:{name}" for name in classes]].to_numpy(float)
        self.confidence = probabilities[np.arange(len(table)), self.guess]
        self.sick = table["label"].isin(abnormal).to_numpy()
        self.called = table["prediction"].isin(abnormal).to_numpy()
        self.p_abnormal = table["p_abnormal"].to_numpy(float) if abnormal else None
        self._pairs = _indicator(self.truth * len(classes) + self.guess, len(classes) ** 2)
        bins = confidence_bins(self.confidence)
        self._gaps = _indicator(bins, CALIBRATION_BINS, self.confidence - self.correct)
        self.shares = self._shares()
        self._share_columns = np.column_stack(list(self.shares.values()))

    def _shares(self) -> dict[str, np.ndarray]:
        """Metrics that are a mean over some rows; NaN marks the other rows."""
        shares = {"accuracy": self.correct.astype(float)}
        for index, name in enumerate(self.classes):
            shares[f"precision:{name}"] = np.where(self.guess == index, self.correct, np.nan)
            shares[f"recall:{name}"] = np.where(self.truth == index, self.correct, np.nan)
        if self.p_abnormal is None:
            return shares
        decisions = {"": self.called}
        if "flagged" in self.table and self.table["flagged"].notna().all():
            decisions["flagged_"] = self.table["flagged"].to_numpy(bool)
        shares["binary_accuracy"] = (decisions[""] == self.sick).astype(float)
        for prefix, called in decisions.items():
            among = {
                "sensitivity": self.sick,
                "specificity": ~self.sick,
                "ppv": called,
                "npv": ~called,
            }
            for name, rows in among.items():
                shares[prefix + name] = np.where(rows, called == self.sick, np.nan)
        return shares

    def confusion(self, weights: np.ndarray) -> np.ndarray:
        return (weights @ self._pairs).reshape(-1, len(self.classes), len(self.classes))

    def __call__(self, weights: np.ndarray) -> dict[str, np.ndarray]:
        found = dict(zip(self.shares, weighted_mean(weights, self._share_columns).T, strict=True))
        confusion = self.confusion(weights)
        hits = confusion.diagonal(axis1=1, axis2=2)
        actual, called = confusion.sum(axis=2), confusion.sum(axis=1)
        f1 = ratio(2 * hits, actual + called)
        found |= {f"f1:{name}": f1[:, index] for index, name in enumerate(self.classes)}
        occurring = actual + called > 0
        found["balanced_accuracy"] = _macro(ratio(hits, actual), actual > 0)
        found["macro_precision"] = _macro(ratio(hits, called), occurring)
        found["macro_recall"] = found["balanced_accuracy"]
        found["macro_f1"] = _macro(f1, occurring)
        found["calibration_error"] = np.abs(weights @ self._gaps).sum(axis=1) / weights.sum(axis=1)
        if self.grades:
            ranks = np.unique([self.grades[name] for name in self.classes], return_inverse=True)[1]
            penalty = np.subtract.outer(ranks, ranks) ** 2
            chance = np.einsum("bi,ij,bj->b", actual, penalty, called) / weights.sum(axis=1)
            found["weighted_kappa"] = 1 - ratio((confusion * penalty).sum(axis=(1, 2)), chance)
        if self.p_abnormal is not None:
            found["auroc"] = auroc(weights, self.sick, self.p_abnormal)
        return found

    def support(self) -> dict[str, int]:
        groups = self.table["group"]
        support = {name: groups[~np.isnan(v)].nunique() for name, v in self.shares.items()}
        for name in self.classes:
            support[f"f1:{name}"] = max(support[f"recall:{name}"], support[f"precision:{name}"])
        if self.p_abnormal is not None:
            support["auroc"] = min(support["sensitivity"], support["specificity"])
        return support


def _macro(values: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """Undefined if any counted class is."""
    return np.where(counted, values, 0).sum(axis=1) / counted.sum(axis=1)


def auroc(weights: np.ndarray, sick: np.ndarray, scores: np.ndarray) -> np.ndarray:
    levels, ranks = np.unique(scores, return_inverse=True)
    positive = weights @ _indicator(ranks, len(levels), sick)
    negative = weights @ _indicator(ranks, len(levels), ~sick)
    beaten = negative.cumsum(axis=1) - negative / 2
    return ratio((positive * beaten).sum(axis=1), positive.sum(axis=1) * negative.sum(axis=1))


def score_predictions(scores: Scores, resamples: int = RESAMPLES) -> dict[str, Any]:
    found = estimate(scores, scores.table["group"].to_numpy(), scores.support(), resamples)
    return {
        "classification": {name: value for name, value in found.items() if ":" not in name},
        "per_class": {
            name: {metric: found[f"{metric}:{name}"] for metric in PER_CLASS}
            for name in scores.classes
        },
        "confusion": scores.confusion(np.ones((1, len(scores.table))))[0].astype(int).tolist(),
    }
