"""Fitting one task so that it can be killed at any moment and continue as if it had not been."""

import logging
import math
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.utilities.warnings import PossibleUserWarning

from cervai import hardware
from cervai.config.settings import Training
from cervai.console import console, progress_bar, say
from cervai.data.loading.datamodules import BaseDataModule
from cervai.errors import InputError
from cervai.tasks.base import Task
from cervai.training import process_group as team
from cervai.training.checkpoints import WholeCheckpoints, discard_if_damaged

History = list[dict[str, float]]
SAVING_SHARE = 0.03  # Of the training time, at most: on a GPU, an epoch can be quicker than a save.
WORTH_COMPILING = 600  # Seconds.


def seed_torch(*numbers: int) -> None:
    torch.manual_seed(int(np.random.SeedSequence(numbers).generate_state(1)[0]))


def _hardware(processes: int) -> str:
    return f"{processes} × " * (processes > 1) + hardware.describe()


class Epochs(Callback):
    """Seeds each epoch, records it, keeps the best weights, and saves it all as one file."""

    def __init__(
        self, path: Path, seed: int, patience: int | None, report: Callable[[History], None]
    ) -> None:
        self.path, self.seed, self.patience, self.report = path, seed, patience, report
        self.history: History = []
        self.best: dict[str, torch.Tensor] = {}
        self.best_epoch = 0
        self._started = self._next_save = 0.0

    def state_dict(self) -> dict[str, Any]:
        return {"history": self.history, "best": self.best, "best_epoch": self.best_epoch}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.history, self.best, self.best_epoch = (state[key] for key in self.state_dict())

    def on_train_start(self, trainer: Trainer, task: LightningModule) -> None:
        if threading.current_thread() is threading.main_thread():
            # Lightning's handler exits with 0, and puts several processes out of step.
            signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        self._stop_if_stale(trainer)

    def on_train_epoch_start(self, trainer: Trainer, task: LightningModule) -> None:
        seed_torch(self.seed, 1, trainer.current_epoch, trainer.global_rank)
        self._started = time.monotonic()

    def on_train_epoch_end(self, trainer: Trainer, task: LightningModule) -> None:
        scores = {name: float(value) for name, value in sorted(trainer.callback_metrics.items())}
        if not all(map(math.isfinite, scores.values())):
            raise InputError("Training diverged: the loss is not finite. Lower the learning_rate.")
        seconds = time.monotonic() - self._started
        self.history.append({"epoch": len(self.history) + 1, "seconds": seconds, **scores})
        if "val/loss" not in scores:
            self.best_epoch = len(self.history)
        elif scores["val/loss"] <= min(epoch["val/loss"] for epoch in self.history):
            self.best_epoch = len(self.history)
            self.best = {name: t.detach().clone() for name, t in task.state_dict().items()}
        if trainer.strategy.broadcast(time.monotonic() >= self._next_save):
            self._save(trainer)
        self.report(self.history)
        self._stop_if_stale(trainer)

    def _save(self, trainer: Trainer) -> None:
        started = time.monotonic()
        # Every process takes part, and Lightning writes from the first.
        trainer.save_checkpoint(self.path, weights_only=False)
        self._next_save = started + (time.monotonic() - started) / SAVING_SHARE

    def _stop_if_stale(self, trainer: Trainer) -> None:
        if self.patience and len(self.history) - self.best_epoch >= self.patience:
            trainer.should_stop = True


class Display(Callback):
    """A bar on a terminal; in a log file, about ten lines a stage."""

    def __init__(self, title: str, epochs: int, steps: int) -> None:
        self.title, self.epochs, self.steps = title, epochs, steps
        self.bar = progress_bar()
        self.task = self.bar.add_task(title, total=epochs * steps)

    def on_train_start(self, trainer: Trainer, task: LightningModule) -> None:
        say(f"{self.title}: training on {_hardware(trainer.world_size)}")
        if trainer.current_epoch:
            say(f"{self.title}: continuing after epoch {trainer.current_epoch}")
        self.bar.reset(self.task, completed=trainer.current_epoch * self.steps)

    def on_train_batch_end(self, *_: Any) -> None:
        self.bar.advance(self.task)

    def on_train_epoch_end(self, trainer: Trainer, task: LightningModule) -> None:
        epoch = trainer.current_epoch + 1
        scores = sorted(trainer.callback_metrics.items())
        shown = [pair for pair in scores if pair[0].startswith("val")] or scores[:2]
        text = f"{self.title} {epoch}/{self.epochs} " + " ".join(f"{k} {v:.3f}" for k, v in shown)
        self.bar.update(self.task, description=text)
        if not console.is_terminal and epoch % math.ceil(self.epochs / 10) == 0:
            say(text)


class Compiler(Callback):
    """Compiles the step once a whole epoch has shown that enough training is left to repay it."""

    def __init__(self, epochs: Epochs) -> None:
        self.epochs, self.seen = epochs, 0

    def on_train_epoch_end(self, trainer: Trainer, task: Any) -> None:
        self.seen += 1
        left = (trainer.max_epochs or 0) - trainer.current_epoch - 1
        # The first epoch's time is mostly warming up.
        if self.seen == 2 and left * self.epochs.history[-1]["seconds"] > WORTH_COMPILING:
            say("Compiling the training step, which takes a minute or two.")
            task.compile_losses()


def fit(
    title: str,
    make_task: Callable[[], Task],
    data: BaseDataModule,
    settings: Training,
    checkpoint: Path,
    report: Callable[[History], None],
) -> tuple[Any, dict[str, Any]]:
    """The task at its best validation epoch (a GAN: its last), and a record of the training."""
    discard_if_damaged(checkpoint)
    job = partial(_fit, title, make_task, data, settings, checkpoint.absolute())
    return team.current().run(job, partial(job, report))


def _placement(members: team.ProcessGroup) -> dict[str, Any]:
    options: dict[str, Any] = {
        "accelerator": hardware.device().type,
        "devices": members.per_node,
        "num_nodes": members.size // members.per_node,
        "precision": hardware.training_precision(),
        "plugins": [members, WholeCheckpoints()],
    }
    if members.size > 1:
        # A static graph lets a network have weights that its loss never reaches.
        options["strategy"] = DDPStrategy(static_graph=True)
        options["plugins"] += [team.SharedBatchNorm()] * torch.cuda.is_available()
    return options


def _fit(
    title: str,
    make_task: Callable[[], Task],
    data: BaseDataModule,
    settings: Training,
    checkpoint: Path,
    report: Callable[[History], None] = lambda history: None,
) -> tuple[Any, dict[str, Any]]:
    hardware.keep_freed_memory()
    seed_torch(data.seed, 0)
    task, members = make_task(), team.current()
    steps = len(data.train_dataloader())
    steps = min(steps, settings.epoch_steps or steps)
    epochs = min(settings.epochs, math.ceil((settings.step_budget or 2**62) / steps))
    keeper = Epochs(checkpoint, data.seed, getattr(settings, "patience", None), report)
    display = Display(title, epochs, steps)
    callbacks: list[Callback] = [keeper, display] if members.rank == 0 else [keeper]
    if members.size == 1 and torch.cuda.is_available():
        if hardware.training_precision() == "bf16-mixed":
            task.capture_steps()
        if hardware.can_compile():
            callbacks.append(Compiler(keeper))
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.ERROR)
    with warnings.catch_warnings(), display.bar if members.rank == 0 else nullcontext():
        warnings.simplefilter("ignore", PossibleUserWarning)
        warnings.filterwarnings("ignore", message=".*LeafSpec.*")
        trainer = Trainer(
            **_placement(members),
            max_epochs=epochs,
            limit_train_batches=steps,
            limit_val_batches=None if "val" in data.cells else 0,
            num_sanity_val_steps=0,
            callbacks=callbacks,
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
            default_root_dir=checkpoint.parent,
        )
        try:
            resume = checkpoint if checkpoint.exists() else None
            trainer.fit(task, datamodule=data, ckpt_path=resume, weights_only=True)
        except SystemExit as stop:  # Lightning's answer to Ctrl-C.
            raise (
                stop.__context__ if isinstance(stop.__context__, KeyboardInterrupt) else stop
            ) from None
    weights = keeper.best or task.state_dict()
    if members.size > 1:  # Layers that share their statistics would wait for the others.
        task = make_task()
    task.load_state_dict(weights)
    return task, {
        "images": len(data.training_set()),
        "best_epoch": keeper.best_epoch,
        "hardware": _hardware(members.size),
        "history": keeper.history,
    }
