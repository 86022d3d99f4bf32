"""Attention-based multiple-instance learning: from a bag of tile embeddings to one grade."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn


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

    The classifier is linear, so a bag's logits are the weighted mean of its tiles' own.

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
        self, features: int, classes: int, members: int = 1, width: int = 32, dropout: float = 0.25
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
        self.attention = nn.Parameter(torch.zeros(members, width))  # It starts as mean pooling.
        self.head = nn.Linear(features, members * classes)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)

    def standardise_like(self, embeddings: Tensor) -> None:
        self.mean.copy_(embeddings.mean(dim=0))
        spread = embeddings.std(dim=0, correction=0)
        self.spread.copy_(spread + 0.01 * spread.mean() + 1e-6)

    def forward(self, embeddings: Tensor) -> TileOutputs:
        """For tiles × features."""
        members = self.spec["members"]
        inputs = self.dropout((embeddings.float() - self.mean) / self.spread)
        content, gate = self.gates(inputs).unflatten(1, (members, 2, -1)).unbind(dim=2)
        scores = (content.tanh() * gate.sigmoid() * self.attention).sum(dim=2)
        return TileOutputs(scores.float(), self.head(inputs).unflatten(1, (members, -1)).float())
