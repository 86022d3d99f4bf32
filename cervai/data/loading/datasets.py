"""Cached cells as PyTorch datasets. An epoch's draws depend only on the seed and its number."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from lightning.pytorch.utilities.seed import isolate_rng
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, DistributedSampler

from cervai.data.loading.augmentation import Augmentation, Transform, augment_batch, transformed
from cervai.data.loading.cache import ArrayCache, Sample, resized

# `image` (bytes, batch × side × side × 3) or `features`, and perhaps `mask` and `label`.
Batch = dict[str, Tensor]
CHUNK_BYTES = 16 * 2**20


def _each(change: Callable[[Sample, int], Sample], arrays: Sample) -> Sample:
    count = len(arrays["image"])
    rows = [change({name: a[row] for name, a in arrays.items()}, row) for row in range(count)]
    return {name: np.stack([row[name] for row in rows]) for name in arrays}


@dataclass(eq=False)
class CellDataset(Dataset[Batch]):
    """Indexed by draw: any multiple of its length, plus the row. `only` keeps one class."""

    parts: Sequence[ArrayCache]
    side: int
    augmentation: Augmentation = "none"
    seed: int = 0
    only: int | None = None
    transform: Transform | None = None
    device: str = "cpu"

    def __post_init__(self) -> None:
        parts = self.parts
        self.labelled = parts[0].labels is not None
        labels = np.concatenate(
            [np.zeros(len(part), int) if part.labels is None else part.labels for part in parts]
        )
        kept = slice(None) if self.only is None else labels == self.only
        self.labels = labels[kept]
        self._owners = np.repeat(np.arange(len(parts)), list(map(len, parts)))[kept]
        datasets = np.array([part.dataset for part in parts])[self._owners]
        self.strata = datasets * (labels.max() + 1) + self.labels
        self._rows = np.concatenate([np.arange(len(part)) for part in parts])[kept]

    def __len__(self) -> int:
        return len(self.labels)

    def __iter__(self) -> Iterator[Batch]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, draw: int) -> Batch:
        draws = np.array([draw])
        return {name: rows[0] for name, rows in self.batch(draws, self.stored(draws)).items()}

    def stored(self, draws: np.ndarray) -> Sample:
        """The arrays of many draws, as they are on disk."""
        places = draws % len(self)
        owners = self._owners[places]
        blocks = [
            self._read(self.parts[o], self._rows[places[owners == o]]) for o in np.unique(owners)
        ]
        if len(blocks) == 1:
            return blocks[0]
        order = owners.argsort(kind="stable").argsort()
        return {name: np.concatenate([each[name] for each in blocks])[order] for name in blocks[0]}

    def _read(self, part: ArrayCache, rows: np.ndarray) -> Sample:
        arrays = {name: part.arrays[name].take(rows) for name in self.parts[0].arrays}
        if "image" in arrays and arrays["image"].shape[1] != self.side:  # At the GAN's size.
            return _each(lambda sample, _: resized(sample, self.side), arrays)
        return arrays

    def batch(self, draws: np.ndarray, arrays: Sample) -> Batch:
        """The stored arrays of these draws, on the device and augmented."""
        seeds = np.random.SeedSequence([self.seed, *draws[:1]]).generate_state(len(draws) + 1)
        if (transform := self.transform) is not None:

            def change(sample: Sample, row: int) -> Sample:
                return resized(transformed(transform, sample, int(seeds[row])), self.side)

            with isolate_rng(include_cuda=False):
                arrays = _each(change, arrays)
        labels = {"label": self.labels[draws % len(self)]} if self.labelled else {}
        batch = {name: self._moved(array) for name, array in (arrays | labels).items()}
        kind = self.augmentation if "image" in batch else "none"
        return augment_batch(batch, kind, int(seeds[-1]))

    def _moved(self, array: np.ndarray) -> Tensor:
        tensor = torch.from_numpy(array)
        if self.device == "cpu":
            return tensor
        # From pageable memory, the copy would wait for all the steps that are queued.
        return tensor.pin_memory().to(self.device, non_blocking=True)


class CellLoader(DataLoader[Batch]):
    """Augments whole batches. For a GPU, many are read, moved and augmented at once.

    It needs no workers: the network needs every core, and loading is a small part of a step.
    """

    dataset: CellDataset

    def __iter__(self) -> Any:
        batches = list(self.batch_sampler or ())
        size, together = len(batches[0]), 1
        if self.dataset.device != "cpu":
            sample = self.dataset.stored(np.zeros(1, int)).values()
            together = max(1, CHUNK_BYTES // (size * sum(array.nbytes for array in sample)))
        chunks = [np.hstack(batches[i : i + together]) for i in range(0, len(batches), together)]
        with ThreadPoolExecutor(1) as reader:
            coming = reader.submit(self.dataset.stored, chunks[0])
            for following, draws in enumerate(chunks, 1):
                arrays = coming.result()
                if following < len(chunks):
                    coming = reader.submit(self.dataset.stored, chunks[following])
                chunk = self.dataset.batch(draws, arrays)
                for start in range(0, len(draws), size):
                    yield {name: rows[start : start + size] for name, rows in chunk.items()}


class Sampler(DistributedSampler[int]):
    """One process's share of the rows. Unlike its base, it never pads, so none counts twice.

    Being a DistributedSampler keeps Lightning from putting its own around it.
    """

    def __init__(self, length: int, rank: int = 0, processes: int = 1) -> None:
        super().__init__(range(length), processes, rank)  # type: ignore[arg-type]
        self.length = length

    def __len__(self) -> int:
        return len(range(self.rank, self.length, self.num_replicas))

    def __iter__(self) -> Iterator[int]:
        return iter(range(self.rank, self.length, self.num_replicas))


class EpochSampler(Sampler):
    """Shuffled batches, each shared out among the processes, so their number changes no recipe.

    Batches are whole, because BatchNorm cannot learn from a last batch of one. `balanced` draws
    each class of each dataset equally often. The epoch is asked for, since a resumed Trainer starts
    loading before it calls `set_epoch`.
    """

    def __init__(
        self,
        dataset: CellDataset,
        batch_size: int,
        epoch: Callable[[], int],
        balanced: bool = False,
        rank: int = 0,
        processes: int = 1,
    ) -> None:
        super().__init__(len(dataset), rank, processes)
        self.strata, self.seed, self.balanced = dataset.strata, dataset.seed, balanced
        self.current_epoch = epoch
        self.batch_size = min(batch_size, self.length)
        self.share = len(range(rank, self.batch_size, processes))

    def __len__(self) -> int:
        return self.length // self.batch_size * self.share

    def __iter__(self) -> Iterator[int]:
        epoch, length = self.current_epoch(), self.length
        random = np.random.default_rng([self.seed, epoch])
        if self.balanced:
            weights = 1 / np.bincount(self.strata)[self.strata]
            rows = random.choice(length, length, p=weights / weights.sum())
            # A multiple of its own for each, so that a row drawn twice is augmented two ways.
            draws = rows + (epoch * length + np.arange(length)) * length
        else:
            draws = random.permutation(length) + epoch * length
        batches = draws[: length - length % self.batch_size].reshape(-1, self.batch_size)
        return iter(batches[:, self.rank :: self.num_replicas].ravel().tolist())
