"""Settings in layers: `quick`, what a pipeline changes in it, a recipe, then the command line."""

import difflib
import os
from collections.abc import Hashable, Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ValidationError

from cervai.config.settings import Settings
from cervai.errors import InputError, listing
from cervai.options import NULLS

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
    "store",
    "segmenter.data",
    "segmenter.model",
)
STRUCTURED = (
    "data.labels",
    "data.abnormal",
    "data.grades",
    "data.mask_values",
    "data.also",
    "classifier.backbones",
    "classifier.timm_options",
)


class _TextLoader(yaml.BaseLoader):
    """Leaves every value as text, so that classes named `no` or `007` keep their names."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        mapping = super().construct_mapping(node, deep)
        keys = [key.value.lower() for key, _ in node.value]
        if twice := [key for key in keys if keys.count(key) > 1]:
            raise yaml.YAMLError(f"{twice[0]} is given twice; keep one")
        return mapping


def _parse(text: str, source: object) -> Any:
    try:
        return yaml.load(text, _TextLoader)
    except yaml.YAMLError as error:
        raise InputError(f"{source} is not valid YAML: {error}") from error


def find_recipe(name: str, shelf: Path = EXPERIMENTS) -> Path:
    for path in (Path(name), shelf / f"{Path(name).name.removesuffix('.yaml')}.yaml"):
        if path.is_file():
            return path
        if Path(name).parent.name not in ("", shelf.name):
            break
    shipped = ", ".join(sorted(path.stem for path in shelf.glob("*.yaml")))
    raise InputError(f"There is no recipe or file {name}. Give a YAML file, or one of: {shipped}.")


def _keys(model: type[BaseModel] = Settings, prefix: str = "") -> Iterator[str]:
    for name, field in model.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            yield from _keys(field.annotation, f"{prefix}{name}.")
        else:
            yield prefix + name


KEYS = tuple(_keys())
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
        elif key in KEYS:
            flat[key] = value
        else:
            close = difflib.get_close_matches(key, (*KEYS, IF_SEVERAL), 1)
            close = [k for k in close if k != key] or [k for k in KEYS if k.endswith(key)]
            hint = f"Did you mean {close[0]}?" if close else "docs/settings.md lists them."
            raise InputError(f"{source} has no setting {key}. {hint}")
    return flat


def _read(path: Path, several: bool = False, above: tuple[Path, ...] = ()) -> dict[str, Any]:
    if path.resolve() in above:
        raise InputError(f"The recipe {path} extends itself. Remove its `extends` line.")
    if path.stat().st_size > BYTE_LIMIT:
        raise InputError(f"{path} is too large for a recipe: the limit is 1 MB.")
    try:
        values = _parse(path.read_text(encoding="utf-8-sig"), path) or {}
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    if not isinstance(values, dict):
        raise InputError(f"{path} is not a recipe. Write lines of `setting: value`.")
    inherited, conditional, source = {}, {}, f"The recipe {path}: cervai"
    for key in [key for key in values if key.lower() == "extends"]:
        parent = str(values.pop(key))
        beside = path.parent / parent
        inherited = _read(
            beside if beside.is_file() else find_recipe(parent), several, (*above, path.resolve())
        )
    for key in [key for key in values if _spelled(key) == IF_SEVERAL]:
        if (section := values.pop(key)) in NULLS:
            continue
        if not isinstance(section, dict):
            raise InputError(f"In {path}, {key} needs indented lines of `setting: value`.")
        conditional = _flattened(section, source)
        if "data.also" in conditional:
            raise InputError(f"In {path}, data.also switches {key} on, so write it outside.")
    own = _flattened(values, source) | (conditional if several else {})
    shipped = path.resolve().is_relative_to(EXPERIMENTS.resolve())
    return inherited | (own if shipped else _uncapped(own))


def _uncapped(layer: dict[str, Any]) -> dict[str, Any]:
    """Whoever asks for a number of epochs gets them, whatever budget an earlier layer set."""
    budgets = (key.replace(".epochs", ".step_budget") for key in layer if key.endswith(".epochs"))
    return dict.fromkeys(budgets) | layer


def _layers(recipe: str, pipeline: str, several: bool) -> dict[str, Any]:
    quick, own = EXPERIMENTS / "quick.yaml", EXPERIMENTS / f"pipelines/{pipeline}.yaml"
    start = _read(quick) | (_read(own) if own.is_file() else {})
    return start if (path := find_recipe(recipe)).samefile(quick) else start | _read(path, several)


def _absolute(path: str | Path) -> Path:
    return Path(os.path.expanduser(path)).absolute()  # noqa: PTH111 (Path's raises on ~nobody)


def _datasets(written: Any) -> list[str]:
    if written in NULLS:
        return []
    paths = written.split(",") if isinstance(written, str) else written
    return [str(_absolute(name)) for path in paths if (name := str(path).strip())]


def given_keys(overrides: Mapping[str, Any]) -> list[str]:
    return list(_flattened(overrides, "cervai"))


def load_settings(
    recipe: str = "quick", overrides: Mapping[str, Any] | None = None, pipeline: str = ""
) -> Settings:
    given = _uncapped(_flattened(overrides or {}, "cervai"))
    for key in STRUCTURED:
        if isinstance(text := given.get(key), str) and text.startswith(("[", "{")):
            given[key] = _parse(text, f"--{key}")
    # A dataset on the command line replaces the recipe's, of either kind.
    if "data.path" in given:
        given.setdefault("data.demo", False)
    elif "data.demo" in given:
        given["data.path"] = None
    further = _datasets((_layers(recipe, pipeline, False) | given).get("data.also", ""))
    nested: dict[str, Any] = {}
    for key, value in (_layers(recipe, pipeline, bool(further)) | given).items():
        if key in PATHS and isinstance(value, str | Path) and value not in NULLS:
            value = _absolute(value)
        if key == "data.also":
            value = further
        section, _, name = key.rpartition(".")
        (nested.setdefault(section, {}) if section else nested)[name] = value
    try:
        return Settings.model_validate(nested)
    except ValidationError as error:
        faults = (
            f"{'.'.join(map(str, fault['loc'][:2]))} is {fault['input']!r}: {fault['msg']}"
            for fault in error.errors()
        )
        raise InputError(f"These settings need another value:{listing(faults)}") from error


def dump_settings(settings: Settings) -> str:
    return yaml.safe_dump(settings.model_dump(mode="json"), sort_keys=False, allow_unicode=True)
