"""When a model's answer needs a person: out-of-distribution images and batches, and close calls."""

from dataclasses import dataclass

import numpy as np
from scipy.special import bdtrc

from cervai.imaging.appearance import NEGLIGIBLE
from cervai.inference.evidence import Evidence

UNLIKE, SHIFTED = "unlike training data", "batch unlike training data"
CLOSE, DISPUTED = "too close to call", "network and measurements disagree"
UNCHECKED, OVERTURNED = "familiarity unknown", "abnormal before adapting"
GUESSED = "magnification uncertain"

DIRECTIONS = 64
# The shares of familiar images that each test marks.
UNLIKE_SHARE, CLOSE_SHARE, UNUSUAL_SHARE = 0.01, 0.02, 0.1
WIDEST_MARGIN = 0.5
# A limit from a few validation groups is often too tight for the next ones.
FEATURE_SLACK = 1.2
ABNORMAL_SLACK = 1.5  # A cell that is called abnormal reaches a person in any case.
GREY, COLOURED = 0.02, 0.06  # How far the three colours lie apart, in optical density.
ODD_SIZE = 2.5  # Standard deviations.
# A batch has shifted if it has this many times its due of unusual images, and not by chance.
EXCESS, CHANCE = 5, 1e-4


def margins(probabilities: np.ndarray, abnormal: np.ndarray) -> np.ndarray:
    """Between normal and abnormal or, where there is no such choice, the two likeliest classes."""
    if abnormal.any():
        return np.abs(2 * probabilities[:, abnormal].sum(axis=1) - 1)
    return np.diff(np.sort(probabilities)[:, -2:])[:, 0]


def _limit(values: np.ndarray, beyond: float) -> float:
    # Weibull's ranks: a new image passes the limit as often as asked, even with few rows.
    return float(np.quantile(values, 1 - beyond, method="weibull"))


@dataclass(frozen=True)
class FeatureGaussian:
    """Over the training images' features, exact along its main `directions` only.

    `spreads` has a value for each direction, then one for all that they leave out.
    """

    mean: np.ndarray
    directions: np.ndarray
    spreads: np.ndarray

    @classmethod
    def fit(cls, features: np.ndarray) -> "FeatureGaussian":
        mean = features.mean(axis=0)
        count = max(1, min(DIRECTIONS, len(features) // 8, features.shape[1] // 2))
        directions = np.linalg.svd(features - mean, full_matrices=False)[2][:count]
        along = (features - mean) @ directions.T
        rest = (features - mean - along @ directions).std()
        return cls(mean, directions, np.append(along.std(axis=0), rest).clip(min=1e-6))

    def distances(self, features: np.ndarray) -> np.ndarray:
        along = (features - self.mean) @ self.directions.T
        rest = features - self.mean - along @ self.directions
        scaled = np.hstack([along / self.spreads[:-1], rest / self.spreads[-1]])
        return np.linalg.norm(scaled, axis=1)


@dataclass(frozen=True)
class AppearanceGaussian:
    """Over `appearance`, with a centre for each class that the network answers.

    So a crop that is too small for its kind of cell stands out, and a batch of one class does not.
    `bounds` are the distances from which an image is unusual, and unlike the training data.
    """

    centres: np.ndarray
    whitening: np.ndarray
    bounds: np.ndarray

    @classmethod
    def fit(cls, train: Evidence, val: Evidence) -> "AppearanceGaussian":
        values, answers = train.appearance, train.probabilities.argmax(axis=1)
        members = np.eye(train.probabilities.shape[1])[answers].T
        # Each class also counts one average image, which settles those that are never answered.
        centres = (members @ values + values.mean(axis=0)) / (members.sum(axis=1)[:, None] + 1)
        spread = np.cov((values - centres[answers]).T, bias=True) + np.diag(NEGLIGIBLE**2)
        whitening = np.linalg.cholesky(np.linalg.inv(spread))
        distances = list(map(cls(centres, whitening, np.zeros(2)).distances, (train, val)))
        bounds = [
            max(_limit(each, share) for each in distances)
            for share in (UNUSUAL_SHARE, UNLIKE_SHARE)
        ]
        return cls(centres, whitening, np.array(bounds))

    def _offsets(self, evidence: Evidence) -> np.ndarray:
        return evidence.appearance - self.centres[evidence.probabilities.argmax(axis=1)]

    def distances(self, evidence: Evidence) -> np.ndarray:
        return np.linalg.norm(self._offsets(evidence) @ self.whitening, axis=1)

    def colourless(self, evidence: Evidence) -> np.ndarray:
        """Grey, where the training images had colour. Pale stains make that seem a small step."""
        given, learned = (
            np.ptp(values[:, :9].reshape(-1, 3, 3), axis=2).max(axis=1)
            for values in (evidence.appearance, self.centres)
        )
        return (given < GREY) & (learned.min() > COLOURED)

    def oddly_sized(self, evidence: Evidence) -> np.ndarray:
        """Size alone, which the distance over all values dilutes."""
        variance = np.linalg.inv(self.whitening @ self.whitening.T)[-1, -1]
        return np.abs(self._offsets(evidence)[:, -1]) > ODD_SIZE * np.sqrt(variance)


@dataclass(frozen=True)
class Abstention:
    """`limits` holds the greatest familiar distance of features, and the least clear margin.

    Models before format 4 know nothing of `appearance`.
    """

    features: FeatureGaussian
    limits: np.ndarray
    appearance: AppearanceGaussian | None = None

    @classmethod
    def fit(cls, train: Evidence, val: Evidence, val_margins: np.ndarray) -> "Abstention":
        features = FeatureGaussian.fit(train.features)
        limits = [
            FEATURE_SLACK * _limit(features.distances(val.features), UNLIKE_SHARE),
            min(WIDEST_MARGIN, _limit(val_margins, 1 - CLOSE_SHARE)),
        ]
        return cls(features, np.array(limits), AppearanceGaussian.fit(train, val))

    def strangeness(self, evidence: Evidence, normal: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which images are unlike the training data, and which are unusual: a milder test."""
        deep = self.features.distances(evidence.features)
        if self.appearance is None:
            return deep > self.limits[0], deep > self.limits[0]
        seen, (unusual, furthest) = self.appearance.distances(evidence), self.appearance.bounds
        slack = np.where(normal, 1, ABNORMAL_SLACK)
        odd = normal & self.appearance.oddly_sized(evidence)  # A shrunken nucleus looks normal.
        odd |= self.appearance.colourless(evidence)
        unlike = odd | (deep > slack * self.limits[0]) | (seen > slack * furthest)
        return unlike, (deep > self.limits[0]) | (seen > unusual)

    def has_shifted(self, unusual: np.ndarray) -> bool:
        """Whether a batch comes from another scale, stain or camera. One image may not show it."""
        due = UNUSUAL_SHARE if self.appearance else 3 * UNLIKE_SHARE
        count, size = int(unusual.sum()), len(unusual)
        return count > EXCESS * due * size and bdtrc(count - 1, size, due) < CHANCE

    def arrays(self) -> dict[str, np.ndarray]:
        optional = vars(self.appearance) if self.appearance else {}
        return {**vars(self.features), "limits": self.limits, **optional}

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray]) -> "Abstention":
        features = FeatureGaussian(*(arrays.pop(k) for k in ("mean", "directions", "spreads")))
        limits = arrays.pop("limits")
        return cls(features, limits, AppearanceGaussian(**arrays) if arrays else None)
