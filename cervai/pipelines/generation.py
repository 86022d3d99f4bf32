"""The GAN stage: train, draw cells, and check them against real ones."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch.loggers import Logger
from PIL import Image
from scipy import ndimage

from cervai import hardware
from cervai.components import Component
from cervai.config.settings import GANSettings
from cervai.data.loading.base import BaseDataModule
from cervai.data.loading.cache import ArrayCache, Sample, write_samples
from cervai.errors import InputError
from cervai.evaluation.generation import frechet_distance, kernel_distance, nearness_to_training
from cervai.imaging import signatures
from cervai.imaging.views import outlined
from cervai.inference.masking import in_batches, region_labels
from cervai.inference.network import network_input
from cervai.inference.weights import save_weights
from cervai.models.backbone import Backbone
from cervai.models.gan import NOISE, Generator
from cervai.models.torch_network import on_device
from cervai.store import Store
from cervai.training.build_tasks import gan_task
from cervai.training.callbacks import History, Report, seed_torch
from cervai.training.fit import fit
from cervai.training.loggers import Prefixed

DRAW_BATCH = 32
CANDIDATES = 4
SETTLING_BATCHES = 12
JUDGED = 1000
GRID_REAL, GRID_DRAWN = 3, 8

# A class index and a count to that many pictures, as `ArrayCache` stores them.
Painter = Callable[[int, int], Iterator[Sample]]


def feature_network(settings: GANSettings) -> Backbone:
    seed_torch(0)  # Untrained features are then at least the same in every run.
    network = Backbone(settings.feature_network, settings.size, settings.pretrained)
    return network.eval().to(hardware.device())


def top_up(counts: np.ndarray, total: int) -> np.ndarray:
    """Share `total` new images among the classes, always giving to the smallest."""
    added = np.zeros_like(counts)
    for _ in range(total):
        added[np.where(counts > 0, counts + added, np.inf).argmin()] += 1
    return added


def train_gan(
    settings: GANSettings,
    train: ArrayCache,
    val: ArrayCache,
    classes: list[str],
    regions: int,
    store: Store,
    seed: int,
    work: Path,
    report: Report,
    callbacks: Sequence[Component] = (),
    loggers: Sequence[Logger] = (),
    graphs: bool = False,
) -> dict[str, Any]:
    assert train.labels is not None
    counts = np.bincount(train.labels, minlength=len(classes))
    present = np.flatnonzero(counts).tolist()
    generators: dict[int | None, Generator] = {}
    history: History = []
    for only in present if settings.per_class else [None]:
        data = BaseDataModule(
            {"train": [train]}, store, settings.size, settings.batch_size, "turns", seed, only
        )
        if len(data.training_set()) < 2:
            raise InputError("A GAN needs two training images. Set --gan.per_class false.")
        names = classes if only is None else [classes[only]]
        suffix = "" if only is None else f"-{only}"
        task, record = fit(
            "GAN" if only is None else f"GAN {names[0]}",
            partial(gan_task, settings, names, regions),
            data,
            settings,
            work / f"last{suffix}.ckpt",
            lambda so_far: report([*history, *_renumbered(so_far, len(history))]),
            callbacks,
            loggers if only is None else [Prefixed(each, names[0]) for each in loggers],
            graphs,
        )
        history.extend(_renumbered(record["history"], len(history)))
        seed_torch(seed, 2)
        generators[only] = _settled(
            task.average, train.labels if only is None else np.zeros(1, int)
        )
        save_weights(generators[only], work / f"generator{suffix}.safetensors")

    def paint(label: int, count: int) -> Iterator[Sample]:
        generator, index = (
            (generators[label], 0) if settings.per_class else (generators[None], label)
        )
        return _draw(generator, index, count, settings.truncation)

    added = top_up(counts, max(1, round(settings.amount * len(train))))
    labels = np.repeat(np.arange(len(classes)), added).tolist()
    drawn = (sample for label in present for sample in paint(label, added[label]))
    write_samples(work, drawn, len(labels), labels)
    _save_grid(work / "samples.png", train, paint, present)
    return record | {
        "images": len(train),
        "best_epoch": len(history),
        "history": history,
        "drawn": len(labels),
        "rows": [classes[label] for label in present],
        "quality": _quality(settings, train, val, paint, counts),
    }


def _renumbered(history: History, earlier: int) -> History:
    return [epoch | {"epoch": epoch["epoch"] + earlier} for epoch in history]


@torch.no_grad()
def _settled(generator: Generator, labels: np.ndarray) -> Generator:
    """Averaged weights need BatchNorm statistics of their own."""
    device = hardware.device()
    generator.to(device).train()
    for module in generator.modules():
        if isinstance(module, torch.nn.modules.batchnorm._BatchNorm):
            module.reset_running_stats()
            module.momentum = None
    for _ in range(SETTLING_BATCHES):
        picked = torch.from_numpy(labels)[torch.randint(len(labels), (DRAW_BATCH,))]
        generator(torch.randn(DRAW_BATCH, NOISE).to(device), picked.to(device))
    return generator.eval()


@torch.no_grad()
def _draw(generator: Generator, label: int, count: int, truncation: float) -> Iterator[Sample]:
    """With masks, each picture is the one of a few candidates whose mask is most cell-like."""
    device = hardware.device()
    tries = CANDIDATES if generator.output.out_channels > 3 else 1
    for start in range(0, count * tries, DRAW_BATCH):
        size = min(DRAW_BATCH, count * tries - start)
        noise = (truncation * torch.randn(size, NOISE)).to(device)
        drawn = generator(noise, torch.full((size,), label, device=device)).cpu()
        pixels = (drawn[:, :3] * 255).round().byte().permute(0, 2, 3, 1).numpy()
        if tries == 1:
            yield from ({"image": image} for image in pixels)
            continue
        masks = region_labels(drawn[:, 3:].numpy() > 0.5)
        faults = np.reshape([_faults(mask, drawn.shape[1] - 3) for mask in masks], (-1, tries))
        for index in faults.argmin(axis=1) + np.arange(0, size, tries):
            yield {"image": pixels[index], "mask": masks[index]}


def _faults(mask: np.ndarray, regions: int) -> int:
    """A cell and its nucleus are one piece each, without holes."""
    faults = 0
    for region in range(regions):
        inside = np.pad(mask > region, 1)
        pieces, holes = ndimage.label(inside)[1], ndimage.label(~inside)[1] - 1
        faults += pieces - 1 + holes if pieces else mask.size
    return faults


def _save_grid(path: Path, train: ArrayCache, paint: Painter, labels: Sequence[int]) -> None:
    """A row for each class: real cells, a gap, then drawn ones, each followed by its outlines."""
    rows = []
    for label in labels:
        real = np.resize(np.flatnonzero(train.labels == label)[::-1], 5 * GRID_REAL)[::5]
        tiles = [train.arrays["image"][index] for index in real]
        tiles.append(np.full_like(tiles[0][:, :16], 255))
        for index, drawn in enumerate(paint(label, GRID_DRAWN)):
            if "mask" not in drawn:
                tiles.append(drawn["image"])
            elif index < GRID_DRAWN * 2 / 3:
                tiles += [drawn["image"], outlined(drawn["image"], drawn["mask"])]
        rows.append(np.hstack(tiles))
    Image.fromarray(np.vstack(rows)).save(path)


@torch.no_grad()
def _quality(
    settings: GANSettings, train: ArrayCache, val: ArrayCache, paint: Painter, counts: np.ndarray
) -> dict[str, Any]:
    # As many as there are training images, in their mix of classes, so that the two FIDs compare.
    wanted = np.ceil(counts * min(1, JUDGED / counts.sum())).astype(int)
    drawn = [p["image"] for label, n in enumerate(wanted) if n for p in paint(label, n)]
    network = feature_network(settings)

    def features(images: Any) -> np.ndarray:
        batches = (network_input(batch, settings.size) for batch in in_batches(images))
        maps = (network(on_device(batch, network)) for batch in batches)
        return torch.cat([each.mean(dim=(2, 3)) for each in maps]).double().cpu().numpy()

    real, unseen = (features(cells.arrays["image"].spread(JUDGED)) for cells in (train, val))
    fake = features(drawn)
    known = np.stack([signatures.signature(train.arrays["image"][i]) for i in range(len(train))])
    copies = signatures.any_match(np.stack([signatures.signature(p) for p in drawn]), known)
    comparable = len(unseen) > 1
    return {
        "feature_network": settings.feature_network
        + ("" if settings.pretrained else " (untrained)"),
        "fid": frechet_distance(unseen, fake) if comparable else None,
        "kid": kernel_distance(unseen, fake) if comparable else None,
        "fid_of_real": frechet_distance(unseen, real) if comparable else None,
        "nearness": nearness_to_training(real, unseen, fake),
        "copies": int(copies.sum()),
        "judged": len(drawn),
    }
