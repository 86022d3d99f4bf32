"""Scores of finding cells, and of the whole chain, from a table of marks and finds.

A row has a `label` if it was marked and a `p_abnormal` if it was found; a match has both.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from cervai.evaluation.classification import auroc
from cervai.evaluation.decision import ABNORMAL_FROM
from cervai.evaluation.finding import match_points
from cervai.evaluation.intervals import Estimate, estimate, ratio


def points_of(table: pd.DataFrame) -> np.ndarray:
    return table[["x", "y"]].to_numpy(float)


def match_cells(marks: pd.DataFrame, cells: pd.DataFrame, radius: float) -> pd.DataFrame:
    """That table for one field."""
    marks, cells = marks.reset_index(drop=True), cells.reset_index(drop=True)
    marked, found = match_points(points_of(marks), points_of(cells), radius)
    places = np.arange(len(cells)) + len(marks)
    places[found] = marked
    finds = cells[["x", "y", "prediction", "p_abnormal"]].set_axis(places)
    finds = finds.rename(columns={"x": "found_x", "y": "found_y"})
    return marks[["x", "y", "label"]].join(finds, how="outer")


def best_threshold(confidences: np.ndarray, matched: np.ndarray, marks: int) -> tuple[float, float]:
    """The middle of those within half a point of the best F1, which is steadier, and its F1."""
    order = np.argsort(-confidences)
    f1 = 2 * np.cumsum(matched[order]) / (np.arange(len(order)) + 1 + marks)
    good = np.flatnonzero(f1 >= f1.max() - 0.005)
    return float(confidences[order][chosen := good[len(good) // 2]]), float(f1[chosen])


def score_cells(table: pd.DataFrame, abnormal: Sequence[str]) -> dict[str, Estimate]:
    marked, found = (
        (table["label"].fillna("") != "").to_numpy(),
        table["p_abnormal"].notna().to_numpy(),
    )
    sick = table["label"].isin(abnormal).to_numpy()
    called = (table["p_abnormal"] >= ABNORMAL_FROM).to_numpy()
    shares = {
        "finding_precision": (marked & found, found),
        "finding_recall": (marked & found, marked),
        "finding_f1": (2.0 * (marked & found), 1.0 * marked + found),
        "abnormal_found": (sick & found, sick),
        "chain_sensitivity": (sick & called, sick),
        "chain_specificity": (marked & ~sick & ~called, marked & ~sick),
        "chain_precision": (sick & called, called),
    }
    groups = table["group"]
    return estimate(
        lambda weights: {name: ratio(weights @ a, weights @ b) for name, (a, b) in shares.items()},
        groups.to_numpy(),
        {name: groups[among > 0].nunique() for name, (_, among) in shares.items()},
    )


def score_fields(fields: pd.DataFrame) -> dict[str, Estimate]:
    """`sick` is a field's truth. One with no cell found ranks below all others."""
    sick, scores = fields["sick"].to_numpy(bool), fields["score"].fillna(-1).to_numpy(float)
    support = min(fields["group"][kind].nunique() for kind in (sick, ~sick))
    return estimate(
        lambda weights: {"field_auroc": auroc(weights, sick, scores)},
        fields["group"].to_numpy(),
        {"field_auroc": support},
    )
