"""A PyTorch network's files in a model folder. An exported network needs none of this."""

from collections.abc import Collection
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from cervai import hardware
from cervai.inference.probe import require_unchanged
from cervai.models.attention import AttentionMIL
from cervai.models.saved import build_network
from cervai.models.specs import Kind


def save_weights(network: nn.Module, path: Path) -> None:
    state = {  # Copies, since safetensors refuses tied weights.
        name: tensor.to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, tensor in network.state_dict().items()
    }
    # Written here, as safetensors' own files are private to their owner whatever the umask.
    path.write_bytes(safetensors.torch.save(state))


def load_weights(network: nn.Module, path: Path) -> Any:
    """Returns the network, ready to predict."""
    network.load_state_dict(safetensors.torch.load_file(path))
    return ready(network)


def ready(network: nn.Module) -> Any:
    return network.eval().to(hardware.device(), memory_format=torch.channels_last)  # type: ignore[call-overload]


class _NoRandomStart(TorchFunctionMode):
    """Leaves parameters unfilled, since all are about to be loaded. Buffers are made as ever."""

    DRAWS = ("uniform_", "normal_", "trunc_normal_", "kaiming_uniform_")
    SHAPING = ("erfinv_", "mul_", "add_", "clamp_")  # Of timm's truncated normal.

    def __torch_function__(self, call: Any, _: Any, given: Any = (), named: Any = None) -> Any:
        named = named or {}
        target = given[0] if given else named.get("tensor")
        if isinstance(target, nn.Parameter) and call.__name__ in self.DRAWS + self.SHAPING:
            return target
        return call(*given, **named)


def load_network(
    kind: Kind,
    spec: dict[str, Any],
    weights: Path,
    trust: Collection[str],
    pickled: bytes,
    probed: list[float] | None,
) -> Any:
    """`probed` is what a user's network answered when it was saved."""
    # A user's network is tried out as it is built, and may derive more from its start.
    with nullcontext() if "network" in spec else _NoRandomStart():
        network = build_network(kind, spec, trust, pickled)
    load_weights(network, weights)
    require_unchanged(network, probed)
    return network


def load_attention(spec: dict[str, Any], arrays: dict[str, np.ndarray]) -> AttentionMIL:
    network = AttentionMIL(**spec)
    network.load_state_dict({name: torch.tensor(arrays[name]) for name in network.state_dict()})
    return ready(network)
