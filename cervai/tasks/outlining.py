"""Learning to outline the one cell of a window that a prompt points at."""

from typing import Any

import torch
from torch import Tensor

from cervai.data.loading.datasets import Batch
from cervai.data.windows import ONLY_CELL, ONLY_NUCLEUS
from cervai.imaging.outlines import PROMPT_REACH
from cervai.tasks.finding import SURELY_EMPTY
from cervai.tasks.metrics import DrawnDice
from cervai.tasks.segmentation import REGIONS, SegmentationTask

# Augmentation shifts the nucleus, and the prompt follows only this far: found points miss a little.
FOLLOWS = 0.7


class OutliningTask(SegmentationTask):
    """A part that was not drawn is left out of the loss.

    The prompt is added after the augmentation, which would otherwise stain it or grey it out.
    """

    def configure_metrics(self, outputs: int) -> dict[str, Any]:
        each = {f"dice_{REGIONS[i]}": DrawnDice(i) for i in range(outputs)}
        return {"dice": DrawnDice()} | each

    def images(self, batch: Batch) -> Tensor:
        images = super().images(batch)
        cell, nucleus = _parts(batch["mask"]).unbind(1)
        meant = torch.where(nucleus.flatten(1).any(1)[:, None, None], nucleus, cell).float()
        side = meant.shape[1]
        offsets = (torch.arange(side, device=meant.device) + 0.5) / side - 0.5
        area = meant.sum((1, 2)).clamp(min=1)
        x, y = (FOLLOWS * (meant.sum(axis) * offsets).sum(1) / area for axis in (1, 2))
        distance = torch.hypot(offsets - x[:, None, None], offsets[:, None] - y[:, None, None])
        images[:, 2] = (-distance / PROMPT_REACH).exp()
        return images

    def logits(self, batch: Batch) -> Tensor:
        """With the right answer in place of an undrawn part, so that any loss passes over it."""
        logits = super().logits(batch)
        drawn = _parts(batch["mask"]).flatten(2).any(2)[:, : logits.shape[1], None, None]
        return logits.masked_fill(~drawn, SURELY_EMPTY)

    def maps(self, masks: Tensor, regions: int) -> Tensor:
        return _parts(masks)[:, :regions].float()


def _parts(masks: Tensor) -> Tensor:
    """The whole cell and the nucleus. One that was not drawn is empty."""
    cell = (masks > 0) & (masks <= ONLY_CELL)
    return torch.stack([cell, (masks == 2) | (masks == ONLY_NUCLEUS)], dim=1)
