"""A second opinion beside the network: logistic regression on the cell's measurements."""

import numpy as np
from pydantic import BaseModel, Field, field_validator
from scipy.special import softmax

from cervai.imaging.morphometry import MEASUREMENTS

SPREAD_LIMIT = 4.0  # In standard deviations: a failed mask must not outshout the network.


class Measurer(BaseModel, frozen=True):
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

    def standardise(self, measurements: np.ndarray) -> np.ndarray:
        """Its own columns, of all `MEASUREMENTS`. A missing value counts as the training mean."""
        own = measurements[:, [MEASUREMENTS.index(name) for name in self.columns]]
        scores = np.nan_to_num((own - self.mean) / self.scale)
        return scores.clip(-SPREAD_LIMIT, SPREAD_LIMIT)

    def probabilities(self, measurements: np.ndarray) -> np.ndarray:
        return softmax(
            self.standardise(measurements) @ np.transpose(self.weights) + self.bias, axis=1
        )
