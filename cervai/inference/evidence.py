"""All that a model learns about some images before it decides anything."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np


class Evidence(NamedTuple):
    """A row for each image. `probabilities` are those of the whole image, before calibration."""

    probabilities: np.ndarray
    features: np.ndarray
    measurements: np.ndarray
    appearance: np.ndarray
    empty: np.ndarray  # The image is flat, or has no cell, or no nucleus for the close-up.
    close_up: np.ndarray  # The close-up's probabilities. Without one, they are NaN.

    @property
    def opinion(self) -> np.ndarray:
        """Of all the networks."""
        return np.nanmean([self.probabilities, self.close_up], axis=0)

    def take(self, rows: np.ndarray) -> "Evidence":
        return Evidence(*(values[rows] for values in self))

    @classmethod
    def joined(cls, parts: Iterable["Evidence"]) -> "Evidence":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))
