"""`cervai compare`: which differences between runs on the same test rows are real."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cervai.console import say
from cervai.data.groups import join_groups
from cervai.data.table import identity_columns
from cervai.errors import InputError
from cervai.evaluation.classification import Scores
from cervai.evaluation.intervals import Statistics, weighted_mean
from cervai.evaluation.paired import Difference, delong, holm, paired_differences
from cervai.files import write_csv
from cervai.outputs import exclusive, staged
from cervai.pipelines.run_folder import RunFolder
from cervai.reporting import wording
from cervai.reporting.comparison_page import write_comparison_page
from cervai.reporting.tables import write_for_papers
from cervai.reporting.tracking import Tracker, WandbSettings

LEVEL = 0.05
RESAMPLED = ("accuracy", "macro_f1", "binary_accuracy")
MASKS = ("dice_cell", "dice_nucleus")
NO_DIFFERENCE = "no detectable difference"
MARKER = ".comparison"
NOTE = (
    "Intervals are 95%, from resampling groups, and are not corrected. AUROC uses DeLong's test "
    "for clustered data. Verdicts use Holm's correction over all rows, at 0.05. "
    "No detectable difference does not mean equal: the interval shows what is still possible. "
    "There is no interval where the groups are too few, or all show the same difference. "
    "Variation between training seeds is covered only for runs made with several repeats."
)


@dataclass(frozen=True)
class Result:
    name: str
    metrics: dict[str, Any]
    predictions: pd.DataFrame
    masks: pd.DataFrame | None


def _keys(rows: pd.DataFrame) -> list[str]:
    return [*identity_columns(rows), *(["repeat"] if "repeat" in rows else [])]


def _ordered(run: RunFolder, name: str) -> pd.DataFrame:
    rows = run.table(name)
    return rows.sort_values(_keys(rows), ignore_index=True)


def _same_rows(one: pd.DataFrame, other: pd.DataFrame) -> bool:
    return one[_keys(one)].equals(other[_keys(other)])


def _metrics(run: RunFolder) -> dict[str, Any]:
    metrics = run.metrics()
    for estimate in wording.all_scores(metrics).values():
        if estimate["low"] == estimate["high"]:  # Runs of earlier formats hold such intervals.
            estimate["low"] = estimate["high"] = None
    return metrics


def _load(paths: Sequence[Path]) -> list[Result]:
    folders: dict[Path, None] = {}
    for path in paths:
        inner = sorted(state.parent for state in path.glob("*/run.json"))
        for folder in [path] if (path / "run.json").exists() or not inner else inner:
            if not RunFolder(folder).finished:
                raise InputError(f"{folder} is not a finished run. Give the --out of a pipeline.")
            folders[folder.resolve()] = None
    if len(folders) < 2:
        raise InputError("A comparison needs at least two different runs.")
    runs = [RunFolder(folder) for folder in folders]
    names = [run.metrics()["variant"] for run in runs]
    if len(set(names)) < len(names):
        names = [os.path.relpath(folder, os.path.commonpath(list(folders))) for folder in folders]
    return [
        Result(
            name,
            metrics := _metrics(run),
            _ordered(run, "predictions.csv"),
            _ordered(run, "segmentation.csv") if metrics["segmentation"] else None,
        )
        for name, run in zip(names, runs, strict=True)
    ]


def _require_pairable(one: Result, other: Result) -> None:
    if not _same_rows(one.predictions, other.predictions):
        kinds = {run.metrics["models"][0].get("finder_threshold") is None for run in (one, other)}
        if len(kinds) > 1 and "screening" in one.metrics and "screening" in other.metrics:
            raise InputError(
                f"{one.name} and {other.name} cannot be paired: one grades the marked cells, and "
                "the other the thresholds' segments. Read their scores of the whole chain instead."
            )
        shared = len(set(one.predictions["image"]) & set(other.predictions["image"]))
        reason = (
            f"their test rows differ ({len(one.predictions):,} and {len(other.predictions):,} "
            f"rows, with {shared:,} images in common)"
        )
    elif not one.predictions["label"].equals(other.predictions["label"]):
        reason = "they give the same images different labels"
    elif set(one.metrics["abnormal"]) != set(other.metrics["abnormal"]):
        reason = "they count different classes as abnormal"
    else:
        return
    raise InputError(
        f"{one.name} and {other.name} cannot be paired: {reason}. Run both on the same data, "
        "labels and --repeats, and give one the other's split.csv with --split."
    )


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
    if one.masks is None or other.masks is None:
        return found
    # Equal tables come from one shared segmenter, which is no comparison.
    if _same_rows(one.masks, other.masks) and not one.masks.equals(other.masks):
        found |= _mask_differences(one.masks, other.masks)
    return found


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


def _readable(table: pd.DataFrame) -> pd.DataFrame:
    def p_value(p: float) -> str:
        return "< 0.001" if p < 0.001 else wording.number(p)

    def with_interval(value: float, low: float, high: float) -> str:
        if np.isnan(value):
            return "undefined"
        bounds = "no interval" if np.isnan(low) else f"{low:+.3f} to {high:+.3f}"
        return f"{value:+.3f} ({bounds})"

    return pd.DataFrame(
        {
            "First": row["first"],
            "Second": row["second"],
            "Metric": wording.METRICS[row["metric"]],
            "First minus second": with_interval(row["difference"], row["low"], row["high"]),
            "p": p_value(row["p"]),
            "p, corrected": p_value(row["p_holm"]),
            "Verdict": row["verdict"],
        }
        for row in table.to_dict("records")
    )


def _verdicts(table: pd.DataFrame) -> list[str]:
    real = table[table["p_holm"] < LEVEL]
    lines = [
        f"{first} against {second}: {verdict} in " + "; ".join(rows["metric"].map(wording.METRICS))
        for (first, second, verdict), rows in real.groupby(
            ["first", "second", "verdict"], sort=False
        )
    ]
    if others := int((table["verdict"] == NO_DIFFERENCE).sum()):
        lines.append(f"{NO_DIFFERENCE.capitalize()} in {others} of {len(table)} comparisons")
    if untested := int(table["p"].isna().sum()):
        lines.append(f"There are too few test groups for {untested} of {len(table)} comparisons")
    return [f"{line}." for line in lines]


def compare_runs(paths: Sequence[Path], out: Path, tracking: WandbSettings) -> pd.DataFrame:
    results = _load(paths)
    for other in results[1:]:
        _require_pairable(results[0], other)
    table = difference_table(results)
    numbers = pd.DataFrame(
        {"run": result.name, "metric": metric, **estimate}
        for result in results
        for metric, estimate in wording.all_scores(result.metrics).items()
    )
    warning = f" {wording.SYNTHETIC}" * results[0].metrics["synthetic"]
    # An earlier comparison is cheap to make again.
    with staged(out, replace=(out / MARKER).exists()) as work:
        (out / MARKER).touch()
        _write(work, results, numbers, table, warning)
    with exclusive(out):  # Not staged, so that W&B's earlier offline runs stay.
        _track(Tracker(tracking, out, "comparison", _config(results)), results, numbers, table)
    say("\n  ".join([f"\nComparison{warning and ':'}{warning}", *_verdicts(table)]))
    say(f"  {out / 'report.html'}")
    return table


def _write(
    folder: Path,
    results: Sequence[Result],
    numbers: pd.DataFrame,
    table: pd.DataFrame,
    warning: str,
) -> None:
    runs = {result.name: result.metrics for result in results}
    scores = pd.DataFrame(
        {"Run": name, **dict(wording.score_lines(metrics, headline=True))}
        for name, metrics in runs.items()
    ).fillna("")
    marked = {"data": "synthetic"} if warning else {}
    write_csv(folder / "differences.csv", table.assign(**marked))
    write_csv(folder / "scores.csv", numbers.assign(**marked))
    caption = f"With 95% intervals from resampling groups.{warning}"
    write_for_papers(folder / "scores", scores, caption)
    write_for_papers(folder / "differences", _readable(table), NOTE + warning)
    write_comparison_page(folder, runs, scores, _readable(table), _verdicts(table), NOTE)


def _config(results: Sequence[Result]) -> dict[str, Any]:
    dataset = results[0].metrics["dataset"].partition(":")[0]
    return {"dataset": dataset, "variant": [result.metrics["variant"] for result in results]}


def _track(
    tracker: Tracker, results: Sequence[Result], scores: pd.DataFrame, differences: pd.DataFrame
) -> None:
    # Runs of one variant go by their folders' names, which are the user's own.
    public = {
        result.name: result.name if result.name == result.metrics["variant"] else f"run {place}"
        for place, result in enumerate(results, start=1)
    }
    public |= {f"{name} is better": f"{alias} is better" for name, alias in public.items()}
    with tracker.job("compare") as job:
        job.table("comparison/scores", scores.replace({"run": public}))
        renamed = dict.fromkeys(("first", "second", "verdict"), public)
        job.table("comparison/differences", differences.replace(renamed))
