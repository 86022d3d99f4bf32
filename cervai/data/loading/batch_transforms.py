"""The augmentations of `transforms`, for many images at once on any device."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from cervai.data.loading import transforms
from cervai.data.loading.transforms import Augmentation

LUMA = (0.299, 0.587, 0.114)
# In optical density: how far the dyes' colours mix, their log strength, and the glass's tint.
RESTAIN_CHANCE, MIXING, STRENGTH, TINT = 0.7, 0.15, 0.35, 0.06
GREY_CHANCE = 0.15


class _Dice:
    """Random numbers for each image, made on the images' device."""

    def __init__(self, count: int, seed: int, device: torch.device) -> None:
        self.count, self.generator = count, torch.Generator(device).manual_seed(seed)

    def within(self, reach: float) -> Tensor:
        unit = torch.rand(self.count, generator=self.generator, device=self.generator.device)
        return reach * (2 * unit - 1)

    def chance(self, share: float) -> Tensor:
        return (self.within(1) < 2 * share - 1).float()


def augment_batch(pixels: Tensor, kind: Augmentation, seed: int) -> Tensor:
    """Bytes of batch × side × side × channels. Of four channels, the last is a mask."""
    if kind == "none":
        return pixels
    dice = _Dice(len(pixels), seed, pixels.device)
    maps = pixels.permute(0, 3, 1, 2).float()
    grid = functional.affine_grid(
        _placements(dice, kind in ("full", "stain")), list(maps.shape), False
    )
    masked = maps.shape[1] == 4
    images = maps[:, :3] if masked else maps
    images = functional.grid_sample(images, grid, "bilinear", "reflection", False)
    if kind != "turns":
        images = _jittered(images, dice)
    parts = [_restained(images.clamp(0, 255), dice) if kind == "stain" else images]
    if masked:
        parts.append(functional.grid_sample(maps[:, 3:], grid, "nearest", "reflection", False))
    return torch.cat(parts, dim=1).round().clamp(0, 255).byte().permute(0, 2, 3, 1).contiguous()


def _placements(dice: _Dice, warped: bool) -> Tensor:
    chosen = dice.chance(transforms.WARP_CHANCE * warped)
    quarters = dice.within(2).floor() * (math.pi / 2)
    angle = quarters + chosen * dice.within(math.radians(transforms.DEGREES))
    wide, tall = (1 / (1 + chosen * dice.within(transforms.ZOOM)) for _ in range(2))
    wide = wide * (2 * dice.chance(0.5) - 1)
    across, down = (chosen * dice.within(2 * transforms.SHIFT) for _ in range(2))
    cos, sin = angle.cos(), angle.sin()
    rows = [wide * cos, -wide * sin, across, tall * sin, tall * cos, down]
    return torch.stack(rows, dim=1).view(-1, 2, 3)


def _grey(images: Tensor) -> Tensor:
    return sum(weight * images[:, i : i + 1] for i, weight in enumerate(LUMA))  # type: ignore[return-value]


def _jittered(images: Tensor, dice: _Dice) -> Tensor:
    chosen = dice.chance(transforms.JITTER_CHANCE)
    brightness, contrast, saturation = (
        (1 + chosen * dice.within(transforms.JITTER)).view(-1, 1, 1, 1) for _ in range(3)
    )
    images = (images * brightness).clamp(max=255)
    images = torch.lerp(_grey(images).mean(dim=(2, 3), keepdim=True), images, contrast)
    images = torch.lerp(_grey(images), images, saturation)
    # A change of hue is a rotation about the axis of greys.
    hue = (chosen * dice.within(2 * math.pi * transforms.HUE)).view(-1, 1, 1, 1)
    sideways = (images.roll(1, dims=1) - images.roll(-1, dims=1)) / math.sqrt(3)
    return torch.lerp(images.mean(dim=1, keepdim=True), images, hue.cos()) + hue.sin() * sideways


def _restained(images: Tensor, dice: _Dice) -> Tensor:
    """As from another laboratory. The Papanicolaou stain has too many dyes to unmix them."""
    chosen = dice.chance(RESTAIN_CHANCE)

    def drawn(count: int, reach: float) -> Tensor:
        return torch.stack([chosen * dice.within(reach) for _ in range(count)], 1)[..., None, None]

    density = -((images + 1) / 256).log()
    density = density + torch.einsum("bij,bjhw->bihw", drawn(9, MIXING).view(-1, 3, 3), density)
    density = density * drawn(1, STRENGTH).exp() + drawn(3, TINT) + drawn(1, 2 * TINT)
    images = (256 * (-density).exp() - 1).clamp(0, 255)
    images = torch.lerp(images, _grey(images), dice.chance(GREY_CHANCE).view(-1, 1, 1, 1))
    blurred = functional.avg_pool2d(images, 3, 1, 1, count_include_pad=False)
    return torch.lerp(images, blurred, drawn(1, 1))  # Negative weights sharpen.
