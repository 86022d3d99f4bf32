"""Where a backbone comes from: timm's registry, or a timm-format repository on Hugging Face."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypedDict

import timm
import yaml

from cervai.errors import InputError

HUB = ("hf-hub:", "hf_hub:")


class Source(TypedDict):
    """All that building the network again needs. A model folder keeps it, to load offline."""

    architecture: str
    arguments: dict[str, Any]
    mean: list[float]
    std: list[float]
    side: int
    fixed: bool


def timm_configuration(name: str) -> Any:
    try:
        configuration = timm.get_pretrained_cfg(name)
    except RuntimeError:  # An unknown tag after the dot.
        configuration = None
    if configuration is None:
        alike = timm.list_pretrained(f"{name.partition('.')[0]}*")[:3] or ["resnet18.a1_in1k"]
        hub = f", or hf-hub:{name}" if "/" in name else ""
        raise InputError(f"timm has no network {name!r}. Try {', '.join(alike)}{hub}.")
    return configuration


@contextmanager
def fetching_weights(name: str, pretrained: bool) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The hub's client, its HTTP library and timm each have their own.
        if not pretrained:
            raise
        reason = " ".join(str(error).split())[:300]
        raise InputError(
            f"The pretrained weights of {name} could not be loaded ({reason}). Connect to "
            "huggingface.co once, point HF_HOME at a cache that holds them, or choose another "
            "network. To start from random weights, set `pretrained` to false."
        ) from error


def find_source(name: str, options: Mapping[str, str] | None = None) -> Source:
    """`options` are arguments for timm that a model's card asks for, as text."""
    published: dict[str, Any] = {}
    architecture, arguments = name, {}
    if name.startswith(HUB):
        with fetching_weights(name, True):
            found = timm.models.load_model_config_from_hf(name.partition(":")[2])
        published, architecture, arguments = found
    configuration = timm_configuration(architecture).to_dict() | published
    return {
        "architecture": architecture,
        "arguments": arguments | {key: _value(text) for key, text in (options or {}).items()},
        "mean": list(configuration["mean"]),
        "std": list(configuration["std"]),
        "side": configuration["input_size"][-1],
        "fixed": timm_configuration(architecture).fixed_input_size,
    }


def _value(text: str) -> Any:
    try:
        return int(text) if text.isdecimal() else float(text)
    except ValueError:
        return yaml.safe_load(text) if text.isalpha() else text


def create_trunk(name: str, source: Source, size: int, pretrained: bool, drop_path: float) -> Any:
    arguments: dict[str, Any] = source["arguments"] | {"num_classes": 0}
    if source["fixed"]:
        arguments["img_size"] = size
    if drop_path:
        arguments["drop_path_rate"] = drop_path
    for key in ("mlp_layer", "act_layer"):  # timm takes these as classes.
        if isinstance(layer := arguments.get(key), str):
            arguments[key] = getattr(timm.layers, layer, layer.lower())
    wanted = name if pretrained else source["architecture"]
    try:
        with fetching_weights(name, pretrained):
            return timm.create_model(wanted, pretrained, **arguments)
    except (InputError, TypeError) as error:
        if "state_dict" in str(cause := error.__cause__ or error):
            raise InputError(
                f"The weights of {name} do not fit the network that its config describes. Give the "
                "arguments of timm.create_model that its card lists as classifier.timm_options."
            ) from error
        if not isinstance(cause, TypeError):
            raise
        if drop_path and "drop_path_rate" in str(cause):  # Not every network has paths to drop.
            return create_trunk(name, source, size, pretrained, 0)
        raise InputError(f"{name} does not take these timm_options ({cause}).") from error
