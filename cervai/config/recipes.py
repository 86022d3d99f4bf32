"""Settings in layers: `quick`, what a pipeline changes in it, a recipe, then the command line."""

import difflib
import os
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError
from pydantic.fields import FieldInfo

from cervai.config.parsing import textual_yaml, typed_yaml
from cervai.config.settings import Settings
from cervai.data.options import DataOptions
from cervai.errors import InputError, listing
from cervai.options import NULLS, Options

_PACKAGE = Path(__file__).parents[1]
# Inside the package in a wheel, beside it in a checkout.
EXPERIMENTS = next(
    p for p in (_PACKAGE / "experiments", _PACKAGE.parent / "experiments") if p.is_dir()
)
BYTE_LIMIT = 10**6
IF_SEVERAL = "with_several_datasets"
PATHS = (
    "data.path",
    "data.masks",
    "data.marks",
    "split",
    "init",
    "store",
    "segmenter.data",
    "segmenter.model",
    "finder.model",
    "slides.model",
    "classifier.weights",
)
PARTS = ("network", "loss", "optimizer", "transform")
BACKBONES = "classifier.backbones"
# What the shipped recipes choose for the default trunk. Any other keeps its own, unless asked.
OWN_WAYS = {
    "classifier.depth": None,
    "classifier.tuned_blocks": None,
    "classifier.size": None,
    "classifier.pooling": "own",
}
# What a run did whose saved config lacks these, whatever the shipped recipes choose today.
BEFORE_FORMAT_4 = {
    "classifier.pooling": "mean",
    "classifier.turn_from": 0,
    "classifier.background": "blank",
    "finder.abnormal_weight": 1,
    "finder.faint": 1,
    "finder.estimates_scale": False,
}
FROM_INIT = {"finder.zoom", "classifier.background"}  # As the starting model's, unless asked.


@dataclass(frozen=True)
class Layer:
    """`asked` is false for shipped recipes and runs' own configs, which hold every kind of key."""

    values: dict[str, Any]
    if_several: dict[str, Any] = field(default_factory=dict)
    shipped: bool = False
    asked: bool = False


def find_recipe(name: str, shelf: Path = EXPERIMENTS) -> Path:
    for path in (Path(name), shelf / f"{Path(name).name.removesuffix('.yaml')}.yaml"):
        if path.is_file():
            return path
        if Path(name).parent.name not in ("", shelf.name):
            break
    shipped = ", ".join(sorted(path.stem for path in shelf.glob("*.yaml")))
    raise InputError(f"There is no recipe or file {name}. Give a YAML file, or one of: {shipped}.")


def _fields(model: type[Options] = Settings, prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    for name, info in model.model_fields.items():
        if isinstance(info.annotation, type) and issubclass(info.annotation, Options):
            yield from _fields(info.annotation, f"{prefix}{name}.")
        else:
            yield prefix + name, info


KEYS = dict(_fields())
SECTIONS = frozenset(key.partition(".")[0] for key in KEYS if "." in key)


def _spelled(key: str) -> str:
    return key.strip().lower().replace("-", "_")


def _flattened(values: Mapping[str, Any], source: object, prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for written, value in values.items():
        key = prefix + _spelled(written)
        if key in SECTIONS and (isinstance(value, dict) or value == ""):
            flat |= _flattened(value or {}, source, f"{key}.")
        elif key == "data":
            flat["data.path"] = value
        elif key in KEYS or key == "classifier.drop_path":
            flat[key] = value
        elif (part := ".".join(key.split(".")[:2])) in KEYS and part.endswith(PARTS):
            flat[f"{part}.{(prefix + written).split('.', 2)[2].removeprefix('init_args.')}"] = value
        else:
            close = difflib.get_close_matches(key, (*KEYS, IF_SEVERAL), 1)
            close = [k for k in close if k != key] or [k for k in KEYS if k.endswith(key)]
            hint = f"Did you mean {close[0]}?" if close else "docs/settings.md lists them."
            raise InputError(f"{source} has no setting {key}. {hint}")
    return flat


def _read(path: Path, above: tuple[Path, ...] = ()) -> list[Layer]:
    """A recipe's layer, after those that it extends."""
    if path.resolve() in above:
        raise InputError(f"The recipe {path} extends itself. Remove its `extends` line.")
    if path.stat().st_size > BYTE_LIMIT:
        raise InputError(f"{path} is too large for a recipe: the limit is 1 MB.")
    try:
        values = textual_yaml(path.read_text(encoding="utf-8-sig"), path) or {}
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    if not isinstance(values, dict):
        raise InputError(f"{path} is not a recipe. Write lines of `setting: value`.")
    inherited, conditional, source = [], {}, f"The recipe {path}: cervai"
    for key in [key for key in values if key.lower() == "extends"]:
        parent = str(values.pop(key))
        beside = path.parent / parent
        inherited = _read(
            beside if beside.is_file() else find_recipe(parent), (*above, path.resolve())
        )
    for key in [key for key in values if _spelled(key) == IF_SEVERAL]:
        if (section := values.pop(key)) in NULLS:
            continue
        if not isinstance(section, dict):
            raise InputError(f"In {path}, {key} needs indented lines of `setting: value`.")
        conditional = _flattened(section, source)
        if "data.also" in conditional:
            raise InputError(f"In {path}, data.also switches {key} on, so write it outside.")
    own, shipped = _flattened(values, source), path.resolve().is_relative_to(EXPERIMENTS.resolve())
    if saved := {"pipeline", "wandb.mode", "classifier.size"} <= own.keys():
        own = BEFORE_FORMAT_4 | own
    return [*inherited, Layer(own, conditional, shipped, asked=not (shipped or saved))]


def _layers(recipe: str, overrides: Mapping[str, Any], pipeline: str) -> list[Layer]:
    quick, own = EXPERIMENTS / "quick.yaml", EXPERIMENTS / f"pipelines/{pipeline}.yaml"
    layers = _read(quick) + (_read(own) if own.is_file() else [])
    layers += [] if (path := find_recipe(recipe)).samefile(quick) else _read(path)
    given = _flattened(overrides, "cervai")
    for key, text in given.items():
        if isinstance(text, str) and key not in KEYS and key != "classifier.drop_path":
            given[key] = typed_yaml(text)
        elif isinstance(text, str) and text.startswith(("[", "{")) and _is_structured(key):
            given[key] = textual_yaml(text, f"--{key}")
    # A dataset on the command line replaces the recipe's, of either kind.
    if "data.path" in given:
        given.setdefault("data.demo", False)
    elif "data.demo" in given:
        given["data.path"] = None
    return [*layers, Layer(given, asked=True)]


def _is_structured(key: str) -> bool:
    """A path or a pattern may begin with a bracket too."""
    return key not in PATHS and not key.endswith(("_pattern", "_column", "project"))


def _merged(layers: list[Layer]) -> dict[str, Any]:
    also = [layer.values["data.also"] for layer in layers if "data.also" in layer.values]
    further = _datasets(also[-1] if also else "")
    merged: dict[str, Any] = {}
    for layer in layers:
        values = layer.values | (layer.if_several if further else {})
        if not layer.shipped:  # Whoever asks for a number of epochs gets them.
            epochs = (key for key in values if key.endswith(".epochs") and key in KEYS)
            merged |= dict.fromkeys(key.replace(".epochs", ".step_budget") for key in epochs)
        merged |= values
    reset = {key: OWN_WAYS[key] for key in _for_another_trunk(layers, merged, bool(further))}
    return merged | reset | {"data.also": further}


def _for_another_trunk(layers: list[Layer], merged: dict[str, Any], further: bool) -> Iterator[str]:
    """Those of `OWN_WAYS` that nobody asked for, and that were chosen for another network."""
    default = trunk = _architectures(layers[0].values[BACKBONES])
    chosen_for: dict[str, list[str] | None] = {}
    named = False
    for layer in layers:
        if BACKBONES in layer.values:
            trunk, named = _architectures(layer.values[BACKBONES]), layer.asked
        keys = OWN_WAYS.keys() & {*layer.values, *(layer.if_several if further else ())}
        chosen_for |= dict.fromkeys(keys, None if layer.asked else trunk)
    own_network = merged.get("classifier.network") not in (None, *NULLS)
    for key, theirs in chosen_for.items():
        if own_network:  # It states no size.
            stale = theirs and key != "classifier.size"
        else:
            stale = theirs and trunk not in (theirs, default) and (named or theirs == default)
        if stale:
            yield key


def _architectures(written: Any) -> list[str]:
    """After a timm name's dot come its weights, and after CervixNet's its transform."""
    return [name if ":" in name else name.partition(".")[0] for name in map(str, _names(written))]


def _names(written: Any) -> list[str]:
    return [name.strip() for name in written.split(",")] if isinstance(written, str) else [*written]


def _with_arguments(values: dict[str, Any]) -> dict[str, Any]:
    """Fold `classifier.network.width` into its part, and stored runs' `drop_path` into timm's."""
    if str(rate := values.pop("classifier.drop_path", 0)) not in ("0", "0.0"):
        options = values["classifier.timm_options"]
        options = options if isinstance(options, dict) else {}
        values["classifier.timm_options"] = options | {"drop_path_rate": str(rate)}
    for key in [key for key in values if key not in KEYS]:
        section, name, argument = key.split(".", 2)
        part, value = values.get(f"{section}.{name}"), values.pop(key)
        if argument == "class_path":
            values[f"{section}.{name}"] = value
            continue
        if not isinstance(part, str | dict) or "." not in str(part):
            raise InputError(
                f"{key} is an argument of your own class. Name that in {section}.{name}."
            )
        part = {"class_path": part} if isinstance(part, str) else part
        arguments = part.get("init_args", {}) | {argument: value}
        values[f"{section}.{name}"] = part | {"init_args": arguments}
    return values


def _absolute(path: str | Path) -> Path:
    return Path(os.path.expanduser(path)).absolute()  # noqa: PTH111 (Path's raises on ~nobody)


def _datasets(written: Any) -> list[str]:
    if written is None or written in NULLS:
        return []
    paths = [written] if isinstance(written, Path) else _names(written)
    return [str(_absolute(name)) for path in paths if (name := str(path).strip())]


def given_keys(overrides: Mapping[str, Any]) -> list[str]:
    return list(_flattened(overrides, "cervai"))


def asked_keys(recipe: str, overrides: Mapping[str, Any]) -> set[str]:
    """Those of the flags and of the user's own recipes, and what a saved round chose for `init`."""
    layers = _layers(recipe, overrides, "")
    asked = {key for layer in layers if layer.asked for key in layer.values}
    rounds = [layer.values for layer in layers if "init" in layer.values]
    return asked | FROM_INIT.intersection(rounds[-1] if rounds else ())


def load_settings(
    recipe: str = "quick", overrides: Mapping[str, Any] | None = None, pipeline: str = ""
) -> Settings:
    nested: dict[str, Any] = {}
    for key, value in _with_arguments(_merged(_layers(recipe, overrides or {}, pipeline))).items():
        if key in PATHS and isinstance(value, str | Path) and value not in NULLS:
            value = _absolute(value)
        section, _, name = key.rpartition(".")
        (nested.setdefault(section, {}) if section else nested)[name] = value
    try:
        return Settings.model_validate(nested)
    except ValidationError as error:
        raise InputError(f"These settings need another value:{listing(_faults(error))}") from error


def _faults(error: ValidationError) -> list[str]:
    reasons: dict[str, list[str]] = {}
    for fault in error.errors():
        first, *rest = map(str, fault["loc"])
        key = f"{first}.{rest[0]}" if first in SECTIONS and rest else first
        unnamed = "class_path" in rest and fault["type"] == "string_pattern_mismatch"
        reason = "name your own class as module.Class" if unnamed else fault["msg"]
        reasons.setdefault(f"{key} is {fault['input']!r}", []).append(reason)
    return [f"{what}: {', or '.join(why)}" for what, why in reasons.items()]


def dump_settings(settings: Settings) -> str:
    return yaml.safe_dump(settings.model_dump(mode="json"), sort_keys=False, allow_unicode=True)


def data_options(
    overrides: Mapping[str, Any] | None, only: Collection[str] | None = None
) -> DataOptions:
    """For a command that only reads data. It must be able to honour each one that is given."""
    usable = [f"data.{name}" for name in (DataOptions.model_fields if only is None else only)]
    keys = given_keys(overrides or {})
    if idle := [key for key in keys if key not in usable]:
        raise InputError(f"--{idle[0]} would have no effect here. Leave it out.")
    given = {key.removeprefix("data.") for key in keys}
    return DataOptions(**load_settings(overrides=overrides).data.model_dump(include=given))
