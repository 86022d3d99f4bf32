"""The one rule that turns probabilities into an answer."""

import numpy as np

ABNORMAL_FROM = 0.5


def p_abnormal(probabilities: np.ndarray, abnormal: np.ndarray) -> np.ndarray:
    """NaN where no class is abnormal."""
    if not abnormal.any():
        return np.full(len(probabilities), np.nan)
    return probabilities[:, abnormal].sum(axis=1).clip(0, 1)


def decide(probabilities: np.ndarray, abnormal: np.ndarray) -> np.ndarray:
    """Each row's class: the likeliest on the likelier side, normal or abnormal.

    Several abnormal classes can outweigh a normal one that is likelier than each of them.
    """
    called = p_abnormal(probabilities, abnormal) >= ABNORMAL_FROM
    return np.where(abnormal == called[:, None], probabilities, -1).argmax(axis=1)
