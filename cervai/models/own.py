"""A user's own network, wrapped so that it offers what cervai's networks do."""

import copy
import inspect
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from functools import partial
from inspect import Parameter
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from cervai.components import Component, import_object, users_code
from cervai.errors import InputError
from cervai.models import architecture
from cervai.models.classifier import HEAD_RATE
from cervai.models.specs import STRIDE
from cervai.models.tensors import Explained, as_maps
from cervai.models.torch_network import TorchNetwork

COUNTS = ("num_classes", "n_classes", "classes", "regions", "out_channels")
Call = tuple[str, Any, Any]  # A layer's name, its first input and its output.


def _made(part: Component, count: int) -> nn.Module:
    """A new network with `count` outputs."""
    target = part.target
    with users_code(f"{part.class_path} cannot be made"):
        if isinstance(target, nn.Module):
            if part.init_args:
                raise InputError(f"{part.class_path} is already made, so it takes no init_args.")
            network = target
        else:
            network = _with_count(part.factory(), count)
        # It may hold the user's own layers, in which one fold would see the next one's test rows.
        network = copy.deepcopy(network)
    if not isinstance(network, nn.Module):
        raise InputError(f"{part.class_path} gives a {type(network).__name__}, not an nn.Module.")
    return network.cpu()


def _with_count(make: partial[Any], count: int) -> Any:
    """Call it with the number of outputs, unless its arguments give that already."""
    parameters = list(inspect.signature(make.func).parameters.values())[len(make.args) :]
    if not parameters:
        return make()
    if parameters[0].kind in (Parameter.POSITIONAL_ONLY, Parameter.VAR_POSITIONAL):
        return make(count)
    names = [each.name for each in parameters if each.kind is not Parameter.VAR_KEYWORD]
    required = [each.name for each in parameters if each.default is Parameter.empty]
    candidates = [
        *(name for name in COUNTS if name in names),
        *(name for name in names if name in required and name not in make.keywords),
        COUNTS[0] if len(names) < len(parameters) else names[0],  # torchvision's pass it on.
    ]
    return make(**{candidates[0]: count} | make.keywords)


def _can_be_named(part: Component) -> bool:
    """Whether importing its name and calling that makes it again, on any machine."""
    if not part.has_name or isinstance(part.target, nn.Module) or part.files:
        return False
    try:
        return import_object(part.class_path) is part.target
    except InputError:
        return False


def _calls(network: nn.Module, names: Iterable[str], run: Callable[[], Any]) -> list[Call]:
    """What passes through these layers during `run`, in the order in which they finish."""
    calls: list[Call] = []

    def recorder(name: str) -> Callable[..., None]:
        return lambda _, inputs, output: calls.append((name, inputs and inputs[0], output))

    with ExitStack() as hooks:
        for name in names:
            hooks.enter_context(network.get_submodule(name).register_forward_hook(recorder(name)))
        calls.append(("", None, run()))
    return calls


class OwnNetwork(TorchNetwork):
    """`architecture` is set where no name can make it again. `needs` is what opening it imports."""

    def __init__(self, part: Component, count: int, network: nn.Module | None = None) -> None:
        super().__init__()
        self.name = part.class_path
        self.network = _made(part, count) if network is None else network
        self.spec: dict[str, Any] = {}
        self.architecture: bytes | None = None
        self.needs: list[str] = []

    def _finish(self, part: Component, pickled: bool, **spec: Any) -> None:
        """After a trial, which gives lazy layers their shapes."""
        if not all(isinstance(value, Tensor) for value in self.state_dict().values()):
            raise InputError(f"{self.name} cannot be saved: its state_dict holds a non-tensor.")
        if pickled or not _can_be_named(part):
            self.architecture = architecture.dumps(self.network, self.name)
            self.needs = architecture.needs(self.architecture)
            self.spec = spec | {"network": {"class_path": self.name, "pickled": True}}
        else:
            homes = [architecture.home_of(import_object(path)) for path in part.paths]
            self.needs = sorted({*part.paths, *homes})
            self.spec = spec | {"network": {"class_path": self.name, "init_args": part.init_args}}
        self.train()

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        # Never channels-last, in which the usual `view(len(x), -1)` fails.
        return super()._apply(lambda t: fn(t).to(memory_format=torch.contiguous_format), recurse)

    def forward(self, images: Tensor) -> Tensor:
        output = self.network(images.clone(memory_format=torch.contiguous_format))
        if isinstance(output, Mapping):  # As torchvision's segmenters and transformers answer.
            return output.get("out", output.get("logits", output))
        return getattr(output, "logits", output)

    def _trial(self, height: int, width: int, *shapes: tuple[int, ...]) -> list[Call]:
        """Each image must give one of `shapes`, also alone, where a `squeeze()` would show."""
        images = torch.rand(2, 3, height, width, generator=torch.Generator().manual_seed(0))
        calls = self._checked(images, shapes)
        self._checked(images[:1], shapes)
        if not any(weights.requires_grad for weights in self.parameters()):
            raise InputError(f"{self.name} has no parameters that can be trained.")
        return calls

    def _checked(self, images: Tensor, shapes: Iterable[tuple[int, ...]]) -> list[Call]:
        layers = [name for name, _ in self.eval().network.named_modules() if name]
        given = f"images of shape {tuple(images.shape)}"
        with users_code(f"{self.name} fails on {given}"), torch.no_grad():
            calls = _calls(self.network, layers, lambda: OwnNetwork.forward(self, images))
        output, wanted = calls[-1][2], [(len(images), *shape) for shape in shapes]
        found = tuple(output.shape) if isinstance(output, Tensor) else f"a {type(output).__name__}"
        if found not in wanted:
            raise InputError(
                f"{self.name} maps {given} to {found}. It must give logits of shape "
                f"{' or '.join(map(str, wanted))}."
            )
        return calls


class OwnClassifier(OwnNetwork):
    frozen, blocks = False, 0

    def __init__(
        self, part: Component, classes: int, size: int, network: nn.Module | None = None
    ) -> None:
        super().__init__(part, classes, network)
        *calls, (_, _, logits) = self._trial(size, size, (classes,))
        if (logits >= 0).all() and torch.allclose(logits.sum(dim=1), torch.ones(2)):
            raise InputError(f"{self.name} gives probabilities. Remove its softmax: give logits.")
        self.last_linear = self.last_maps = None
        for name, given, output in calls:
            layer = self.network.get_submodule(name)
            if isinstance(layer, nn.Linear):
                is_flat = isinstance(given, Tensor) and given.shape[:-1] == (2,)
                self.last_linear = name if is_flat and output.shape[1] >= classes else None
            elif _is_map(output) and any(isinstance(m, nn.Conv2d) for m in layer.modules()):
                self.last_maps = name
        self._finish(part, network is not None, classes=classes, backbones=[], size=size)
        with users_code(f"The features of {self.name} cannot be taken"), torch.no_grad():
            self.eval().outputs(torch.zeros(2, 3, size, size))
        self.train()

    def outputs(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The logits and the features: the last linear layer's input, or what it names as such."""
        if self.last_linear:
            *calls, (_, _, logits) = _calls(self.network, [self.last_linear], lambda: self(images))
            return logits, calls[-1][1]
        own = getattr(self.network, "forward_features", getattr(self.network, "features", None))
        logits = self(images)
        features = own(images.contiguous()) if callable(own) else logits
        if features.ndim > 2:  # Maps or tokens.
            features = features.mean(dim=(2, 3) if features.ndim == 4 else 1)
        return logits, features.clone()  # ONNX needs two outputs to be two values.

    def explained(self) -> list[Explained]:
        return [Explained(self.network.get_submodule(self.last_maps))] if self.last_maps else []

    def parameter_groups(
        self, learning_rate: float | None, layer_decay: float = 1
    ) -> list[dict[str, Any]]:
        if layer_decay < 1:
            raise InputError("classifier.layer_decay does not apply to your own network.")
        return [{"params": list(self.parameters()), "lr": learning_rate or HEAD_RATE}]


def _is_map(output: Any) -> bool:
    return isinstance(output, Tensor) and output.ndim == 4 and min(as_maps(output).shape[2:]) > 1


class OwnSegmenter(OwnNetwork):
    def __init__(
        self, part: Component, regions: int, size: int, network: nn.Module | None = None
    ) -> None:
        super().__init__(part, regions, network)
        self._trial(size, size, (regions, size, size))
        self._finish(part, network is not None, regions=regions, size=size)


class OwnFinder(OwnNetwork):
    takes_any_size = True

    def __init__(self, part: Component, size: int, network: nn.Module | None = None) -> None:
        super().__init__(part, 1, network)
        for width in (size, size + 32):  # Fields are not square.
            calls = self._trial(size, width, (1, size, width), (1, size // STRIDE, width // STRIDE))
        self.is_full_size = calls[-1][2].shape[2] == size
        self._finish(part, network is not None, size=size)

    def forward(self, images: Tensor) -> Tensor:
        logits = super().forward(images)
        return functional.avg_pool2d(logits, STRIDE) if self.is_full_size else logits
