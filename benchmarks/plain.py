"""The script that a user would write: Lightning, ImageFolder and albumentations, in float32."""

import copy
import os
from pathlib import Path
from typing import Any

import albumentations
import numpy as np
import torch
from albumentations.pytorch import ToTensorV2
from lightning import LightningModule, Trainer
from PIL import Image
from torch import Tensor
from torch.nn import functional
from torch.utils.data import DataLoader
from torchvision.datasets import ImageFolder

from benchmarks.turns import Turn
from cervai.models.gan import NOISE
from cervai.models.tensors import region_maps
from cervai.tasks.gan import disturb
from cervai.tasks.losses import DiceBCE


class Cells(ImageFolder):
    def __init__(self, root: Path, size: int, augmentation: str, masks: bool) -> None:
        super().__init__(root / "images")
        steps = [albumentations.Resize(size, size)]
        if augmentation != "none":
            steps.append(albumentations.D4())
        if augmentation == "full":
            steps.append(albumentations.Affine((0.9, 1.1), (-0.04, 0.04), rotate=(-20, 20)))
        if augmentation in ("colour", "full"):
            steps.append(albumentations.ColorJitter(0.15, 0.15, 0.15, 0.02, p=0.7))
        self.steps = albumentations.Compose([*steps, albumentations.ToFloat(), ToTensorV2()])
        self.masks = root / "masks" if masks else None

    def __getitem__(self, index: int) -> Any:
        image, label = super().__getitem__(index)
        arrays = {"image": np.asarray(image)}
        if self.masks:
            name = Path(self.samples[index][0]).relative_to(self.root)
            arrays["mask"] = np.asarray(Image.open(self.masks / name))
        return self.steps(**arrays) | {"label": label}


class Supervised(LightningModule):
    def __init__(self, task: Any) -> None:
        super().__init__()
        self.network = task.network

    def training_step(self, batch: dict[str, Tensor]) -> Tensor:
        logits = self.network(batch["image"])
        if "mask" in batch:
            loss = DiceBCE()(logits, region_maps(batch["mask"], logits.shape[1]))
        else:
            loss = functional.cross_entropy(logits, batch["label"])
        self.log("loss", loss)
        return loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW([w for w in self.parameters() if w.requires_grad], 1e-4)


class GAN(LightningModule):
    """The same networks and losses, with the usual two optimisers."""

    def __init__(self, task: Any) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.generator, self.encoder = task.generator, task.encoder
        self.discriminator, self.regions = task.discriminator, task.regions
        self.average = copy.deepcopy(self.generator).requires_grad_(False)

    def training_step(self, batch: dict[str, Tensor]) -> None:
        optimisers: Any = self.optimizers()
        drawing, judging = optimisers
        real = torch.cat([batch["image"], region_maps(batch["mask"], self.regions)], dim=1)
        labels, half = batch["label"], len(real) // 2
        noise = torch.randn(len(real) - half, NOISE, device=self.device)
        fake = self.generator(torch.cat([self.encoder(real)[:half], noise]), labels)

        on_real, on_fake = (self.discriminator(disturb(p), labels) for p in (real, fake.detach()))
        judged = (functional.softplus(-on_real) + functional.softplus(on_fake)).mean()
        judging.zero_grad()
        self.manual_backward(judged)
        judging.step()

        with self.toggled_optimizer(drawing):
            drawn = functional.softplus(-self.discriminator(disturb(fake), labels)).mean()
            drawing.zero_grad()
            self.manual_backward(drawn + 30 * functional.l1_loss(fake[:half], real[:half]))
            drawing.step()
        for mean, now in zip(self.average.parameters(), self.generator.parameters(), strict=True):
            mean.lerp_(now.detach(), 0.005)
        self.log_dict({"discriminator": judged, "generator": drawn})

    def configure_optimizers(self) -> list[torch.optim.Optimizer]:
        drawing = [*self.generator.parameters(), *self.encoder.parameters()]
        parts = (drawing, self.discriminator.parameters())
        return [torch.optim.Adam(weights, 1e-3, (0.0, 0.99)) for weights in parts]


def train(task: Any, cells: Cells, batch_size: int, turn: Turn) -> None:
    gpu = torch.cuda.is_available()
    workers = min(8, (os.cpu_count() or 2) // 2) if gpu else 0
    loader: Any = DataLoader(
        cells, batch_size, True, num_workers=workers, persistent_workers=gpu, pin_memory=gpu
    )
    module: Any = (GAN if hasattr(task, "generator") else Supervised)(task)
    module.to(memory_format=torch.contiguous_format)
    module.on_train_epoch_end = lambda: turn(len(cells))
    quiet: Any = dict.fromkeys(
        ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False
    )
    Trainer(devices=1, max_epochs=-1, **quiet).fit(module, loader)
