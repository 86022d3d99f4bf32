"""What `cervai fit` has trained, as a model folder."""

from pathlib import Path
from typing import Any


def save_fitted(task: Any, datamodule: Any, out: Path) -> None:
    """Not written yet."""
