"""Every setting in `--help`, from the settings' own fields."""

import argparse
from typing import Any, Literal, get_args, get_origin

from cervai.config.recipes import EXPERIMENTS, KEYS, load_settings

ONLY_FOR_TRAINING = ("data.path", "data.demo", "data.also")


def _choices(annotation: Any) -> list[str]:
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [choice for part in get_args(annotation) for choice in _choices(part)]


def _defaults(pipeline: str = "") -> dict[str, str]:
    """Each key's value as it would be typed, or "" if it has none."""
    settings, typed = load_settings(pipeline=pipeline).model_dump(mode="json"), {}
    for key in KEYS:
        section, _, name = key.rpartition(".")
        value = (settings[section] if section else settings)[name]
        typed[key] = (
            ",".join(value) if isinstance(value, list) else str(value) * (value is not None)
        )
    return typed


def add_settings(parser: argparse.ArgumentParser, prefix: str | tuple[str, ...]) -> None:
    groups: dict[str, Any] = {}
    usual, recipes = _defaults(), sorted(EXPERIMENTS.glob("pipelines/*.yaml"))
    pipelines = {path.stem: _defaults(path.stem) for path in recipes}
    for key, field in KEYS.items():
        if not key.startswith(prefix) or (prefix and key in ONLY_FOR_TRAINING):
            continue
        section = key.rpartition(".")[0]
        if section not in groups:
            groups[section] = parser.add_argument_group(f"settings of the {section or 'run'}")
        changed = [
            f"{name}: {own[key] or 'null'}"
            for name, own in pipelines.items()
            if own[key] != usual[key]
        ]
        shown = "; ".join(filter(None, [usual[key], *changed]))
        text = f"{field.description} ({shown})" if shown else str(field.description)
        value = "|".join(_choices(field.annotation)) or "VALUE"
        groups[section].add_argument(f"--{key}", metavar=value, help=text.replace("%", "%%"))
