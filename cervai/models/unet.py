"""The standard and the improved U-Net of the segmentation-and-ensemble paper."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

LEVELS = 5
NORM_GROUPS = 8


class _GroupNorm(nn.GroupNorm):
    def forward(self, maps: Tensor) -> Tensor:
        if not (self.training and maps.is_cpu):
            return super().forward(maps)
        # On few channels stored last, a CPU's backward pass takes as long as the rest of the step.
        return super().forward(maps.contiguous()).contiguous(memory_format=torch.channels_last)


def _block(inputs: int, outputs: int, improved: bool, dilation: int = 1) -> nn.Sequential:
    layers: list[nn.Module] = []
    for channels in (inputs, outputs):
        groups = math.gcd(NORM_GROUPS, outputs)
        layers += [
            nn.Conv2d(channels, outputs, 3, padding=dilation, dilation=dilation),
            _GroupNorm(groups, outputs) if improved else nn.BatchNorm2d(outputs),
            nn.ReLU(inplace=True),
        ]
    return nn.Sequential(*layers)


class UNet(nn.Module):
    """Five levels from `width` channels up. The image side must be a multiple of 32.

    `improved` dilates the encoder, uses GroupNorm, and drops whole feature maps at the end of
    the encoder and of the decoder.
    """

    def __init__(self, outputs: int = 1, width: int = 32, improved: bool = True) -> None:
        super().__init__()
        widths = [width * 2**level for level in range(LEVELS)]
        dilation = 2 if improved else 1
        self.encoder = nn.ModuleList(
            _block(inputs, channels, improved, dilation)
            for inputs, channels in zip([3, *widths], widths, strict=False)
        )
        self.bottleneck = _block(widths[-1], 2 * widths[-1], improved, dilation)
        self.decoder = nn.ModuleList(
            _block(3 * channels, channels, improved) for channels in reversed(widths)
        )
        self.dropout = nn.Dropout2d(0.5 if improved else 0.0)
        self.output = nn.Conv2d(width, outputs, 1)

    def forward(self, images: Tensor) -> Tensor:
        skips = []
        maps = images
        for block in self.encoder:
            skips.append(block(maps))
            maps = functional.max_pool2d(skips[-1], 2)
        maps = self.bottleneck(self.dropout(maps))
        for block in self.decoder:
            maps = functional.interpolate(maps, scale_factor=2, mode="bilinear")
            maps = block(torch.cat([maps, skips.pop()], dim=1))
        return self.output(self.dropout(maps))
