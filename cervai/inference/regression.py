"""Logistic regression on few labels, which starts from a model's earlier answers."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from cervai.inference.correction import LinearHead, logs_of

# The standard deviations of the priors, in logits.
TRUST_SPREAD, BIAS_SPREAD = 0.3, 2.0


def fit_head(
    inputs: np.ndarray,
    earlier: np.ndarray,
    labels: np.ndarray,
    freedom: float,
    emphasis: np.ndarray | float = 1,
    balanced: bool = True,
    full_from: int = 1,
) -> LinearHead:
    """`freedom` is how far, in logits, the inputs together are expected to move an answer.

    `emphasis` gives some of them a larger part in that. If `balanced`, every class weighs the same,
    but one with under `full_from` labels only in proportion to them.
    """
    mean, spread = inputs.mean(axis=0), inputs.std(axis=0).clip(min=1e-3)
    scale = freedom * emphasis / spread / np.sqrt(inputs.shape[1])
    design = np.column_stack([(inputs - mean) * scale, np.full(len(inputs), BIAS_SPREAD)])
    logs, classes = logs_of(earlier), earlier.shape[1]
    # Centred, so that a laboratory in which every answer is off does not cost the model its trust.
    centre = logs.mean(axis=0)
    logs = logs - centre
    targets = np.eye(classes)[labels]
    weights = (len(labels) / classes / targets.sum(axis=0).clip(min=full_from))[labels, None]
    weights = weights if balanced else np.ones_like(weights)

    def loss(values: np.ndarray) -> tuple[float, np.ndarray]:
        trust, matrix = 1 + TRUST_SPREAD * values[0], values[1:].reshape(-1, classes)
        found = log_softmax(trust * logs + design @ matrix, axis=1)
        errors = weights * (np.exp(found) - targets)
        slope = np.append(TRUST_SPREAD * (errors * logs).sum(), design.T @ errors)
        return values @ values / 2 - (weights * targets * found).sum(), slope + values

    best = minimize(loss, np.zeros(1 + design.shape[1] * classes), jac=True, method="L-BFGS-B").x
    trust, matrix = 1 + TRUST_SPREAD * best[0], best[1:].reshape(-1, classes)
    slopes = matrix[:-1].T * scale
    bias = BIAS_SPREAD * matrix[-1] - slopes @ mean - trust * centre
    return LinearHead(trust=trust, weights=slopes.tolist(), bias=bias.tolist())
