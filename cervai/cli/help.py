"""Every setting in `--help`, from the settings' own fields."""

import argparse
from typing import Any, Literal, get_args, get_origin

from cervai.config.recipes import KEYS, load_settings

ONLY_FOR_TRAINING = ("data.path", "data.demo", "data.also")


def _choices(annotation: Any) -> list[str]:
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [choice for part in get_args(annotation) for choice in _choices(part)]


def add_settings(parser: argparse.ArgumentParser, prefix: str | tuple[str, ...]) -> None:
    groups: dict[str, Any] = {}
    defaults = load_settings().model_dump(mode="json")
    for key, field in KEYS.items():
        if not key.startswith(prefix) or (prefix and key in ONLY_FOR_TRAINING):
            continue
        section, _, name = key.rpartition(".")
        if section not in groups:
            groups[section] = parser.add_argument_group(f"settings of the {section or 'run'}")
        default = (defaults[section] if section else defaults)[name]
        shown = ",".join(default) if isinstance(default, list) else default
        text = f"{field.description}{'' if shown in (None, '') else f' ({shown})'}"
        value = "|".join(_choices(field.annotation)) or "VALUE"
        groups[section].add_argument(f"--{key}", metavar=value, help=text.replace("%", "%%"))
