"""Validation by slide: Bethesda's cut-offs, the work that could be saved, and the shortcut."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from cervai.evaluation.classification import Scores, auroc
from cervai.evaluation.intervals import Estimate, estimate, ratio, weighted_mean
from cervai.evaluation.paired import delong, paired_differences

# The least severity that each cut-off counts as positive.
CUT_OFFS = {"ascus": 1, "lsil": 2, "hsil": 4}
GLASS_FOLDS = 5
# Each further source, and the ending of the columns that hold the grade made without it.
WITHOUT = {"cells": "_tiles_only", "clinical columns": "_images_only"}


class SlideScores:
    """The statistics of a table of slides, beside those of `scores`.

    `severities` has each class's place in Bethesda's order, and is empty if one has none.
    """

    def __init__(self, scores: Scores, severities: Mapping[str, int], sensitivity: float) -> None:
        self.scores, self.sensitivity = scores, sensitivity
        table, sick = scores.table, scores.sick
        cleared = (~table["flagged"] & (table["review"].fillna("") == "")).to_numpy()
        self.shares = {"cleared_share": cleared.astype(float)}
        self.shares["cleared_sensitivity"] = np.where(sick, ~cleared, np.nan)
        for name, least in CUT_OFFS.items() if severities else ():
            truth, called = (table[c].map(severities) >= least for c in ("label", "prediction"))
            self.shares[f"sensitivity_{name}"] = np.where(truth, called, np.nan)
            self.shares[f"specificity_{name}"] = np.where(truth, np.nan, ~called)
            if least > 1:
                self.shares[f"referred_{name}"] = np.where(truth, scores.called, np.nan)

    def __call__(self, weights: np.ndarray) -> dict[str, np.ndarray]:
        table, sick = self.scores.table, self.scores.sick
        found = {name: weighted_mean(weights, values) for name, values in self.shares.items()}
        found["set_aside"] = set_aside(weights, sick, table["p_abnormal"], self.sensitivity)
        found["glass_auroc"] = auroc(weights, sick, table["p_glass"].to_numpy(float))
        return found

    def estimates(self) -> dict[str, Estimate]:
        groups = self.scores.table["group"]
        support = {name: groups[~np.isnan(v)].nunique() for name, v in self.shares.items()}
        rarer = self.scores.support()["auroc"]
        return estimate(self, groups.to_numpy(), support | {"glass_auroc": rarer})


def set_aside(
    weights: np.ndarray, sick: np.ndarray, scores: pd.Series, sensitivity: float
) -> np.ndarray:
    """The share of slides below the highest threshold that still keeps this share of the sick."""
    order = np.argsort(scores.to_numpy(), kind="stable")
    ranked, weights = scores.to_numpy()[order], weights[:, order]
    lost = (weights * sick[order]).cumsum(axis=1)
    first_kept = (lost > (1 - sensitivity) * lost[:, -1:] + 1e-9).argmax(axis=1)
    below = ranked < ranked[first_kept, None]  # A threshold cannot part equal scores.
    return ratio((weights * below).sum(axis=1), weights.sum(axis=1) * (lost[:, -1] > 0))


def glass_opinion(colours: np.ndarray, sick: np.ndarray, others: np.ndarray) -> np.ndarray:
    """`p_abnormal` of the `others`, by a logistic regression on the colour of the glass alone."""
    from sklearn.linear_model import LogisticRegression  # Comparing runs does without it.
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    if len(set(sick)) < 2:
        return np.full(len(others), 0.5)
    model = make_pipeline(StandardScaler(), LogisticRegression(class_weight="balanced"))
    return model.fit(np.log1p(colours), sick).predict_proba(np.log1p(others))[:, 1]


def cross_validated_glass(colours: np.ndarray, sick: np.ndarray, groups: np.ndarray) -> np.ndarray:
    from sklearn.model_selection import GroupKFold

    opinions, folds = np.full(len(sick), 0.5), min(GLASS_FOLDS, len(set(groups)))
    for train, test in GroupKFold(folds).split(colours, groups=groups) if folds > 1 else ():
        opinions[test] = glass_opinion(colours[train], sick[train], colours[test])
    return opinions


def missed_slides(scores: Scores, severities: Mapping[str, int]) -> list[dict[Any, Any]]:
    """Those called normal, then those of HSIL or worse that were called less. The worst first."""
    table = scores.table
    truth, called = (table[c].map(severities) for c in ("label", "prediction"))
    undergraded = (truth >= CUT_OFFS["hsil"]) & (called < CUT_OFFS["hsil"])
    rows = table.assign(called=scores.called, mildness=-truth)
    rows = rows[(scores.sick & ~scores.called) | undergraded]
    rows = rows.sort_values(["called", "mildness", "p_abnormal"])
    columns = ["slide", "label", "prediction", "p_abnormal", "flagged", "review", "repeat"]
    return rows.filter(columns).to_dict("records")


def gains(scores: Scores) -> list[dict[str, Any]]:
    """What each further source adds to the grade made without it, on the same slides."""
    table, groups, found = scores.table, scores.table["group"].to_numpy(), []
    after, everyone = "", np.ones((1, len(table)))
    for source, before in reversed(WITHOUT.items()):
        if f"prediction{before}" not in table:
            continue
        new, old = (_opinion(table, ending) for ending in (after, before))
        accuracies = [_accuracy(each["prediction"] == table["label"]) for each in (new, old)]
        gaps = paired_differences(accuracies[0], accuracies[1], groups, ["accuracy"])
        ranked = [each["p_abnormal"].to_numpy(float) for each in (new, old)]
        gaps["auroc"] = delong(scores.sick, ranked[0], ranked[1], groups)
        without = accuracies[1](everyone) | {"auroc": auroc(everyone, scores.sick, ranked[1])}
        for name, gap in gaps.items():
            numbers = [without[name][0], gap.value, *gap.interval]
            known = [None if np.isnan(number) else float(number) for number in numbers]
            named = dict(zip(("without", "value", "low", "high"), known, strict=True))
            found.append({"source": source, "metric": name} | named)
        after = before
    return found


def _opinion(table: pd.DataFrame, ending: str) -> dict[str, pd.Series]:
    """A fold whose model lacked the source has only its one grade."""
    return {name: table[name + ending].fillna(table[name]) for name in ("prediction", "p_abnormal")}


def _accuracy(right: pd.Series) -> Any:
    return lambda weights: {"accuracy": weighted_mean(weights, right.to_numpy(float))}
