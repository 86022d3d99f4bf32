"""Where a backbone comes from: timm's registry, or a timm-format repository on Hugging Face."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from json import JSONDecodeError
from typing import Any, TypedDict, TypeVar
from urllib.error import URLError

import timm
import torch
import yaml
from huggingface_hub import constants as hub
from huggingface_hub import errors as hub_errors
from safetensors import SafetensorError

from cervai.errors import InputError
from cervai.files import is_disk_full

HUB = ("hf-hub:", "hf_hub:")
T = TypeVar("T")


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


def load_cache_first(name: str, load: Callable[[], T], pretrained: bool = True) -> T:
    """Call `load`, which may read from Hugging Face. It connects only if the cache lacks a file."""
    if not pretrained:
        return load()
    random_state = torch.get_rng_state()
    try:
        try:
            with _offline():
                return load()
        except hub_errors.LocalEntryNotFoundError:
            if hub.HF_HUB_OFFLINE:
                raise
        torch.set_rng_state(random_state)  # A seed gives one network, whatever the cache held.
        return load()
    except Exception as error:  # The hub's client, its HTTP library and timm each have their own.
        raise InputError(
            f"The pretrained weights of {name} could not be loaded: {_explain(error)} "
            "To start from random weights, set `pretrained` to false."
        ) from error


@contextmanager
def _offline() -> Iterator[None]:
    """Neither timm nor segmentation-models-pytorch passes `local_files_only` on to the hub."""
    before, hub.HF_HUB_OFFLINE = hub.HF_HUB_OFFLINE, True
    try:
        yield
    finally:
        hub.HF_HUB_OFFLINE = before


def _explain(error: BaseException) -> str:
    """The cause and the remedy."""
    if isinstance(error, hub_errors.LocalEntryNotFoundError):
        error = error.__cause__ or error
    words = " ".join(str(error).split())[:300]
    status = getattr(getattr(error, "response", None), "status_code", None)
    sign_in = "run `hf auth login`, or set HF_TOKEN"
    elsewhere = "point HF_HOME at a cache that holds them"
    if is_disk_full(error):
        return f"the disk of {hub.HF_HUB_CACHE} is full. Make room, or point HF_HOME at another."
    if isinstance(error, hub_errors.OfflineModeIsEnabled):
        return f"HF_HUB_OFFLINE is set. Unset it to connect to huggingface.co once, or {elsewhere}."
    if isinstance(error, hub_errors.GatedRepoError):
        return f"their repository is gated. Accept its terms on huggingface.co, then {sign_in}."
    if isinstance(error, hub_errors.RepositoryNotFoundError):
        return f"there is no such repository. Check the name. If it is private, {sign_in}."
    if status in (401, 403):
        return f"the hub refused access ({status}). With a token that may read them, {sign_in}."
    if status == 404:
        return f"the repository lacks this revision, or timm's files ({words})."
    if status:
        return f"the hub answered with error {status}. Try again later."
    if _is_connection_fault(error):
        return f"there is no connection ({words}). Connect to huggingface.co once, or {elsewhere}."
    if isinstance(error, SafetensorError | JSONDecodeError):
        return f"a cached file is damaged ({words}). Delete their folder in {hub.HF_HUB_CACHE}."
    return f"{words.rstrip('.')}."


def _is_connection_fault(error: BaseException) -> bool:
    # By name, because the hub's HTTP library is `httpx` or `httpx2` according to its version.
    in_transport = any(kind.__name__ == "TransportError" for kind in type(error).__mro__)
    return in_transport or isinstance(error, ConnectionError | TimeoutError | URLError)


def find_source(name: str, options: Mapping[str, str] | None = None) -> Source:
    """`options` are arguments for timm that a model's card asks for, as text."""
    published: dict[str, Any] = {}
    architecture, arguments = name, {}
    if name.startswith(HUB):
        read_config = partial(timm.models.load_model_config_from_hf, name.partition(":")[2])
        published, architecture, arguments = load_cache_first(name, read_config)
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
        create = partial(timm.create_model, wanted, pretrained, **arguments)
        return load_cache_first(name, create, pretrained)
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
