"""What an entry of the registry brings. The defaults suit a plain convolutional network."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, ClassVar, TypedDict

from torch import Tensor, nn


class Source(TypedDict):
    """All that building the network again needs. A model folder keeps it, to load offline."""

    architecture: str
    arguments: dict[str, Any]
    mean: list[float]
    std: list[float]
    side: int
    fixed: bool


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
