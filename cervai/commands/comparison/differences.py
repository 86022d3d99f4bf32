"""Which differences between runs on the same test rows are real."""

from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import combinations

import numpy as np
import pandas as pd

from cervai.commands.comparison.runs import OTHER_SAMPLES, Result, grade_other_samples, mismatch
from cervai.commands.comparison.shares import CHAIN, FINDING, shares_of
from cervai.data.groups import join_groups
from cervai.data.labels import severities
from cervai.errors import InputError
from cervai.evaluation.intervals import Statistics, ratio
from cervai.evaluation.paired import Difference, delong, holm, paired_differences
from cervai.evaluation.slides import CUT_OFFS, SlideScores
from cervai.reporting.verdicts import LEVEL, NO_DIFFERENCE

RESAMPLED = ("accuracy", "macro_f1", "binary_accuracy")
BY_SLIDE = (
    *("balanced_accuracy", "weighted_kappa", "set_aside"),
    *(f"{score}_{name}" for name in CUT_OFFS for score in ("sensitivity", "specificity")),
)
# The scores of a segmenter or a finder, which runs that grade may share.
OF_A_STAGE = ("dice_cell", "dice_nucleus", *FINDING)
OTHER_RADII = (
    "Finding cells is not compared between runs that differ in finder.radius, which decides what "
    "counts as found."
)

Pair = tuple[int, int]
Shares = Mapping[str, pd.DataFrame]


def _require_pairable(one: Result, other: Result) -> None:
    if one.grades != other.grades:
        raise InputError(
            f"{one.name} and {other.name} cannot be paired: only one of them grades cells. "
            "Compare the runs of each kind apart."
        )
    reason = mismatch(one, other, (one.samples, other.samples), "test")
    if reason is None:
        return
    remedy = (
        "Run both on the same data, labels and --repeats, and give one the other's split.csv "
        "with --split."
    )
    if grade_other_samples(one, other):
        reason, remedy = f"{reason}, as {OTHER_SAMPLES}", "Read each run's own report instead."
    raise InputError(f"{one.name} and {other.name} cannot be paired: {reason}. {remedy}")


def _by_repeat(statistics: Statistics, rows: pd.DataFrame) -> dict[str, np.ndarray] | None:
    if "repeat" not in rows or rows["repeat"].nunique() < 2:
        return None
    return statistics(pd.get_dummies(rows["repeat"]).to_numpy(float).T)


def _statistics(run: Result, first: Result) -> Statistics:
    """Slides are set aside at the `first` run's sensitivity, so that all meet the same test."""
    if "slides" not in run.metrics:
        return run.scores
    order = severities(run.metrics["classes"])
    by_slide = SlideScores(run.scores, order, first.metrics["set_aside_at"])
    return lambda weights: run.scores(weights) | by_slide(weights)


def _resampled(
    statistics: Sequence[Statistics], groups: np.ndarray, names: Sequence[str]
) -> dict[str, Difference]:
    """Of every pair, under `<pair> <score>`. 20 runs are 190 pairs, so all share one pass."""
    pairs = list(combinations(range(len(statistics)), 2))

    def side(place: int) -> Statistics:
        def scores(weights: np.ndarray) -> dict[str, np.ndarray]:
            scored = {run: statistics[run](weights) for run in {pair[place] for pair in pairs}}
            return {
                f"{pair} {name}": values
                for pair in pairs
                for name, values in scored[pair[place]].items()
                if name in names
            }

        return scores

    keys = [f"{pair} {name}" for pair in pairs for name in names]
    return paired_differences(side(0), side(1), groups, keys)


def _grading(results: Sequence[Result]) -> dict[Pair, dict[str, Difference]]:
    groups = reduce(join_groups, (run.samples["group"] for run in results)).to_numpy()
    statistics = [_statistics(run, results[0]) for run in results]
    by_slide = BY_SLIDE if "slides" in results[0].metrics else ()
    resampled = _resampled(statistics, groups, (*RESAMPLED, *by_slide))
    repeats = [_by_repeat(each, results[0].samples) for each in statistics]

    def of_pair(pair: Pair) -> dict[str, Difference]:
        found = {name: gap for name in RESAMPLED if (gap := resampled.get(f"{pair} {name}"))}
        one, other = (results[run].scores for run in pair)
        if one.p_abnormal is not None and other.p_abnormal is not None:
            found["auroc"] = delong(one.sick, one.p_abnormal, other.p_abnormal, groups)
        for name in by_slide:
            if (gap := resampled.get(f"{pair} {name}")) and not np.isnan(gap.value):
                found[name] = gap
        first, second = (repeats[run] for run in pair)
        if first and second:
            return {name: g.with_repeats(first[name] - second[name]) for name, g in found.items()}
        return found

    return {pair: of_pair(pair) for pair in combinations(range(len(results)), 2)}


def share_difference(one: pd.DataFrame, other: pd.DataFrame) -> Difference:
    """Between two runs' sums for the same images."""
    both = one.join(other.add_suffix("_other")).reset_index()
    both["group"] = join_groups(both["group"], both["group_other"])
    both = both[both["whole"] + both["whole_other"] > 0]  # No other images are evidence.
    sums = both.groupby(["group", "repeat"], as_index=False).sum(numeric_only=True)

    def share(ending: str) -> Statistics:
        part, whole = (sums[name + ending].to_numpy() for name in ("part", "whole"))
        return lambda weights: {"share": ratio(weights @ part, weights @ whole)}

    sides = share(""), share("_other")
    gap = paired_differences(*sides, sums["group"].to_numpy(), ["share"])["share"]
    first, second = (_by_repeat(side, sums) for side in sides)
    return gap.with_repeats(first["share"] - second["share"]) if first and second else gap


def _share_differences(runs: Sequence[Result], one: Shares, other: Shares) -> dict[str, Difference]:
    def is_comparable(name: str) -> bool:
        if name not in other or not one[name].index.equals(other[name].index):
            return False
        if name in (*FINDING, *CHAIN) and runs[0].radius != runs[1].radius:
            return False
        # Equal sums come from one shared stage, which is no comparison.
        return not (runs[0].grades and name in OF_A_STAGE and one[name].equals(other[name]))

    return {name: share_difference(one[name], other[name]) for name in one if is_comparable(name)}


def not_compared(results: Sequence[Result]) -> list[str]:
    radii = {run.radius for run in results if (run.folder.path / "finding.csv").exists()}
    return [OTHER_RADII] * (len(radii) > 1)


def difference_table(results: Sequence[Result]) -> pd.DataFrame:
    """Every pair, corrected together, so that no verdict depends on which run is the reference."""
    for other in results[1:]:
        _require_pairable(results[0], other)
    grading = _grading(results) if results[0].grades else {}
    shares, rows = [shares_of(run) for run in results], []
    for first, second in combinations(range(len(results)), 2):
        one, other = runs = results[first], results[second]
        gaps = grading.get((first, second), {})
        gaps |= _share_differences(runs, shares[first], shares[second])
        if not gaps:
            raise InputError(
                f"{one.name} and {other.name} have no score in common. Train both to outline the "
                "same parts of cells."
            )
        rows += [
            (one.name, other.name, metric, gap.value, *gap.interval, gap.p)
            for metric, gap in gaps.items()
        ]
    columns = ["first", "second", "metric", "difference", "low", "high", "p"]
    table = pd.DataFrame(rows, columns=columns)
    table["p_holm"] = holm(table["p"].to_numpy())
    better = table["first"].where(table["difference"] > 0, table["second"]) + " is better"
    verdict = better.where(table["p_holm"] < LEVEL, NO_DIFFERENCE)
    return table.assign(verdict=verdict.where(table["p"].notna(), "undefined"))
