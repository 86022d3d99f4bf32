"""The callbacks of every stage: one keeps its epochs, and one shows them."""

import math
import signal
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint

from cervai import hardware
from cervai.console import console, progress_bar, say
from cervai.errors import InputError

History = list[dict[str, float]]
Report = Callable[[History], None]
SAVING_SHARE = 0.03  # Of the training time, at most: on a GPU, an epoch can be quicker than a save.


def seed_torch(*numbers: int) -> None:
    torch.manual_seed(int(np.random.SeedSequence(numbers).generate_state(1)[0]))


def described(processes: int) -> str:
    return f"{processes} × " * (processes > 1) + hardware.describe(processes)


class Epochs(Checkpoint):
    """Seeds each epoch, records it, keeps the best weights, and saves it all as one file.

    Lightning calls a Checkpoint last, so the file holds the other callbacks' latest state.
    """

    def __init__(
        self, path: Path, seed: int, monitor: tuple[str, bool], patience: int | None, report: Report
    ) -> None:
        self.path, self.seed, self.patience, self.report = path, seed, patience, report
        self.score, self.higher_is_better = monitor
        self.history: History = []
        self.best: dict[str, torch.Tensor] = {}
        self.best_epoch, self.stopped = 0, False
        self._started = self._next_save = 0.0

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("history", "best", "best_epoch", "stopped")}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    def on_train_start(self, trainer: Trainer, task: LightningModule) -> None:
        if threading.current_thread() is threading.main_thread():
            # Lightning's handler exits with 0, and puts several processes out of step.
            signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        trainer.should_stop |= self.stopped

    def on_train_epoch_start(self, trainer: Trainer, task: LightningModule) -> None:
        seed_torch(self.seed, 1, trainer.current_epoch, trainer.global_rank)
        self._started = time.monotonic()

    def on_train_epoch_end(self, trainer: Trainer, task: LightningModule) -> None:
        scores = {name: float(value) for name, value in sorted(trainer.callback_metrics.items())}
        undefined = [name for name, value in scores.items() if not math.isfinite(value)]
        if any(name.endswith("loss") for name in undefined):
            raise InputError("Training diverged: the loss is not finite. Lower the learning_rate.")
        if self.score in undefined:
            raise InputError(f"The validation rows give no {self.score}. Set another monitor.")
        scores = {name: value for name, value in scores.items() if name not in undefined}
        seconds = time.monotonic() - self._started
        self.history.append(scores | {"epoch": len(self.history) + 1, "seconds": seconds})
        if self.score not in scores:
            self.best_epoch = len(self.history)
        elif self._badness(scores) <= min(map(self._badness, self.history)):
            self.best_epoch = len(self.history)
            self.best = {name: t.detach().clone() for name, t in task.state_dict().items()}
        stale = self.patience and len(self.history) - self.best_epoch >= self.patience
        self.stopped = trainer.should_stop = bool(trainer.should_stop or stale)
        if trainer.strategy.broadcast(time.monotonic() >= self._next_save):
            self._save(trainer)
        self.report(self.history)

    def _badness(self, scores: dict[str, float]) -> tuple[float, float]:
        """On few rows, scores such as accuracy often tie. The loss then decides."""
        return scores[self.score] * (-1 if self.higher_is_better else 1), scores.get("val/loss", 0)

    def _save(self, trainer: Trainer) -> None:
        started = time.monotonic()
        # Every process takes part, and Lightning writes from the first.
        trainer.save_checkpoint(self.path, weights_only=False)
        self._next_save = started + (time.monotonic() - started) / SAVING_SHARE


class Display(Callback):
    """A bar on a terminal; in a log file, about ten lines a stage."""

    def __init__(self, title: str, epochs: int, steps: int) -> None:
        self.title, self.epochs, self.steps = title, epochs, steps
        self.bar = progress_bar()
        self.task = self.bar.add_task(title, total=epochs * steps)

    def on_train_start(self, trainer: Trainer, task: LightningModule) -> None:
        say(f"{self.title}: training on {described(trainer.world_size)}")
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
