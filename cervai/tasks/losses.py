"""Losses: each maps logits and targets to a number."""

from torch import Tensor, nn
from torch.nn import functional


class CrossEntropy(nn.Module):
    def __init__(self, label_smoothing: float = 0.05) -> None:
        super().__init__()
        self.label_smoothing = label_smoothing

    def rows(self, logits: Tensor, labels: Tensor) -> Tensor:
        smoothing = self.label_smoothing
        return functional.cross_entropy(logits, labels, reduction="none", label_smoothing=smoothing)

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        return self.rows(logits, labels).mean()


class Focal(CrossEntropy):
    def rows(self, logits: Tensor, labels: Tensor) -> Tensor:
        right = logits.softmax(dim=1).gather(1, labels[:, None])[:, 0]
        return super().rows(logits, labels) * (1 - right) ** 2


def overlap(guess: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
    """Per image and region, so that a small nucleus weighs as much as a large one."""
    return (guess * truth).sum(dim=(2, 3)), (guess + truth).sum(dim=(2, 3))


class DiceBCE(nn.Module):
    def forward(self, logits: Tensor, truth: Tensor) -> Tensor:
        shared, total = overlap(logits.sigmoid(), truth)
        dice = ((2 * shared + 1) / (total + 1)).mean()
        return 1 - dice + functional.binary_cross_entropy_with_logits(logits, truth)


class Jaccard(nn.Module):
    def forward(self, logits: Tensor, truth: Tensor) -> Tensor:
        shared, total = overlap(logits.sigmoid(), truth)
        return 1 - ((shared + 1) / (total - shared + 1)).mean()


class HeatmapBCE(nn.Module):
    """Not a focal loss: many nuclei are unmarked, and they would be its hardest examples."""

    def forward(self, logits: Tensor, bumps: Tensor) -> Tensor:
        # Nearly every place is empty, which would leave the loss too small to read.
        return 100 * functional.binary_cross_entropy_with_logits(logits, bumps)
