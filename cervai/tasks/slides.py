"""Learning a slide's grade from its diagnosis alone."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from cervai.data.loading.datasets import Batch
from cervai.models.attention import AttentionMIL, TileOutputs
from cervai.tasks.base import OBJECTS, USUAL_RATE, Scores, Task
from cervai.tasks.optimizers import Groups, OptimizerMaker, Schedule


class SlideTask(Task):
    """Attention-based multiple-instance learning, for an ensemble that cross-validates itself.

    A batch has the `features` of several bags in one tensor, and each bag's `size`, `label`,
    `weight` and `part`. Member k learns from every bag but those of part k, which validate it.

    Args:
        network: An `AttentionMIL`, or any module that maps tiles × features to `TileOutputs`.
        optimizer: An optimiser's class, in place of AdamW.
        learning_rate: The highest rate of the schedule. By default 0.001.
        weight_decay: The optimiser's weight decay.
        schedule: How the learning rate changes: `cosine`, `one_cycle` or `constant`.
        label_smoothing: The label smoothing of the cross-entropy loss.
    """

    gradient_limit = 1.0
    network: nn.Module

    def __init__(
        self,
        network: nn.Module,
        optimizer: OptimizerMaker | None = None,
        learning_rate: float | None = None,
        weight_decay: float = 0.05,
        schedule: Schedule = "cosine",
        label_smoothing: float = 0.05,
    ) -> None:
        super().__init__({"network": network}, optimizer, learning_rate, weight_decay, schedule)
        self.save_hyperparameters(ignore=OBJECTS)
        self.label_smoothing = label_smoothing

    def forward(self, features: Tensor, sizes: list[int]) -> Tensor:
        """Logits, as bags × members × classes."""
        scores, logits = (each.split(sizes) for each in self.network(features))
        return torch.stack([TileOutputs(*bag).pooled() for bag in zip(scores, logits, strict=True)])

    def _each_loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """As bags × members: the loss, and whether the member is kept from that bag."""
        logits = self(batch["features"], batch["size"].tolist())
        members = logits.shape[1]
        labels = batch["label"][:, None].expand(-1, members)
        losses = functional.cross_entropy(
            logits.mT, labels, reduction="none", label_smoothing=self.label_smoothing
        )
        held_out = functional.one_hot(batch["part"], members).bool()
        return losses * batch["weight"][:, None], held_out

    def losses(self, batch: Batch) -> Scores:
        losses, held_out = self._each_loss(batch)
        return {"loss": losses[~held_out].mean()}

    def validation_step(self, batch: Batch) -> None:
        losses, held_out = self._each_loss(batch)
        self.mean.update(losses[held_out])

    def predict_step(self, batch: Batch) -> Tensor:
        """The ensemble's probabilities, a row for each bag."""
        return self(batch["features"], batch["size"].tolist()).mean(dim=1).softmax(dim=1)

    def parameter_groups(self, learning_rate: float | None) -> Groups:
        if isinstance(self.network, AttentionMIL):
            return self.network.parameter_groups(learning_rate or USUAL_RATE)
        return [{"params": list(self.network.parameters())}]
