"""Any timm network, or CervixNet's branches, as a maker of feature maps."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn

from cervai.errors import InputError
from cervai.models import cervixnet
from cervai.models.caspnet import Neck, make_neck
from cervai.models.sources import Source, create_trunk, find_source


class Normalise(nn.Module):
    """Buffers, so that a saved model carries its own preprocessing."""

    mean: Tensor
    std: Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean).float().view(1, 3, 1, 1))
        self.register_buffer("std", torch.tensor(std).float().view(1, 3, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.std


class Backbone(nn.Module):
    """Images to feature maps. `depth` keeps only the first blocks of a vision transformer."""

    def __init__(
        self,
        name: str,
        size: int,
        pretrained: bool = True,
        depth: int | None = None,
        neck: Neck = "none",
        source: Source | None = None,
        drop_path: float = 0,
    ) -> None:
        super().__init__()
        self.trunk: Any
        self.normalise: nn.Module
        self.neck = nn.Sequential()
        if cervixnet.transform_of(name):
            self.trunk, self.normalise = cervixnet.CervixNetTrunk(size), nn.Identity()
            self.channels, own_side = cervixnet.CHANNELS, 384
        else:
            source = source or find_source(name)
            self.trunk = create_trunk(name, source, size, pretrained, drop_path)
            self.normalise = Normalise(source["mean"], source["std"])
            self.channels, own_side = 3, source["side"]
        if self.is_plain_transformer:
            self.trunk.blocks = self.trunk.blocks[:depth]
        for unused in ("pre_logits", "head"):  # Nine tenths of VGG's weights.
            if hasattr(self.trunk, unused):
                setattr(self.trunk, unused, nn.Identity())
        try:
            with torch.no_grad():
                self.shape = tuple(self.eval()(torch.zeros(1, self.channels, size, size)).shape[1:])
        except (RuntimeError, AssertionError) as error:
            raise InputError(
                f"{name} cannot take {size} px images ({error}). Its own size is {own_side}."
            ) from error
        self.neck = make_neck(neck, self.shape[0])
        self.train()

    def freeze_before_last(self, blocks: int) -> None:
        """Of a vision transformer. The blocks before them then need no backward pass."""
        if blocks < self.blocks:
            tuned = {*self.trunk.blocks[-blocks:].parameters(), *self.trunk.norm.parameters()}
            for weights in set(self.trunk.parameters()) - tuned:
                weights.requires_grad_(False)

    def levels(self) -> list[list[nn.Parameter]]:
        """The trunk's weights from its top down: a transformer's by block, any other's as one."""
        if not self.blocks:
            return [list(self.trunk.parameters())]
        levels = [list(block.parameters()) for block in reversed(self.trunk.blocks)]
        levels[0] += self.trunk.norm.parameters()
        placed = {weights for level in levels for weights in level}
        return [*levels, [w for w in self.trunk.parameters() if w not in placed]]

    @property
    def is_plain_transformer(self) -> bool:
        return isinstance(self.trunk, VisionTransformer)

    @property
    def blocks(self) -> int:
        """Of a vision transformer; 0 for other networks."""
        return len(self.trunk.blocks) if self.is_plain_transformer else 0

    @property
    def is_transformer(self) -> bool:
        return any(hasattr(module, "fused_attn") for module in self.trunk.modules())

    def trunk_maps(self, images: Tensor) -> Tensor:
        features = getattr(self.trunk, "forward_features", self.trunk)
        return self.as_maps(features(self.normalise(images)))

    def forward(self, images: Tensor) -> Tensor:
        return self.neck(self.trunk_maps(images))

    @property
    def explains_tokens(self) -> bool:
        return bool(self.blocks and not len(self.neck))

    @property
    def explained_layer(self) -> nn.Module:
        """Where Grad-CAM looks. A transformer's last attention mixes all places, so before it."""
        return self.trunk.blocks[-1].norm1 if self.explains_tokens else self

    def as_maps(self, maps: Tensor) -> Tensor:
        """Tokens, or maps with their channels last, to batch × channels × side × side."""
        if maps.ndim == 3:
            tokens = maps[:, getattr(self.trunk, "num_prefix_tokens", 0) :]
            side = math.isqrt(tokens.shape[1])
            return tokens.unflatten(1, (side, side)).permute(0, 3, 1, 2)
        # Images are square, so unequal last axes mean that the channels come last.
        return maps if maps.shape[2] == maps.shape[3] else maps.permute(0, 3, 1, 2)
