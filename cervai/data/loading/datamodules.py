"""The LightningDataModules. One base serves every task; each dataset adds its reader."""

import inspect
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self, get_args

import pandas as pd
import torch
from lightning import LightningDataModule, Trainer
from lightning.pytorch.trainer.states import TrainerStatus
from pydantic import ValidationError

from cervai.console import say
from cervai.data.audit import audit, findings
from cervai.data.demo import write_demo
from cervai.data.loading.augmentation import Augmentation, Transform
from cervai.data.loading.cache import FILES, ArrayCache, cache_cells, write_rows
from cervai.data.loading.datasets import CellDataset, CellLoader, EpochSampler, Sampler
from cervai.data.loading.tiles import cache_tiles
from cervai.data.options import DataOptions
from cervai.data.readers import cric, herlev, mendeley, mobileodt, read_table, sipakmed
from cervai.data.readers.common import Reader
from cervai.data.sparse_marks import has_sparse_marks
from cervai.data.splits import Split, make_split, read_split
from cervai.data.survey import Survey, survey
from cervai.data.table import SampleTable
from cervai.errors import InputError, listing, require_one_of
from cervai.files import require_outside
from cervai.store import Store, key_of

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
        balanced: Whether each class is drawn equally often.
        transform: An albumentations transform, which runs before the augmentation.
    """

    reader: ClassVar[Reader | None] = None
    scale_names: ClassVar[tuple[str, ...]] = ("size",)  # A checkpoint must agree on them.

    def __init__(
        self,
        path: Path | str | None = None,
        size: int = 96,
        batch_size: int = 16,
        augmentation: Augmentation = "full",
        masks: bool = False,
        split: Path | None = None,
        seed: int = 0,
        cache: Path = Path("runs/stages"),
        options: dict[str, Any] | DataOptions | None = None,
        balanced: bool = False,
        transform: Transform | None = None,
    ) -> None:
        super().__init__({}, Store(Path(cache)), size, batch_size, augmentation, seed)
        self.balanced, self.transform = balanced, transform
        self.path, self.masks, self.split_file = path, masks, split
        try:
            self.options = DataOptions.model_validate(options or {})
        except ValidationError as error:
            faults = (f"{fault['loc'][0]}: {fault['msg']}" for fault in error.errors())
            raise InputError(f"These options need mending:{listing(faults)}") from error

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.path and str(self.path)!r}, size={self.size})"

    def locate(self) -> Path:
        if self.path is None:
            raise InputError("No dataset was given. Add --data.path FOLDER.")
        return Path(self.path)

    def loading_choices(self) -> list[str]:
        """Those of its arguments for batches that are not at their default."""
        defaults = inspect.signature(AnyDataModule).parameters
        names = ("size", "batch_size", "augmentation", "balanced", "transform")
        return [name for name in names if getattr(self, name) != defaults[name].default]

    def with_options(self, options: DataOptions) -> Self:
        other = copy(self)
        other.options = options
        return other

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
    def abnormal(self) -> list[str]:
        return list(self.split.table.abnormal or ())

    @property
    def regions(self) -> int:
        return len(self.split.table.legend or ())

    def _digests(self, role: str) -> set[str]:
        return set(self.split.part(self.split.folds[0], role).rows["digest"])

    def state_dict(self) -> dict[str, Any]:
        digests = {role: sorted(self._digests(role)) for role in ("train", "val")}
        return digests | {name: getattr(self, name) for name in self.scale_names}

    @property
    def identity(self) -> str:
        """Of what a task learns from it: the rows, their classes, and the size it sees them at."""
        return key_of([self.state_dict(), self.classes, self.size, getattr(self, "zoom", 1)])

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for name in self.scale_names:
            if state_dict.get(name, given := getattr(self, name)) != given:
                raise InputError(
                    f"The checkpoint was made with {name} {state_dict[name]}, but the data has "
                    f"{given}. Use the config.yaml that was saved with it."
                )
        trained, validated = set(state_dict["train"]), set(state_dict["val"])
        if self._digests("test") & (trained | validated) or self._digests("val") & trained:
            raise InputError(
                "The checkpoint learned from images that this split holds out. "
                "Use the config.yaml that was saved with it, which has its seed and split."
            )

    def setup(self, stage: str) -> None:
        for role in {"fit": ("train", "val"), "validate": ("val",)}.get(stage, ("test",)):
            self.parts(role)

    def parts(self, role: str) -> Sequence[ArrayCache]:
        if role not in self.cells:
            self.cells[role] = [self._cached(self.split.part(self.split.folds[0], role))]
        return self.cells[role]

    def _cached(self, rows: SampleTable) -> ArrayCache:
        return cache_cells(self.store, rows, self.classes, self.size, self.masks)


class TileDataModule(AnyDataModule):
    """For the finder: tiles of fields, whose mask is a bump of 0 to 255 on each marked cell.

    Args:
        size: The side of a tile.
        zoom: The size at which fields are seen.
    """

    scale_names = ("size", "zoom")

    def __init__(
        self, path: Path | str | None = None, size: int = 160, zoom: float = 0.5, **more: Any
    ) -> None:
        super().__init__(path, size, **more)
        self.zoom = zoom

    @cached_property
    def sparse(self) -> bool:
        """Whether the training and validation fields leave most nuclei unmarked."""
        train, val = (self.split.part(self.split.folds[0], role) for role in ("train", "val"))
        both = train.with_rows(pd.concat([train.rows, val.rows]))
        return has_sparse_marks(both, self.zoom, "training and validation fields")

    def _cached(self, rows: SampleTable) -> ArrayCache:
        if not rows.marked:
            raise InputError(
                "The finder needs fields whose cells are marked as points, to train, "
                f"validate and test on. {rows.root} has too few. Mark or confirm more fields."
            )
        return cache_tiles(self.store, rows.fully_marked(), self.zoom, self.size, self.sparse)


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
