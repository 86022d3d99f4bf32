"""Which differences between runs on the same test rows are real."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
import pandas as pd

from cervai.commands.comparison.runs import (
    OTHER_SAMPLES,
    Result,
    grade_other_samples,
    mismatch,
    same_rows,
)
from cervai.data.groups import join_groups
from cervai.data.labels import severities
from cervai.errors import InputError
from cervai.evaluation.classification import Scores
from cervai.evaluation.intervals import Statistics, weighted_mean
from cervai.evaluation.paired import Difference, delong, holm, paired_differences
from cervai.evaluation.slides import CUT_OFFS, SlideScores
from cervai.reporting.comparison_page import LEVEL, NO_DIFFERENCE

RESAMPLED = ("accuracy", "macro_f1", "binary_accuracy")
BY_SLIDE = (
    *("balanced_accuracy", "weighted_kappa", "set_aside"),
    *(f"{score}_{name}" for name in CUT_OFFS for score in ("sensitivity", "specificity")),
)
MASKS = ("dice_cell", "dice_nucleus")


def _require_pairable(one: Result, other: Result) -> None:
    reason = mismatch(one, other, (one.predictions, other.predictions), "test")
    if reason is None:
        return
    remedy = (
        "Run both on the same data, labels and --repeats, and give one the other's split.csv "
        "with --split."
    )
    if grade_other_samples(one, other):
        reason, remedy = f"{reason}, as {OTHER_SAMPLES}", "Read each run's own report instead."
    raise InputError(f"{one.name} and {other.name} cannot be paired: {reason}. {remedy}")


def _groups(one: pd.DataFrame, other: pd.DataFrame) -> np.ndarray:
    return join_groups(one["group"], other["group"]).to_numpy()


def _mean(masks: pd.DataFrame, name: str) -> Statistics:
    values = masks[name].to_numpy(float)
    return lambda weights: {name: weighted_mean(weights, values)}


def _with_seeds(
    found: dict[str, Difference], first: Statistics, second: Statistics, rows: pd.DataFrame
) -> dict[str, Difference]:
    if "repeat" not in rows:
        return found
    repeats = pd.get_dummies(rows["repeat"]).to_numpy(float).T
    one, other = first(repeats), second(repeats)
    return {name: gap.with_repeats(one[name] - other[name]) for name, gap in found.items()}


def _differences(one: Result, other: Result) -> dict[str, Difference]:
    first, second = (
        Scores(run.predictions, run.metrics["classes"], run.metrics["abnormal"])
        for run in (one, other)
    )
    groups = _groups(one.predictions, other.predictions)
    found = paired_differences(first, second, groups, RESAMPLED)
    if first.p_abnormal is not None and second.p_abnormal is not None:
        found["auroc"] = delong(first.sick, first.p_abnormal, second.p_abnormal, groups)
    found = _with_seeds(found, first, second, one.predictions)
    if "slides" in one.metrics:
        found |= _slide_differences(one, other, groups)
    if one.masks is None or other.masks is None:
        return found
    # Equal tables come from one shared segmenter, which is no comparison.
    if same_rows(one.masks, other.masks) and not one.masks.equals(other.masks):
        found |= _mask_differences(one.masks, other.masks)
    return found


def _slide_statistics(run: Result, sensitivity: float) -> Statistics:
    classes = run.metrics["classes"]
    scores = Scores(run.predictions, classes, run.metrics["abnormal"], run.metrics["grades"])
    by_slide = SlideScores(scores, severities(classes), sensitivity)
    return lambda weights: scores(weights) | by_slide(weights)


def _slide_differences(one: Result, other: Result, groups: np.ndarray) -> dict[str, Difference]:
    first, second = (_slide_statistics(run, one.metrics["set_aside_at"]) for run in (one, other))
    found = paired_differences(first, second, groups, BY_SLIDE)
    defined = {name: gap for name, gap in found.items() if not np.isnan(gap.value)}
    return _with_seeds(defined, first, second, one.predictions)


def _mask_differences(one: pd.DataFrame, other: pd.DataFrame) -> dict[str, Difference]:
    groups = _groups(one, other)
    found: dict[str, Difference] = {}
    for name in MASKS:
        if one[name].notna().any() and other[name].notna().any():
            scored = (one[name].notna() | other[name].notna()).to_numpy()  # No others are evidence.
            first, second = _mean(one[scored], name), _mean(other[scored], name)
            gaps = paired_differences(first, second, groups[scored], [name])
            found |= _with_seeds(gaps, first, second, one[scored])
    return found


def difference_table(results: Sequence[Result]) -> pd.DataFrame:
    for other in results[1:]:
        _require_pairable(results[0], other)
    table = pd.DataFrame(
        {
            "first": one.name,
            "second": other.name,
            "metric": metric,
            "difference": gap.value,
            "low": gap.interval[0],
            "high": gap.interval[1],
            "p": gap.p,
        }
        for one, other in combinations(results, 2)
        for metric, gap in _differences(one, other).items()
    )
    table["p_holm"] = holm(table["p"].to_numpy())
    better = table["first"].where(table["difference"] > 0, table["second"]) + " is better"
    verdict = better.where(table["p_holm"] < LEVEL, NO_DIFFERENCE)
    return table.assign(verdict=verdict.where(table["p"].notna(), "undefined"))
