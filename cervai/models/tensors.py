"""Between stored pixels and what the networks take and give."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn


def as_input(pixels: Tensor) -> Tensor:
    """Bytes of batch × height × width × 3 to 0..1, channels first in shape but last in memory."""
    return pixels.permute(0, 3, 1, 2) / 255


def as_maps(last: Tensor, prefix: int = 0) -> Tensor:
    """Tokens, or maps with their channels last, to batch × channels × side × side."""
    if last.ndim == 3:
        side = math.isqrt(last.shape[1] - prefix)
        if side**2 + prefix != last.shape[1]:  # Some add their class token only at the end.
            side, prefix = math.isqrt(last.shape[1]), 0
        return last[:, prefix:].unflatten(1, (side, side)).permute(0, 3, 1, 2)
    # Images are square, so unequal last axes mean that the channels come last.
    return last if last.shape[2] == last.shape[3] else last.permute(0, 3, 1, 2)


class Explained(NamedTuple):
    """A layer whose output Grad-CAM weighs."""

    layer: nn.Module
    prefix: int = 0
    is_tokens: bool = False
    by_place: bool = False  # A class token attends to some places, so no mean gradient suits all.


def region_maps(masks: Tensor, regions: int) -> Tensor:
    """Labels to nested maps: the whole cell, then the nucleus."""
    return torch.stack([masks > region for region in range(regions)], dim=1).float()
