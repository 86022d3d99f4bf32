"""What the chain needs of a network, whether PyTorch or ONNX Runtime runs it."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from cervai.errors import DamagedModelError
from cervai.imaging.geometry import resize_image
from cervai.models.registry import preprocessing_of


class Network(Protocol):
    """`TorchNetwork` and `ExportedNetwork` are such. Several threads may use one at once."""

    exported: bool
    spec: dict[str, Any]

    def infer(self, pixels: np.ndarray) -> tuple[np.ndarray, ...]:
        """Bytes of batch × height × width × channels to logits, then features if it has any."""


def network_input(images: Sequence[np.ndarray], side: int) -> np.ndarray:
    return np.stack([resize_image(image, side) for image in images])


def classifier_input(views: Sequence[np.ndarray], member: Network) -> np.ndarray:
    prepare = preprocessing_of(member.spec)
    return network_input(list(map(prepare, views)), prepare.size)


def finite(outputs: np.ndarray, network: str) -> np.ndarray:
    """NaN is below every threshold, so it would pass for a normal cell or for no cell."""
    if not np.isfinite(outputs).all():
        raise DamagedModelError(
            f"The model's {network} gives values that are not numbers, so it is damaged. "
            "Copy the model again, or train it again."
        )
    return outputs
