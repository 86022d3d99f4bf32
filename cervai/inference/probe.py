"""A user's network is rebuilt from code that may have been edited since it was trained.

Its answer to a fixed picture shows that, where a hash would also object to a harmless change.
"""

from typing import Any

import numpy as np
import torch
from torch.nn import functional

from cervai import hardware
from cervai.errors import InputError

TOLERANCE = 5e-3  # Of the largest value. Another machine changes only the last digits.


@hardware.predicting()
def _answer(network: Any) -> np.ndarray:
    side = network.spec["size"]
    waves = torch.arange(3 * side * side, dtype=torch.float64).mul(0.37).sin().mul(0.3).add(0.6)
    picture = waves.float().view(1, 3, side, side).to(next(network.parameters()).device)
    logits = network.eval()(picture)
    return (
        (functional.adaptive_avg_pool2d(logits, 2) if logits.ndim == 4 else logits)
        .ravel()
        .cpu()
        .numpy()
    )


def _alike(one: np.ndarray, other: np.ndarray) -> bool:
    return bool(np.abs(one - other).max() <= TOLERANCE * max(1, np.abs(other).max()))


def probe(network: Any) -> list[float] | None:
    """None for cervai's own networks, and for one that answers at random."""
    if "network" not in network.spec:
        return None
    first = _answer(network)
    return first.tolist() if _alike(_answer(network), first) else None


def require_unchanged(network: Any, stored: list[float] | None) -> None:
    if stored and not _alike(_answer(network), np.array(stored)):
        raise InputError(
            f"{network.name} no longer computes what it did when this model was saved, so its "
            "answers would be wrong. Restore that code, or train again. An export needs no code."
        )
