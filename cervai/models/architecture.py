"""A network that no name can make again, as a pickle without weights that opens only with trust."""

import copy
import io
from collections.abc import Collection
from typing import Any

import torch
from torch import nn

from cervai.components import import_object, require_trust, users_code
from cervai.errors import InputError

_FUNCTIONS = ("torch.nn.functional", "torch._C._nn")


def dumps(network: nn.Module, name: str) -> bytes:
    """It is opened again here, so that a fault shows before training."""
    try:
        # A single number stands for each weight.
        hollow: dict[int, Any] = {
            id(w): nn.Parameter(w.new_zeros(()).expand(w.shape), w.requires_grad)
            for w in network.parameters()
        }
        torch.save(copy.deepcopy(network, hollow), file := io.BytesIO())
        loads(file.getvalue(), needs(file.getvalue()))
    except Exception as error:  # Pickling runs the objects' own code.
        raise InputError(
            f"{name} cannot be saved ({' '.join(str(error).split())[-300:]}). Define its class at "
            "the top level of a module or notebook, and give that class, not an instance."
        ) from error
    return file.getvalue()


def _named(pickled: bytes) -> list[str]:
    return sorted(torch.serialization.get_unsafe_globals_in_checkpoint(io.BytesIO(pickled)))


def _is_harmless(path: str) -> bool:
    """torch's own layers and functions."""
    module, _, name = path.rpartition(".")
    if module.startswith("torch.nn.modules."):
        return name in nn.modules.__all__ or name == "NonDynamicallyQuantizableLinear"
    if module in _FUNCTIONS:
        function = getattr(nn.functional, name, None)
        return not name.startswith("_") and getattr(function, "__module__", "") in _FUNCTIONS
    return path == "functools.partial"


def needs(pickled: bytes) -> list[str]:
    """What must be trusted."""
    return [path for path in _named(pickled) if not _is_harmless(path)]


def home_of(found: Any) -> str:
    """Where a class or function is defined."""
    return f"{getattr(found, '__module__', None)}.{getattr(found, '__qualname__', '')}"


def require_own(path: str, found: Any, trust: Collection[str]) -> None:
    """A trusted module also holds all that it imports, and that is not trusted with it."""
    if (home := home_of(found)) != path and not _is_harmless(home):
        require_trust([home], trust)


def loads(pickled: bytes, trust: Collection[str]) -> nn.Module:
    require_trust(needs(pickled), trust)
    allowed: list[Any] = []
    for path in _named(pickled):
        module, _, name = path.rpartition(".")
        with users_code(f"{path} cannot be imported"):
            found = getattr(import_object(f"{module}:"), name)
        if not _is_harmless(path):
            require_own(path, found, trust)
        allowed.append((found, path))
    with torch.serialization.safe_globals(allowed):
        network = torch.load(io.BytesIO(pickled), weights_only=True)
    for weights in network.parameters():
        weights.data = torch.zeros(weights.shape, dtype=weights.dtype)
    return network
