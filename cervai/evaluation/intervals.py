"""95% intervals from resampling groups, because cells of one slide are not independent."""

from collections.abc import Callable, Iterator, Mapping
from typing import TypedDict

import numpy as np
import pandas as pd
from scipy import stats

RESAMPLES = 2000
TAIL = 0.025
NO_WIDTH = 1e-6  # Anything narrower is rounding in float32 probabilities.
# With fewer groups, even the most extreme resample is too likely to stand for the tail.
FEWEST_GROUPS = 5
_CHUNK_VALUES = 2_000_000

# Each mean over classes, and the metric that it is the mean of.
_CLASS_MEANS = {
    "balanced_accuracy": "recall",
    "macro_recall": "recall",
    "macro_precision": "precision",
    "macro_f1": "f1",
}
_ACROSS_CLASSES = {*_CLASS_MEANS, "weighted_kappa"}
# Every other metric is a share, a mean of shares or an AUROC, for which a binomial bound holds.
_NOT_SHARES = {*_ACROSS_CLASSES, "calibration_error", "f1", "finding_f1"}

# Row weights (resamples × rows) to each metric's value in each resample, NaN where undefined.
Statistics = Callable[[np.ndarray], dict[str, np.ndarray]]


class Estimate(TypedDict):
    value: float | None
    low: float | None
    high: float | None


def ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(denominator > 0, numerator / denominator, np.nan)


def weighted_mean(weights: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Over the rows whose value is defined. `values` may have a column for each of many means."""
    defined = ~np.isnan(values)
    return ratio(weights @ np.where(defined, values, 0), weights @ defined.astype(float))


def _row_weights(groups: np.ndarray, resamples: int) -> Iterator[np.ndarray]:
    codes, names = pd.factorize(groups, sort=True)
    random = np.random.default_rng(0)
    chunk = max(1, _CHUNK_VALUES // len(codes))
    for start in range(0, resamples, chunk):
        draws = random.integers(len(names), size=(min(chunk, resamples - start), len(names)))
        counts = np.stack([np.bincount(row, minlength=len(names)) for row in draws])
        yield counts.T.astype(float, order="C")[codes].T  # Whole lines are the quickest to copy.


def resample(
    statistics: Statistics, groups: np.ndarray, resamples: int = RESAMPLES
) -> dict[str, tuple[float, np.ndarray]]:
    """Each metric's value, and its values in the resamples where it is defined."""
    chunks = [statistics(weights) for weights in _row_weights(groups, resamples)]
    found = {}
    for name, value in statistics(np.ones((1, len(groups)))).items():
        draws = np.concatenate([chunk[name] for chunk in chunks])
        found[name] = float(value[0]), draws[~np.isnan(draws)]
    return found


def estimate(
    statistics: Statistics,
    groups: np.ndarray,
    support: Mapping[str, int] | None = None,
    resamples: int = RESAMPLES,
) -> dict[str, Estimate]:
    """`support` counts the groups behind each metric that only some of them bear on.

    A metric of one class is named `metric:class`. Where the groups cannot show how a score would
    vary, its `low` and `high` are None.
    """
    total, support = len(set(groups)), support or {}
    found = resample(statistics, groups, resamples)
    baseless = _varying_only_with_classes_drawn(found, support)
    estimates: dict[str, Estimate] = {}
    for name, (value, draws) in found.items():
        is_share = name.partition(":")[0] not in _NOT_SHARES
        bounds = _bounds(value, draws, support.get(name, total), is_share)
        low, high = (None, None) if bounds is None or name in baseless else bounds
        estimates[name] = {"value": None if np.isnan(value) else value, "low": low, "high": high}
    return estimates


def _varying_only_with_classes_drawn(
    found: Mapping[str, tuple[float, np.ndarray]], support: Mapping[str, int]
) -> set[str]:
    """Metrics whose resamples differ only in which classes they hold, which is no uncertainty."""
    groups_of_classes = [count for name, count in support.items() if name.startswith("recall:")]
    if max(groups_of_classes, default=2) < 2:
        return _ACROSS_CLASSES
    varying = {
        name.partition(":")[0]
        for name, (_, draws) in found.items()
        if ":" in name and len(draws) and np.ptp(draws) >= NO_WIDTH
    }
    return {mean for mean, part in _CLASS_MEANS.items() if part not in varying}


def _bounds(
    value: float, draws: np.ndarray, groups: int, is_share: bool
) -> tuple[float, float] | None:
    if np.isnan(value) or groups < (2 if is_share else FEWEST_GROUPS) or not len(draws):
        return None
    # The expanded percentile interval: plain percentiles are too narrow with few groups.
    tail = stats.norm.cdf(np.sqrt(groups / (groups - 1)) * stats.t.ppf(TAIL, groups - 1))
    low, high = np.quantile(draws, [tail, 1 - tail])
    if high - low >= NO_WIDTH:
        few = is_share and groups < FEWEST_GROUPS and 0 <= value <= 1
        ends = [low, high, value, *(_binomial_bounds(value, groups) if few else ())]
        return float(min(ends)), float(max(ends))
    if is_share and round(value, 12) in (0, 1):
        return _binomial_bounds(
            round(value), groups
        )  # Every resample of a perfect score is perfect.
    return None


def _binomial_bounds(share: float, groups: int) -> tuple[float, float]:
    """Clopper and Pearson's exact interval, with each group as one trial."""
    hits, misses = share * groups, (1 - share) * groups
    low = stats.beta.ppf(TAIL, hits, misses + 1) if hits else 0
    high = stats.beta.ppf(1 - TAIL, hits + 1, misses) if misses else 1
    return float(low), float(high)
