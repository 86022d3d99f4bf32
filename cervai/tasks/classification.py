"""Learning to name a cell's class."""

import hashlib
from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torchmetrics.classification import MulticlassAccuracy, MulticlassF1Score

from cervai.data.loading.datasets import Batch
from cervai.errors import InputError, require_one_of
from cervai.fingerprint import fingerprint
from cervai.tasks.base import OBJECTS, Loss, Metrics, Scores, SupervisedTask
from cervai.tasks.losses import CrossEntropy, Focal
from cervai.tasks.metrics import AUROC
from cervai.tasks.optimizers import Groups, OptimizerMaker, Schedule


class ClassificationTask(SupervisedTask):
    """Trains a network that maps images to a logit for each class.

    Args:
        network: Takes batch × 3 × height × width, from 0 to 1.
        loss: Maps logits and labels to a number. Or cross_entropy, the default, or focal.
        metrics: torchmetrics, in place of accuracy, macro_f1 and auroc.
        optimizer: An optimiser's class, in place of AdamW.
        classes: The class names, in the order of the outputs. By default the DataModule's.
        abnormal: The abnormal classes, which auroc sets against the rest.
        learning_rate: By default, cervai's networks choose their own, and any other gets 0.001.
        weight_decay: The optimiser's weight decay.
        schedule: How the learning rate changes: `cosine`, `one_cycle` or `constant`.
        layer_decay: Each block of a vision transformer learns this much slower than the next.
        mixup: The largest share of another sample, and of its label, in a training sample.
    """

    gradient_limit = 1.0
    named_losses: ClassVar = {"cross_entropy": CrossEntropy, "focal": Focal}
    network: Any

    def __init__(
        self,
        network: nn.Module,
        loss: Loss = None,
        metrics: Metrics = None,
        optimizer: OptimizerMaker | None = None,
        classes: Sequence[str] = (),
        abnormal: Sequence[str] = (),
        learning_rate: float | None = None,
        weight_decay: float = 0.05,
        schedule: Schedule = "cosine",
        layer_decay: float = 1.0,
        mixup: float = 0.0,
    ) -> None:
        super().__init__(network, loss, metrics, optimizer, learning_rate, weight_decay, schedule)
        if not 0 <= mixup <= 0.5:
            raise InputError(f"mixup is {mixup}. Give a share from 0 to 0.5.")
        if layer_decay != 1 and not hasattr(network, "parameter_groups"):
            raise InputError("layer_decay needs a network that has `parameter_groups`.")
        classes, abnormal = list(map(str, classes)), list(map(str, abnormal))
        self.save_hyperparameters(ignore=OBJECTS)
        self.classes, self.abnormal = classes, abnormal
        self.layer_decay, self.mixup = layer_decay, mixup
        self.prepare_metrics(len(classes))

    def configure_metrics(self, outputs: int) -> dict[str, Any]:
        for name in self.abnormal:
            require_one_of("An abnormal class", name, self.classes)
        return {
            "accuracy": MulticlassAccuracy(outputs, average="micro", validate_args=False),
            "macro_f1": MulticlassF1Score(outputs, average="macro", validate_args=False),
            "auroc": AUROC(outputs, [self.classes.index(name) for name in self.abnormal]),
        }

    def setup(self, stage: str) -> None:
        data, strategy = self.trainer.datamodule, self.trainer.strategy  # type: ignore[attr-defined]
        if offered := list(getattr(data, "classes", ())):
            self.classes = self.classes or offered
            self.abnormal = self.abnormal or list(getattr(data, "abnormal", ()))
            self._require_classes(offered, "The data has")
        offers_features = all(hasattr(self.network, name) for name in ("features", "head"))
        frozen = offers_features and getattr(self.network, "frozen", False)
        if frozen and stage == "fit" and hasattr(data, "embed"):
            self.to(strategy.root_device)
            key = self._encoder_key()
            for turn in (True, False):  # The first process computes them; the others find them.
                if strategy.is_global_zero == turn:
                    data.embed(self._encode, key)
                strategy.barrier()

    def _require_classes(self, theirs: list[str], whose: str) -> None:
        if theirs and self.classes and theirs != self.classes:
            raise InputError(f"{whose} the classes {theirs}, but the task has {self.classes}.")

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["classes"] = self.classes

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        self._require_classes(checkpoint.get("classes", []), "The checkpoint was made with")

    def on_train_start(self) -> None:
        # The fused attention's backward pass takes a third of a step on a CPU.
        module: Any
        for module in self.modules():
            if hasattr(module, "fused_attn") and self.device.type == "cpu":
                module.fused_attn = False

    @torch.no_grad()
    def _encode(self, pixels: Tensor) -> Tensor:
        return self.network.features(self.images({"image": pixels.to(self.device)})).cpu()

    def _encoder_key(self) -> str:
        """Covers the weights and, as they are buffers, the normalisation constants."""
        spec = getattr(self.network, "spec", {}) | {"classes": None}
        content = hashlib.sha256(fingerprint([type(self.network), spec]).encode())
        for name, tensor in self.network.state_dict().items():
            if not name.startswith("head."):
                content.update(tensor.cpu().numpy().tobytes())
        return content.hexdigest()

    def logits(self, batch: Batch, shares: Tensor | None = None) -> Tensor:
        """`shares` say how much of the row before it each row takes in."""
        embedded = "features" in batch
        inputs = batch["features"] if embedded else self.images(batch)
        if shares is not None:
            weights = shares.view(-1, *[1] * (inputs.ndim - 1)).to(inputs.dtype)
            inputs = inputs.lerp(inputs.roll(1, dims=0), weights)
        logits = (self.network.head if embedded else self)(inputs).float()
        if self.classes and logits.shape[1:] != (len(self.classes),):
            raise InputError(
                f"The network gives logits of shape {tuple(logits.shape)}, but there are "
                f"{len(self.classes)} classes. It must give one for each."
            )
        return logits

    def targets(self, batch: Batch, logits: Tensor) -> Tensor:
        return batch["label"]

    def losses(self, batch: Batch) -> Scores:
        if not self.mixup:
            return super().losses(batch)
        labels, loss = batch["label"], self.loss
        # A loss that gives only its mean needs one share for the whole batch.
        by_row = type(loss) in self.named_losses.values()
        measure = loss.rows if by_row else self.loss_of
        # Squared, so that most images stay nearly themselves.
        shares = self.mixup * torch.rand(len(labels) if by_row else 1, device=labels.device) ** 2
        logits = self.logits(batch, shares)
        own, other = (measure(logits, each) for each in (labels, labels.roll(1)))
        return {"loss": (own + shares * (other - own)).mean()}

    def predict_step(self, batch: Batch) -> Tensor:
        """Return probabilities, with a column for each class."""
        return self.logits(batch).softmax(dim=1)

    def network_groups(self, learning_rate: float | None) -> Groups:
        if hasattr(self.network, "parameter_groups"):
            return self.network.parameter_groups(learning_rate, self.layer_decay)
        return super().network_groups(learning_rate)
