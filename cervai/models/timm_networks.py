"""timm's networks: by name, from a repository on Hugging Face, or from a folder."""

import inspect
import re
from collections.abc import Callable, Mapping
from functools import partial
from json import JSONDecodeError
from pathlib import Path
from typing import Any

import timm
import yaml
from timm.models import _hub as timm_hub
from torch import Tensor, nn

from cervai.errors import InputError, listing
from cervai.models.family import Family, Source
from cervai.models.hub import load_cache_first

# What a checkpoint may hold beyond the trunk: the layers of the task that it was trained on.
_SPARE = re.compile(r"head|classifier|decoder|mask_token|^fc\.|^last_linear|^aux", re.IGNORECASE)
_FILE_OPTIONS = {"checkpoint_path", "pretrained_cfg", "pretrained_cfg_overlay", "cache_dir"}


def timm_configuration(name: str) -> Any:
    try:
        configuration = timm.get_pretrained_cfg(name)
    except RuntimeError:  # An unknown tag after the dot.
        configuration = None
    if configuration is None:
        alike = timm.list_pretrained(f"{name.partition('.')[0]}*")[:3] or ["resnet18.a1_in1k"]
        other = f", or put hf-hub:, local-dir: or transformers: before {name}" * ("/" in name)
        raise InputError(f"timm has no network {name!r}. Try {', '.join(alike)}{other}.")
    return configuration


class Timm(Family):
    def published(self) -> tuple[dict[str, Any], str, dict[str, Any]]:
        """What its makers state about its input, its architecture, and that one's arguments."""
        return {}, self.name, {}

    def published_weights(self) -> dict[str, Tensor] | None:
        """None where timm knows them itself."""
        return None

    def source(self, options: Mapping[str, str]) -> Source:
        if named := _FILE_OPTIONS.intersection(options):
            raise InputError(f"Give a file as classifier.weights, not as timm's {min(named)}.")
        published, architecture, arguments = self.published()
        configuration = timm_configuration(architecture).to_dict() | published
        return {
            "architecture": architecture,
            "arguments": arguments | {key: _value(text) for key, text in options.items()},
            "mean": list(configuration["mean"]),
            "std": list(configuration["std"]),
            "side": configuration["input_size"][-1],
            "fixed": timm_configuration(architecture).fixed_input_size,
        }

    def create(self, source: Source, size: int, pretrained: bool, weights: Path | None) -> Any:
        state = None
        if weights:
            state = _read(weights, timm.models.load_state_dict)
        elif pretrained:
            state = self.published_weights()
        trunk = self._trunk(source, size, pretrained and state is None)
        if state is not None:
            _fill(trunk, source["architecture"], state, str(weights or self.name))
        return trunk

    def _trunk(self, source: Source, size: int, download: bool) -> Any:
        arguments: dict[str, Any] = source["arguments"] | {"num_classes": 0}
        if source["fixed"]:
            arguments["img_size"] = size
        for key in ("mlp_layer", "act_layer"):  # timm takes these as classes.
            if isinstance(layer := arguments.get(key), str):
                arguments[key] = getattr(timm.layers, layer, layer.lower())

        def create() -> Any:
            try:
                return timm.create_model(source["architecture"], download, **arguments)
            except (TypeError, AssertionError) as error:
                raise InputError(
                    f"{self.name} does not take these timm_options, or this size ({error})."
                ) from error

        trunk = load_cache_first(self.name, create, download)
        if arguments.get("drop_path_rate") and not any(map(_drops_paths, trunk.modules())):
            raise InputError(f"{self.name} has no paths to drop. Leave drop_path_rate out.")
        return trunk

    def run(self, trunk: Any, images: Tensor) -> tuple[Tensor, Any]:
        return trunk.forward_features(images), None

    def pool(self, trunk: Any, last: Tensor, rest: Any) -> Tensor:
        return trunk.forward_head(last, pre_logits=True)

    def drop_pooling(self, trunk: Any) -> None:
        for unused in ("pre_logits", "head"):  # Nine tenths of VGG's weights.
            if hasattr(trunk, unused):
                setattr(trunk, unused, nn.Identity())
        for name, layer in trunk.named_children():
            if name in ("attn_pool", "fc_norm"):  # Saved models hold these.
                layer.requires_grad_(False)

    def blocks(self, trunk: Any) -> Any:
        blocks = getattr(trunk, "blocks", [])  # EfficientNet has some too.
        return blocks if all(hasattr(block, "attn") for block in blocks) else []


class HubTimm(Timm):
    @property
    def place(self) -> str:
        return self.name.partition(":")[2]

    def published(self) -> tuple[dict[str, Any], str, dict[str, Any]]:
        read = partial(self._config, timm_hub.load_model_config_from_hf)
        return load_cache_first(self.name, read, is_config=True)

    def _config(self, read: Callable[[str], Any], place: object = None) -> Any:
        try:
            return read(str(place or self.place))
        except KeyError as error:
            raise InputError(
                f"The config.json of {self.name} is not in timm's format. If it is in that of "
                f"transformers, name it transformers:{self.place}"
            ) from error

    def published_weights(self) -> dict[str, Tensor]:
        return load_cache_first(self.name, partial(timm_hub.load_state_dict_from_hf, self.place))


class LocalTimm(HubTimm):
    @property
    def folder(self) -> Path:
        return Path(self.place).expanduser()

    def published(self) -> tuple[dict[str, Any], str, dict[str, Any]]:
        try:
            return self._config(timm_hub.load_model_config_from_path, self.folder)
        except (OSError, JSONDecodeError) as error:
            raise InputError(
                f"{self.folder.absolute()} has no readable config.json ({error}). For weights "
                "alone, name their architecture as the backbone and the file as classifier.weights."
            ) from error

    def published_weights(self) -> dict[str, Tensor]:
        return _read(self.folder, timm_hub.load_state_dict_from_path)


def _value(text: str) -> Any:
    try:
        return int(text) if text.isdecimal() else float(text)
    except ValueError:
        return yaml.safe_load(text) if text.isalpha() else text


def _drops_paths(layer: nn.Module) -> bool:
    return isinstance(layer, timm.layers.DropPath) or (
        bool(getattr(layer, "drop_path_rate", 0)) and hasattr(layer, "has_skip")
    )


def _read(path: Path, load: Callable[[str], Any]) -> dict[str, Tensor]:
    """timm's readers run no pickled code."""
    if not path.exists():
        raise InputError(f"There are no weights at {path.absolute()}. Check the path.")
    try:
        state = load(str(path))
        state = state.get("teacher", state)  # As DINO's training leaves it.
        return {name.removeprefix("backbone."): value for name, value in state.items()}
    except Exception as error:  # Each format has its own.
        raise InputError(
            f"{path} cannot be read as weights ({str(error).partition('.')[0]}). Give a "
            ".safetensors file, or a state_dict saved by torch.save. Pickled code is never run."
        ) from error


def _fill(trunk: nn.Module, architecture: str, state: dict[str, Tensor], origin: str) -> None:
    """timm's own loading lets missing weights pass, which would leave layers random."""
    module = inspect.getmodule(timm.models.model_entrypoint(architecture.partition(".")[0]))
    try:
        if adapt := getattr(module, "checkpoint_filter_fn", None):  # Resizes position embeddings.
            state = adapt(state, trunk)
        missing, further = trunk.load_state_dict(state, strict=False)
        faults = [f"{name} is missing" for name in missing]
        faults += [f"{name} has no place" for name in further if not _SPARE.search(name)]
    except (RuntimeError, KeyError, ValueError, AttributeError) as error:
        faults = [" ".join(str(error).split())[:300]]
    if faults:
        raise InputError(
            f"The weights of {origin} do not fit {architecture}. Check the backbone, and give the "
            "arguments of timm.create_model that its card lists as classifier.timm_options:"
            + listing(faults, 3)
        )
