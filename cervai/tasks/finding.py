"""Learning where the nuclei are, from marked points."""

from typing import ClassVar

from torch import Tensor, nn
from torch.nn import functional

from cervai.data.loading.datamodules import AnyDataModule, TileDataModule
from cervai.data.loading.datasets import Batch
from cervai.data.loading.tiles import FOOT, UNKNOWN
from cervai.errors import InputError
from cervai.tasks.base import OBJECTS, Loss, Metrics, Scores, SupervisedTask
from cervai.tasks.losses import HeatmapBCE
from cervai.tasks.optimizers import OptimizerMaker, Schedule

SURELY_EMPTY = -30.0


class FindingTask(SupervisedTask):
    """Trains the cell finder, on tiles whose mask is a bump of 0 to 255 on each mark.

    Use it with `TileDataModule`. Where only some cells are marked (`sparse`), the loss skips places
    that may hold an unmarked one. Abnormal cells count `abnormal_weight` times, by default once.

    Args:
        network: Maps batch × 3 × height × width, from 0 to 1, to one map of logits, of any size.
        loss: Maps logits and bumps of 0 to 1 to a number. By default binary cross-entropy.
        metrics: torchmetrics that take the same logits and bumps.
        optimizer: An optimiser's class, in place of AdamW.
        learning_rate: The highest rate of the schedule.
        weight_decay: The optimiser's weight decay.
        schedule: How the learning rate changes: `cosine`, `one_cycle` or `constant`.
    """

    named_losses: ClassVar = {"bce": HeatmapBCE}
    sparse = False
    abnormal_weight = 1.0

    def __init__(
        self,
        network: nn.Module,
        loss: Loss = None,
        metrics: Metrics = None,
        optimizer: OptimizerMaker | None = None,
        learning_rate: float = 2e-3,
        weight_decay: float = 0.05,
        schedule: Schedule = "cosine",
    ) -> None:
        super().__init__(network, loss, metrics, optimizer, learning_rate, weight_decay, schedule)
        self.save_hyperparameters(ignore=OBJECTS)

    def setup(self, stage: str) -> None:
        data = self.trainer.datamodule  # type: ignore[attr-defined]
        if isinstance(data, AnyDataModule) and not isinstance(data, TileDataModule):
            raise InputError("The finder learns from tiles of fields. Use TileDataModule.")
        self.sparse = getattr(data, "sparse", self.sparse)

    def targets(self, batch: Batch, logits: Tensor) -> Tensor:
        """With sparse marks, -1 where a nucleus may be."""
        height, width = logits.shape[2:]
        mask = batch["mask"][:, None]
        bumps = functional.adaptive_avg_pool2d(mask / 255, (height, width))
        if not self.sparse:
            return bumps
        unknown = functional.adaptive_max_pool2d((mask == UNKNOWN).float(), (height, width))
        return bumps.masked_fill(unknown > 0, -1)

    def losses(self, batch: Batch) -> Scores:
        logits = self.logits(batch)
        loss = self.loss_of(logits, targets := self.targets(batch, logits))
        if self.abnormal_weight == 1:
            return {"loss": loss}
        mask = batch["mask"][:, None]
        abnormal = ((mask > FOOT) & (mask % 2 == 1)).float()
        others = functional.adaptive_max_pool2d(abnormal, logits.shape[2:]) == 0
        again = self.loss_of(logits, targets.masked_fill(others, -1))
        return {"loss": loss + (self.abnormal_weight - 1) * again}

    def loss_of(self, logits: Tensor, targets: Tensor) -> Tensor:
        # The right answer is put in the network's place, so that any loss passes over those.
        return super().loss_of(logits.masked_fill(targets < 0, SURELY_EMPTY), targets.clamp(min=0))
