"""The LightningDataModules. One base serves every task; each dataset adds its reader."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from lightning import LightningDataModule
from torch.utils.data import DataLoader

from cervai.console import say
from cervai.data.audit import audit, findings
from cervai.data.demo import write_demo
from cervai.data.loading.cache import ArrayCache, DiskArray, cache_cells, write_rows
from cervai.data.loading.datasets import CellDataset, EpochSampler, Sampler
from cervai.data.loading.device_loading import DeviceBatches
from cervai.data.loading.transforms import Augmentation
from cervai.data.options import DataOptions
from cervai.data.readers import cric, herlev, mendeley, mobileodt, read_table, sipakmed
from cervai.data.readers.common import Reader
from cervai.data.splits import Split, make_split, read_split
from cervai.data.survey import Survey, survey
from cervai.data.table import SampleTable
from cervai.errors import InputError
from cervai.files import require_outside
from cervai.store import Store

FEATURE_BATCH = 32
Loader = DataLoader[dict[str, np.ndarray]] | DeviceBatches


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
    ) -> None:
        super().__init__()
        self.cells, self.store, self.size, self.batch_size = cells, store, size, batch_size
        self.augmentation, self.seed, self.only = augmentation, seed, only
        self.balanced = False

    def embed(self, encode: Callable[[torch.Tensor], torch.Tensor], key: str) -> None:
        """Serve a frozen network's features instead of images, computing each only once."""
        self.cells = {
            role: [self._embedded(cells, encode, key) for cells in parts]
            for role, parts in self.cells.items()
        }

    def _embedded(
        self, cells: ArrayCache, encode: Callable[[torch.Tensor], torch.Tensor], key: str
    ) -> ArrayCache:
        if len(cells.pixels.shape) == 2:
            return cells

        def build(work: Path) -> None:
            batches = DataLoader(CellDataset([cells], self.size), FEATURE_BATCH)
            rows = (row for batch in batches for row in encode(batch["image"]).numpy())
            write_rows(work / "features.npy", rows, len(cells), "Computing features")

        folder = self.store.obtain("features", [cells.key, self.size, key], build)
        return replace(cells, key=folder.name, pixels=DiskArray(folder / "features.npy"))

    def training_set(self) -> CellDataset:
        return CellDataset(self.cells["train"], self.size, self.augmentation, self.seed, self.only)

    def train_dataloader(self) -> Loader:
        dataset = self.training_set()
        draws = EpochSampler(
            dataset,
            self.batch_size,
            lambda: self.trainer.current_epoch if self.trainer else 0,
            self.balanced,
            *self._place(min(self.batch_size, len(dataset)), 2, "A training batch"),
        )
        return self._loader(dataset, draws.share, draws)

    def val_dataloader(self) -> Loader:
        return self._scoring_loader("val")

    def test_dataloader(self) -> Loader:
        return self._scoring_loader("test")

    def _scoring_loader(self, role: str) -> Loader:
        dataset = CellDataset(self.cells[role], self.size)
        draws = Sampler(len(dataset), *self._place(len(dataset), 1, f"The {role} set"))
        return self._loader(dataset, self.batch_size, draws)

    def _place(self, samples: int, fewest: int, what: str) -> tuple[int, int]:
        if self.trainer is None or self.trainer.world_size == 1:
            return 0, 1
        require_enough(samples, fewest, self.trainer.world_size, what)
        return self.trainer.global_rank, self.trainer.world_size

    def _loader(self, dataset: CellDataset, batch_size: int, draws: Sampler) -> Loader:
        device = self.trainer.strategy.root_device if self.trainer else torch.device("cpu")
        if device.type == "cuda" or dataset.augmentation == "stain":
            return DeviceBatches(dataset, batch_size, draws, device)
        # No workers: the network needs every core, and loading is a small part of a step.
        # The generator is its own, so that loading never shifts dropout or noise.
        return DataLoader(dataset, batch_size, sampler=draws, generator=torch.Generator())


def require_enough(samples: int, fewest: int, devices: int, what: str) -> None:
    if samples < fewest * devices:
        raise InputError(
            f"{what} has {samples} samples, and each of the {devices} devices needs {fewest}. "
            "Use fewer devices, or a larger batch_size or dataset."
        )


class AnyDataModule(BaseDataModule):
    """A dataset in any layout that cervai recognises.

    Args:
        path: The dataset's folder or manifest.
        size: The side, in pixels, that images are resized to.
        batch_size: Samples in a batch, over all devices together.
        augmentation: What is done to training images.
        masks: Whether batches carry masks.
        split: A split.csv with one fold. Without it, the split is made by group from `seed`.
        seed: Decides the split, the order of samples and the augmentation.
        cache: Where resized images are kept.
        options: The pipeline's `data.*` settings, such as `labels`.
    """

    reader: ClassVar[Reader | None] = None

    def __init__(
        self,
        path: Path | None = None,
        size: int = 96,
        batch_size: int = 16,
        augmentation: Augmentation = "full",
        masks: bool = False,
        split: Path | None = None,
        seed: int = 0,
        cache: Path = Path("runs/stages"),
        options: dict[str, Any] | None = None,
    ) -> None:
        super().__init__({}, Store(Path(cache)), size, batch_size, augmentation, seed)
        self.path, self.masks, self.split_file = path, masks, split
        self.options = DataOptions.model_validate(options or {})

    def locate(self) -> Path:
        if self.path is None:
            raise InputError("No dataset was given. Add --data.path FOLDER.")
        return Path(self.path)

    def read(self) -> SampleTable:
        """The samples, before any image is opened. Override it for a layout of your own."""
        return read_table(self.locate(), self.options, type(self).reader)

    def examine(
        self, table: SampleTable, masks: bool, lesions: bool = False
    ) -> tuple[Survey, dict[str, Any]]:
        """Open every file once, and say what a user should know. Gives the audit's report too."""
        found = survey(table, masks, lesions, self.options.microns)
        found.require_usable(masks)
        report = audit(found)
        say("\n  ".join([found.table.describe(), *findings(report)]))
        return found, report

    @cached_property
    def survey(self) -> Survey:
        require_outside(self.store.root, self.locate())
        table = self.read()
        if self.masks and not table.has_masks:
            raise InputError(f"{table.root} has no masks. Add them, or set --data.masks false.")
        return self.examine(table, self.masks)[0]

    @cached_property
    def split(self) -> Split:
        found = self.survey
        if self.split_file is None:
            return make_split(found.table, seed=self.seed)
        split = read_split(found.table, Path(self.split_file), self.seed)
        if len(split.folds) > 1:
            raise InputError(f"{self.split_file} has several folds. Keep the rows of one.")
        return split

    @property
    def classes(self) -> list[str]:
        return self.split.table.classes

    @property
    def regions(self) -> int:
        return len(self.split.table.legend or ())

    def _digests(self, role: str) -> set[str]:
        return set(self.split.part(self.split.folds[0], role).rows["digest"])

    def state_dict(self) -> dict[str, Any]:
        return {role: sorted(self._digests(role)) for role in ("train", "val")}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        trained, validated = set(state_dict["train"]), set(state_dict["val"])
        if self._digests("test") & (trained | validated) or self._digests("val") & trained:
            raise InputError(
                "The checkpoint learned from images that this split holds out. "
                "Use the config.yaml that was saved with it, which has its seed and split."
            )

    def setup(self, stage: str) -> None:
        for role in {"fit": ("train", "val"), "validate": ("val",)}.get(stage, ("test",)):
            part = self.split.part(self.split.folds[0], role)
            self.cells[role] = [cache_cells(self.store, part, self.classes, self.size, self.masks)]


class HerlevDataModule(AnyDataModule):
    reader = herlev.read


class SIPaKMeDDataModule(AnyDataModule):
    reader = sipakmed.read


class CRICDataModule(AnyDataModule):
    reader = cric.read


class MendeleyLBCDataModule(AnyDataModule):
    reader = mendeley.read


class MobileODTDataModule(AnyDataModule):
    reader = mobileodt.read


class DemoDataModule(AnyDataModule):
    """Synthetic cells, drawn into the cache."""

    def locate(self) -> Path:
        if self.path is not None:
            raise InputError(
                "DemoDataModule takes no path. For your data, add --data AnyDataModule."
            )
        return self.store.obtain("demo", None, write_demo)
