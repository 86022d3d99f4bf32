"""When not to answer: images unlike the training data, and cases too close to call."""

from dataclasses import dataclass

import numpy as np

UNLIKE, CLOSE = "unlike training data", "too close to call"
DIRECTIONS = 64
UNLIKE_SHARE, CLOSE_SHARE = 0.02, 0.03  # Of the validation rows.
WIDEST_MARGIN = 0.5
FLAT = 2.0  # Grey levels.


def is_flat(image: np.ndarray) -> bool:
    step = max(1, min(image.shape[:2]) // 64)
    return bool(image[::step, ::step].std(axis=(0, 1)).max() < FLAT)


def margins(probabilities: np.ndarray, abnormal: np.ndarray) -> np.ndarray:
    """Between normal and abnormal or, where there is no such choice, the two likeliest classes."""
    if abnormal.any():
        return np.abs(2 * probabilities[:, abnormal].sum(axis=1) - 1)
    return np.diff(np.sort(probabilities)[:, -2:])[:, 0]


@dataclass(frozen=True)
class Reviewer:
    """A Gaussian over the training images' features, exact along its main `directions` only.

    `spreads` has a value for each direction, then one for all that they leave out. `limits` holds
    the greatest familiar distance, and the least clear margin.
    """

    mean: np.ndarray
    directions: np.ndarray
    spreads: np.ndarray
    limits: np.ndarray

    @classmethod
    def fit(cls, train: np.ndarray, val: np.ndarray, val_margins: np.ndarray) -> "Reviewer":
        mean = train.mean(axis=0)
        count = max(1, min(DIRECTIONS, len(train) // 8, train.shape[1] // 2))
        directions = np.linalg.svd(train - mean, full_matrices=False)[2][:count]
        along = (train - mean) @ directions.T
        rest = (train - mean - along @ directions).std()
        spreads = np.append(along.std(axis=0), rest).clip(min=1e-6)
        distances = cls(mean, directions, spreads, np.zeros(2)).distances(val)
        # Weibull's ranks: a new image passes the limit as often as asked, even with few rows.
        limits = [
            np.quantile(distances, 1 - UNLIKE_SHARE, method="weibull"),
            min(WIDEST_MARGIN, np.quantile(val_margins, CLOSE_SHARE, method="weibull")),
        ]
        return cls(mean, directions, spreads, np.array(limits))

    def distances(self, features: np.ndarray) -> np.ndarray:
        along = (features - self.mean) @ self.directions.T
        rest = features - self.mean - along @ self.directions
        return np.linalg.norm(
            np.hstack([along / self.spreads[:-1], rest / self.spreads[-1]]), axis=1
        )

    def reasons(self, features: np.ndarray, margin: np.ndarray, flat: np.ndarray) -> list[str]:
        unlike = flat | (self.distances(features) > self.limits[0])
        return np.select([unlike, margin < self.limits[1]], [UNLIKE, CLOSE], "").tolist()
