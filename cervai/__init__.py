"""cervai: cervical cancer screening research. Not a medical device."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from cervai.errors import InputError

if TYPE_CHECKING:
    from cervai.inference.model import Model

__all__ = ["InputError", "__version__", "load"]
__version__ = "0.4.0"

# These libraries would otherwise report to, or ask, their makers' servers.
os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
os.environ["WANDB_ERROR_REPORTING"] = "false"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"


def load(path: str | os.PathLike[str]) -> "Model":
    """Open a model folder, or the run that holds one. Needs no network."""
    from cervai.inference.folder import load_model  # Late, so that `cervai --help` skips torch.

    return load_model(Path(path))
