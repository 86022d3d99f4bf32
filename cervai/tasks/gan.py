"""Learning to draw cells, with their masks if the batches have them."""

import copy

import torch
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor
from torch.func import functional_call
from torch.nn import functional

from cervai.data.loading.datasets import Batch
from cervai.errors import InputError
from cervai.models.gan import NOISE, Discriminator, Generator, NoiseEncoder
from cervai.models.tensors import as_input, region_maps
from cervai.tasks.base import Task
from cervai.tasks.capture import Scores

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
    """Trains RES_DCGAN or DCGAN.

    Both networks step together under one optimiser, so a step is a batch.

    Args:
        classes: The class names. With one name, the GAN is unconditional.
        size: The images' side in pixels, a multiple of 32.
        regions: Mask channels to draw: 0, 1 (cell) or 2 (cell and nucleus).
        width: Channels of the generator's last block. The paper has 64.
        discriminator_width: Twice the channels of its first convolution. The paper has 64.
        residual: False gives the plain DCGAN.
        reconstruction: How much half of each batch must resemble real cells, which keeps a short
            training from collapsing onto a few shapes. 0 is purely adversarial.
    """

    steps: Tensor  # Counted on the device, where a CUDA graph can see it.

    def __init__(
        self,
        classes: list[str],
        size: int = 96,
        regions: int = 0,
        width: int = 8,
        discriminator_width: int = 32,
        residual: bool = True,
        reconstruction: float = 30.0,
        learning_rate: float = 1e-3,
    ) -> None:
        super().__init__()
        if size % 32:
            raise InputError(f"The GAN's size must be a multiple of 32, not {size}.")
        self.save_hyperparameters()
        self.generator = Generator(len(classes), size, width, regions, residual)
        self.discriminator = Discriminator(len(classes), size, discriminator_width, regions)
        self.encoder = NoiseEncoder(size, regions) if reconstruction else None
        self.average = copy.deepcopy(self.generator).requires_grad_(False)
        self.register_buffer("steps", torch.zeros(()), persistent=False)
        self.to(memory_format=torch.channels_last)

    def _pictures(self, batch: Batch) -> tuple[Tensor, Tensor]:
        pictures = as_input(batch["image"])
        if regions := self.hparams["regions"]:
            # Hard-edged masks would give the real cells away at a glance.
            maps = region_maps(batch["mask"], regions)
            soft = functional.avg_pool2d(maps, 3, 1, 1, count_include_pad=False) * 0.9 + 0.05
            pictures = torch.cat([pictures, soft], dim=1)
        labels = batch["label"] * (len(self.hparams["classes"]) > 1)
        return pictures.contiguous(memory_format=torch.channels_last), labels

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
            losses["reconstruction_loss"] = self.hparams["reconstruction"] * error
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
        torch._foreach_copy_(list(self.average.buffers()), list(self.generator.buffers()))

    def scores(self, batch: Batch) -> Scores:
        """A gap near zero means that the discriminator cannot tell unseen cells from drawn ones."""
        real, labels = self._pictures(batch)
        fake = self.average(torch.randn(len(real), NOISE, device=self.device), labels)
        gap = self.discriminator(real, labels) - self.discriminator(fake, labels)
        return {"discriminator_gap": gap.mean()}

    def configure_optimizers(self) -> OptimizerLRScheduler:
        rate = self.hparams["learning_rate"]
        drawing = [
            *self.generator.parameters(),
            *(self.encoder or torch.nn.Identity()).parameters(),
        ]
        groups = [{"params": drawing}, {"params": self.discriminator.parameters(), "lr": rate / 2}]
        return self.optimiser(groups, lr=rate, betas=(0.0, 0.99), weight_decay=0)
