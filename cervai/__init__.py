"""cervai: cervical cancer screening research. Not a medical device."""

import importlib
import os
from collections.abc import Collection
from typing import TYPE_CHECKING, Any

from cervai.errors import InputError
from cervai.startup import without_collecting

if TYPE_CHECKING:
    from cervai.commands.adapt import adapt
    from cervai.commands.audit import audit
    from cervai.commands.compare import compare
    from cervai.commands.cut import cut
    from cervai.commands.evaluate import evaluate
    from cervai.commands.export import export
    from cervai.commands.fit import save_fitted
    from cervai.commands.predict import predict
    from cervai.commands.results import Run
    from cervai.commands.screen import screen
    from cervai.commands.train import train
    from cervai.inference.model import Model

__all__ = [
    "InputError",
    "Run",
    "adapt",
    "audit",
    "compare",
    "cut",
    "evaluate",
    "export",
    "load",
    "predict",
    "save_fitted",
    "screen",
    "train",
]
__version__ = "0.4.0"

# These libraries would otherwise report to, or ask, their makers' servers.
os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
os.environ["WANDB_ERROR_REPORTING"] = "false"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"


def __getattr__(name: str) -> Any:
    """The commands are imported when they are asked for, since torch takes seconds."""
    if name not in __all__:
        raise AttributeError(f"module 'cervai' has no attribute {name!r}")
    module = {"Run": "results", "save_fitted": "fit"}.get(name, name)
    with without_collecting():
        return getattr(importlib.import_module(f"cervai.commands.{module}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def load(path: str | os.PathLike[str], trust: str | Collection[str] = ()) -> "Model":
    """Open a model folder, or the run that holds one. Needs no network.

    Args:
        path: The folder.
        trust: For a network of your own, the modules that the model may import.
    """
    with without_collecting():
        from cervai.commands.results import opened

    return opened(path, trust)
