"""Learning to outline the cell and its nucleus."""

from typing import Any, ClassVar

from torch import Tensor, nn

from cervai.data.loading.datasets import Batch
from cervai.errors import InputError
from cervai.models.tensors import region_maps
from cervai.tasks.base import OBJECTS, Loss, Metrics, SupervisedTask
from cervai.tasks.losses import DiceBCE, Jaccard
from cervai.tasks.metrics import Dice
from cervai.tasks.optimizers import OptimizerMaker, Schedule

REGIONS = ("cell", "nucleus")
NO_MASKS = "Segmentation needs masks. Set --data.masks true (in Python: masks=True)."


class SegmentationTask(SupervisedTask):
    """Trains a network that maps images to logits for the whole cell, and perhaps the nucleus.

    Args:
        network: Takes batch × 3 × height × width, from 0 to 1, and keeps that height and width.
        loss: Maps logits and maps of 0 and 1 to a number. Or dice_bce, the default, or jaccard.
        metrics: torchmetrics, in place of dice, dice_cell and dice_nucleus.
        optimizer: An optimiser's class, in place of AdamW.
        regions: 1 for the whole cell, 2 for cell and nucleus. By default as the network gives.
        learning_rate: The highest rate of the schedule.
        weight_decay: The optimiser's weight decay.
        schedule: How the learning rate changes: `cosine`, `one_cycle` or `constant`.
    """

    named_losses: ClassVar = {"dice_bce": DiceBCE, "jaccard": Jaccard}

    def __init__(
        self,
        network: nn.Module,
        loss: Loss = None,
        metrics: Metrics = None,
        optimizer: OptimizerMaker | None = None,
        regions: int | None = None,
        learning_rate: float = 2e-3,
        weight_decay: float = 0.01,
        schedule: Schedule = "cosine",
    ) -> None:
        super().__init__(network, loss, metrics, optimizer, learning_rate, weight_decay, schedule)
        if regions == 0:
            raise InputError(NO_MASKS)
        self.save_hyperparameters(ignore=OBJECTS)
        self.prepare_metrics(regions)

    def configure_metrics(self, outputs: int) -> dict[str, Any]:
        return {"dice": Dice()} | {f"dice_{REGIONS[i]}": Dice(i) for i in range(outputs)}

    def targets(self, batch: Batch, logits: Tensor) -> Tensor:
        if "mask" not in batch:
            raise InputError(NO_MASKS)
        if logits.shape[1] > len(REGIONS) or logits.shape[2:] != batch["mask"].shape[1:]:
            raise InputError(
                f"The network gives logits of shape {tuple(logits.shape)}. It must give a map of "
                "the image's size for the cell, and perhaps one for the nucleus."
            )
        return self.maps(batch["mask"], logits.shape[1])

    def maps(self, masks: Tensor, regions: int) -> Tensor:
        return region_maps(masks, regions)
