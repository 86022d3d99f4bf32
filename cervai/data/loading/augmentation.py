"""Training augmentation, for many images at once on any device, and a user's own transform."""

import math
import random
from collections.abc import Callable
from functools import cache
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from cervai.components import users_code
from cervai.errors import InputError

Augmentation = Literal["none", "turns", "colour", "full", "stain"]
Transform = Callable[..., Any]

WARP_CHANCE, ZOOM, SHIFT, DEGREES = 0.5, 0.1, 0.04, 20
JITTER_CHANCE, JITTER, HUE = 0.7, 0.15, 0.02
# In optical density: how far the dyes' colours mix, their log strength, and the glass's tint.
RESTAIN_CHANCE, MIXING, STRENGTH, TINT = 0.7, 0.15, 0.35, 0.06
GREY_CHANCE = 0.15
LUMA = torch.tensor([0.299, 0.587, 0.114])


def transformed(
    transform: Transform, sample: dict[str, np.ndarray], seed: int
) -> dict[str, np.ndarray]:
    """Seeds the global generators, which the caller puts back."""
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
    if hasattr(transform, "set_random_seed"):  # albumentations keeps generators of its own.
        transform.set_random_seed(seed)
    with users_code("The transform, which is called with image= and any mask=, failed"):
        result = transform(**sample)
        arrays = {name: np.asarray(result[name]) for name in sample}
    if (image := arrays["image"]).dtype != np.uint8 or image.shape[2:] != sample["image"].shape[2:]:
        raise InputError(
            f"The transform gives {image.dtype} images of shape {image.shape}. It must give bytes, "
            "height × width × channels. Leave out Normalize and ToTensor: networks do their own."
        )
    return {name: array.astype(np.uint8, copy=False) for name, array in arrays.items()}


class _Dice:
    """Random numbers for each image. They are made on the CPU, so a GPU is never waited for."""

    def __init__(self, count: int, seed: int, device: torch.device) -> None:
        self.count, self.device = count, device
        self.generator = torch.Generator().manual_seed(seed)

    def within(self, reach: float, *shape: int) -> Tensor:
        return reach * (2 * torch.rand(self.count, *shape, generator=self.generator) - 1)

    def chance(self, share: float, *shape: int) -> Tensor:
        return self.within(1, *shape) < 2 * share - 1

    def sent(self, numbers: Tensor) -> Tensor:
        return numbers.to(self.device, non_blocking=True)


def augment_batch(batch: dict[str, Tensor], kind: Augmentation, seed: int) -> dict[str, Tensor]:
    """`turns` flips and turns, `colour` also jitters, `full` also warps, `stain` also restains."""
    if kind == "none":
        return batch
    dice = _Dice(len(batch["image"]), seed, batch["image"].device)
    batch = batch | _turned({n: batch[n] for n in ("image", "mask") if n in batch}, dice)
    if kind == "turns":
        return batch
    images = batch["image"].permute(0, 3, 1, 2)
    images = images.to(torch.float32, memory_format=torch.contiguous_format)
    if kind != "colour":
        _warp(images, batch.get("mask"), dice)
    images = _jittered(images, dice)
    if kind == "stain":
        images = _restained(images, dice)
    return batch | {"image": torch.stack(images.round_().byte().unbind(1), dim=3)}


@cache
def _eight_turns(side: int, device: torch.device) -> Tensor:
    """For each flip and quarter turn, where each pixel comes from."""
    places = torch.arange(side * side, dtype=torch.int32).view(side, side)
    turns = [each.rot90(k).flatten() for each in (places, places.T) for k in range(4)]
    return torch.stack(turns).to(device)


def _turned(arrays: dict[str, Tensor], dice: _Dice) -> dict[str, Tensor]:
    count, side = arrays["image"].shape[:2]
    turns = dice.sent(torch.randint(8, (count,), generator=dice.generator))
    starts = side * side * torch.arange(count, dtype=torch.int32, device=dice.device)
    places = _eight_turns(side, dice.device).index_select(0, turns).add_(starts[:, None]).flatten()
    return {n: a.flatten(0, 2).index_select(0, places).view(a.shape) for n, a in arrays.items()}


def _warp(images: Tensor, masks: Tensor | None, dice: _Dice) -> None:
    """Rotates, zooms and shifts some of them, in place."""
    chosen = dice.chance(WARP_CHANCE).nonzero()[:, 0]
    if not len(chosen):
        return
    angle = dice.within(math.radians(DEGREES))
    cos, sin = angle.cos(), angle.sin()
    rotation = torch.stack([cos, -sin, sin, cos], dim=1).view(-1, 2, 2)
    placement = torch.cat(
        [rotation / (1 + dice.within(ZOOM, 2, 1)), dice.within(2 * SHIFT, 2, 1)], dim=2
    )
    placement, chosen = dice.sent(placement[chosen]), dice.sent(chosen)
    grid = functional.affine_grid(placement, [len(chosen), *images.shape[1:]], False)
    moved = functional.grid_sample(
        images.index_select(0, chosen), grid, "bilinear", "reflection", False
    )
    images.index_copy_(0, chosen, moved)
    if masks is not None:
        maps = masks.index_select(0, chosen)[:, None].float()
        moved = functional.grid_sample(maps, grid, "nearest", "reflection", False)
        masks.index_copy_(0, chosen, moved[:, 0].byte())


def _mixed(matrices: Tensor, images: Tensor) -> Tensor:
    return (matrices @ images.flatten(2)).view(len(images), -1, *images.shape[2:])


def _jittered(images: Tensor, dice: _Dice) -> Tensor:
    """Brightness, and then contrast, saturation and hue as one matrix."""
    chosen = dice.chance(JITTER_CHANCE, 1, 1)
    brightness, contrast, saturation = (1 + chosen * dice.within(JITTER, 1, 1) for _ in range(3))
    same, grey = torch.eye(3), LUMA.expand(3, 3)
    # A change of hue is a rotation about the axis of greys.
    hue = chosen * dice.within(2 * math.pi * HUE, 1, 1)
    sideways = (same.roll(1, dims=0) - same.roll(-1, dims=0)) / math.sqrt(3)
    rotation = torch.lerp(torch.full((3, 3), 1 / 3), same, hue.cos()) + hue.sin() * sideways
    colours = contrast * rotation @ torch.lerp(grey, same, saturation)

    images = images.mul_(dice.sent(brightness[..., None])).clamp_(max=255)
    level = _mixed(dice.sent((1 - contrast) * grey), images.mean(dim=(2, 3), keepdim=True))
    return _mixed(dice.sent(colours), images).add_(level).clamp_(0, 255)


def _restained(images: Tensor, dice: _Dice) -> Tensor:
    """As from another laboratory. The Papanicolaou stain has too many dyes to unmix them."""
    chosen = dice.chance(RESTAIN_CHANCE, 1, 1)
    dyes = torch.eye(3) + chosen * dice.within(MIXING, 3, 3)
    dyes = dyes * (chosen * dice.within(STRENGTH, 1, 1)).exp()
    tint = chosen * (dice.within(TINT, 3, 1) + dice.within(2 * TINT, 1, 1))
    greying = torch.where(dice.chance(GREY_CHANCE, 1, 1), LUMA.expand(3, 3), torch.eye(3))
    blur = chosen * dice.within(1, 1, 1)  # Negative weights sharpen.

    density = _mixed(dice.sent(dyes), -((images + 1) / 256).log()) + dice.sent(tint[..., None])
    images = _mixed(dice.sent(greying), (256 * (-density).exp() - 1).clamp(0, 255))
    blurred = functional.avg_pool2d(images, 3, 1, 1, count_include_pad=False)
    return torch.lerp(images, blurred, dice.sent(blur[..., None])).clamp_(0, 255)
