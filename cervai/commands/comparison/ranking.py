"""Runs in the order of a validation score. No test score is read here."""

from collections.abc import Sequence

import pandas as pd

from cervai.commands.comparison.runs import OTHER_SAMPLES, Result, grade_other_samples, mismatch
from cervai.errors import InputError
from cervai.evaluation.validation import lower_is_better, validation_scores


def _require_same_validation(one: Result, other: Result) -> None:
    remedy = "Run both on the same data and labels, and give one the other's split.csv with --split"
    if reason := mismatch(one, other, (one.rows("val"), other.rows("val")), "validation"):
        reason = f"{reason}. {remedy}"
    elif one.metrics.get("also", []) != other.metrics.get("also", []):
        reason = "their validation rows include different further datasets. Give both one data.also"
    elif grade_other_samples(one, other):
        reason = f"{OTHER_SAMPLES}. Rank the runs of each kind apart"
    else:
        return
    raise InputError(f"{one.name} and {other.name} cannot be ranked together: {reason}.")


def ranking_table(results: Sequence[Result], by: str) -> pd.DataFrame:
    """The best run first. One that lacks the score comes last, without a rank."""
    scores = pd.DataFrame([validation_scores(result.metrics) for result in results])
    if by not in scores:
        names = ", ".join(result.name for result in results)
        remedy = (
            f"Rank by one of: {', '.join(scores.columns)}" if scores.size else "Train them again"
        )
        raise InputError(f"None of {names} has the validation score {by}. {remedy}.")
    first, *others = (results[place] for place in scores[by].dropna().index)
    for other in others:
        _require_same_validation(first, other)
    table = scores[[by, *scores.columns.drop(by)]].add_prefix("validation_")
    ranks = scores[by].rank(method="min", ascending=lower_is_better(by)).astype("Int64")
    table.insert(0, "rank", ranks)
    table.insert(1, "run", [result.name for result in results])
    return table.sort_values("rank", kind="stable", ignore_index=True)
