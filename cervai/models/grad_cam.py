"""Grad-CAM: which parts of a classifier's input speak for a class."""

from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from cervai.errors import InputError
from cervai.models.tensors import Explained, as_maps
from cervai.models.torch_network import on_device, replica

NO_MAPS = "This model cannot be explained: Grad-CAM needs a convolutional map with gradients."


def activation_map(classifier: Any, pixels: np.ndarray, target: int) -> np.ndarray:
    """For a batch of one, at its size. A transformer's patch tokens serve as its feature map."""
    classifier = replica(classifier)  # Other threads must not meet the hooks.
    places = classifier.explained()
    outputs: dict[nn.Module, Tensor] = {}

    def keep(layer: nn.Module, inputs: object, output: Any) -> Any:
        several = isinstance(output, tuple)
        outputs[layer] = (output[0] if several else output).detach().requires_grad_()
        passed = outputs[layer].clone()  # The next layer may work in place.
        return (passed, *output[1:]) if several else passed

    if not places:
        raise InputError(NO_MAPS)
    with ExitStack() as hooks, torch.enable_grad():
        for place in places:
            hooks.enter_context(place.layer.register_forward_hook(keep))
        logits = classifier(on_device(pixels, classifier))[0]
        maps = [outputs[place.layer] for place in places]
        # Against the mean, since what raises every logit alike speaks for no class.
        gradients = torch.autograd.grad(logits[target] - logits.mean(), maps, allow_unused=True)
    resized = []
    for place, output, gradient in zip(places, maps, gradients, strict=True):
        if gradient is None:
            raise InputError(NO_MAPS)
        heat = _heat(place, as_maps(output.detach(), place.prefix), as_maps(gradient, place.prefix))
        size = classifier.spec["size"]
        resized.append(functional.interpolate(heat.relu(), size, mode="bilinear"))
    return torch.cat(resized).sum(dim=0)[0].cpu().numpy()


def _heat(place: Explained, maps: Tensor, gradient: Tensor) -> Tensor:
    if place.by_place:  # Element-wise Grad-CAM.
        weighted = (gradient * (maps - maps.mean(dim=(2, 3), keepdim=True))).relu()
    else:
        weighted = gradient.mean(dim=(2, 3), keepdim=True) * maps
    heat = weighted.sum(dim=1, keepdim=True)
    # Tokens share an offset, which alone can blank or flood the map.
    return heat - heat.mean() if place.is_tokens else heat
