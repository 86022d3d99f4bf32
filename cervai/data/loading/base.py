"""The LightningDataModule under all others: it serves cached arrays by role."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

import torch
from lightning import LightningDataModule, Trainer
from lightning.pytorch.trainer.states import TrainerStatus

from cervai.data.loading.augmentation import Augmentation, Transform
from cervai.data.loading.cache import FILES, ArrayCache, write_rows
from cervai.data.loading.datasets import CellDataset, CellLoader, EpochSampler, Sampler
from cervai.errors import InputError, require_one_of
from cervai.store import Store

FEATURE_BATCH = 32
Encoder = Callable[[torch.Tensor], torch.Tensor]


class BaseDataModule(LightningDataModule):
    """Serves cached cells by role. The pipeline's stages fill `cells` without the test rows."""

    def __init__(
        self,
        cells: dict[str, Sequence[ArrayCache]],
        store: Store,
        size: int,
        batch_size: int,
        augmentation: Augmentation,
        seed: int,
        only: int | None = None,
        *,
        balanced: bool = False,
        transform: Transform | None = None,
    ) -> None:
        super().__init__()
        require_one_of("augmentation", augmentation, get_args(Augmentation))
        self.cells, self.store, self.size, self.batch_size = cells, store, size, batch_size
        self.augmentation, self.seed, self.only = augmentation, seed, only
        self.balanced, self.transform = balanced, transform
        self._features: dict[str, Sequence[ArrayCache]] = {}
        self._passes = 0

    def parts(self, role: str) -> Sequence[ArrayCache]:
        return self.cells[role]

    def embed(self, encode: Encoder, key: str) -> None:
        """For one fit, serve a frozen network's features, computing each only once."""
        if self.transform is None:  # Otherwise no image is seen twice.
            for role in self.cells.keys() & {"train", "val"}:
                self._features[role] = [self._embedded(p, encode, key) for p in self.cells[role]]

    def _embedded(self, part: ArrayCache, encode: Encoder, key: str) -> ArrayCache:
        def build(work: Path) -> None:
            batches = CellLoader(CellDataset([part], self.size), FEATURE_BATCH)
            rows = (row for batch in batches for row in encode(batch["image"]).numpy())
            write_rows(work / FILES["features"], rows, len(part), "Computing features")

        folder = self.store.obtain("features", [part.key, self.size, key], build)
        return replace(part, key=folder.name, arrays=ArrayCache.open(folder).arrays)

    def teardown(self, stage: str) -> None:
        self._features = {}

    def on_exception(self, exception: BaseException) -> None:
        self._features = {}

    @property
    def _running(self) -> Trainer | None:
        """Lightning leaves a Trainer attached after it has finished."""
        running = self.trainer and self.trainer.state.status == TrainerStatus.RUNNING
        return self.trainer if running else None

    def _dataset(self, role: str, **options: Any) -> CellDataset:
        device = str(self._running.strategy.root_device) if self._running else "cpu"
        options["device"] = device if device.startswith("cuda") else "cpu"
        return CellDataset(self._features.get(role) or self.parts(role), self.size, **options)

    def training_set(self) -> CellDataset:
        options = ("augmentation", "seed", "only", "transform")
        return self._dataset("train", **{name: getattr(self, name) for name in options})

    def _next_epoch(self) -> int:
        if self._running:
            return self._running.current_epoch
        self._passes += 1
        return self._passes - 1

    def train_dataloader(self) -> CellLoader:
        dataset = self.training_set()
        place = self._place(min(self.batch_size, len(dataset)), 2, "A training batch")
        draws = EpochSampler(dataset, self.batch_size, self._next_epoch, self.balanced, *place)
        return CellLoader(dataset, batch_size=draws.share, sampler=draws)

    def val_dataloader(self) -> CellLoader:
        return self._scoring_loader("val")

    def test_dataloader(self) -> CellLoader:
        return self._scoring_loader("test")

    def predict_dataloader(self) -> CellLoader:
        """The test rows, in their order."""
        return self._scoring_loader("test")

    def _scoring_loader(self, role: str) -> CellLoader:
        dataset = self._dataset(role)
        draws = Sampler(len(dataset), *self._place(len(dataset), 1, f"The {role} set"))
        return CellLoader(dataset, batch_size=self.batch_size, sampler=draws)

    def _place(self, samples: int, fewest: int, what: str) -> tuple[int, int]:
        if self._running is None or self._running.world_size == 1:
            return 0, 1
        require_enough(samples, fewest, self._running.world_size, what)
        return self._running.global_rank, self._running.world_size


def require_enough(samples: int, fewest: int, devices: int, what: str) -> None:
    if samples < fewest * devices:
        raise InputError(
            f"{what} has {samples} samples, and each of the {devices} devices needs {fewest}. "
            "Use fewer devices, or a larger batch_size or dataset."
        )
