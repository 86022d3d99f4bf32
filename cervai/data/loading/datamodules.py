"""The LightningDataModules of datasets: reading, splitting and caching."""

import inspect
from collections.abc import Sequence
from copy import copy
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import ValidationError

from cervai.console import say
from cervai.data.audit import audit, findings
from cervai.data.demo import write_demo
from cervai.data.loading.augmentation import Augmentation, Transform
from cervai.data.loading.base import BaseDataModule
from cervai.data.loading.cache import ArrayCache, cache_cells
from cervai.data.loading.tiles import cache_tiles
from cervai.data.options import DataOptions
from cervai.data.readers import cric, herlev, mendeley, mobileodt, read_table, sipakmed
from cervai.data.readers.common import Reader
from cervai.data.sparse_marks import learns_from_sparse_marks
from cervai.data.splits import Split, make_split, read_split
from cervai.data.survey import Survey, survey
from cervai.data.table import SampleTable
from cervai.errors import InputError, listing
from cervai.files import require_outside
from cervai.store import Store, key_of


def announce(report: dict[str, Any]) -> dict[str, Any]:
    say("\n  ".join([report["dataset"], *findings(report)]))
    return report


class AnyDataModule(BaseDataModule):
    """A dataset in any layout that cervai recognises.

    Args:
        path: The dataset's folder or manifest.
        size: The side, in pixels, that images are resized to.
        batch_size: Samples in a batch, over all devices together.
        augmentation: For training images: `none`, `turns`, `colour`, `full` or `stain`.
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
        return found, announce(audit(found))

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
        """The names of the classes. A batch's `label` is an index into them."""
        return self.split.table.classes

    @property
    def abnormal(self) -> list[str]:
        """The classes that count as abnormal. It is empty where that is unknown."""
        return list(self.split.table.abnormal or ())

    @property
    def regions(self) -> int:
        """What the masks mark: 0 for no masks, 1 for the cell, 2 for cell and nucleus."""
        return len(self.split.table.legend or ())

    def _digests(self, role: str) -> set[str]:
        return set(self.split.part(self.split.folds[0], role).rows["digest"])

    def state_dict(self) -> dict[str, Any]:
        digests = {role: sorted(self._digests(role)) for role in ("train", "val")}
        return digests | {name: getattr(self, name) for name in self.scale_names}

    @property
    def identity(self) -> str:
        """Of what a task learns from it: the rows, their classes, and the size it sees them at."""
        return key_of([self.state_dict(), self.classes])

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
        path: The dataset's folder or manifest.
        size: The side of a tile, in pixels.
        zoom: The factor by which fields are resized before tiles are cut.
        **more: The other arguments of `AnyDataModule`.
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
        return learns_from_sparse_marks(train, val, self.zoom)

    def _cached(self, rows: SampleTable) -> ArrayCache:
        if not rows.marked:
            raise InputError(
                "The finder needs fields whose cells are marked as points, to train, "
                f"validate and test on. {rows.root} has too few. Mark or confirm more fields."
            )
        return cache_tiles(self.store, rows.fully_marked(), self.zoom, self.size, self.sparse)


class HerlevDataModule(AnyDataModule):
    """Herlev's single cells, with masks."""

    reader = herlev.read


class SIPaKMeDDataModule(AnyDataModule):
    """SIPaKMeD's single cells, with masks made from their contours."""

    reader = sipakmed.read


class CRICDataModule(AnyDataModule):
    """CRIC's cells, cut from its fields around the marked nuclei."""

    reader = cric.read


class MendeleyLBCDataModule(AnyDataModule):
    """Mendeley LBC's whole fields, grouped by slide."""

    reader = mendeley.read


class MobileODTDataModule(AnyDataModule):
    """MobileODT's photographs of the cervix, labelled by anatomical type."""

    reader = mobileodt.read


class DemoDataModule(AnyDataModule):
    """Synthetic cells, drawn into the cache."""

    def locate(self) -> Path:
        if self.path is not None:
            raise InputError(
                "DemoDataModule takes no path. For your data, add --data AnyDataModule."
            )
        return self.store.obtain("demo", None, write_demo)
