"""The cell finder: a field to a map of how likely each place is a marked nucleus."""

from functools import partial
from typing import Any

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from cervai.errors import InputError
from cervai.models.backbone import Normalise
from cervai.models.hub import load_cache_first
from cervai.models.specs import STRIDE
from cervai.models.timm_networks import timm_configuration
from cervai.models.torch_network import TorchNetwork

LEVELS = (4, 8, 16)
RARITY = -5.0


def _smoothing(width: int) -> nn.Sequential:
    convolution = nn.Conv2d(width, width, 3, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(width), nn.ReLU(inplace=True))


class FinderNetwork(TorchNetwork):
    """A feature pyramid that sees only so far, so that a tile's answer is that of the whole."""

    takes_any_size = True

    def __init__(
        self, encoder: str = "resnet18.a1_in1k", width: int = 48, pretrained: bool = True
    ) -> None:
        super().__init__()
        self.spec: dict[str, Any] = {"encoder": encoder, "width": width}
        configuration = timm_configuration(encoder)
        self.normalise = Normalise(configuration.mean, configuration.std)
        create = partial(
            timm.create_model, encoder, pretrained, features_only=True, out_indices=(1, 2, 3)
        )
        self.encoder: Any
        self.encoder = load_cache_first(encoder, create, pretrained)
        if tuple(self.encoder.feature_info.reduction()) != LEVELS:
            raise InputError(f"{encoder} does not suit the finder. Choose a ResNet or MobileNetV2.")
        channels = self.encoder.feature_info.channels()
        self.laterals = nn.ModuleList(nn.Conv2d(count, width, 1) for count in channels)
        self.smoothings = nn.ModuleList(_smoothing(width) for _ in LEVELS[1:])
        self.factor = LEVELS[0] // STRIDE
        self.output = nn.Conv2d(width, self.factor**2, 3, padding=1)
        nn.init.constant_(self.output.bias, RARITY)  # type: ignore[arg-type]

    def forward(self, images: Tensor) -> Tensor:
        """Logits. The images' sides are multiples of 16."""
        return self._logits(self.encoder(self.normalise(images)))

    def outputs(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """With the mean of each of the encoder's maps, from which magnification is estimated."""
        levels = self.encoder(self.normalise(images))
        return self._logits(levels), torch.cat([level.mean(dim=(2, 3)) for level in levels], dim=1)

    def _logits(self, levels: list[Tensor]) -> Tensor:
        *finer, maps = (
            lateral(level) for lateral, level in zip(self.laterals, levels, strict=True)
        )
        for smoothing in self.smoothings:
            maps = smoothing(finer.pop() + functional.interpolate(maps, scale_factor=2))
        return functional.pixel_shuffle(self.output(maps), self.factor)
