"""The runs to compare: finding them, naming them, and lining up their rows."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from cervai.console import say
from cervai.data.table import identity_columns
from cervai.errors import InputError, listing
from cervai.evaluation.classification import Scores, score_predictions
from cervai.evaluation.decision import decide
from cervai.pipelines.run_folder import RunFolder
from cervai.reporting.wording import all_scores

BASELINE = "baseline"
OTHER_SAMPLES = (
    "they have one split but grade different samples in it, such as marked cells and found ones"
)


@dataclass(frozen=True)
class Result:
    name: str
    folder: RunFolder
    metrics: dict[str, Any]

    def _ordered(self, name: str) -> pd.DataFrame:
        rows = self.folder.table(name)
        return rows.sort_values(_keys(rows), ignore_index=True)

    @property
    def grades(self) -> bool:
        """If not, it only outlines."""
        return bool(self.metrics["classes"])

    @cached_property
    def samples(self) -> pd.DataFrame:
        """The test rows that were scored."""
        if self.grades:
            return _decided(self._ordered("predictions.csv"), self.metrics)
        return self._ordered("outlines.csv").assign(label="")

    @cached_property
    def scores(self) -> Scores:
        return _scores(self.samples, self.metrics)

    @cached_property
    def radius(self) -> float | None:
        """Within which a found cell matches a marked one."""
        return (self.folder.state() or {})["recipe"].get("finder", {}).get("radius")

    @cached_property
    def _split(self) -> pd.DataFrame:
        return self._ordered("split.csv")

    def rows(self, role: str) -> pd.DataFrame:
        return self._split[self._split["role"] == role].reset_index(drop=True)


def _keys(rows: pd.DataFrame) -> list[str]:
    return [*identity_columns(rows), *(["repeat"] if "repeat" in rows else [])]


def _scores(rows: pd.DataFrame, metrics: dict[str, Any]) -> Scores:
    return Scores(rows, metrics["classes"], metrics["abnormal"], metrics.get("grades", {}))


def _has_the_earlier_rule(metrics: dict[str, Any]) -> bool:
    """Before format 4 a run's answer was its likeliest class, and it gave no `review_share`."""
    return bool(metrics["classes"]) and "review_share" not in metrics


def _decided(rows: pd.DataFrame, metrics: dict[str, Any]) -> pd.DataFrame:
    if not _has_the_earlier_rule(metrics):
        return rows
    classes = pd.Index(metrics["classes"])
    probabilities = rows["p:" + classes].to_numpy(float)
    return rows.assign(prediction=classes[decide(probabilities, classes.isin(metrics["abnormal"]))])


def same_rows(one: pd.DataFrame, other: pd.DataFrame) -> bool:
    return one[_keys(one)].equals(other[_keys(other)])


def grade_other_samples(one: Result, other: Result) -> bool:
    """Whether two runs made different samples of the same rows of their split."""
    first, second = (
        run.samples[identity_columns(run.samples)].drop_duplicates(ignore_index=True)
        for run in (one, other)
    )
    return same_rows(one.rows("test"), other.rows("test")) and not first.equals(second)


def mismatch(one: Result, other: Result, rows: Sequence[pd.DataFrame], role: str) -> str | None:
    """Why scores on the two runs' `rows` do not measure the same thing."""
    first, second = rows
    if not same_rows(first, second):
        [unit, *_], [other_unit, *_] = map(identity_columns, rows)
        shared = len(set(first[unit]) & set(second[other_unit]))
        return (
            f"their {role} rows differ ({len(first):,} and {len(second):,} rows, "
            f"with {shared:,} {unit}s in common)"
        )
    if not first["label"].equals(second["label"]):
        return "they give the same images different labels"
    if set(one.metrics["abnormal"]) != set(other.metrics["abnormal"]):
        return "they count different classes as abnormal"
    return None


def _metrics(run: RunFolder) -> dict[str, Any]:
    metrics = run.metrics()
    if not (metrics["classes"] or "outlines" in metrics):
        raise InputError(f"{run.path} holds only one task, and no pipeline. Leave it out.")
    rows = run.table("predictions.csv") if _has_the_earlier_rule(metrics) else None
    if rows is not None and not (decided := _decided(rows, metrics)).equals(rows):
        say(f"{run.path} is from an earlier cervai, so it is scored again by today's rule.")
        metrics |= score_predictions(_scores(decided, metrics))
    for estimate in all_scores(metrics).values():
        if estimate["low"] == estimate["high"]:  # Runs of earlier formats hold such intervals.
            estimate["low"] = estimate["high"] = None
    return metrics


def load_runs(paths: Sequence[Path], skip_unfinished: bool) -> tuple[list[Result], list[Path]]:
    """The finished runs, and those in a folder of runs that were skipped as unfinished."""
    folders: dict[Path, None] = {}
    skipped = []
    for path in paths:
        inner = sorted(state.parent for state in path.glob("*/run.json"))
        for folder in [path] if (path / "run.json").exists() or not inner else inner:
            if RunFolder(folder).finished:
                folders[folder.resolve()] = None
            elif skip_unfinished and folder != path:
                skipped.append(folder)
            else:
                raise InputError(f"{folder} is not a finished run. Give the --out of a pipeline.")
    if len(folders) < 2:
        raise InputError("A comparison needs at least two different runs that are finished.")
    runs = [RunFolder(folder) for folder in folders]
    metrics = [_metrics(run) for run in runs]
    names = [each["variant"] for each in metrics]
    if len(set(names)) < len(names):
        names = [os.path.relpath(folder, os.path.commonpath(list(folders))) for folder in folders]
    return [Result(*parts) for parts in zip(names, runs, metrics, strict=True)], skipped


def reference_among(results: Sequence[Result], given: str | None) -> Result:
    """By its name or its folder. Otherwise a baseline, or the first."""
    if given is None:
        by_variant = {run.metrics["variant"]: run for run in reversed(results)}
        by_name = {run.name: run for run in results}
        return (by_variant | by_name).get(BASELINE, results[0])
    folder = Path(given).expanduser().resolve()
    found = [run for run in results if run.name == given]
    if found := found or [run for run in results if run.folder.path == folder]:
        return found[0]
    raise InputError(
        f"The reference {given} is none of the runs that are compared. Give the folder or the "
        f"name of one:{listing(run.name for run in results)}"
    )
