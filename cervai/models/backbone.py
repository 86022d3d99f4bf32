"""Any entry of the registry, as a maker of feature maps and of pooled features."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor, nn

from cervai.errors import InputError
from cervai.models.caspnet import Neck, make_neck
from cervai.models.family import Source
from cervai.models.registry import family_of
from cervai.models.tensors import Explained, as_maps

Pooling = Literal["own", "mean"]
_FIRST_NORMS = ("norm1", "layernorm_before", "layer_norm1")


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
    """Images to feature maps. `depth` keeps at most so many blocks of a transformer."""

    def __init__(
        self,
        name: str,
        size: int,
        pretrained: bool = True,
        *,
        depth: int | None = None,
        neck: Neck = "none",
        pooling: Pooling = "mean",
        source: Source | None = None,
        weights: Path | None = None,
    ) -> None:
        super().__init__()
        self.family, self.pooling = family_of(name), pooling
        source = source or self.family.source({})
        self.trunk: Any = self.family.create(source, size, pretrained, weights)
        mean, std = source["mean"], source["std"]
        self.normalise = Normalise(mean, std) if mean else nn.Identity()
        self.last_maps = nn.Identity()  # For hooks.
        self.prefix = self.family.prefix_tokens(self.trunk)
        self.published_blocks = len(self.blocks)
        if depth is not None:
            del self.blocks[depth:]
        if pooling == "mean":
            self.family.drop_pooling(self.trunk)
        try:
            with torch.no_grad():
                maps, pooled = self.eval().outputs(torch.zeros(1, self.family.channels, size, size))
        except (RuntimeError, AssertionError, ValueError) as error:
            cut = f" when cut to {depth} blocks" * (len(self.blocks) < self.published_blocks)
            raise InputError(
                f"{name} cannot take {size} px images{cut} ({error}). "
                f"Its own size is {source['side']}."
            ) from error
        self.shape, self.width = tuple(maps.shape[1:]), pooled.shape[1]
        self.neck = make_neck(neck, self.shape[0])
        self.train()

    @property
    def blocks(self) -> Any:
        """A transformer's list of them. That of any other network is empty."""
        return self.family.blocks(self.trunk)

    def levels(self) -> list[list[nn.Parameter]]:
        """The trunk's weights from its top down: a transformer's by block, any other's as one."""
        weights = list(self.trunk.parameters())
        if not len(self.blocks):
            return [weights]
        levels = [list(block.parameters()) for block in reversed(self.blocks)]
        last = next(place for place, each in enumerate(weights) if each is levels[0][-1])
        levels[0] += weights[last + 1 :]  # The final norm, and the pooling.
        placed = {each for level in levels for each in level}
        return [*levels, [each for each in weights if each not in placed]]

    def freeze_before_last(self, blocks: int) -> None:
        """Of a transformer. The blocks before them then need no backward pass."""
        for level in self.levels()[blocks:] if blocks < len(self.blocks) else ():
            for weights in level:
                weights.requires_grad_(False)

    def outputs(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The trunk's maps, and its pooled features."""
        last, rest = self.family.run(self.trunk, self.normalise(images))
        last = self.last_maps(last)
        pooled = self.family.pool(self.trunk, last, rest) if self.pooling == "own" else None
        maps = as_maps(last, self.prefix)
        if pooled is None:
            return maps, maps.mean(dim=(2, 3))
        if pooled.ndim == 2:
            return maps, pooled
        # It leaves pooling to its user, as Virchow does, whose card joins class token and mean.
        mean = as_maps(pooled, self.prefix).mean(dim=(2, 3))
        return maps, torch.cat([pooled[:, 0], mean], dim=1) if self.prefix else mean

    def forward(self, images: Tensor) -> Tensor:
        return self.neck(self.outputs(images)[0])

    def explained(self) -> Explained:
        """Where Grad-CAM looks. A transformer's last attention mixes all places, so before it."""
        if len(self.neck):
            return Explained(self.neck)
        for name in _FIRST_NORMS if len(self.blocks) else ():
            if norm := getattr(self.blocks[-1], name, None):
                return Explained(norm, self.prefix, is_tokens=True, by_place=self.pooling == "own")
        return Explained(self.family.last_layer(self.trunk) or self.last_maps, self.prefix)
