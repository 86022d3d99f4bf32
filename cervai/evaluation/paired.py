"""Is one model better than another on the same test rows?"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

from cervai.evaluation.intervals import NO_WIDTH, TAIL, Statistics, resample


@dataclass(frozen=True)
class Difference:
    value: float
    standard_error: float
    groups: int
    pooled_freedom: float | None = None

    @property
    def freedom(self) -> float:
        return self.pooled_freedom or self.groups - 1

    def with_repeats(self, values: np.ndarray) -> "Difference":
        """Add how the difference varies between training seeds, by Welch and Satterthwaite."""
        sampling, seeds = self.standard_error**2, float(values.var(ddof=1)) / len(values)
        if not seeds > 0 or self.groups < 2:
            return self
        spread = sampling**2 / (self.groups - 1) + seeds**2 / (len(values) - 1)
        total = sampling + seeds
        return Difference(self.value, total**0.5, self.groups, total**2 / spread)

    @property
    def margin(self) -> float:
        """NaN where the groups cannot show how the difference would vary."""
        if self.groups < 2 or not self.standard_error >= NO_WIDTH:
            return np.nan
        return float(stats.t.isf(TAIL, self.freedom) * self.standard_error)

    @property
    def interval(self) -> tuple[float, float]:
        """For scores between 0 and 1, which cannot differ by more than 1."""
        low, high = np.clip([self.value - self.margin, self.value + self.margin], -1, 1)
        return float(low), float(high)

    @property
    def p(self) -> float:
        if np.isnan(self.value + self.standard_error) or self.groups < 2:
            return np.nan
        if abs(self.value) < 1e-12:
            return 1.0
        score = abs(self.value) / max(self.standard_error, 1e-12)
        # However large it is, a difference that every group shares has this chance by signs alone.
        return float(max(2 * stats.t.sf(score, self.freedom), 2.0 ** (1 - self.groups)))


def paired_differences(
    first: Statistics, second: Statistics, groups: np.ndarray, metrics: Sequence[str]
) -> dict[str, Difference]:
    """First minus second, with both scored on the same resampled groups."""

    def gaps(weights: np.ndarray) -> dict[str, np.ndarray]:
        one, other = first(weights), second(weights)
        return {name: one[name] - other[name] for name in metrics if name in one and name in other}

    count = len(set(groups))
    return {
        name: Difference(value, _spread(draws, count), count)
        for name, (value, draws) in resample(gaps, groups).items()
    }


def _spread(draws: np.ndarray, groups: int) -> float:
    if len(draws) < 2 or groups < 2:
        return np.nan
    return float(draws.std(ddof=1) * np.sqrt(groups / (groups - 1)))


def _placements(sick: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """For each row, the share of the other kind that it is correctly ranked against."""
    overall = stats.rankdata(scores)
    placed = np.empty(len(scores))
    placed[sick] = (overall[sick] - stats.rankdata(scores[sick])) / (~sick).sum()
    placed[~sick] = 1 - (overall[~sick] - stats.rankdata(scores[~sick])) / sick.sum()
    return placed


def delong(
    sick: np.ndarray, first: np.ndarray, second: np.ndarray, groups: np.ndarray
) -> Difference:
    """DeLong's test of two AUROCs, in Obuchowski's form for clustered data.

    With one row in each group it is the ordinary test.
    """
    codes, names = pd.factorize(groups)
    bearing = [len(set(codes[kind])) for kind in (sick, ~sick)]
    if min(bearing) == 0:
        return Difference(np.nan, np.nan, len(names))
    gaps = _placements(sick, first) - _placements(sick, second)
    value = float(gaps[sick].mean())
    if min(bearing) == 1:
        return Difference(value, np.nan, len(names))
    positive, negative = (
        np.bincount(codes[kind], gaps[kind] - value, len(names)) / kind.sum()
        for kind in (sick, ~sick)
    )
    variance = (
        positive @ positive * bearing[0] / (bearing[0] - 1)
        + negative @ negative * bearing[1] / (bearing[1] - 1)
        + 2 * positive @ negative * len(names) / (len(names) - 1)
    )
    error = float(np.sqrt(max(variance, 0)))
    # With no spread, p rests on the count of groups alone, and the rarer kind limits the evidence.
    return Difference(value, error, len(names) if error >= NO_WIDTH else min(bearing))


def holm(p_values: np.ndarray) -> np.ndarray:
    """Holm's correction, over the tests that could be made."""
    order = np.argsort(p_values)[: np.count_nonzero(~np.isnan(p_values))]
    adjusted = np.full(len(p_values), np.nan)
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)
