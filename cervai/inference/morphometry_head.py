"""A second opinion beside the network: logistic regression on the cell's measurements."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import pandas as pd
from pydantic import BaseModel, Field, field_validator
from scipy.special import softmax

from cervai.imaging.morphometry import MEASUREMENTS

SPREAD_LIMIT = 4.0  # In standard deviations: a failed mask must not outshout the network.


class MorphometryHead(BaseModel, frozen=True, allow_inf_nan=False):
    """`share` is its part in the final answer; the network has the rest."""

    columns: list[str] = list(MEASUREMENTS[:11])  # Format 2 had these, and did not name them.
    mean: list[float]
    scale: list[float]
    weights: list[list[float]]
    bias: list[float]
    share: float = Field(default=0.0, ge=0, le=1)

    @field_validator("columns")
    @classmethod
    def _known(cls, columns: list[str]) -> list[str]:
        if unknown := set(columns) - set(MEASUREMENTS):
            raise ValueError(f"there is no measurement {min(unknown)}")
        return columns

    @classmethod
    def fit(cls, measurements: np.ndarray, labels: np.ndarray, names: Sequence[str]) -> Self:
        from sklearn.linear_model import LogisticRegression  # Predicting does without it.

        own = pd.DataFrame(measurements, columns=MEASUREMENTS)[list(names)]
        mean, scale = own.mean().fillna(0), own.std().fillna(0).clip(lower=1e-3)
        blank = cls(columns=list(names), mean=list(mean), scale=list(scale), weights=[], bias=[])
        fitted = LogisticRegression(max_iter=1000).fit(blank.standardise(measurements), labels)
        weights, bias = fitted.coef_, fitted.intercept_
        if len(weights) == 1:  # With two classes, scikit-learn gives only the second's log-odds.
            weights, bias = np.vstack([0 * weights, weights]), np.array([0, bias[0]])
        return blank.model_copy(update={"weights": weights.tolist(), "bias": bias.tolist()})

    def standardise(self, measurements: np.ndarray) -> np.ndarray:
        """Its own columns, of all `MEASUREMENTS`. A missing value counts as the training mean."""
        own = measurements[:, [MEASUREMENTS.index(name) for name in self.columns]]
        scores = np.nan_to_num((own - self.mean) / self.scale)
        return scores.clip(-SPREAD_LIMIT, SPREAD_LIMIT)

    def probabilities(self, measurements: np.ndarray) -> np.ndarray:
        return softmax(
            self.standardise(measurements) @ np.transpose(self.weights) + self.bias, axis=1
        )
