"""Learning to outline the cell and its nucleus."""

from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

from cervai.data.loading.datasets import Batch
from cervai.errors import InputError
from cervai.models.segmenter import Segmenter
from cervai.models.tensors import as_input, region_maps
from cervai.tasks.base import Schedule, Task
from cervai.tasks.capture import Scores

Loss = Literal["dice_bce", "jaccard"]


def _overlap(guess: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
    return (guess * truth).sum(dim=(2, 3)), (guess + truth).sum(dim=(2, 3))


def mask_loss(logits: Tensor, truth: Tensor, kind: Loss) -> Tensor:
    """Per image and region, so that a small nucleus weighs as much as a large one."""
    logits = logits.float()  # Sums over a whole image overflow half precision.
    shared, total = _overlap(logits.sigmoid(), truth)
    if kind == "jaccard":
        return 1 - ((shared + 1) / (total - shared + 1)).mean()
    dice = ((2 * shared + 1) / (total + 1)).mean()
    return 1 - dice + functional.binary_cross_entropy_with_logits(logits, truth)


class SegmentationTask(Task):
    """Trains a segmenter.

    Args:
        regions: 1 for the whole cell, 2 for cell and nucleus.
        architecture: improved_unet, standard_unet, or a segmentation-models-pytorch name.
        encoder: The encoder of a segmentation-models-pytorch network.
        width: Channels at full resolution.
        depth: Encoder stages that unet, unetplusplus and manet use.
    """

    def __init__(
        self,
        regions: int,
        architecture: str = "unet",
        encoder: str = "tu-resnet18.a1_in1k",
        width: int = 16,
        pretrained: bool = True,
        depth: int = 4,
        loss: Loss = "dice_bce",
        learning_rate: float = 2e-3,
        weight_decay: float = 0.01,
        schedule: Schedule = "cosine",
    ) -> None:
        super().__init__()
        if not regions:
            raise InputError("Segmentation needs masks. Set --data.masks true.")
        self.save_hyperparameters()
        self.network = Segmenter(regions, architecture, encoder, width, pretrained, depth)
        self.network.to(memory_format=torch.channels_last)

    def _logits_and_truth(self, batch: Batch) -> tuple[Tensor, Tensor]:
        truth = region_maps(batch["mask"], self.hparams["regions"])
        return self.network(as_input(batch["image"])), truth

    def losses(self, batch: Batch) -> Scores:
        return {"loss": mask_loss(*self._logits_and_truth(batch), self.hparams["loss"])}

    def scores(self, batch: Batch) -> Scores:
        logits, truth = self._logits_and_truth(batch)
        shared, total = _overlap((logits > 0).float(), truth)
        dice = torch.where(total > 0, 2 * shared / total, 1).mean(dim=0)
        loss = mask_loss(logits, truth, self.hparams["loss"])
        return {"loss": loss, **dict(zip(("dice_cell", "dice_nucleus"), dice, strict=False))}
