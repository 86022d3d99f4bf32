"""From the classifier's view to the pixels that one of its networks takes."""

from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np
from torch import Tensor

from cervai.imaging.cervigram.maps import Transform, feature_maps
from cervai.imaging.geometry import resize_image
from cervai.inference.masking import network_input
from cervai.models.cervixnet import transform_of


def transform_in(spec: Mapping[str, Any]) -> Transform | None:
    """CervixNet's, if the network is one."""
    return cast(Transform | None, transform_of(spec["backbones"][0]))


def framed(view: np.ndarray, spec: Mapping[str, Any]) -> np.ndarray:
    if transform := transform_in(spec):
        return feature_maps(view, spec["size"], transform)
    return resize_image(view, spec["size"])


def classifier_input(views: Sequence[np.ndarray], member: Any) -> Tensor:
    return network_input([framed(view, member.spec) for view in views], member.spec["size"], member)
