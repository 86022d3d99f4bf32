"""A finished run's scores with their intervals, and its differences from another run's."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pandas as pd

from cervai.data.table import identity_columns
from cervai.errors import InputError
from cervai.evaluation.classification import Scores
from cervai.evaluation.intervals import Estimate, Statistics, estimate, weighted_mean
from cervai.evaluation.paired import Difference, paired_differences
from cervai.evaluation.segmentation import MASK_METRICS
from cervai.files import read_json, read_result_csv

DISTANCES = "distances.csv"
NO_GROUP = -1


class Result(Protocol):
    def estimate(self, metric: str) -> Estimate: ...

    def minus(self, other: Any, metric: str) -> Difference:
        """`other` is a result of the same kind on the same test samples, or a number."""


@dataclass(frozen=True)
class PerImage:
    """From a row for each test image. Intervals come from resampling the groups."""

    rows: pd.DataFrame
    statistics: Statistics
    support: dict[str, int] | None = None

    @cached_property
    def _estimates(self) -> dict[str, Estimate]:
        return estimate(self.statistics, self.rows["group"].to_numpy(), self.support)

    def estimate(self, metric: str) -> Estimate:
        return self._estimates[metric]

    def minus(self, other: "PerImage | float", metric: str) -> Difference:
        def level(weights: np.ndarray) -> dict[str, np.ndarray]:
            return {metric: np.full(len(weights), other)}

        second: Statistics = level
        if isinstance(other, PerImage):
            keys = [*_identity(self.rows), "group"]
            if not self.rows[keys].equals(other.rows[keys]):
                raise InputError("Two runs that are to be paired have different test rows.")
            second = other.statistics
        groups = self.rows["group"].to_numpy()
        gap = paired_differences(self.statistics, second, groups, [metric])[metric]
        if "repeat" not in self.rows:
            return gap
        each_seed = pd.get_dummies(self.rows["repeat"]).to_numpy(float).T
        return gap.with_repeats(self.statistics(each_seed)[metric] - second(each_seed)[metric])


@dataclass(frozen=True)
class Jackknifed:
    """From each seed's scores with one test group `left_out` at a time, and with `NO_GROUP`.

    A bootstrap would repeat images, which biases a distance between sets.
    """

    rows: pd.DataFrame

    def _values(self, metric: str) -> pd.DataFrame:
        return self.rows.pivot(index="left_out", columns="seed", values=metric)

    def estimate(self, metric: str) -> Estimate:
        mean = self.minus(0.0, metric)
        if np.isnan(mean.margin):
            return {"value": mean.value, "low": None, "high": None}
        low, high = mean.value - mean.margin, mean.value + mean.margin
        return {"value": mean.value, "low": low, "high": high}

    def minus(self, other: "Jackknifed | float", metric: str) -> Difference:
        second = other._values(metric) if isinstance(other, Jackknifed) else other
        gaps = self._values(metric) - second
        by_seed, without_one = gaps.loc[NO_GROUP], gaps.drop(NO_GROUP).mean(axis=1)
        error = np.sqrt((len(without_one) - 1) * without_one.var(ddof=0))
        gap = Difference(float(by_seed.mean()), float(error), len(without_one))
        return gap.with_repeats(by_seed.to_numpy()) if len(by_seed) > 1 else gap


def unpaired(first: Difference, second: Difference) -> Difference:
    """First minus second, by Welch's test."""
    variance = first.standard_error**2 + second.standard_error**2
    spread = sum(each.standard_error**4 / max(each.freedom, 1) for each in (first, second))
    freedom = variance**2 / spread if spread else None
    groups = min(first.groups, second.groups)
    return Difference(first.value - second.value, variance**0.5, groups, freedom)


def _identity(rows: pd.DataFrame) -> list[str]:
    return [*identity_columns(rows), *rows.filter(["repeat"])]


def _ordered(path: Path) -> pd.DataFrame:
    rows = read_result_csv(path)
    return rows.sort_values(_identity(rows), ignore_index=True)


class Results:
    """Those of one run's folder, by metric."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def get(self, metric: str) -> Result | None:
        if metric in MASK_METRICS:
            return self._masks
        return self._distances if metric in ("fid", "kid") else self._classes

    @cached_property
    def _classes(self) -> PerImage:
        rows = _ordered(self.folder / "predictions.csv")
        metrics = read_json(self.folder / "metrics.json")
        scores = Scores(rows, metrics["classes"], metrics["abnormal"])
        return PerImage(rows, scores, scores.support())

    @cached_property
    def _masks(self) -> PerImage | None:
        if not (path := self.folder / "segmentation.csv").exists():
            return None
        rows = _ordered(path)
        columns = {name: rows[name].to_numpy(float) for name in MASK_METRICS}
        return PerImage(rows, lambda w: {name: weighted_mean(w, v) for name, v in columns.items()})

    @cached_property
    def _distances(self) -> Jackknifed:
        return Jackknifed(read_result_csv(self.folder / DISTANCES))
