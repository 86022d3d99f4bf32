"""Temperature, the blend of two opinions, and the threshold. All are fitted on validation rows."""

import math

import numpy as np
import scipy
from scipy.special import log_softmax

from cervai.evaluation.decision import ABNORMAL_FROM

TEMPERATURES = (0.2, 10.0)
SHARES = np.linspace(0, 0.8, 9)
_FLOOR = 1e-12


def _tempered_logs(probabilities: np.ndarray, temperature: float) -> np.ndarray:
    return log_softmax(
        np.log(np.maximum(probabilities.astype(float), _FLOOR)) / temperature, axis=1
    )


def apply_temperature(probabilities: np.ndarray, temperature: float) -> np.ndarray:
    return np.exp(_tempered_logs(probabilities, temperature))


def _loss(temperature: float, probabilities: np.ndarray, labels: np.ndarray) -> float:
    count, classes = probabilities.shape
    # Platt's soft targets: a few rows without a mistake are no proof of certainty.
    targets = (count * np.eye(classes)[labels] + 1) / (count + classes)
    return float(-(targets * _tempered_logs(probabilities, temperature)).sum())


def fit_temperature(probabilities: np.ndarray, labels: np.ndarray) -> float:
    found = scipy.optimize.minimize_scalar(_loss, bounds=TEMPERATURES, args=(probabilities, labels))
    return float(found.x)


def blend(first: np.ndarray, second: np.ndarray, share: float) -> np.ndarray:
    """The weighted geometric mean, in which `second` has `share`."""
    return apply_temperature(first ** (1 - share) * second**share, 1)


def fit_share(first: np.ndarray, second: np.ndarray, labels: np.ndarray) -> float:
    def loss(share: float) -> float:
        blended = blend(first, second, share)
        return _loss(fit_temperature(blended, labels), blended, labels)

    return round(float(min(SHARES, key=loss)), 1)


def fit_threshold(p_abnormal: np.ndarray, sick: np.ndarray, sensitivity: float) -> float | None:
    """A threshold that reaches `sensitivity` here, halfway to the next lower score of any row.

    It is never above 0.5, so that a sample more likely abnormal than not is always flagged.
    """
    if not sick.any():
        return None
    needed = math.ceil(round(sensitivity * sick.sum(), 9))
    last_caught = np.sort(p_abnormal[sick])[-needed]
    return min(
        ABNORMAL_FROM, float(last_caught + p_abnormal[p_abnormal < last_caught].max(initial=0)) / 2
    )
