"""From the classifier's view to the pixels that one of its networks takes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from cervai.imaging.cervigram.maps import Transform
from cervai.inference.masking import network_input
from cervai.models.registry import preprocessing_of


def transform_in(spec: Mapping[str, Any]) -> Transform | None:
    """CervixNet's, if the network is one."""
    return preprocessing_of(spec).key


def framed(view: np.ndarray, spec: Mapping[str, Any]) -> np.ndarray:
    return preprocessing_of(spec)(view)


def classifier_input(views: Sequence[np.ndarray], member: Any) -> Tensor:
    prepare = preprocessing_of(member.spec)
    return network_input(list(map(prepare, views)), prepare.size, member)
