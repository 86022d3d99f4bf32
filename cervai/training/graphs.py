"""A training step as one CUDA graph. Small networks otherwise wait on Python, not on the GPU."""

import warnings
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch
from lightning import Callback, Trainer
from torch import Tensor

from cervai import hardware
from cervai.components import Component
from cervai.config.sections import Section
from cervai.console import say
from cervai.data.loading.datasets import Batch
from cervai.tasks.base import Scores, Task, total
from cervai.training import process_group
from cervai.training.callbacks import Epochs

WARM_STEPS = 3
WORTH_COMPILING = 600  # Seconds.


def why_no_graphs(sections: Iterable[Section], logs: bool) -> str | None:
    """None if steps can be captured."""
    if not torch.cuda.is_available() or process_group.current().size > 1:
        return "it is for training on one GPU"
    parts = (
        value
        for section in sections
        for name, value in section
        if name == "callbacks" or isinstance(value, Component)
    )
    if logs or any(parts):
        return "a graph replays the GPU's work alone, so it would skip your own code"
    return None


def accelerators(task: Task, epochs: Epochs) -> list[Callback]:
    """Those that suit this GPU."""
    graphed = Graphed(task) if hardware.training_precision() == "bf16-mixed" else None
    compiler = Compiler(epochs, graphed) if hardware.can_compile() else None
    return [each for each in (graphed, compiler) if each]


def whole_step(
    task: Task,
    optimiser: torch.optim.Optimizer,
    batch: Batch,
    mixed: torch.dtype | None = torch.bfloat16,
) -> Scores:
    """All that Lightning would do for a batch, as one function that a graph can hold."""
    optimiser.zero_grad()
    with torch.autocast(task.device.type, enabled=False):
        with torch.autocast(task.device.type, mixed, bool(mixed), cache_enabled=False):
            losses = task.losses(batch)
        total(losses).backward()
        task.configure_gradient_clipping(optimiser)
        optimiser.step()
    task.after_step()
    return {name: loss.detach() for name, loss in losses.items()}


class Graphed(Callback):
    """Takes over a task's training step. For one GPU in bfloat16, with batches of one size."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.captured: CapturedStep | None = None
        task.automatic_optimization = False
        vars(task)["training_step"] = self.training_step

    def training_step(self, batch: Batch) -> None:
        task = self.task
        if self.captured is None:
            [optimiser] = task.trainer.optimizers
            self.captured = CapturedStep(partial(whole_step, task, optimiser), optimiser)
        task.log_losses(self.captured(batch))
        for schedule in task.trainer.lr_scheduler_configs:
            task.lr_scheduler_step(schedule.scheduler, None)

    def on_train_end(self, *_: Any) -> None:
        self.captured, self.task.automatic_optimization = None, True
        del vars(self.task)["training_step"]


class Compiler(Callback):
    """Compiles the step once a whole epoch has shown that enough training is left to repay it."""

    def __init__(self, epochs: Epochs, graphed: Graphed | None) -> None:
        self.epochs, self.graphed, self.seen = epochs, graphed, 0

    def on_train_epoch_start(self, trainer: Trainer, task: Any) -> None:
        left = (trainer.max_epochs or 0) - trainer.current_epoch
        # The first epoch's time is mostly warming up.
        if self.seen == 2 and left * self.epochs.history[-1]["seconds"] > WORTH_COMPILING:
            say("Compiling the training step, which takes a minute or two.")
            task.losses = torch.compile(task.losses, dynamic=False)
            if self.graphed:
                self.graphed.captured = None
        self.seen += 1


class CapturedStep:
    """Runs `step` as it is a few times, so that all its state exists, and replays it after that.

    Every batch must have the same shapes. The scores that a replay gives last until the next.
    """

    def __init__(self, step: Callable[[Any], Scores], optimiser: torch.optim.Optimizer) -> None:
        self.step, self.stream = step, torch.cuda.Stream()
        self.graph: torch.cuda.CUDAGraph | None = None
        self.calls, self.capturable = 0, True
        self.inputs: dict[str, Tensor] = {}
        self.scores: Scores = {}
        for group in optimiser.param_groups:
            # A graph would keep a plain number for good, whatever the schedule does.
            group["lr"] = torch.tensor(float(group["lr"]), device=self.stream.device)
            group["capturable"] = True

    def __call__(self, batch: Any) -> Scores:
        self.calls += 1
        if not self.capturable:
            return self.step(batch)
        if self.calls <= WARM_STEPS:
            return self._warm_up(batch)
        if self.graph is None:
            self.inputs = {name: tensor.clone() for name, tensor in batch.items()}
            self.graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(
                self.graph, stream=self.stream, capture_error_mode="thread_local"
            ):
                self.scores = self.step(self.inputs)
        for name, tensor in batch.items():
            self.inputs[name].copy_(tensor)
        self.graph.replay()
        return self.scores

    def _warm_up(self, batch: Any) -> Scores:
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream), warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                scores = self.step({name: tensor.clone() for name, tensor in batch.items()})
            finally:
                torch.cuda.set_sync_debug_mode("default")
        self.stream.synchronize()
        waited = any("called a synchronizing" in str(each.message) for each in caught)
        if waited and self.calls == WARM_STEPS:
            self.capturable = False
            say("This network reads values back from the GPU, so it trains without a CUDA graph.")
        return scores
