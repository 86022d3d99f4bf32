"""RES_DCGAN and the plain DCGAN: class-conditional, and able to draw masks with images."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from cervai.errors import InputError

NOISE = 64
UPSAMPLINGS = 4
SLOPE = 0.2


class _ClassNorm(nn.Module):
    """BatchNorm whose gain and bias follow the noise and the class."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.norm = nn.BatchNorm2d(channels, affine=False)
        self.style = nn.Linear(2 * NOISE, 2 * channels)
        nn.init.normal_(self.style.weight, std=0.02)
        nn.init.zeros_(self.style.bias)

    def forward(self, maps: Tensor, code: Tensor) -> Tensor:
        gain, bias = self.style(code)[..., None, None].chunk(2, dim=1)
        return functional.leaky_relu(torch.addcmul(bias, self.norm(maps), 1 + gain), SLOPE)


class _Upsampling(nn.Module):
    def __init__(self, inputs: int, outputs: int, residual: bool) -> None:
        super().__init__()
        # Refining before doubling the side costs the same and touches half the memory.
        self.residual = (
            nn.Sequential(
                nn.Conv2d(inputs, inputs, 3, padding=1, bias=False),
                nn.BatchNorm2d(inputs),
                nn.LeakyReLU(SLOPE, inplace=True),
                nn.Conv2d(inputs, inputs, 3, padding=1, bias=False),
            )
            if residual
            else None
        )
        self.conv = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        self.norm = _ClassNorm(outputs)

    def forward(self, maps: Tensor, code: Tensor) -> Tensor:
        if self.residual is not None:
            maps = maps + self.residual(maps)
        return self.norm(self.conv(functional.interpolate(maps, scale_factor=2)), code)


class Generator(nn.Module):
    """Noise and class to RGB in 0..1, followed by `regions` soft mask channels.

    `width` is the channel count of the last upsampling: 64 gives the paper's 512 down to 64.
    """

    def __init__(
        self, classes: int, size: int = 96, width: int = 64, regions: int = 0, residual: bool = True
    ) -> None:
        super().__init__()
        if size % 32:
            raise InputError(f"The GAN's size must be a multiple of 32, not {size}.")
        self.side = size // 2**UPSAMPLINGS
        widths = [8 * width, 8 * width, 4 * width, 2 * width, width]
        self.embedding = nn.Embedding(classes, NOISE)
        nn.init.normal_(self.embedding.weight, std=0.3)  # Any louder, and it drowns the noise.
        self.project = nn.Linear(2 * NOISE, widths[0] * self.side**2)
        self.norm = _ClassNorm(widths[0])
        self.blocks = nn.ModuleList(
            _Upsampling(inputs, outputs, residual) for inputs, outputs in pairwise(widths)
        )
        self.output = nn.Conv2d(width, 3 + regions, 3, padding=1)

    def forward(self, noise: Tensor, labels: Tensor) -> Tensor:
        code = torch.cat([noise, self.embedding(labels)], dim=1)
        maps = self.project(code).view(len(code), self.side, self.side, -1).permute(0, 3, 1, 2)
        maps = self.norm(maps, code)
        for block in self.blocks:
            maps = block(maps, code)
        return self.output(maps).float().sigmoid()


class Discriminator(nn.Module):
    """Five strided convolutions (32 to 512 channels at `width` 64) and a class projection."""

    def __init__(self, classes: int, size: int = 96, width: int = 64, regions: int = 0) -> None:
        super().__init__()
        widths = [3 + regions, *(width * 2**level // 2 for level in range(5))]
        layers: list[nn.Module] = []
        for inputs, outputs in pairwise(widths):
            convolution = nn.Conv2d(inputs, outputs, 4, 2, 1)
            nn.init.kaiming_normal_(convolution.weight, SLOPE)
            layers += [convolution, nn.LeakyReLU(SLOPE)]
        self.features = nn.Sequential(*layers)
        self.realness = nn.Linear(widths[-1] * (size // 32) ** 2, 1)
        self.embedding = nn.Embedding(classes, widths[-1])
        nn.init.zeros_(self.embedding.weight)

    def forward(self, pictures: Tensor, labels: Tensor) -> Tensor:
        maps = self.features(2 * pictures - 1)
        fit = (self.embedding(labels) * maps.mean(dim=(2, 3))).sum(dim=1)
        return self.realness(maps.flatten(1)).squeeze(1).float() + fit


class NoiseEncoder(nn.Sequential):
    """Guesses the noise from which the generator would draw a given picture."""

    def __init__(self, size: int = 96, regions: int = 0) -> None:
        layers: list[nn.Module] = [nn.AvgPool2d(2)]
        for inputs, outputs in ((3 + regions, 16), (16, 32), (32, 64)):
            convolution = nn.Conv2d(inputs, outputs, 4, 2, 1, bias=False)
            layers += [convolution, nn.BatchNorm2d(outputs), nn.LeakyReLU(SLOPE)]
        super().__init__(
            *layers,
            nn.Flatten(),
            nn.Linear(64 * (size // 16) ** 2, NOISE, bias=False),
            nn.BatchNorm1d(NOISE, affine=False),
        )
