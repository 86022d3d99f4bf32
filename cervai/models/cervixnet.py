"""CervixNet: two branches over a cervigram's feature maps, and three dense layers."""

from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from cervai.models.family import Family, Source
from cervai.models.preprocessing import transform_of

CHANNELS = 20
WIDE, NARROW = (24, 24, 32, 32), (8, 8, 16, 16)
GRID = 6
SIDE = 384


def _branch(widths: tuple[int, ...]) -> nn.Sequential:
    layers: list[nn.Module] = []
    for index, (inputs, outputs) in enumerate(zip((CHANNELS, *widths), widths, strict=False)):
        # The first one strides, which quarters the cost of all that follows.
        convolution = nn.Conv2d(inputs, outputs, 3, 1 + (index == 0), 1, bias=False)
        layers += [convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]
        layers += [nn.MaxPool2d(2)] * (index % 2)
    return nn.Sequential(*layers)


class CervixNetTrunk(nn.Module):
    """Ends in a max-pool to about six places a side, so the dense layers suit any image size."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.branches = nn.ModuleList(map(_branch, (WIDE, NARROW)))
        self.pool = max(1, size // 8 // GRID)

    def forward(self, maps: Tensor) -> Tensor:
        centred = 4 * maps - 2
        joined = torch.cat([branch(centred) for branch in self.branches], dim=1)
        return functional.max_pool2d(joined, self.pool)


def dense_head(features: int, classes: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Dropout(0.5),
        nn.Linear(features, 128, bias=False),
        nn.ReLU(),
        nn.Linear(128, 32, bias=False),
        nn.ReLU(),
        nn.Linear(32, classes, bias=False),
    )


class CervixNet(Family):
    channels = CHANNELS
    own_head = staticmethod(dense_head)
    refuses: ClassVar = {
        **dict.fromkeys(("pretrained", "weights", "frozen"), "has no pretrained weights"),
        **dict.fromkeys(("head", "pooling"), "has its own dense layers"),
        "timm_options": "is not built by timm",
        "augmentation": "takes feature maps, which have no colour; use turns",
    }

    def __init__(self, name: str) -> None:
        super().__init__(name)
        transform_of(name)  # It refuses an unknown one.

    def source(self, options: Mapping[str, str]) -> Source:
        return Source(
            architecture="cervixnet", arguments={}, mean=[], std=[], side=SIDE, fixed=False
        )

    def create(
        self, source: Source, size: int, pretrained: bool, weights: Path | None
    ) -> nn.Module:
        return CervixNetTrunk(size)
