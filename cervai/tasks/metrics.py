"""The scores that torchmetrics lacks, or defines otherwise than cervai's reports do."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.functional.classification import binary_auroc
from torchmetrics.utilities import dim_zero_cat

from cervai.tasks.losses import overlap


class Mean(Metric):
    """Over samples, whatever the batches' sizes. It lets a NaN through, as MeanMetric does not."""

    total: Tensor
    count: Tensor

    def __init__(self) -> None:
        super().__init__()
        for name in ("total", "count"):
            self.add_state(name, torch.zeros(()), "sum")

    def update(self, values: Tensor) -> None:
        self.total = self.total + values.sum()
        self.count = self.count + values.numel()

    def compute(self) -> Tensor:
        return self.total / self.count


class Dice(Mean):
    """The mean over images, of one region or of all."""

    higher_is_better = True

    def __init__(self, region: int | None = None) -> None:
        super().__init__()
        self.region = slice(None) if region is None else region

    def update(self, logits: Tensor, truth: Tensor) -> None:  # type: ignore[override]
        shared, total = overlap((logits > 0).float(), truth)
        super().update(torch.where(total > 0, 2 * shared / total, 1)[:, self.region])


class DrawnDice(Dice):
    """Over the regions that have a truth."""

    def update(self, logits: Tensor, truth: Tensor) -> None:  # type: ignore[override]
        logits, truth = (each[:, self.region].flatten(0, -3) for each in (logits, truth))
        drawn = truth.flatten(1).any(1)
        shared, total = overlap((logits[drawn, None] > 0).float(), truth[drawn, None])
        Mean.update(self, 2 * shared / total)


class AUROC(Metric):
    """Of the `abnormal` classes against the rest, or else the mean over the classes present."""

    higher_is_better = True
    chances: list[Tensor]
    labels: list[Tensor]

    def __init__(self, classes: int, abnormal: Sequence[int] = ()) -> None:
        super().__init__()
        binary = 0 < len(abnormal) < classes
        self.sides = [list(abnormal)] if binary else [[index] for index in range(classes)]
        for name in ("chances", "labels"):
            self.add_state(name, [], "cat")

    def update(self, logits: Tensor, labels: Tensor) -> None:
        self.chances.append(logits.softmax(dim=1))
        self.labels.append(labels)

    def compute(self) -> Tensor:
        chances, labels = dim_zero_cat(self.chances), dim_zero_cat(self.labels)
        areas = []
        for side in self.sides:
            truth = torch.isin(labels, labels.new_tensor(side))
            if truth.any() and not truth.all():
                areas.append(binary_auroc(chances[:, side].sum(dim=1).clamp(max=1), truth))
        return torch.stack(areas).mean() if areas else chances.new_tensor(math.nan)
