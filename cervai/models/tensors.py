"""Between stored pixels and what the networks take and give."""

import torch
from torch import Tensor

from cervai.errors import DamagedModelError


def as_input(pixels: Tensor) -> Tensor:
    """Bytes of batch × height × width × 3 to 0..1, channels first in shape but last in memory."""
    return pixels.permute(0, 3, 1, 2) / 255


def region_maps(masks: Tensor, regions: int) -> Tensor:
    """Labels to nested maps: the whole cell, then the nucleus."""
    return torch.stack([masks > region for region in range(regions)], dim=1).float()


def region_labels(inside: Tensor) -> Tensor:
    """The reverse of `region_maps`, from true and false. A nucleus counts only inside a cell."""
    return (inside & inside[:, :1]).sum(dim=1, dtype=torch.uint8)


def finite(outputs: Tensor, network: str) -> Tensor:
    """NaN is below every threshold, so it would pass for a normal cell or for no cell."""
    if not outputs.isfinite().all():
        raise DamagedModelError(
            f"The model's {network} gives values that are not numbers, so it is damaged. "
            "Copy the model again, or train it again."
        )
    return outputs
