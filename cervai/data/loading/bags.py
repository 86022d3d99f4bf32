"""Slides as bags of stored tile embeddings. Only those of one batch are in memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import safe_open
from torch.utils.data import DataLoader, Dataset

from cervai.data.loading.base import BaseDataModule
from cervai.data.loading.datasets import Batch, EpochSampler, Sampler
from cervai.store import Store

FEWEST_DRAWS = 128  # In an epoch, however few the slides.
LEAST_SHARE = 1 / 8  # Of a slide's tiles, in a training bag.
MOST_ADDED = 2048  # Normal tiles in a diluted bag.
DONORS = 3


@dataclass(frozen=True)
class Bag:
    """`path` is a file with `embeddings`. The ensemble's member `part` does not learn from it.

    `weight` is its share of training and of the validation loss.
    """

    path: Path
    label: int
    normal: bool
    part: int
    weight: float = 1.0

    def embeddings(self) -> np.ndarray:
        with safe_open(self.path, "numpy") as file:
            return file.get_tensor("embeddings")


class BagDataset(Dataset[Batch]):
    """Bags that teach the attention to find a few abnormal tiles among many normal ones.

    Such a bag is some of a slide's tiles, with up to `dilution` times as many from normal slides.
    Validation has each slide twice: whole, and diluted.
    """

    def __init__(self, bags: Sequence[Bag], dilution: float, seed: int, training: bool) -> None:
        self.bags, self.dilution, self.seed, self.training = bags, dilution, seed, training
        weights = np.array([bag.weight for bag in bags])
        self.chances = weights / weights.sum()
        self.strata = np.zeros(len(self), int)
        # From a bag's own part, so that no member learns from a slide that validates it.
        self.donors: dict[int, list[Bag]] = {bag.part: [] for bag in bags}
        for bag in (bag for bag in bags if bag.normal):
            self.donors[bag.part].append(bag)

    def __len__(self) -> int:
        return max(FEWEST_DRAWS, len(self.bags)) if self.training else 2 * len(self.bags)

    def __getitem__(self, draw: int) -> Batch:
        random = np.random.default_rng([self.seed, draw, self.training])
        place = random.choice(len(self.bags), p=self.chances) if self.training else draw // 2
        bag = self.bags[place]
        tiles = bag.embeddings()
        if self.training or draw % 2:
            tiles = _some(tiles, len(tiles) * LEAST_SHARE ** random.random(), random)
        if draw % 2 and self.dilution and (donors := self.donors[bag.part]):
            count = min(MOST_ADDED, len(tiles) * self.dilution ** random.random())
            chosen = random.permutation(len(donors))[:DONORS]
            normal = np.concatenate([donors[each].embeddings() for each in chosen])
            tiles = np.concatenate([tiles, normal[random.integers(len(normal), size=round(count))]])
        weight = 1.0 if self.training else float(bag.weight)  # NumPy's would be a double.
        values = {"size": len(tiles), "label": bag.label, "part": bag.part, "weight": weight}
        named = {name: torch.tensor([value]) for name, value in values.items()}
        return named | {"features": torch.from_numpy(tiles)}


def _some(tiles: np.ndarray, count: float, random: np.random.Generator) -> np.ndarray:
    return tiles[random.permutation(len(tiles))[: int(np.ceil(count))]]


def joined_bags(bags: list[Batch]) -> Batch:
    """All `features` in one tensor, which `size` parts again. Padding would waste most of it."""
    return {name: torch.cat([bag[name] for bag in bags]) for name in bags[0]}


class BagDataModule(BaseDataModule):
    """The same slides train and validate, since each validates only the member that skips it."""

    def __init__(
        self, bags: Sequence[Bag], store: Store, batch_size: int, dilution: float, seed: int
    ) -> None:
        super().__init__({"train": [], "val": []}, store, 0, batch_size, "none", seed)
        self.bags, self.dilution = bags, dilution

    def training_set(self) -> Any:
        return BagDataset(self.bags, self.dilution, self.seed, training=True)

    def train_dataloader(self) -> Any:
        dataset, place = self.training_set(), self._place(self.batch_size, 1, "A batch of slides")
        draws = EpochSampler(dataset, self.batch_size, self._next_epoch, False, *place)
        return DataLoader(dataset, draws.share, sampler=draws, collate_fn=joined_bags)

    def val_dataloader(self) -> Any:
        dataset = BagDataset(self.bags, self.dilution, self.seed, training=False)
        draws = Sampler(len(dataset), *self._place(len(dataset), 1, "The val set"))
        return DataLoader(dataset, self.batch_size, sampler=draws, collate_fn=joined_bags)
