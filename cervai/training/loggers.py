"""A user's loggers, for one stage."""

import inspect
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import CSVLogger, Logger, TensorBoardLogger

from cervai.components import Component, users_code
from cervai.errors import InputError


class Prefixed(Logger):
    """One stage's view of a logger that several share."""

    def __init__(self, shared: Logger, prefix: str) -> None:
        super().__init__()
        self.shared, self.prefix = shared, prefix

    name = property(lambda self: self.shared.name)
    version = property(lambda self: self.shared.version)
    save_dir = property(lambda self: self.shared.save_dir)
    log_dir = property(lambda self: self.shared.log_dir)

    def __getattr__(self, name: str) -> Any:
        if name == "shared":  # While it is copied.
            raise AttributeError(name)
        return getattr(self.shared, name)

    def _named(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {k if k == "epoch" else f"{self.prefix}/{k}": v for k, v in values.items()}

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        self.shared.log_metrics(self._named(metrics), step)

    def log_hyperparams(self, params: Any, *more: Any, **named: Any) -> None:
        self.shared.log_hyperparams(self._named(params), *more, **named)

    def save(self) -> None:
        self.shared.save()

    def finalize(self, status: str) -> None:
        self.shared.finalize(status)


def loggers_for(chosen: Sequence[str | Component], run_folder: Path, name: str) -> list[Logger]:
    """Makes no file. `name` must differ between the stages of a run."""
    root = run_folder / "logs"
    if "tensorboard" in chosen and not (find_spec("tensorboard") or find_spec("tensorboardX")):
        raise InputError("The tensorboard logger needs: pip install 'cervai[tensorboard]'")
    # Each attempt has a folder of its own, since a CSVLogger would wipe the last one's scores.
    attempt = CSVLogger(root, name).version
    shipped = {"csv": CSVLogger, "tensorboard": TensorBoardLogger}
    return [
        shipped[each](root, name, attempt) if isinstance(each, str) else _own(each, root, name)
        for each in chosen
    ]


def _own(part: Component, root: Path, name: str) -> Logger:
    if isinstance(logger := part.target, Logger):
        return Prefixed(logger, name)
    with users_code(f"{part.class_path} cannot be made"):
        make = part.factory()
        wanted = "save_dir" in inspect.signature(make).parameters.keys() - make.keywords.keys()
        logger = make(save_dir=str(root / name)) if wanted else make()
    if not isinstance(logger, Logger):
        raise InputError(f"{part.class_path} is not a Lightning logger.")
    return logger
