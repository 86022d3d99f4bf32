"""A stage's checkpoint: written whole or not at all, and read without running any code."""

import io
import pickle
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch.plugins import TorchCheckpointIO

from cervai.console import say
from cervai.errors import InputError
from cervai.files import replacing


class WholeCheckpoints(TorchCheckpointIO):
    """Lightning's own writer goes by way of the temporary folder, and hides some failures."""

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None
    ) -> None:
        content = io.BytesIO()  # Writing to a file, torch gives no reason when it fails.
        torch.save(checkpoint, content)
        try:
            with replacing(Path(path)) as scratch:
                scratch.write_bytes(content.getbuffer())
        except OSError as error:
            raise InputError(
                f"The checkpoint {path} could not be written ({error.strerror}). It needs "
                f"{content.tell() / 1e6:,.1f} MB. Make room there, and give the same command "
                "again: training continues from the last checkpoint that was saved."
            ) from error


def resumable(checkpoint: Path) -> bool:
    """The Store has removed a damaged one. A callback's state may hold NumPy's values."""
    if not checkpoint.exists():
        return False
    makers: list[Any] = [value.__reduce__()[0] for value in (np.zeros(1), np.float64())]
    kinds: list[Any] = [np.ndarray, np.dtype, *(getattr(np.dtypes, n) for n in np.dtypes.__all__)]
    torch.serialization.add_safe_globals(makers + kinds)
    try:
        torch.load(checkpoint, "cpu", weights_only=True, mmap=True)
    except pickle.UnpicklingError:
        say(
            "This stage trains from its start: its checkpoint holds more than tensors and plain "
            "values. To resume, keep to those in your own callback's or optimiser's state_dict."
        )
        return False
    return True
