"""Learning to draw cells, with their masks if the batches have them."""

import copy
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional

from cervai.data.loading.datasets import Batch
from cervai.models.gan import NOISE
from cervai.models.tensors import region_maps
from cervai.tasks.base import OBJECTS, Scores, Task
from cervai.tasks.optimizers import Groups, OptimizerMaker

AVERAGING = 0.005
CODE_SHARE = 0.9  # The rest is noise, which makes the codes fill the space that is sampled later.


def disturb(pictures: Tensor) -> Tensor:
    """Differentiable augmentation: the discriminator never sees an image the same way twice."""
    gain, shift = torch.rand(2, len(pictures), 1, 1, 1, device=pictures.device) - 0.5
    is_colour = (torch.arange(pictures.shape[1], device=pictures.device) < 3).view(1, -1, 1, 1)
    centred = torch.addcmul(0.2 * shift * is_colour, pictures - 0.5, 1 + 0.4 * gain * is_colour)
    reach = pictures.shape[-1] // 12
    moves = torch.randint(-reach, reach + 1, (2,), device=pictures.device)
    if not pictures.is_cuda:
        across, down = moves.tolist()
        return functional.pad(centred, (across, -across, down, -down)) + 0.5
    # The same shift, without reading the numbers back from the GPU.
    columns, rows = torch.arange(pictures.shape[-1], device=moves.device) + reach - moves[:, None]
    padded = functional.pad(centred, [reach] * 4).permute(0, 2, 3, 1)
    return padded.index_select(1, rows).index_select(2, columns).permute(0, 3, 1, 2) + 0.5


class GANTask(Task):
    """Trains a GAN. Its networks step together under one optimiser, so a step is a batch.

    Args:
        generator: Maps 64 numbers of noise and labels to RGB from 0 to 1, and `regions` masks.
        discriminator: Maps such pictures and labels to one logit each.
        encoder: Maps such pictures to noise. Without it, there is no reconstruction.
        optimizer: An optimiser's class, in place of Adam.
        regions: Mask channels to draw: 0, 1 (cell) or 2 (cell and nucleus).
        conditional: False gives the networks 0 for every label.
        reconstruction: How much half of each batch must resemble real cells, which keeps a short
            training from collapsing onto a few shapes. 0 is purely adversarial.
        learning_rate: The generator's. The discriminator gets half.
    """

    adamw_options: ClassVar[dict[str, Any]] = {"betas": (0.0, 0.99)}
    averaged = "discriminator_gap"
    generator: nn.Module
    discriminator: nn.Module
    encoder: nn.Module | None
    steps: Tensor  # Counted on the device, where a CUDA graph can see it.

    def __init__(
        self,
        generator: nn.Module,
        discriminator: nn.Module,
        encoder: nn.Module | None = None,
        optimizer: OptimizerMaker | None = None,
        regions: int = 0,
        conditional: bool = True,
        reconstruction: float = 30.0,
        learning_rate: float = 1e-3,
    ) -> None:
        networks = {"generator": generator, "discriminator": discriminator}
        super().__init__(
            networks | {"encoder": encoder if reconstruction else None}, optimizer, learning_rate
        )
        self.save_hyperparameters(ignore=OBJECTS)
        self.regions, self.conditional, self.reconstruction = regions, conditional, reconstruction
        self.average = copy.deepcopy(generator).requires_grad_(False)
        self.register_buffer("steps", torch.zeros(()), persistent=False)

    def forward(self, noise: Tensor, labels: Tensor) -> Tensor:
        """Draw pictures with the exponential moving average (EMA) of the generator."""
        return self.average(noise, labels)

    def predict_step(self, batch: Batch) -> Tensor:
        """Draw a picture for each label in the batch."""
        labels = self._labels(batch)
        return self(torch.randn(len(labels), NOISE, device=self.device), labels)

    def _labels(self, batch: Batch) -> Tensor:
        if self.conditional and "label" in batch:
            return batch["label"]
        return batch["image"].new_zeros(len(batch["image"]), dtype=torch.long)

    def _pictures(self, batch: Batch) -> tuple[Tensor, Tensor]:
        pictures = self.images(batch)
        if regions := self.regions:
            # Hard-edged masks would give the real cells away at a glance.
            maps = region_maps(batch["mask"], regions)
            soft = functional.avg_pool2d(maps, 3, 1, 1, count_include_pad=False) * 0.9 + 0.05
            pictures = torch.cat([pictures, soft], dim=1)
        return pictures.contiguous(memory_format=self.layout), self._labels(batch)

    def losses(self, batch: Batch) -> Scores:
        real, labels = self._pictures(batch)
        noise = torch.randn(len(real), NOISE, device=self.device)
        half = len(real) // 2 if self.encoder is not None else 0
        if self.encoder is not None and half:
            codes = CODE_SHARE * self.encoder(real) + (1 - CODE_SHARE**2) ** 0.5 * noise
            noise = torch.cat([codes[:half], noise[half:]])
        fake = self.generator(noise, labels)

        seen_real, seen_fake = disturb(real), disturb(fake)
        verdicts = self.discriminator(torch.cat([seen_real, seen_fake.detach()]), labels.repeat(2))
        on_real, on_fake = verdicts.chunk(2)
        # A detached copy, so that the generator's loss does not train its opponent.
        weights = {name: w.detach() for name, w in self.discriminator.named_parameters()}
        fooled = functional_call(self.discriminator, weights, (seen_fake, labels))
        losses = {
            "discriminator_loss": 2 * functional.softplus(torch.cat([-on_real, on_fake])).mean(),
            "generator_loss": functional.softplus(-fooled).mean(),
        }
        if half:
            error = functional.l1_loss(fake[:half], real[:half])
            losses["reconstruction_loss"] = self.reconstruction * error
        return losses

    def on_train_start(self) -> None:
        done = self.trainer.fit_loop.epoch_loop.batch_progress.total.completed
        self.steps.fill_(done)

    @torch.no_grad()
    def after_step(self) -> None:
        """Move the averaged generator towards the trained one."""
        self.steps += 1
        rate = (10 / (self.steps + 10)).clamp(min=AVERAGING)
        means: list[Tensor] = [*self.average.parameters()]
        gaps = torch._foreach_sub(tuple(self.generator.parameters()), means)
        torch._foreach_mul_(gaps, rate)
        torch._foreach_add_(means, gaps)
        if buffers := list(self.generator.buffers()):
            torch._foreach_copy_(list(self.average.buffers()), buffers)

    def validation_step(self, batch: Batch) -> None:
        """A gap near zero means that the discriminator cannot tell unseen cells from drawn ones."""
        real, labels = self._pictures(batch)
        fake = self.predict_step(batch)
        self.mean.update(self.discriminator(real, labels) - self.discriminator(fake, labels))

    def parameter_groups(self, learning_rate: Any) -> Groups:
        drawing = [*self.generator.parameters(), *(self.encoder or nn.Identity()).parameters()]
        judging = list(self.discriminator.parameters())
        return [{"params": drawing}, {"params": judging, "lr": learning_rate / 2}]
