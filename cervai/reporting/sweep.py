"""What `wandb agent` tells a trial, through its environment and its command line."""

import ast
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cervai.config.recipes import SECTIONS
from cervai.errors import InputError


def trial_id() -> str | None:
    """The id of the W&B run that an agent expects of this process."""
    return os.environ.get("WANDB_RUN_ID") if os.environ.get("WANDB_SWEEP_ID") else None


def in_sweep() -> bool:
    return bool(trial_id())


def trial_folder(out: Path) -> Path:
    """An agent gives every trial the same `--out`."""
    return out / (trial_id() or "")


def trial_settings(flags: Mapping[str, Any]) -> dict[str, Any]:
    """An agent writes values as Python prints them. Return them as a person would type them."""
    if not in_sweep():
        return dict(flags)
    if "pipeline" in flags:
        raise InputError("A sweep cannot vary the pipeline. Make a sweep for each one.")
    typed = {key: value for key, value in flags.items() if not isinstance(value, str)}
    for key, text in flags.items():
        if key in typed:
            continue
        value = _python_value(text)
        if key in SECTIONS and isinstance(value, dict):  # The sweep file nests its parameters.
            typed |= {f"{key}.{name}": _as_flag(member) for name, member in value.items()}
        else:
            typed[key] = _as_flag(value)
    return typed


def _python_value(text: str) -> Any:
    """Numbers and words stay as they were written."""
    try:
        return ast.literal_eval(text) if text == "None" or text.startswith(("[", "{")) else text
    except (SyntaxError, ValueError):  # YAML or a pattern, from the sweep's own `command`.
        return text


def _as_flag(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
