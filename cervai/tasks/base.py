"""What the tasks share: the steps, the scores and the optimiser."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, get_args

import torch
from lightning import LightningModule
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor, nn
from torchmetrics import Metric, MetricCollection

from cervai.data.loading.datasets import Batch
from cervai.errors import InputError, require_one_of
from cervai.models.tensors import as_input
from cervai.tasks.metrics import Mean
from cervai.tasks.optimizers import (
    Groups,
    OptimizerMaker,
    Schedule,
    adamw,
    own_optimizer,
    scheduled,
)

Scores = dict[str, Tensor]
Loss = nn.Module | Callable[[Tensor, Tensor], Tensor] | str | None
Metrics = dict[str, Metric] | list[Metric] | MetricCollection | Metric | None
USUAL_RATE = 1e-3
# These take channels-last tensors, which are faster. A user's `view(len(x), -1)` would not.
LIBRARIES = ("torch", "timm", "segmentation_models_pytorch", "cervai")
OBJECTS = ("network", "loss", "metrics", "optimizer", "generator", "discriminator", "encoder")


def total(losses: Scores) -> Tensor:
    return torch.stack(list(losses.values())).sum()


class Task(LightningModule):
    """A subclass gives `losses`, `parameter_groups` and `validation_step`."""

    gradient_limit: ClassVar[float | None] = None
    adamw_options: ClassVar[dict[str, Any]] = {}
    averaged: ClassVar[str] = "loss"  # The name under which `mean` is logged.

    def __init__(
        self,
        networks: Mapping[str, nn.Module | None],
        optimizer: OptimizerMaker | None,
        learning_rate: float | None,
        weight_decay: float = 0,
        schedule: Schedule = "constant",
    ) -> None:
        super().__init__()
        require_one_of("schedule", schedule, get_args(Schedule))
        if not (optimizer is None or callable(optimizer)):
            raise InputError("Give the optimizer as a class or a partial, such as torch.optim.SGD.")
        for name, network in networks.items():
            if not isinstance(network, nn.Module | None):
                raise InputError(f"The {name} must be an nn.Module, not {network!r}.")
            setattr(self, name, network)
        usual = all(type(layer).__module__.split(".")[0] in LIBRARIES for layer in self.modules())
        self.layout = torch.channels_last if usual else torch.contiguous_format
        if usual and not any(weights.ndim == 5 for weights in self.parameters()):
            self.to(memory_format=self.layout)
        self.make_optimizer, self.schedule = optimizer, schedule
        self.learning_rate, self.weight_decay = learning_rate, weight_decay
        self.mean = Mean()

    def images(self, batch: Batch) -> Tensor:
        return as_input(batch["image"]).contiguous(memory_format=self.layout)

    def losses(self, batch: Batch) -> Scores:
        """The named parts of the training loss. Nothing here may wait for the device."""
        raise NotImplementedError

    def training_step(self, batch: Batch) -> Tensor:
        self.log_losses(losses := self.losses(batch))
        return total(losses)

    def log_losses(self, losses: Scores) -> None:
        named = {f"train/{name}": loss for name, loss in losses.items()}
        self.log_dict(
            named, on_step=False, on_epoch=True, batch_size=1, prog_bar=True, sync_dist=True
        )

    def after_step(self) -> None:
        """Runs once the weights have moved."""

    def on_train_batch_end(self, *_: Any) -> None:
        if self.automatic_optimization:
            self.after_step()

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
                torch.nn.utils.clip_grad_norm_(self.parameters(), limit)

    def scorers(self) -> dict[str, Metric]:
        """What validation logs, by name."""
        return {self.averaged: self.mean}

    def on_validation_epoch_start(self) -> None:
        for metric in self.scorers().values():
            metric.reset()

    on_test_epoch_start = on_validation_epoch_start

    def test_step(self, batch: Batch) -> None:
        self.validation_step(batch)

    def on_validation_epoch_end(self) -> None:
        self._log_scores("val")

    def on_test_epoch_end(self) -> None:
        self._log_scores("test")

    def _log_scores(self, role: str) -> None:
        for name, metric in self.scorers().items():
            self.log(f"{role}/{name}", metric.compute(), prog_bar=True, sync_dist=True)

    def parameter_groups(self, learning_rate: float | None) -> Groups:
        raise NotImplementedError

    def configure_optimizers(self) -> OptimizerLRScheduler:
        rate = getattr(self.make_optimizer, "keywords", {}).get("lr", self.learning_rate)
        groups = self.parameter_groups(rate)
        options = {"lr": rate or USUAL_RATE, "weight_decay": self.weight_decay}
        if self.make_optimizer is None:
            optimizer: Any = adamw(groups, self.trainer, **options, **self.adamw_options)
        else:
            optimizer = own_optimizer(self.make_optimizer, groups, **options)
        return scheduled(optimizer, self.schedule, self.trainer)


class SupervisedTask(Task):
    """A subclass gives `targets`, its `named_losses`, and perhaps `configure_metrics`."""

    named_losses: ClassVar[dict[str, type[nn.Module]]]  # The first is the default.
    network: nn.Module

    def __init__(self, network: nn.Module, loss: Loss, metrics: Metrics, *optimising: Any) -> None:
        super().__init__({"network": network}, *optimising)
        if loss is None or isinstance(loss, str):
            name = next(iter(self.named_losses)) if loss is None else loss
            require_one_of("loss", name, self.named_losses)
            loss = self.named_losses[name]()
        if isinstance(loss, type) or not callable(loss):
            raise InputError(
                f"The loss is {loss!r}. Give an object, such as nn.CrossEntropyLoss()."
            )
        self.loss: Any = (
            loss.float() if isinstance(loss, nn.Module) else loss
        )  # NumPy's are doubles.
        self.fitted_on: str | None = None
        if not isinstance(metrics, MetricCollection | None):
            metrics = MetricCollection(metrics, compute_groups=False)  # type: ignore[arg-type]
        self.metrics = metrics

    def on_fit_start(self) -> None:
        self.fitted_on = getattr(self.trainer.datamodule, "identity", None)  # type: ignore[attr-defined]

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["fitted_on"] = self.fitted_on

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.fitted_on = checkpoint.get("fitted_on")

    def configure_metrics(self, outputs: int) -> dict[str, Any]:
        """Those to use where none were given."""
        return {}

    def prepare_metrics(self, outputs: int | None) -> None:
        if self.metrics is None and outputs:
            metrics = MetricCollection(self.configure_metrics(outputs), compute_groups=False)
            self.metrics = metrics.to(self.device)

    def scorers(self) -> dict[str, Metric]:
        return super().scorers() | dict(self.metrics.items() if self.metrics else ())

    def forward(self, images: Tensor) -> Tensor:
        """Map images of batch × 3 × height × width, from 0 to 1, to logits."""
        return self.network(images)

    def logits(self, batch: Batch) -> Tensor:
        return self(self.images(batch)).float()  # Sums over an image overflow half precision.

    def targets(self, batch: Batch, logits: Tensor) -> Tensor:
        raise NotImplementedError

    def loss_of(self, logits: Tensor, targets: Tensor) -> Tensor:
        loss = self.loss(logits, targets)
        if not isinstance(loss, Tensor) or loss.numel() != 1:
            raise InputError("The loss must give one number for a batch, as a tensor. Take a mean.")
        return loss.squeeze()

    def losses(self, batch: Batch) -> Scores:
        logits = self.logits(batch)
        return {"loss": self.loss_of(logits, self.targets(batch, logits))}

    def validation_step(self, batch: Batch) -> None:
        logits = self.logits(batch)
        targets = self.targets(batch, logits)
        self.mean.update(self.loss_of(logits, targets).expand(len(logits)))
        self.prepare_metrics(logits.shape[1])
        if self.metrics:
            self.metrics.update(logits, targets)

    def predict_step(self, batch: Batch) -> Tensor:
        """Return probabilities, in the shape of the logits."""
        return self.logits(batch).sigmoid()

    def network_groups(self, learning_rate: float | None) -> Groups:
        return [{"params": list(self.network.parameters())}]

    def parameter_groups(self, learning_rate: float | None) -> Groups:
        learned = list(self.loss.parameters()) if isinstance(self.loss, nn.Module) else []
        return self.network_groups(learning_rate) + [{"params": learned}] * bool(learned)
