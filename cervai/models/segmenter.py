"""Segmenters: the paper's two U-Nets, or any segmentation-models-pytorch network."""

from functools import partial
from typing import Any

import segmentation_models_pytorch as smp
from torch import Tensor, nn

from cervai.errors import InputError
from cervai.models.backbone import Normalise
from cervai.models.hub import load_cache_first
from cervai.models.timm_networks import timm_configuration
from cervai.models.torch_network import TorchNetwork
from cervai.models.unet import UNet

PAPER_UNETS = ("improved_unet", "standard_unet")
SIZED_DECODERS = ("unet", "unetplusplus", "manet")


class Segmenter(TorchNetwork):
    """One logit map for the whole cell and, with two `regions`, one for its nucleus."""

    def __init__(
        self,
        regions: int,
        architecture: str = "unet",
        encoder: str = "tu-resnet18.a1_in1k",
        width: int = 16,
        pretrained: bool = True,
        depth: int = 4,
    ) -> None:
        super().__init__()
        self.spec: dict[str, Any] = {
            "regions": regions,
            "architecture": architecture,
            "encoder": encoder,
            "width": width,
            "depth": depth,
        }
        name = architecture.lower()
        self.normalise: nn.Module
        self.network: nn.Module
        if name in PAPER_UNETS:
            self.normalise = nn.Identity()
            self.network = UNet(regions, width, improved=name == "improved_unet")
            return
        if name not in smp.MODEL_ARCHITECTURES_MAPPING:
            known = ", ".join([*PAPER_UNETS, *smp.MODEL_ARCHITECTURES_MAPPING])
            raise InputError(f"There is no segmenter {architecture!r}. Choose from: {known}.")
        self.normalise = _normalisation(encoder, pretrained)
        options: dict[str, Any] = {}
        if name in SIZED_DECODERS:
            widths = [width * factor for factor in (16, 8, 4, 2, 1)[-depth:]]
            options = {"encoder_depth": depth, "decoder_channels": widths}
        weights: Any = True if encoder.startswith("tu-") else "imagenet"
        options |= {"encoder_weights": weights if pretrained else None, "classes": regions}
        create = partial(smp.create_model, name, encoder, **options)
        self.network = load_cache_first(encoder, create, pretrained)

    def forward(self, images: Tensor) -> Tensor:
        return self.network(self.normalise(images))


def _normalisation(encoder: str, pretrained: bool) -> Normalise:
    if encoder.startswith("tu-"):
        configuration = timm_configuration(encoder.removeprefix("tu-"))
        return Normalise(configuration.mean, configuration.std)
    if encoder not in smp.encoders.get_encoder_names():
        raise InputError(f"There is no encoder {encoder!r}. For a timm network, write tu-NAME.")
    if not pretrained:  # A saved model brings its constants with its weights.
        return Normalise((0.5, 0.5, 0.5), (0.5, 0.5, 0.5))
    constants = load_cache_first(encoder, partial(smp.encoders.get_preprocessing_params, encoder))
    return Normalise(constants["mean"], constants["std"])
