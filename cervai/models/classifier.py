"""Classifiers: one backbone, several under one head, or several that vote."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from cervai.errors import InputError
from cervai.models import cervixnet
from cervai.models.backbone import Backbone
from cervai.models.caspnet import Neck, mlp_head
from cervai.models.sources import Source, find_source

Head = Literal["linear", "mlp", "concat"]
HEAD_RATE = 1e-3
TRANSFORMER_RATE = 3e-5
TOP_BLOCK_RATE = 8e-5  # Where the blocks below it learn more slowly.


def concat_head(features: int, classes: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(features, 256),
        nn.ReLU(),
        nn.BatchNorm1d(256),
        nn.Linear(256, 64),
        nn.ReLU(),
        nn.BatchNorm1d(64),
        nn.Dropout(0.5),
        nn.Linear(64, classes),
    )


def _linear_head(features: int, classes: int) -> nn.Linear:
    head = nn.Linear(features, classes)
    # A random head's first gradients would only disturb the pretrained trunk.
    nn.init.normal_(head.weight, std=0.001)
    return head


class Classifier(nn.Module):
    """A `concat` head, and CervixNet's own, see every value of the maps; the others their means."""

    def __init__(
        self,
        classes: int,
        backbones: Sequence[str],
        size: int,
        head: Head = "linear",
        depth: int | None = None,
        pretrained: bool = True,
        neck: Neck = "none",
        sources: Mapping[str, Source] | None = None,
        timm_options: Mapping[str, str] | None = None,
        drop_path: float = 0,
        tuned_blocks: int | None = None,
        frozen: bool = False,
    ) -> None:
        super().__init__()
        if frozen and neck != "none":
            raise InputError("A neck must be trained, so it cannot be frozen. Choose one of them.")
        from_timm = [name for name in backbones if not cervixnet.transform_of(name)]
        if len(from_timm) < len(backbones) > 1:
            raise InputError("cervixnet shares its head with no other network. Let them vote.")
        sources = sources or {name: find_source(name, timm_options) for name in from_timm}
        self.spec: dict[str, Any] = {
            "classes": classes,
            "backbones": list(backbones),
            "size": size,
            "head": head,
            "depth": depth,
            "neck": neck,
            "sources": sources,
        }
        members = [
            Backbone(name, size, pretrained, depth, neck, sources.get(name), drop_path)
            for name in backbones
        ]
        self.backbones = nn.ModuleList(members)
        self.has_transformer = any(member.is_transformer for member in members)
        self.blocks = max(member.blocks for member in members)
        self.channels = members[0].channels
        self.pooled = head != "concat" and bool(from_timm)
        features = sum(m.shape[0] if self.pooled else math.prod(m.shape) for m in members)
        heads: Any = {"linear": _linear_head, "mlp": mlp_head, "concat": concat_head}
        self.head: nn.Module = (heads[head] if from_timm else cervixnet.dense_head)(
            features, classes
        )
        self.frozen = frozen
        self.backbones.requires_grad_(not frozen)
        for member in members if tuned_blocks and pretrained else ():
            member.freeze_before_last(tuned_blocks or 0)
        self.train()

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.backbones.train(mode and not self.frozen)
        return self

    def parameter_groups(
        self, learning_rate: float | None, layer_decay: float = 1
    ) -> list[dict[str, Any]]:
        """For an optimiser. What is new learns faster than what is pretrained."""
        backbones: Any = self.backbones
        new = [*self.head.parameters(), *(w for b in backbones for w in b.neck.parameters())]
        if self.frozen:
            return [{"params": new, "lr": learning_rate or HEAD_RATE}]
        groups = [{"params": new, "lr": max(learning_rate or 0, HEAD_RATE)}]
        usual = TRANSFORMER_RATE if self.has_transformer else HEAD_RATE
        rate = learning_rate or (TOP_BLOCK_RATE if self.blocks and layer_decay < 1 else usual)
        if layer_decay == 1:
            trunks = [w for backbone in backbones for w in backbone.trunk.parameters()]
            return [*groups, {"params": trunks, "lr": rate}]
        return groups + [
            {"params": weights, "lr": rate * layer_decay**level}
            for backbone in backbones
            for level, weights in enumerate(backbone.levels())
        ]

    def _joined(self, maps: Sequence[Tensor], pooled: bool) -> Tensor:
        return torch.cat([m.mean(dim=(2, 3)) if pooled else m.flatten(1) for m in maps], dim=1)

    def features(self, images: Tensor) -> Tensor:
        return self._joined([backbone(images) for backbone in self.backbones], self.pooled)

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.features(images))

    def outputs(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The logits, and the features by which an unfamiliar image is known.

        Those are the trunks', since a neck keeps little but what tells the classes apart.
        """
        backbones: Any = self.backbones
        maps = [backbone.trunk_maps(images) for backbone in backbones]
        necked = [backbone.neck(each) for backbone, each in zip(backbones, maps, strict=True)]
        return self.head(self._joined(necked, self.pooled)), self._joined(maps, True)


def majority_vote(probabilities: Tensor) -> Tensor:
    """Members × images × classes to images × classes.

    The members' mean opinion counts as one more, divisible, vote. It breaks ties and grades the
    scores between whole votes, but cannot overturn a majority.
    """
    members, _, classes = probabilities.shape
    if members == 1:
        return probabilities[0]
    votes = functional.one_hot(probabilities.argmax(dim=2), classes).sum(dim=0)
    return (votes + probabilities.mean(dim=0)) / (members + 1)
