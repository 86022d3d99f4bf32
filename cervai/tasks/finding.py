"""Learning where the nuclei are, from marked points."""

import torch
from torch.nn import functional

from cervai.data.loading.datasets import Batch
from cervai.models.finder import STRIDE, FinderNetwork
from cervai.models.tensors import as_input
from cervai.tasks.base import Schedule, Task
from cervai.tasks.capture import Scores

LOSS_SCALE = 100  # Nearly every place is empty, which would leave the loss too small to read.


class FindingTask(Task):
    """Trains the cell finder, on tiles whose mask is a bump of 0 to 255 on each mark.

    Args:
        encoder: A timm convolutional network.
        width: Channels of the feature pyramid.
    """

    def __init__(
        self,
        encoder: str = "resnet18.a1_in1k",
        width: int = 48,
        pretrained: bool = True,
        learning_rate: float = 2e-3,
        weight_decay: float = 0.05,
        schedule: Schedule = "cosine",
    ) -> None:
        super().__init__()
        self.save_hyperparameters()
        self.network = FinderNetwork(encoder, width, pretrained)
        self.network.to(memory_format=torch.channels_last)

    def losses(self, batch: Batch) -> Scores:
        # Not a focal loss: many nuclei are unmarked, and they would be its hardest examples.
        logits = self.network(as_input(batch["image"])).float()
        bumps = functional.avg_pool2d(batch["mask"][:, None] / 255, STRIDE)
        return {"loss": LOSS_SCALE * functional.binary_cross_entropy_with_logits(logits, bumps)}

    def scores(self, batch: Batch) -> Scores:
        return self.losses(batch)
