"""Where attention starts: a ridge regression of each tile on its slide's diagnosis.

From random weights, a few dozen slides teach attention mostly their own accidents.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from cervai.data.loading.bags import Bag

RIDGE = 0.1  # Of an embedding value's variance.
SHARPNESS = 1.2  # The spread of normal tiles' scores, in a softmax.


def attention_start(
    bags: Sequence[Bag], samples: Sequence[np.ndarray], classes: int
) -> dict[str, Tensor]:
    """Weights for an `AttentionMIL`. `samples` are some tiles of each bag."""
    pooled = np.vstack(samples)
    mean, spread = pooled.mean(axis=0), pooled.std(axis=0)
    spread += 0.01 * spread.mean() + 1e-6
    # A slide's mean takes all its tiles, since a sample would miss the few that are abnormal.
    centres = (
        np.array([bag.embeddings().mean(axis=0, dtype=float) for bag in bags]) - mean
    ) / spread
    members = []
    for part in range(1 + max(bag.part for bag in bags)):
        kept = [place for place, bag in enumerate(bags) if bag.part != part]
        tiles = [(samples[place] - mean) / spread for place in kept]
        members.append(_member([bags[place] for place in kept], centres[kept], tiles, classes))
    heads, biases, scores = zip(*members, strict=True)
    state = {
        "mean": mean,
        "spread": spread,
        "head.weight": np.vstack(heads),
        "head.bias": np.hstack(biases),
        "direct.weight": np.vstack(scores),
    }
    return {name: torch.tensor(values, dtype=torch.float32) for name, values in state.items()}


def _member(
    bags: Sequence[Bag], centres: np.ndarray, tiles: Sequence[np.ndarray], classes: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Its classifier's weights and biases, and the weights of its attention."""
    shares = np.array([bag.weight for bag in bags]) / sum(bag.weight for bag in bags)
    sick = np.array([not bag.normal for bag in bags])
    targets = np.c_[np.eye(classes)[[bag.label for bag in bags]], sick]
    centre, prior, counts = shares @ centres, shares @ targets, list(map(len, tiles))
    stacked = np.vstack(tiles)
    covariance = np.cov(stacked.T, aweights=np.repeat(shares / counts, counts), bias=True)
    leaning = (centres - centre).T @ (shares[:, None] * (targets - prior))
    weights = np.linalg.solve(covariance + RIDGE * np.eye(len(centre)), leaning)
    usual = stacked if sick.all() else stacked[~np.repeat(sick, counts)]
    gain = SHARPNESS / max((usual @ weights[:, -1]).std(), 1e-3)
    return gain * weights.T[:-1], gain * (prior - centre @ weights)[:-1], gain * weights[:, -1]
