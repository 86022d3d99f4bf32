"""Classifiers: one backbone, several under one head, or several that vote."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self

import torch
from torch import Tensor, nn

from cervai.errors import InputError
from cervai.models.backbone import Backbone, Pooling
from cervai.models.caspnet import Neck, mlp_head
from cervai.models.family import Source
from cervai.models.limits import ONE_BACKBONE, own_size, refuse, takes_maps, unhonoured
from cervai.models.registry import family_of, public_name
from cervai.models.tensors import Explained
from cervai.models.torch_network import TorchNetwork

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


class Classifier(TorchNetwork):
    """One head on one or more backbones.

    Args:
        classes: How many there are.
        backbones: timm names, hf-hub:OWNER/NAME, local-dir:FOLDER, transformers:NAME or cervixnet.
        size: The images' side in pixels. Null is the network's own.
        head: linear, mlp, or the paper's concat, which sees every value of the maps.
        depth: How many blocks of a transformer to keep. Null keeps all.
        pretrained: Start from published weights.
        neck: CASPNet's blocks, between the backbone and the head.
        sources: What a saved model knows of its backbones.
        timm_options: Further arguments for timm.create_model.
        tuned_blocks: How many of a transformer's last blocks to train. Null trains everything.
        frozen: Train only the head.
        pooling: own or mean. Null is the network's own wherever the head takes pooled features.
        weights: A local file of the backbone's weights.
    """

    def __init__(
        self,
        classes: int,
        backbones: Sequence[str],
        size: int | None = None,
        head: Head = "linear",
        depth: int | None = None,
        pretrained: bool = True,
        neck: Neck = "none",
        sources: Mapping[str, Source] | None = None,
        timm_options: Mapping[str, str] | None = None,
        tuned_blocks: int | None = None,
        frozen: bool = False,
        pooling: Pooling | None = None,
        weights: Path | None = None,
    ) -> None:
        super().__init__()
        families = [family_of(name) for name in backbones]
        if frozen and neck != "none":
            raise InputError("A neck must be trained, so it cannot be frozen. Choose one of them.")
        for family in families if len(families) > 1 else ():
            if family.own_head:
                raise InputError(f"{family.name} shares its head with no other. Let them vote.")
            if weights:
                raise InputError(ONE_BACKBONE)
        sources = sources or {each.name: each.source(timm_options or {}) for each in families}
        size = size or own_size(sources)
        pooling = pooling or ("mean" if takes_maps(backbones, head, neck) else "own")
        shape: dict[str, Any] = {"depth": depth, "neck": neck, "pooling": pooling}
        members = [
            Backbone(name, size, pretrained, source=sources[name], weights=weights, **shape)
            for name in backbones
        ]
        training = {"tuned_blocks": tuned_blocks, "frozen": frozen, "timm_options": timm_options}
        start = {"pretrained": pretrained and "pretrained" not in families[0].refuses}
        options = shape | training | start | {"head": head, "weights": weights}
        refuse(unhonoured(backbones, max(each.published_blocks for each in members), options))

        names = [public_name(name) for name in backbones]
        if len(set(names)) < len(set(backbones)):  # Folders of one name.
            names = [f"{name}-{place}" if ":" in name else name for place, name in enumerate(names)]
        self.spec: dict[str, Any] = {
            "classes": classes,
            "backbones": names,
            "size": size,
            "head": head,
            **shape,
            "sources": {name: sources[full] for name, full in zip(names, backbones, strict=True)},
        }
        self.backbones: Any = nn.ModuleList(members)
        self.channels = families[0].channels
        self.pooled = head != "concat" and not families[0].own_head
        features = sum(m.width if self.pooled else math.prod(m.shape) for m in members)
        heads: Any = {"linear": _linear_head, "mlp": mlp_head, "concat": concat_head}
        self.head: nn.Module = (families[0].own_head or heads[head])(features, classes)
        self.limit_training(frozen, tuned_blocks)

    def limit_training(self, frozen: bool, tuned_blocks: int | None) -> None:
        self.frozen = frozen
        for member in self.backbones:
            if frozen:
                member.requires_grad_(False)
            elif tuned_blocks:
                member.freeze_before_last(tuned_blocks)
        self.train()

    @property
    def blocks(self) -> int:
        return max(len(backbone.blocks) for backbone in self.backbones)

    @property
    def has_transformer(self) -> bool:
        return any(each.family.has_attention(each.trunk) for each in self.backbones)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.backbones.train(mode and not self.frozen)
        return self

    def parameter_groups(
        self, learning_rate: float | None, layer_decay: float = 1
    ) -> list[dict[str, Any]]:
        """For an optimiser. What is new learns faster than what is pretrained."""
        if layer_decay < 1 and not self.blocks:
            refuse({"layer_decay": "the network has no list of transformer blocks"})
        backbones = self.backbones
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

    def _encoded(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The head's input, and the trunks' pooled features."""
        inputs, features = [], []
        for backbone in self.backbones:
            maps, pooled = backbone.outputs(images)
            features.append(pooled)
            if not self.pooled:
                inputs.append(backbone.neck(maps).flatten(1))
            else:
                inputs.append(backbone.neck(maps).mean(dim=(2, 3)) if backbone.neck else pooled)
        return torch.cat(inputs, dim=1), torch.cat(features, dim=1)

    def features(self, images: Tensor) -> Tensor:
        return self._encoded(images)[0]

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.features(images))

    def outputs(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The logits, and the features by which an unfamiliar image is known.

        Those are the trunks', since a neck keeps little but what tells the classes apart.
        """
        inputs, features = self._encoded(images)
        return self.head(inputs), features

    def explained(self) -> list[Explained]:
        return [backbone.explained() for backbone in self.backbones]
