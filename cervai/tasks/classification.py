"""Learning to name a cell's class."""

import hashlib
from collections.abc import Iterable
from typing import Any, Literal, cast

import torch
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor
from torch.nn import functional

from cervai.data.loading.datasets import Batch
from cervai.errors import InputError
from cervai.models.backbone import Backbone
from cervai.models.caspnet import Neck
from cervai.models.classifier import Classifier, Head
from cervai.models.tensors import as_input
from cervai.tasks.base import Schedule, Task
from cervai.tasks.capture import Scores

Loss = Literal["cross_entropy", "focal"]
FOCUS = 2
HEAD_RATE = 1e-3
TRANSFORMER_RATE = 3e-5
TOP_BLOCK_RATE = 8e-5  # Where the blocks below it learn more slowly.


class ClassificationTask(Task):
    """Trains one head on one or more timm backbones.

    Args:
        classes: The class names, in the order of the outputs.
        size: The images' side in pixels.
        backbones: timm names, or hf-hub:OWNER/NAME.
        head: linear, mlp, or the paper's concat.
        depth: How many blocks of a vision transformer to keep. Null keeps all.
        tuned_blocks: How many of its last blocks to train, if pretrained. Null trains everything.
        frozen: Train only the head, on features that are computed once.
        learning_rate: Null chooses by the kind of backbone.
        neck: CASPNet's blocks, between the backbone and the head.
        layer_decay: Each block of a vision transformer learns this much slower than the next.
        drop_path: The share of residual branches that training skips, at the last block.
        timm_options: Further arguments for timm.create_model.
        mixup: The largest share of another sample, and of its label, in a training sample.
    """

    gradient_limit = 1.0

    def __init__(
        self,
        classes: list[str],
        size: int,
        backbones: list[str],
        head: Head = "linear",
        depth: int | None = None,
        tuned_blocks: int | None = None,
        frozen: bool = False,
        pretrained: bool = True,
        learning_rate: float | None = None,
        weight_decay: float = 0.05,
        label_smoothing: float = 0.05,
        schedule: Schedule = "cosine",
        neck: Neck = "none",
        loss: Loss = "cross_entropy",
        layer_decay: float = 1.0,
        drop_path: float = 0.0,
        timm_options: dict[str, str] | None = None,
        mixup: float = 0.0,
    ) -> None:
        super().__init__()
        if frozen and neck != "none":
            raise InputError("A neck must be trained, so it cannot be frozen. Choose one of them.")
        if not 0 <= mixup <= 0.5:
            raise InputError(f"mixup is {mixup}. Give a share from 0 to 0.5.")
        self.save_hyperparameters()
        self.network = Classifier(
            len(classes),
            backbones,
            size,
            head,
            depth,
            pretrained,
            neck,
            None,
            timm_options,
            drop_path,
        )
        self.network.to(memory_format=torch.channels_last)
        self.network.backbones.requires_grad_(not frozen).train(not frozen)
        for backbone in self.network.modules():
            if tuned_blocks and pretrained and isinstance(backbone, Backbone):
                backbone.freeze_before_last(tuned_blocks)

    def setup(self, stage: str) -> None:
        if self.hparams["frozen"] and stage == "fit":
            strategy = self.trainer.strategy
            self.to(strategy.root_device)
            key = self._encoder_key()
            for turn in (True, False):  # The first process computes them; the others find them.
                if strategy.is_global_zero == turn:
                    self.trainer.datamodule.embed(self._encode, key)  # type: ignore[attr-defined]
                strategy.barrier()

    def on_train_start(self) -> None:
        # The fused attention's backward pass takes a third of a step on a CPU.
        module: Any
        for module in self.modules():
            if hasattr(module, "fused_attn") and self.device.type == "cpu":
                module.fused_attn = False

    @torch.no_grad()
    def _encode(self, pixels: Tensor) -> Tensor:
        return self.network.features(as_input(pixels.to(self.device))).cpu()

    def _encoder_key(self) -> str:
        """Covers the weights and, as they are buffers, the normalisation constants."""
        content = hashlib.sha256(repr(self.network.spec | {"classes": None}).encode())
        for tensor in self.network.backbones.state_dict().values():
            content.update(tensor.cpu().numpy().tobytes())
        return content.hexdigest()

    def _logits(self, batch: Batch, shares: Tensor | None = None) -> Tensor:
        """`shares` say how much of the row before it each row takes in."""
        embedded = "features" in batch
        inputs = batch["features"] if embedded else as_input(batch["image"])
        if shares is not None:
            weights = shares.view(-1, *[1] * (inputs.ndim - 1)).to(inputs.dtype)
            inputs = inputs.lerp(inputs.roll(1, dims=0), weights)
        return (self.network.head if embedded else self.network)(inputs).float()

    def _row_losses(self, logits: Tensor, labels: Tensor) -> Tensor:
        smoothing = self.hparams["label_smoothing"]
        each = functional.cross_entropy(logits, labels, reduction="none", label_smoothing=smoothing)
        if self.hparams["loss"] == "focal":
            each = each * (1 - logits.softmax(dim=1).gather(1, labels[:, None])[:, 0]) ** FOCUS
        return each

    def losses(self, batch: Batch) -> Scores:
        labels = batch["label"]
        if not self.hparams["mixup"]:
            return {"loss": self._row_losses(self._logits(batch), labels).mean()}
        # Squared, so that most images stay nearly themselves.
        shares = self.hparams["mixup"] * torch.rand(len(labels), device=labels.device) ** 2
        logits = self._logits(batch, shares)
        own, other = (self._row_losses(logits, each) for each in (labels, labels.roll(1)))
        return {"loss": own.lerp(other, shares).mean()}

    def scores(self, batch: Batch) -> Scores:
        logits, labels = self._logits(batch), batch["label"]
        accuracy = (logits.argmax(dim=1) == labels).float().mean()
        return {"loss": self._row_losses(logits, labels).mean(), "accuracy": accuracy}

    def _usual_rate(self) -> float:
        if self.network.blocks and self.hparams["layer_decay"] < 1:
            return TOP_BLOCK_RATE
        return TRANSFORMER_RATE if self.network.has_transformer else HEAD_RATE

    def _trunk_groups(self, rate: float) -> list[dict[str, Any]]:
        backbones = cast(Iterable[Backbone], self.network.backbones)
        if (decay := self.hparams["layer_decay"]) == 1:
            return [{"params": [w for b in backbones for w in b.trunk.parameters()], "lr": rate}]
        return [
            {"params": weights, "lr": rate * decay**level}
            for backbone in backbones
            for level, weights in enumerate(backbone.levels())
        ]

    def configure_optimizers(self) -> OptimizerLRScheduler:
        given, backbones = self.hparams["learning_rate"], self.network.backbones
        necks = [w for each in cast(Iterable[Backbone], backbones) for w in each.neck.parameters()]
        groups: list[dict[str, Any]] = [
            {"params": [*self.network.head.parameters(), *necks], "lr": given or HEAD_RATE}
        ]
        if not self.hparams["frozen"]:
            groups[0]["lr"] = max(given or 0, HEAD_RATE)
            groups += self._trunk_groups(given or self._usual_rate())
        optimiser = self.optimiser(groups, weight_decay=self.hparams["weight_decay"])
        return self.scheduled(optimiser, self.hparams["schedule"])
