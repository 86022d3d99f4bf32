"""Calibrating a slide's grade, and joining its cells and clinical columns to its tiles."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import scipy
from pydantic import BaseModel, Field
from scipy.special import log_softmax, softmax

from cervai.evaluation.calibration import TEMPERATURES
from cervai.evaluation.decision import ABNORMAL_FROM
from cervai.inference.cell_table import CellTable

# Quantiles and means, and no counts, so that none rises with a slide's size.
CELL_QUANTILES = (0.9, 0.99, 0.999)
PENALTY = 4.0  # A normal prior of spread 0.5, on the weight of a standardised value.
_FLOOR = 1e-4


def quantiles(values: np.ndarray, shares: Sequence[float]) -> np.ndarray:
    """Without interpolation, so that repeating the values changes none."""
    return np.quantile(values, shares, method="inverted_cdf")


def cell_summary(cells: Sequence[CellTable], classes: Sequence[str]) -> np.ndarray:
    """Log odds of each class's share, and of the most suspicious cells. NaN without cells."""
    columns = ["p_abnormal", *(f"p:{name}" for name in classes)]
    if not (parts := [each.rows[columns].to_numpy(float) for each in cells if len(each)]):
        return np.full(len(classes) + len(CELL_QUANTILES), np.nan)
    values = np.vstack(parts)
    shares = np.append(values[:, 1:].mean(axis=0), quantiles(values[:, 0], CELL_QUANTILES))
    return np.log((shares + _FLOOR) / (1 - shares + _FLOOR))


def even_weights(strata: np.ndarray, sick: np.ndarray) -> np.ndarray:
    """With a mean of 1. Normal and abnormal weigh alike, and so do the strata of each side."""
    slides = pd.DataFrame({"sick": sick, "stratum": strata})
    alike = slides.groupby(["sick", "stratum"]).transform("size")
    weights = 1 / (alike * slides.groupby("sick")["stratum"].transform("nunique")).to_numpy()
    return weights / weights.mean()


class Blend(BaseModel, frozen=True, allow_inf_nan=False):
    """The tiles' logits over a temperature, plus a logistic regression on further values.

    A value that is missing counts as the mean. `threshold` is the least `p_abnormal` to flag.
    """

    temperature: float = Field(default=1.0, gt=0)
    offsets: list[float] = [0]
    means: list[float] = []
    weights: list[list[float]] = []
    threshold: float = Field(default=ABNORMAL_FROM, ge=0, le=1)
    sensitivity: float | None = None

    @classmethod
    def fit(
        cls, logits: np.ndarray, values: np.ndarray, labels: np.ndarray, abnormal: np.ndarray
    ) -> "Blend":
        """The `logits` of each slide must come from a network that did not learn from it.

        Normal and abnormal weigh alike, so that a rare lesion is not explained away. All abnormal
        classes share one offset: with few slides, their own would only follow the folds' accidents.
        """
        (count, classes), known = logits.shape, np.ma.masked_invalid(values)
        means, spreads = known.mean(axis=0).filled(0), known.std(axis=0).filled(0) + 1e-6
        inputs = np.nan_to_num((values - means) / spreads)
        # Platt's soft targets: a few slides without a mistake are no proof of certainty.
        targets = (count * np.eye(classes)[labels] + 1) / (count + classes)
        shares = even_weights(np.zeros(count), abnormal[labels])[:, None]

        def loss(trial: np.ndarray) -> tuple[float, np.ndarray]:
            (scale, offset), weights = trial[:2], trial[2:].reshape(-1, classes)
            logs = log_softmax(scale * logits + offset * abnormal + inputs @ weights, axis=1)
            errors = shares * (np.exp(logs) - targets)
            slopes = [(errors * logits).sum(), (errors * abnormal).sum()]
            value = PENALTY * (weights**2).sum() / 2 - (shares * targets * logs).sum()
            return value, np.append(slopes, inputs.T @ errors + PENALTY * weights)

        free = 1 + inputs.shape[1] * classes
        bounds = [(1 / TEMPERATURES[1], 1 / TEMPERATURES[0]), *[(None, None)] * free]
        best = scipy.optimize.minimize(
            loss, np.append(1, np.zeros(free)), jac=True, bounds=bounds
        ).x
        return cls(
            temperature=1 / best[0],
            offsets=(best[1] * abnormal).tolist(),
            means=means.tolist(),
            weights=(best[2:].reshape(-1, classes) / spreads[:, None]).tolist(),
        )

    def probabilities(self, logits: np.ndarray, values: np.ndarray) -> np.ndarray:
        """A row for each slide."""
        weights = np.reshape(self.weights, (-1, logits.shape[1]))
        joined = logits / self.temperature + np.nan_to_num(values - self.means) @ weights
        return softmax(joined + self.offsets, axis=1)
