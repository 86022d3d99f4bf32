"""Fitting one task so that it can be killed at any moment and continue as if it had not been."""

import logging
import math
import warnings
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.pytorch.callbacks import ProgressBar, StochasticWeightAveraging, WeightAveraging
from lightning.pytorch.loggers.logger import DummyLogger, Logger
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.utilities.exceptions import MisconfigurationException
from lightning.pytorch.utilities.warnings import PossibleUserWarning

from cervai import cpu, hardware
from cervai.components import Component
from cervai.config.sections import Training
from cervai.data.loading.base import BaseDataModule
from cervai.errors import InputError
from cervai.tasks.base import Task
from cervai.training import own_callbacks, process_group
from cervai.training.build_tasks import monitored
from cervai.training.callbacks import Display, Epochs, History, Report, described, seed_torch
from cervai.training.checkpoints import WholeCheckpoints, resumable
from cervai.training.graphs import accelerators

__all__ = ["History", "fit"]


def fit(
    title: str,
    make_task: Callable[[], Task],
    data: BaseDataModule,
    settings: Training,
    checkpoint: Path,
    report: Report,
    callbacks: Sequence[Component] = (),
    loggers: Sequence[Logger] = (),
    graphs: bool = False,
) -> tuple[Any, dict[str, Any]]:
    """The task at its best validation epoch (a GAN: its last), and a record of the training."""
    own = own_callbacks.made([*callbacks, *settings.callbacks])
    resumes = resumable(checkpoint)
    job = partial(_fit, title, make_task, data, settings, checkpoint.absolute(), resumes, own)
    with own_callbacks.afresh(own):
        return process_group.current().run(job, partial(job, report, loggers, graphs))


def _placement(members: process_group.ProcessGroup) -> dict[str, Any]:
    options: dict[str, Any] = {
        "accelerator": hardware.accelerator(members.size),
        "devices": members.per_node,
        "num_nodes": members.size // members.per_node,
        "precision": hardware.training_precision(),
        "plugins": [members, WholeCheckpoints()],
    }
    if members.size > 1:
        # A static graph lets a network have weights that its loss never reaches.
        options["strategy"] = DDPStrategy(static_graph=True)
        options["plugins"] += [process_group.SharedBatchNorm()] * torch.cuda.is_available()
    return options


def _fit(
    title: str,
    make_task: Callable[[], Task],
    data: BaseDataModule,
    settings: Training,
    checkpoint: Path,
    resumes: bool,
    own: list[Callback],
    report: Report = lambda history: None,
    loggers: Sequence[Logger] = (),
    graphs: bool = False,
) -> tuple[Any, dict[str, Any]]:
    cpu.keep_freed_memory()
    seed_torch(data.seed, 0)
    task, members, validates = make_task(), process_group.current(), "val" in data.cells
    steps = len(data.train_dataloader())
    steps = min(steps, settings.epoch_steps or steps)
    epochs = min(settings.epochs, math.ceil((settings.step_budget or 2**62) / steps))
    logged = ["train/loss", *(f"val/{name}" for name in task.scorers() if validates)]
    own = own_callbacks.applicable(own, logged, title, speaks=members.rank == 0)
    patience = getattr(settings, "patience", None)
    keeper = Epochs(checkpoint, data.seed, monitored(task, settings), patience, report)
    display = Display(title, epochs, steps)
    callbacks: list[Callback] = [*own, keeper, display] if members.rank == 0 else [*own, keeper]
    if graphs:
        callbacks += accelerators(task, keeper)
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.ERROR)
    with warnings.catch_warnings(), display.bar if members.rank == 0 else nullcontext():
        warnings.simplefilter("ignore", PossibleUserWarning)
        warnings.filterwarnings("ignore", message=".*LeafSpec.*")
        trainer = Trainer(
            **_placement(members),
            max_epochs=epochs,
            limit_train_batches=steps,
            limit_val_batches=None if validates else 0,
            num_sanity_val_steps=0,
            callbacks=callbacks,
            # LearningRateMonitor insists on a logger. Its rates reach the history in any case.
            logger=list(loggers) or (DummyLogger() if own else False),
            log_every_n_steps=min(steps, 50),
            enable_progress_bar=any(isinstance(each, ProgressBar) for each in own),
            enable_model_summary=False,
            # For a user's ModelCheckpoint. The work folder is renamed once the stage is finished.
            default_root_dir=checkpoint.parent.with_suffix(".kept"),
        )
        try:
            trainer.fit(task, data, ckpt_path=checkpoint if resumes else None, weights_only=True)
        except MisconfigurationException as error:
            raise InputError(f"{title}: {error}") from error
        except SystemExit as stop:  # Lightning's answer to Ctrl-C.
            raise (
                stop.__context__ if isinstance(stop.__context__, KeyboardInterrupt) else stop
            ) from None
    averaged = any(isinstance(each, StochasticWeightAveraging | WeightAveraging) for each in own)
    weights = keeper.best if keeper.best and not averaged else task.state_dict()
    if members.size > 1:  # Layers that share their statistics would wait for the others.
        task = make_task()
    task.load_state_dict(weights)
    return task, {
        "images": len(data.training_set()),
        "best_epoch": len(keeper.history) if averaged else keeper.best_epoch,
        "hardware": described(members.size),
        "history": keeper.history,
    }
