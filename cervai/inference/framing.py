"""From the classifier's view to the pixels that one of its networks takes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from cervai.inference.masking import network_input
from cervai.models.registry import preprocessing_of


def classifier_input(views: Sequence[np.ndarray], member: Any) -> Tensor:
    prepare = preprocessing_of(member.spec)
    return network_input(list(map(prepare, views)), prepare.size, member)
