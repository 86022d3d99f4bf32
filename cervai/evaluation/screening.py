"""Scores of finding cells, and of the whole chain, from a table of marks and finds.

A row has a `label` if it was marked and a `found_x` if it was found; a match has both.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from cervai.evaluation.classification import auroc
from cervai.evaluation.decision import ABNORMAL_FROM
from cervai.evaluation.finding import match_points
from cervai.evaluation.intervals import Estimate, estimate, ratio

CANDIDATES = 100
SPECIFICITY, NEVER_FOUND = 0.9, -1
RECALL = 0.9  # A little past the peak of F1, since a cell that is not found is never graded.
# A column that is true where only some of the nuclei were marked.
SPARSE = "sparse_marks"
NEED_ALL_MARKS = ("finding_precision", "finding_f1", "chain_precision", "field_auroc")

# By score: what each row adds to its numerator, and to its denominator.
Terms = dict[str, tuple[np.ndarray, np.ndarray]]


def points_of(table: pd.DataFrame) -> np.ndarray:
    return table[["x", "y"]].to_numpy(float)


def match_cells(marks: pd.DataFrame, cells: pd.DataFrame, radius: float) -> pd.DataFrame:
    """That table for one field."""
    marks, cells = marks.reset_index(drop=True), cells.reset_index(drop=True)
    marked, found = match_points(points_of(marks), points_of(cells), radius)
    places = np.arange(len(cells)) + len(marks)
    places[found] = marked
    finds = cells.filter(["x", "y", "prediction", "p_abnormal"]).set_axis(places)
    finds = finds.rename(columns={"x": "found_x", "y": "found_y"})
    return marks[["x", "y", "label"]].join(finds, how="outer")


def best_threshold(
    fields: Sequence[tuple[np.ndarray, np.ndarray, np.ndarray]], radius: float
) -> tuple[float, float]:
    """From each field's marks, finds and their confidences: a threshold, and its F1.

    It is the middle of those within half a point of the best F1, which is steadier than the best.
    """
    confidences = np.concatenate([field[2] for field in fields])
    thresholds = np.unique(np.quantile(confidences, np.linspace(0, 1, CANDIDATES), method="lower"))
    marks, f1 = sum(len(field[0]) for field in fields), []
    for least in thresholds:
        pairs = (match_points(truth, found[sure >= least], radius) for truth, found, sure in fields)
        f1.append(2 * sum(len(pair[0]) for pair in pairs) / (marks + (confidences >= least).sum()))
    good = np.flatnonzero(np.array(f1) >= max(f1) - 0.005)
    return float(thresholds[chosen := good[len(good) // 2]]), float(f1[chosen])


def recalling_threshold(
    fields: Sequence[tuple[np.ndarray, np.ndarray, np.ndarray]], radius: float
) -> tuple[float, float]:
    """From the same, for sparse marks: the highest threshold that finds `RECALL`, and its recall.

    Where none does, it keeps every mark that is found at all.
    """
    reached = []
    for truth, found, sure in fields:
        near = KDTree(found).query_ball_point(truth, radius)
        reached += [sure[indices].max(initial=0) for indices in near]
    heights = np.array(reached)
    faintest = heights[heights > 0].min(initial=max(sure.max(initial=0) for *_, sure in fields))
    threshold = max(np.quantile(heights, 1 - RECALL, method="lower"), faintest)
    return float(threshold), float(np.mean(heights >= threshold))


def is_sparse(table: pd.DataFrame) -> bool:
    return SPARSE in table and bool(table[SPARSE].any())


def _marked_and_found(table: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    return (table["label"].fillna("") != "").to_numpy(), table["found_x"].notna().to_numpy()


def _ratios(shares: Terms, groups: pd.Series) -> dict[str, Estimate]:
    return estimate(
        lambda weights: {name: ratio(weights @ a, weights @ b) for name, (a, b) in shares.items()},
        groups.to_numpy(),
        {name: groups[among > 0].nunique() for name, (_, among) in shares.items()},
    )


def _known(scores: dict[str, Estimate], table: pd.DataFrame) -> dict[str, Estimate]:
    unknown = NEED_ALL_MARKS if is_sparse(table) else ()
    nothing = Estimate(value=None, low=None, high=None)
    return {name: nothing if name in unknown else score for name, score in scores.items()}


def finding_terms(table: pd.DataFrame) -> Terms:
    marked, found = _marked_and_found(table)
    return {
        "finding_precision": (marked & found, found),
        "finding_recall": (marked & found, marked),
        "finding_f1": (2.0 * (marked & found), 1.0 * marked + found),
    }


def score_finding(table: pd.DataFrame) -> dict[str, Estimate]:
    return _known(_ratios(finding_terms(table), table["group"]), table)


def chain_terms(table: pd.DataFrame, abnormal: Sequence[str]) -> Terms:
    marked, found = _marked_and_found(table)
    sick = table["label"].isin(abnormal).to_numpy()
    called = (table["p_abnormal"] >= ABNORMAL_FROM).to_numpy()
    return {
        "abnormal_found": (sick & found, sick),
        "chain_sensitivity": (sick & called, sick),
        "chain_specificity": (marked & ~sick & ~called, marked & ~sick),
        "chain_precision": (sick & called, called),
    }


def score_cells(table: pd.DataFrame, abnormal: Sequence[str]) -> dict[str, Estimate]:
    shares, scores = chain_terms(table, abnormal), _chain_scores(table)
    sick, normal = (shares[name][1] for name in ("chain_sensitivity", "chain_specificity"))
    name, support = "chain_sensitivity_at_90", table["group"][sick].nunique()
    along = estimate(
        lambda weights: {name: _caught(weights, scores, sick, normal)},
        table["group"].to_numpy(),
        {name: support},
    )
    return score_finding(table) | _known(_ratios(shares, table["group"]), table) | along


def _chain_scores(table: pd.DataFrame) -> np.ndarray:
    """A cell that was never found raises no alarm at any threshold."""
    return table["p_abnormal"].fillna(NEVER_FOUND).to_numpy(float)


def _caught(
    weights: np.ndarray, scores: np.ndarray, sick: np.ndarray, normal: np.ndarray
) -> np.ndarray:
    """The sensitivity at the lowest threshold that leaves `SPECIFICITY` of the normal cells."""
    order = np.flatnonzero(normal)[np.argsort(scores[normal])]
    if not len(order):
        return np.full(len(weights), np.nan)
    calm = np.cumsum(weights[:, order], axis=1)
    limits = scores[order][np.argmax(calm >= SPECIFICITY * calm[:, -1:], axis=1)]
    caught = (weights[:, sick] * (scores[sick] > limits[:, None])).sum(axis=1)
    return np.where(calm[:, -1] > 0, ratio(caught, weights @ sick), np.nan)


def chain_curve(table: pd.DataFrame, abnormal: Sequence[str]) -> dict[str, list[float]] | None:
    """The chain's sensitivity and specificity at each threshold of `p_abnormal`."""
    sick, scores = table["label"].isin(abnormal).to_numpy(), _chain_scores(table)
    normal = _marked_and_found(table)[0] & ~sick
    if not (sick.any() and normal.any()):
        return None
    thresholds = np.linspace(0, 1, 101).round(2)
    below = [np.searchsorted(np.sort(scores[k]), thresholds) / k.sum() for k in (sick, normal)]
    curve = {"threshold": thresholds, "sensitivity": 1 - below[0], "specificity": below[1]}
    return {name: values.round(4).tolist() for name, values in curve.items()}


def score_fields(fields: pd.DataFrame) -> dict[str, Estimate]:
    """`sick` is a field's truth. One with no cell found ranks below all others."""
    sick, scores = fields["sick"].to_numpy(bool), fields["score"].fillna(-1).to_numpy(float)
    support = min(fields["group"][kind].nunique() for kind in (sick, ~sick))
    scored = estimate(
        lambda weights: {"field_auroc": auroc(weights, sick, scores)},
        fields["group"].to_numpy(),
        {"field_auroc": support},
    )
    return _known(scored, fields)
