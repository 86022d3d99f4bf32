"""Feeding a GPU: many batches are read, moved and augmented at once, and then served as slices."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from cervai.data.loading.batch_transforms import augment_batch
from cervai.data.loading.datasets import CellDataset, Sampler, named_arrays

CHUNK_BYTES = 16 * 2**20


@dataclass
class DeviceBatches:
    dataset: CellDataset
    batch_size: int
    draws: Sampler
    device: torch.device

    def __len__(self) -> int:
        return -(-len(self.draws) // self.batch_size)

    def __iter__(self) -> Iterator[dict[str, Tensor]]:
        draws = np.fromiter(self.draws, np.int64)
        batch_bytes = self.dataset.stored(draws[:1])[0].nbytes * self.batch_size
        step = self.batch_size * max(1, CHUNK_BYTES // batch_bytes)
        with ThreadPoolExecutor(1) as reader:
            coming = reader.submit(self.dataset.stored, draws[:step])
            for start in range(0, len(draws), step):
                pixels, labels = map(self._moved, coming.result())
                if len(following := draws[start + step : start + 2 * step]):
                    coming = reader.submit(self.dataset.stored, following)
                if pixels.ndim == 4:
                    seed = np.random.SeedSequence([self.dataset.seed, int(draws[start])])
                    kind = self.dataset.augmentation
                    pixels = augment_batch(pixels, kind, int(seed.generate_state(1)[0]))
                parts = zip(*(t.split(self.batch_size) for t in (pixels, labels)), strict=True)
                for values, label in parts:
                    yield named_arrays(values, batched=True) | {"label": label}

    def _moved(self, array: np.ndarray) -> Tensor:
        tensor = torch.from_numpy(array)
        # From pageable memory, the copy would wait for all the steps that are queued.
        staged = tensor.pin_memory() if self.device.type == "cuda" else tensor
        return staged.to(self.device, non_blocking=True)
