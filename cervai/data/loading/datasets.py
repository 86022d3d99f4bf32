"""Cached cells as PyTorch datasets. An epoch's draws depend only on the seed and its number."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NotRequired, TypedDict

import numpy as np
from torch import Tensor
from torch.utils.data import Dataset, DistributedSampler

from cervai.data.loading.cache import ArrayCache
from cervai.data.loading.transforms import Augment, Augmentation
from cervai.imaging.geometry import resize_image, resize_mask


class Batch(TypedDict):
    """`image` is bytes, batch × side × side × 3. A frozen classifier gets `features` instead."""

    label: Tensor
    image: NotRequired[Tensor]
    mask: NotRequired[Tensor]
    features: NotRequired[Tensor]


def named_arrays(stored: Any, batched: bool = False) -> dict[str, Any]:
    """What a `ArrayCache` stores, under the names of a `Batch`."""
    if stored.ndim == 1 + batched:
        return {"features": stored}
    if stored.shape[-1] == 4:
        return {"image": stored[..., :3], "mask": stored[..., 3]}
    return {"image": stored}


class CellDataset(Dataset[dict[str, np.ndarray]]):
    """Indexed by draw: any multiple of its length, plus the row. `only` keeps one class."""

    def __init__(
        self,
        parts: Sequence[ArrayCache],
        side: int,
        augmentation: Augmentation = "none",
        seed: int = 0,
        only: int | None = None,
    ) -> None:
        self.parts, self.side, self.seed, self.augmentation = parts, side, seed, augmentation
        self.augment = Augment(augmentation)
        labels = np.concatenate([cells.labels for cells in parts])
        kept = slice(None) if only is None else labels == only
        self.labels = labels[kept]
        self._owners = np.repeat(np.arange(len(parts)), list(map(len, parts)))[kept]
        datasets = np.array([cells.dataset for cells in parts])[self._owners]
        self.strata = datasets * (labels.max() + 1) + self.labels
        self._rows = np.concatenate([np.arange(len(cells)) for cells in parts])[kept]

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, draw: int) -> dict[str, np.ndarray]:
        place = draw % len(self)
        stored = self.parts[self._owners[place]].pixels[self._rows[place]]
        arrays = named_arrays(self._fitted(stored))
        if self.augmentation != "none" and "image" in arrays:
            whole = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
            arrays = self.augment(self.seed << 32 | draw, whole)
        return {name: a.copy() for name, a in arrays.items()} | {"label": self.labels[place]}

    def stored(self, draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The pixels and labels of many draws, without augmentation."""
        places = draws % len(self)
        owners, blocks = self._owners[places], []
        for owner in np.unique(owners):
            block = self.parts[owner].pixels.take(self._rows[places[owners == owner]])
            blocks.append(block if self._fits(block[0]) else np.stack([*map(self._fitted, block)]))
        if len(blocks) == 1:
            return blocks[0], self.labels[places]
        return np.concatenate(blocks)[owners.argsort(kind="stable").argsort()], self.labels[places]

    def _fits(self, stored: np.ndarray) -> bool:
        return stored.ndim == 1 or len(stored) == self.side

    def _fitted(self, stored: np.ndarray) -> np.ndarray:
        """Generated cells come at the GAN's size."""
        if self._fits(stored):
            return stored
        masks = [resize_mask(stored[..., 3], self.side)] if stored.shape[2] > 3 else []
        return np.dstack([resize_image(stored[..., :3], self.side), *masks])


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
