"""Before and after on the same test cells, and what that means in plain words."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from cervai.commands.adaptation.roles import FEWEST, are_enough, counted, kinds_of
from cervai.data.grouping.choice import FEWEST_GROUPS
from cervai.data.table import SampleTable
from cervai.evaluation.classification import Scores
from cervai.evaluation.intervals import NO_WIDTH, Statistics, estimate
from cervai.evaluation.paired import Difference, paired_differences
from cervai.pipelines.scoring import as_binary

SIDES = ["normal", "abnormal"]
SHOWN = (
    *("balanced_accuracy", "auroc", "sensitivity", "specificity"),
    *("flagged_sensitivity", "accuracy"),
)


def _statistics(rows: pd.DataFrame, table: SampleTable) -> tuple[Statistics, dict[str, int]]:
    """With the groups behind each. Balanced accuracy is between normal and abnormal, if any is."""
    abnormal = list(table.abnormal or ())
    by_class = by_side = Scores(rows, table.classes, abnormal)
    if abnormal:
        labels = np.where(by_class.sick, "abnormal", "normal")
        sides = as_binary(rows, abnormal).assign(label=labels, group=rows["group"])
        by_side = Scores(sides, SIDES, ["abnormal"])

    def statistics(weights: np.ndarray) -> dict[str, np.ndarray]:
        found = by_side(weights)
        if abnormal:  # Undefined without one side, where the mean over classes would skip it.
            found["balanced_accuracy"] = (found["sensitivity"] + found["specificity"]) / 2
        return found | {"accuracy": by_class(weights)["accuracy"]}

    return statistics, by_side.support()


def _as_estimate(gap: Difference) -> dict[str, float | None]:
    values = zip(("value", "low", "high"), (gap.value, *gap.interval), strict=True)
    return {name: None if np.isnan(value) else value for name, value in values}


def gain_of(before: pd.DataFrame, after: pd.DataFrame, test: SampleTable) -> dict[str, Any]:
    """The two tables of predictions have the same rows."""
    groups = after["group"].to_numpy()
    (old, support), (new, _) = (_statistics(rows, test) for rows in (before, after))
    gaps = paired_differences(new, old, groups, SHOWN)
    was, now = (estimate(each, groups, support) for each in (old, new))
    gain: dict[str, Any] = {
        "before": {name: was[name] for name in gaps},
        "after": {name: now[name] for name in gaps},
        "difference": {name: _as_estimate(gap) for name, gap in gaps.items()},
    }
    gap = gaps["balanced_accuracy"]
    outcome, verdict = _verdict(gain, gap.value, _is_beyond_chance(gap, test), test)
    lost = _lost(before, after, test)
    return {"outcome": outcome, "verdict": f"{verdict} {lost}".strip(), **gain}


def _is_beyond_chance(gap: Difference, test: SampleTable) -> bool:
    """Resampling cannot show how a kind of cell varies if only one group has it."""
    groups = test.rows["group"].groupby(kinds_of(test)).nunique()
    if np.isnan(gap.margin):  # Every group shows the very same difference.
        return groups.min() >= FEWEST_GROUPS and abs(gap.value) >= NO_WIDTH
    return groups.min() > 1 and abs(gap.value) > gap.margin


def _verdict(gain: Mapping[str, Any], gap: float, sure: bool, test: SampleTable) -> tuple[str, str]:
    if not are_enough(kinds_of(test)):
        return "too few", (
            f"The labels are too few to tell whether adapting helped: {counted(test)} cells could "
            f"be kept apart to measure it, and that takes at least {FEWEST} of each."
        )
    old, new = (gain[side]["balanced_accuracy"]["value"] for side in ("before", "after"))
    change = (
        f"on {len(test.rows):,} cells that it did not learn from, balanced accuracy went from "
        f"{old:.0%} to {new:.0%}"
    )
    if sure and gap > 0:
        return "helped", f"Adapting helped: {change}."
    if sure:
        return "worse", f"Adapting made the model worse, so keep the original: {change}."
    if gap < NO_WIDTH:
        return "did not help", f"Adapting did not help: {change}."
    return "too few", (
        f"The labels are too few to tell whether adapting helped: {change}, which may be chance. "
        "Label more cells, on more slides."
    )


def _lost(before: pd.DataFrame, after: pd.DataFrame, test: SampleTable) -> str:
    """A gain on the whole must not hide abnormal cells that are now missed."""
    sick, was, now = (
        column.isin(test.abnormal or ()).to_numpy()
        for column in (after["label"], before["prediction"], after["prediction"])
    )
    if not (lost := sick & was & ~now).any():
        return ""
    silent = lost & ~after["flagged"].to_numpy(bool) & (after["review"] == "").to_numpy()
    gained = sick & ~was & now
    return (
        f"Of {sick.sum():,} abnormal cells, it calls {lost.sum():,} normal that the original "
        f"caught ({silent.sum():,} neither flagged nor in doubt), and catches {gained.sum():,} "
        "that the original missed."
    )
