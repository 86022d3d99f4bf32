"""Grad-CAM: which parts of the classifier's view speak for a class."""

from contextlib import ExitStack
from typing import Any

import cv2
import matplotlib
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from cervai.errors import InputError
from cervai.inference.framing import classifier_input
from cervai.inference.model import Model, Prediction
from cervai.models.tensors import Explained, as_maps

OPACITY = 0.5
NO_MAPS = (
    "This model cannot be explained: Grad-CAM needs a convolutional feature map with gradients. "
    "An exported model has none; use its original."
)


def grad_cam(classifier: Any, view: np.ndarray, target: int) -> Tensor:
    """At the classifier's input size. A transformer's patch tokens serve as its feature map."""
    places = classifier.explained() if hasattr(classifier, "explained") else []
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
        logits = classifier(classifier_input([view], classifier))[0]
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
    return _scaled(torch.cat(resized).sum(dim=0)[0])


def _heat(place: Explained, maps: Tensor, gradient: Tensor) -> Tensor:
    if place.by_place:  # Element-wise Grad-CAM.
        weighted = (gradient * (maps - maps.mean(dim=(2, 3), keepdim=True))).relu()
    else:
        weighted = gradient.mean(dim=(2, 3), keepdim=True) * maps
    heat = weighted.sum(dim=1, keepdim=True)
    # Tokens share an offset, which alone can blank or flood the map.
    return heat - heat.mean() if place.is_tokens else heat


def can_explain(model: Model) -> bool:
    """By trying, since only that shows whether a user's network lets gradients through."""
    try:
        for member in model.classifiers:
            grad_cam(member, np.zeros((64, 64, 3), np.uint8), 0)
    except InputError:
        return False
    return True


def _scaled(heat: Tensor) -> Tensor:
    return heat / heat.max().clamp(min=1e-12)


def heatmap(model: Model, prediction: Prediction) -> np.ndarray:
    """0 to 1 at the image's size, for the predicted class, averaged over voting members."""
    target = int(prediction.decision)
    members = [grad_cam(member, prediction.view, target) for member in model.classifiers]
    heat = _scaled(torch.stack(members).mean(dim=0)).cpu().numpy()
    return cv2.resize(heat, prediction.view.shape[1::-1], interpolation=cv2.INTER_LINEAR)


def explained(model: Model, prediction: Prediction) -> np.ndarray:
    """The classifier's view under its heatmap."""
    colours = matplotlib.colormaps["inferno"](heatmap(model, prediction), bytes=True)[..., :3]
    return cv2.addWeighted(prediction.view, 1 - OPACITY, np.ascontiguousarray(colours), OPACITY, 0)
