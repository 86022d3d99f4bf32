"""What the chain in `inference` asks of a PyTorch network: stored pixels in, arrays out."""

import copy
import threading
from typing import Any, TypeVar

import numpy as np
import torch
from torch import nn

from cervai import cpu, hardware
from cervai.models.tensors import as_input

Module = TypeVar("Module", bound=nn.Module)
_lane = threading.local()


class TorchNetwork(nn.Module):
    """A subclass that has features gives them after its logits, from a method `outputs`."""

    exported = False
    spec: dict[str, Any]

    @hardware.predicting()
    def infer(self, pixels: np.ndarray) -> tuple[np.ndarray, ...]:
        network: Any = self._for_this_thread()
        images = on_device(pixels, network)
        found = network.outputs(images) if hasattr(network, "outputs") else [network(images)]
        return tuple(each.cpu().numpy() for each in found)

    def _for_this_thread(self) -> nn.Module:
        """Hooks, and layers that keep their last maps, would mix up the images of two lanes."""
        if not cpu.in_lane():
            return self
        replicas = vars(_lane)  # They end with the lane.
        if self not in replicas.setdefault("of", {}):
            replicas["of"][self] = replica(self)
        return replicas["of"][self]


def on_device(pixels: np.ndarray, network: nn.Module) -> torch.Tensor:
    """Bytes of batch × height × width × channels, as that network's input."""
    stored = torch.from_numpy(pixels.copy())  # torch takes no flipped or read-only array.
    return as_input(stored.to(next(network.parameters(), stored).device))


def replica(network: Module) -> Module:
    """Layers of its own, around the same weights."""
    shared: dict[int, Any] = {id(t): t for t in (*network.parameters(), *network.buffers())}
    return copy.deepcopy(network, shared)
