"""Scores of cervigrams: the paper's detection indices, cases, and lesion pixels."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from cervai.evaluation.classification import Scores
from cervai.evaluation.decision import decide
from cervai.evaluation.intervals import Estimate, estimate, ratio

CASE_METRICS = ("accuracy", "auroc", "sensitivity", "specificity")


def detection_indices(scores: Scores) -> dict[str, Estimate]:
    """HCDI and CCDI are the recall of healthy and of abnormal images, and DI is their mean."""

    def indices(weights: np.ndarray) -> dict[str, np.ndarray]:
        found = scores(weights)
        healthy, sick = found["specificity"], found["sensitivity"]
        return {"hcdi": healthy, "ccdi": sick, "di": (healthy + sick) / 2}

    support = scores.support()
    behind = {
        "hcdi": support["specificity"],
        "ccdi": support["sensitivity"],
        "di": support["auroc"],
    }
    return estimate(indices, scores.table["group"].to_numpy(), behind)


def by_case(images: pd.DataFrame, classes: Sequence[str], abnormal: Sequence[str]) -> pd.DataFrame:
    """Probabilities are averaged. A case has its commonest abnormal label, if it has one at all."""

    def label(labels: pd.Series) -> str:
        sick = labels[labels.isin(abnormal)]
        return (sick if len(sick) else labels).mode().iloc[0]

    columns = [f"p:{name}" for name in classes]
    cases = images.groupby("case")
    rows = cases.agg(group=("group", "first"), images=("image", "size"), label=("label", label))
    means = cases[["p_abnormal", *columns]].mean()
    decisions = decide(means[columns].to_numpy(), np.isin(classes, abnormal))
    rows["prediction"] = np.array(classes)[decisions]
    return rows.join(means).reset_index()


def score_cases(scores: Scores) -> dict[str, Estimate]:
    found = estimate(scores, scores.table["group"].to_numpy(), scores.support())
    return {f"case_{name}": found[name] for name in CASE_METRICS if name in found}


def count_pixels(truth: np.ndarray, guess: np.ndarray) -> dict[str, int]:
    counts = np.bincount((2 * (truth > 0) + (guess > 0)).ravel(), minlength=4).tolist()
    names = ("true_negative", "false_positive", "false_negative", "true_positive")
    return dict(zip(names, counts, strict=True))


def lesion_values(table: pd.DataFrame) -> dict[str, pd.Series]:
    hits, misses = table["true_positive"], table["false_negative"]
    clear, alarms = table["true_negative"], table["false_positive"]
    return {
        "lesion_sensitivity": hits / (hits + misses),
        "lesion_specificity": clear / (clear + alarms),
        "lesion_accuracy": (hits + clear) / (hits + clear + misses + alarms),
        "lesion_dice": (2 * hits / (2 * hits + misses + alarms)).where(hits + misses > 0),
    }


def score_lesions(table: pd.DataFrame) -> dict[str, Estimate]:
    """Each image's share, averaged over the images where it is defined."""
    shares = lesion_values(table)
    return estimate(
        lambda weights: {
            name: ratio(weights @ share.fillna(0).to_numpy(), weights @ share.notna().to_numpy())
            for name, share in shares.items()
        },
        table["group"].to_numpy(),
        {name: table["group"][share.notna()].nunique() for name, share in shares.items()},
    )
