"""A model's Grad-CAM heatmap, over the view that its classifiers saw."""

from typing import Any

import cv2
import numpy as np

from cervai.errors import InputError
from cervai.inference.model import Model, Prediction
from cervai.inference.network import classifier_input

OPACITY = 0.5


def grad_cam(classifier: Any, view: np.ndarray, target: int) -> np.ndarray:
    """From 0 to 1, at the classifier's input size."""
    from cervai.models.grad_cam import activation_map  # Which needs torch, unlike an export.

    return _scaled(activation_map(classifier, classifier_input([view], classifier), target))


def can_explain(model: Model) -> bool:
    """By trying, since only that shows whether a user's network lets gradients through."""
    if model.exported:
        return False
    try:
        for member in model.classifiers:
            grad_cam(member, np.zeros((64, 64, 3), np.uint8), 0)
    except InputError:
        return False
    return True


def _scaled(heat: np.ndarray) -> np.ndarray:
    return heat / max(heat.max(), 1e-12)


def heatmap(model: Model, prediction: Prediction) -> np.ndarray:
    """0 to 1 at the image's size, for the predicted class, averaged over voting members."""
    target = int(prediction.decision)
    members = [grad_cam(member, prediction.view, target) for member in model.classifiers]
    heat = _scaled(np.mean(members, axis=0))
    return cv2.resize(heat, prediction.view.shape[1::-1], interpolation=cv2.INTER_LINEAR)


def explained(model: Model, prediction: Prediction) -> np.ndarray:
    """The classifier's view under its heatmap."""
    levels = cv2.convertScaleAbs(heatmap(model, prediction), alpha=255)
    colours = cv2.cvtColor(cv2.applyColorMap(levels, cv2.COLORMAP_INFERNO), cv2.COLOR_BGR2RGB)
    return cv2.addWeighted(prediction.view, 1 - OPACITY, colours, OPACITY, 0)
