"""What the tasks share: the steps, the optimiser, the schedule, and checking a checkpoint."""

import inspect
import math
from functools import partial
from typing import Any, ClassVar, Literal

import torch
from lightning import LightningModule
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor

from cervai.data.loading.datasets import Batch
from cervai.errors import InputError
from cervai.tasks.capture import CapturedStep, Scores

Schedule = Literal["cosine", "one_cycle", "constant"]
WARM_UP = 0.1


def _total(losses: Scores) -> Tensor:
    return torch.stack(list(losses.values())).sum()


def _for_this_machine(optimiser: torch.optim.Optimizer, saved: dict[str, Any]) -> None:
    """A checkpoint also says how its machine stepped: fused or not, in a CUDA graph or not."""
    for group in saved["param_groups"]:
        group.update(lr=float(group["lr"]), capturable=False, fused=optimiser.defaults["fused"])


class Task(LightningModule):
    gradient_limit: ClassVar[float | None] = None

    def __init__(self) -> None:
        super().__init__()
        self._sums: dict[str, Tensor] = {}
        self._captured: CapturedStep | None = None

    def losses(self, batch: Batch) -> Scores:
        """The named parts of the training loss. Nothing here may wait for the device."""
        raise NotImplementedError

    def scores(self, batch: Batch) -> Scores:
        """Means over a validation or test batch."""
        raise NotImplementedError

    def capture_steps(self) -> None:
        """Train from a CUDA graph. For one GPU in bfloat16, with batches of one size."""
        self.automatic_optimization = False

    def compile_losses(self) -> None:
        self.losses = torch.compile(self.losses, dynamic=False)  # type: ignore[method-assign]
        self._captured = None

    def training_step(self, batch: Batch) -> Tensor | None:
        losses = self.losses(batch) if self.automatic_optimization else self._replay(batch)
        named = {f"train/{name}": loss for name, loss in losses.items()}
        self.log_dict(
            named, on_step=False, on_epoch=True, batch_size=1, prog_bar=True, sync_dist=True
        )
        return _total(losses) if self.automatic_optimization else None

    def _replay(self, batch: Batch) -> Scores:
        if self._captured is None:
            [optimiser] = self.trainer.optimizers
            self._captured = CapturedStep(partial(self.whole_step, optimiser), optimiser)
        losses = self._captured(batch)
        for schedule in self.trainer.lr_scheduler_configs:
            self.lr_scheduler_step(schedule.scheduler, None)
        return losses

    def whole_step(
        self,
        optimiser: torch.optim.Optimizer,
        batch: Batch,
        mixed: torch.dtype | None = torch.bfloat16,
    ) -> Scores:
        """All that Lightning would do for a batch, as one function that a graph can hold."""
        optimiser.zero_grad()
        with torch.autocast(self.device.type, enabled=False):
            with torch.autocast(self.device.type, mixed, bool(mixed), cache_enabled=False):
                losses = self.losses(batch)
            _total(losses).backward()
            self.configure_gradient_clipping(optimiser)
            optimiser.step()
        self.after_step()
        return {name: loss.detach() for name, loss in losses.items()}

    def after_step(self) -> None:
        """Runs once the weights have moved, inside the CUDA graph if there is one."""

    def on_train_batch_end(self, *_: Any) -> None:
        if self.automatic_optimization:
            self.after_step()

    def on_train_end(self) -> None:
        self._captured = None

    def configure_gradient_clipping(
        self,
        optimizer: torch.optim.Optimizer,
        gradient_clip_val: float | None = None,
        gradient_clip_algorithm: str | None = None,
    ) -> None:
        if limit := gradient_clip_val or self.gradient_limit:
            if gradient_clip_algorithm == "value":
                torch.nn.utils.clip_grad_value_(self.parameters(), limit)
            else:
                torch.nn.utils.clip_grad_norm_(self.parameters(), limit, foreach=True)

    def validation_step(self, batch: Batch) -> None:
        count = len(batch["label"])
        means = self.scores(batch) | {"samples": torch.ones((), device=self.device)}
        for name, mean in means.items():
            self._sums[name] = self._sums.get(name, 0) + count * mean.float()

    test_step = validation_step

    def on_validation_epoch_end(self) -> None:
        self._log_means("val")

    def on_test_epoch_end(self) -> None:
        self._log_means("test")

    def _log_means(self, role: str) -> None:
        """Sums cross the devices, not means, since each holds a share of another size."""
        stacked = torch.stack(list(self._sums.values()))
        totals = self.trainer.strategy.reduce(stacked, reduce_op="sum")
        means = dict(zip(self._sums, totals / totals[-1], strict=True))
        self._sums = {}
        del means["samples"]
        self.log_dict({f"{role}/{k}": v for k, v in means.items()}, prog_bar=True, sync_dist=True)

    def configure_optimizers(self) -> OptimizerLRScheduler:
        optimiser = self.optimiser(
            [{"params": self.parameters()}],
            lr=self.hparams["learning_rate"],
            weight_decay=self.hparams["weight_decay"],
        )
        return self.scheduled(optimiser, self.hparams["schedule"])

    def optimiser(self, groups: list[dict[str, Any]], **options: Any) -> torch.optim.AdamW:
        # A fused step unscales float16 gradients itself, too late for clipping.
        fused = self.device.type in ("cpu", "cuda") and self.trainer.precision != "16-mixed"
        optimiser = torch.optim.AdamW(groups, fused=fused or None, **options)
        optimiser.register_load_state_dict_pre_hook(_for_this_machine)
        return optimiser

    def scheduled(self, optimiser: torch.optim.Optimizer, kind: Schedule) -> OptimizerLRScheduler:
        if kind == "constant":
            return optimiser
        steps = self.trainer.estimated_stepping_batches
        if not math.isfinite(steps) or steps < 1:
            raise InputError(f"The {kind} schedule needs an end. Set --trainer.max_epochs.")

        def factor(step: int) -> float:
            rising = (step + 1) / (WARM_UP * steps + 1)
            if kind == "one_cycle":  # From a tenth of the peak, and down to a hundredth.
                falling = min(1, max(0, step / steps - WARM_UP) / (1 - WARM_UP))
                return min(0.1 + 0.9 * rising, 0.01 + 0.99 * (1 + math.cos(math.pi * falling)) / 2)
            return min(rising, (1 + math.cos(math.pi * min(step / steps, 1))) / 2)

        scheduler = torch.optim.lr_scheduler.LambdaLR(optimiser, factor)
        return {
            "optimizer": optimiser,
            "lr_scheduler": {"scheduler": scheduler, "interval": "step"},
        }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        # An option that the checkpoint lacks was at its default.
        options = inspect.signature(type(self)).parameters
        saved = {name: option.default for name, option in options.items()}
        saved |= checkpoint.get("hyper_parameters", {})
        for name, value in self.hparams.items():
            if not name.startswith("_") and name != "pretrained" and saved.get(name) != value:
                raise InputError(
                    f"The checkpoint was made with {name} {saved.get(name)}, but the settings give "
                    f"{value}. Use the config.yaml that was saved with it."
                )
