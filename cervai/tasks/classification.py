"""Learning to name a cell's class."""

import hashlib
from typing import Any

import torch
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor
from torch.nn import functional

from cervai.data.loading import Batch
from cervai.models.backbone import Backbone
from cervai.models.classifier import Classifier, Head
from cervai.models.tensors import as_input
from cervai.tasks.base import Schedule, Task
from cervai.tasks.capture import Scores

HEAD_RATE = 1e-3
TRANSFORMER_RATE = 3e-5


class ClassificationTask(Task):
    """Trains one head on one or more timm backbones.

    Args:
        classes: The class names, in the order of the outputs.
        size: The images' side in pixels.
        backbones: timm names.
        head: linear, or the paper's concat.
        depth: How many blocks of a vision transformer to keep. Null keeps all.
        tuned_blocks: How many of its last blocks to train, if pretrained. Null trains everything.
        frozen: Train only the head, on features that are computed once.
        learning_rate: Null chooses by the kind of backbone.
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
    ) -> None:
        super().__init__()
        self.save_hyperparameters()
        self.network = Classifier(len(classes), backbones, size, head, depth, pretrained)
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

    def _logits(self, batch: Batch) -> Tensor:
        if "features" in batch:
            return self.network.head(batch["features"]).float()
        return self.network(as_input(batch["image"])).float()

    def _loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        smoothing = self.hparams["label_smoothing"]
        return functional.cross_entropy(logits, labels, label_smoothing=smoothing)

    def losses(self, batch: Batch) -> Scores:
        return {"loss": self._loss(self._logits(batch), batch["label"])}

    def scores(self, batch: Batch) -> Scores:
        logits, labels = self._logits(batch), batch["label"]
        accuracy = (logits.argmax(dim=1) == labels).float().mean()
        return {"loss": self._loss(logits, labels), "accuracy": accuracy}

    def configure_optimizers(self) -> OptimizerLRScheduler:
        given = self.hparams["learning_rate"]
        groups = [{"params": self.network.head.parameters(), "lr": given or HEAD_RATE}]
        if not self.hparams["frozen"]:
            rate = TRANSFORMER_RATE if self.network.has_transformer else HEAD_RATE
            groups[0]["lr"] = max(given or 0, HEAD_RATE)
            groups.append({"params": self.network.backbones.parameters(), "lr": given or rate})
        optimiser = self.optimiser(groups, weight_decay=self.hparams["weight_decay"])
        return self.scheduled(optimiser, self.hparams["schedule"])
