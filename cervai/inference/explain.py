"""Grad-CAM: which parts of the classifier's view speak for a class."""

from collections.abc import Iterable
from contextlib import ExitStack
from typing import cast

import cv2
import matplotlib
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from cervai.inference.framing import classifier_input
from cervai.inference.model import Model, Prediction
from cervai.models.backbone import Backbone
from cervai.models.classifier import Classifier

OPACITY = 0.5


def grad_cam(classifier: Classifier, view: np.ndarray, target: int) -> Tensor:
    """At the classifier's input size. A transformer's patch tokens serve as its feature map."""
    size = classifier.spec["size"]
    backbones = cast(Iterable[Backbone], classifier.backbones)
    outputs: list[Tensor] = []

    def keep(layer: nn.Module, inputs: object, output: Tensor) -> Tensor:
        outputs.append(output.detach().requires_grad_())
        return outputs[-1]

    with ExitStack() as hooks, torch.enable_grad():
        for backbone in backbones:
            hooks.enter_context(backbone.explained_layer.register_forward_hook(keep))
        logits = classifier(classifier_input([view], classifier))[0]
        # Against the mean, since what raises every logit alike speaks for no class.
        gradients = torch.autograd.grad(logits[target] - logits.mean(), outputs)
    resized = []
    for backbone, output, gradient in zip(backbones, outputs, gradients, strict=True):
        weights = backbone.as_maps(gradient).mean(dim=(2, 3), keepdim=True)
        heat = (weights * backbone.as_maps(output.detach())).sum(dim=1, keepdim=True)
        if (
            backbone.explains_tokens
        ):  # Tokens share an offset, which alone can blank or flood the map.
            heat = heat - heat.mean()
        resized.append(functional.interpolate(heat.relu(), size, mode="bilinear"))
    return _scaled(torch.cat(resized).sum(dim=0)[0])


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
