"""Attention-based multiple-instance learning: from a bag of tile embeddings to one grade."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from cervai import hardware

FASTER = 30


class TileOutputs(NamedTuple):
    """`scores` are tiles × members, and `logits` tiles × members × classes."""

    scores: Tensor
    logits: Tensor

    @property
    def weights(self) -> Tensor:
        """A softmax over the tiles, so that repeating them changes nothing."""
        return self.scores.softmax(dim=0)

    def pooled(self) -> Tensor:
        """The bag's logits, members × classes."""
        return (self.weights[..., None] * self.logits).sum(dim=0)


class AttentionMIL(nn.Module):
    """An ensemble of gated attention networks (Ilse, Tomczak and Welling, 2018), run as one.

    The classifier is linear, so a bag's logits are the weighted mean of its tiles' own. A tile's
    score has a linear term beside the gated one, so that no amount of normal tiles can cap it.

    Args:
        features: The length of an embedding.
        classes: How many there are.
        members: Networks that share no weights.
        width: Hidden units of each member's attention.
        dropout: The share of an embedding's values that training hides.
    """

    mean: Tensor
    spread: Tensor

    def __init__(
        self, features: int, classes: int, members: int = 1, width: int = 16, dropout: float = 0.1
    ) -> None:
        super().__init__()
        self.spec: dict[str, Any] = {
            "features": features,
            "classes": classes,
            "members": members,
            "width": width,
        }
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("spread", torch.ones(features))
        self.dropout = nn.Dropout(dropout)
        self.gates = nn.Linear(features, members * 2 * width)
        self.attention = nn.Parameter(torch.zeros(members, width))
        self.direct = nn.Linear(features, members, bias=False)
        self.head = nn.Linear(features, members * classes)
        for weights in (*self.direct.parameters(), *self.head.parameters()):
            nn.init.zeros_(weights)  # Unless it is given a start, it starts as mean pooling.

    def parameter_groups(self, learning_rate: float) -> list[dict[str, Any]]:
        """The few weights that set an offset or a sharpness must move much the furthest."""
        few = [self.attention, self.gates.bias, self.head.bias]
        return [
            {"params": [self.gates.weight, self.direct.weight, self.head.weight]},
            {"params": few, "lr": FASTER * learning_rate, "weight_decay": 0.0},
        ]

    def forward(self, embeddings: Tensor) -> TileOutputs:
        """For tiles × features."""
        members = self.spec["members"]
        inputs = self.dropout((embeddings.float() - self.mean) / self.spread)
        content, gate = self.gates(inputs).unflatten(1, (members, 2, -1)).unbind(dim=2)
        scores = self.direct(inputs) + (content.tanh() * gate.sigmoid() * self.attention).sum(dim=2)
        return TileOutputs(scores.float(), self.head(inputs).unflatten(1, (members, -1)).float())

    @hardware.predicting()
    def over_chunks(self, chunks: Iterable[np.ndarray]) -> TileOutputs:
        """For a bag that comes in parts. The answer is on the CPU, in float64."""
        parts = [self(torch.tensor(chunk, device=self.mean.device)) for chunk in chunks]
        return TileOutputs(*(torch.cat(each).cpu().double() for each in zip(*parts, strict=True)))
