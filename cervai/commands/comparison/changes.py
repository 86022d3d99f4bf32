"""The settings that differ between runs."""

import json
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import pandas as pd
import yaml

from cervai.commands.comparison.runs import Result
from cervai.config.recipes import SECTIONS, load_settings
from cervai.errors import InputError

# Where things are kept and logged. That the rows are the same is checked on the rows themselves.
PLACES = ("data.path", "data.demo", "split", "store", "logger", "wandb.")


def _dotted(settings: Mapping[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in settings.items():
        section = name in SECTIONS and isinstance(value, dict)
        flat |= {f"{name}.{key}": v for key, v in value.items()} if section else {name: value}
    return flat


@cache
def _defaults(pipeline: str) -> dict[str, Any]:
    return _dotted(load_settings(pipeline=pipeline).model_dump(mode="json"))


def _settings(result: Result) -> dict[str, Any]:
    """run.json says what was trained. Only config.yaml has the paths and all of `data`."""
    config, state = result.folder.path / "config.yaml", result.folder.state() or {}
    try:
        written = _dotted(yaml.safe_load(config.read_bytes()))
    except (FileNotFoundError, yaml.YAMLError, AttributeError) as error:
        raise InputError(f"{config} is missing or damaged. Restore it from a copy.") from error
    stored = written | _dotted(state["recipe"] | {"data": state.get("data_settings", {})})
    # A key that an earlier format lacks was at its default. One that is retired counts if set.
    defaults = _defaults(result.metrics["variant"])
    return defaults | {key: value for key, value in stored.items() if key in defaults or value}


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def differing_settings(results: Sequence[Result]) -> pd.DataFrame:
    """A row for each run, and a column for each setting that is not the same in all."""
    runs = [_settings(result) for result in results]
    table = {"run": [result.name for result in results]}
    for key in dict.fromkeys(key for settings in runs for key in settings):
        values = [settings.get(key) for settings in runs]
        differs = any(value != values[0] for value in values)
        if differs and not key.startswith(PLACES) and values != table["run"]:
            table[key] = [_as_text(value) for value in values]
    return pd.DataFrame(table)
