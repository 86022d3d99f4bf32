"""YAML whose values stay text until a setting gives them a type."""

import re
from collections.abc import Hashable
from typing import Any

import yaml

from cervai.errors import InputError

_EXPONENT = re.compile(r"[-+]?\d+(\.\d*)?e[-+]?\d+", re.IGNORECASE)


class _TextLoader(yaml.BaseLoader):
    """Leaves every value as text, so that classes named `no` or `007` keep their names."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        mapping = super().construct_mapping(node, deep)
        keys = [key.value.lower() for key, _ in node.value]
        if twice := [key for key in keys if keys.count(key) > 1]:
            raise yaml.YAMLError(f"{twice[0]} is given twice; keep one")
        for key, value in node.value:
            if key.value == "init_args":  # No field says what types these have.
                mapping["init_args"] = (
                    typed_yaml(yaml.serialize(value, Dumper=yaml.BaseDumper)) or {}
                )
        return mapping


def typed_yaml(text: str) -> Any:
    def numbers(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: numbers(member) for name, member in value.items()}
        if isinstance(value, list):
            return list(map(numbers, value))
        return float(value) if isinstance(value, str) and _EXPONENT.fullmatch(value) else value

    return numbers(yaml.safe_load(text))  # Which takes 1e-3 for text.


def textual_yaml(text: str, source: object) -> Any:
    try:
        return yaml.load(text, _TextLoader)
    except yaml.YAMLError as error:
        raise InputError(f"{source} is not valid YAML: {error}") from error
