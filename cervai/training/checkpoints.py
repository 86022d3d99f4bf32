"""A stage's checkpoint: written whole or not at all, and checked before it is trusted."""

import io
import zipfile
from pathlib import Path
from typing import Any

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


def discard_if_damaged(checkpoint: Path) -> None:
    if checkpoint.exists() and not _is_intact(checkpoint):
        say(f"The checkpoint {checkpoint} is damaged, so this stage trains from its start.")
        checkpoint.unlink()


def _is_intact(checkpoint: Path) -> bool:
    with checkpoint.open("rb") as file:
        try:
            # torch writes checksums but never reads them, so it would load damaged weights.
            if zipfile.ZipFile(file).testzip():
                return False
            torch.load(checkpoint, "cpu", weights_only=True, mmap=True)
        except Exception:  # Which one depends on the bytes that were hit.
            return False
    return True
