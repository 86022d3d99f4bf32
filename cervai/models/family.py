"""What an entry of the registry brings. The defaults suit a plain convolutional network."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, TypedDict

import numpy as np
from torch import Tensor, nn

from cervai.imaging.cervigram.maps import lesion_map
from cervai.imaging.geometry import resize_image


class Source(TypedDict):
    """All that building the network again needs. A model folder keeps it, to load offline."""

    architecture: str
    arguments: dict[str, Any]
    mean: list[float]
    std: list[float]
    side: int
    fixed: bool


@dataclass(frozen=True)
class Preprocessing:
    """From the classifier's view to the bytes that a network takes, exported or not."""

    size: int
    key: Any = None  # Names what is done beyond resizing, which training then stores.

    def __call__(self, view: np.ndarray) -> np.ndarray:
        return resize_image(view, self.size)

    def phrase(self, view: str) -> str:
        """What the network saw, for the methods paragraph."""
        return view

    def step_pictures(self, image: np.ndarray) -> dict[str, np.ndarray]:
        return {}

    def lesion_map(self, image: np.ndarray) -> np.ndarray:
        return lesion_map(image, self.size, "gabor")


class Family:
    """The backbones whose names start alike. A subclass needs only `source` and `create`."""

    channels = 3
    refuses: ClassVar[Mapping[str, str]] = {}  # The settings that it cannot honour, and why.
    # From the numbers of features and classes to a head that sees every value of the maps.
    own_head: Callable[[int, int], nn.Module] | None = None

    def __init__(self, name: str) -> None:
        self.name = name

    @property
    def folder(self) -> Path | None:
        """Where its files are, if on this machine."""
        return None

    def preprocessing(self, size: int) -> Preprocessing:
        return Preprocessing(size)

    def source(self, options: Mapping[str, str]) -> Source:
        raise NotImplementedError

    def create(self, source: Source, size: int, pretrained: bool, weights: Path | None) -> Any:
        """The trunk. Without `pretrained` and `weights` it must need no file and no connection."""
        raise NotImplementedError

    def run(self, trunk: Any, images: Tensor) -> tuple[Tensor, Any]:
        """The last maps or tokens, and whatever else `pool` needs."""
        return trunk(images), None

    def pool(self, trunk: Any, last: Tensor, rest: Any) -> Tensor | None:
        """The features as its makers take them. None stands for the mean of the maps."""
        return None

    def last_layer(self, trunk: Any) -> nn.Module | None:
        """Where Grad-CAM looks, if not at what `run` gives."""
        return None

    def drop_pooling(self, trunk: Any) -> None:
        """Remove or freeze the layers that only its own pooling uses."""

    def blocks(self, trunk: Any) -> Any:
        """A transformer's list of blocks."""
        return []

    def prefix_tokens(self, trunk: Any) -> int:
        """How many class and register tokens come before those of the patches."""
        return getattr(trunk, "num_prefix_tokens", 0)

    def has_attention(self, trunk: Any) -> bool:
        return any(hasattr(module, "fused_attn") for module in trunk.modules())
