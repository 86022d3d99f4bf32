"""CASPNet's parts after the vision transformer: the CSP block, SPPF and the MLP head."""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

Neck = Literal["none", "csp", "sppf", "csp_sppf"]
POOL = 5


def _convolution(inputs: int, outputs: int, side: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, side, padding=side // 2, bias=False),
        nn.BatchNorm2d(outputs),
        nn.SiLU(),
    )


class CSP(nn.Module):
    """Half of the channels pass a residual bottleneck; both halves and its result are fused."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        half = channels // 2
        self.split = _convolution(channels, 2 * half)
        self.bottleneck = nn.Sequential(_convolution(half, half), _convolution(half, half, 3))
        self.fuse = _convolution(3 * half, channels)

    def forward(self, maps: Tensor) -> Tensor:
        kept, worked = self.split(maps).chunk(2, dim=1)
        return self.fuse(torch.cat([kept, worked, worked + self.bottleneck(worked)], dim=1))


class SPPF(nn.Module):
    """Three max-pools in a row, which see 5, 9 and 13 places across."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.reduce = _convolution(channels, channels // 2)
        self.fuse = _convolution(4 * (channels // 2), channels)

    def forward(self, maps: Tensor) -> Tensor:
        scales = [self.reduce(maps)]
        for _ in range(3):
            scales.append(functional.max_pool2d(scales[-1], POOL, 1, POOL // 2))
        return self.fuse(torch.cat(scales, dim=1))


def make_neck(kind: Neck, channels: int) -> nn.Sequential:
    parts = {"csp": CSP, "sppf": SPPF}
    return nn.Sequential(*(parts[name](channels) for name in kind.split("_") if name in parts))


def mlp_head(features: int, classes: int) -> nn.Sequential:
    layers: list[nn.Module] = [nn.LayerNorm(features)]
    for inputs, outputs in ((features, 512), (512, 256)):
        layers += [nn.Linear(inputs, outputs), nn.GELU(), nn.Dropout(0.1)]
    return nn.Sequential(*layers, nn.Linear(256, classes))
