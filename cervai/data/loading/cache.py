"""Samples decoded and resized once, into arrays on disk."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from cervai.console import progress_bar
from cervai.data.table import SampleTable
from cervai.imaging.geometry import resize_image, resize_mask
from cervai.store import Store, key_of

Sample = dict[str, np.ndarray]
FILES = {"image": "pixels.npy", "mask": "masks.npy", "features": "features.npy"}
LABELS = "labels.npy"


class DiskArray:
    """A `.npy` file, mapped only while it is read, so that memory does not grow with its size."""

    def __init__(self, path: Path) -> None:
        mapped = np.load(path, mmap_mode="r")
        self.path, self.shape, self.dtype = path.absolute(), mapped.shape, mapped.dtype
        self._start = mapped.offset

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: int) -> np.ndarray:
        return self.take(np.array([index]))[0]

    def take(self, rows: np.ndarray) -> np.ndarray:
        with self.path.open("rb") as file:
            return np.asarray(np.memmap(file, self.dtype, "r", self._start, self.shape)[rows])

    def spread(self, count: int) -> np.ndarray:
        """Up to `count` rows, evenly spread."""
        return self.take(np.linspace(0, len(self) - 1, min(count, len(self))).astype(int))


def write_rows(path: Path, rows: Iterable[np.ndarray], count: int, task: str) -> None:
    _write_together(({path: row} for row in rows), count, task)


def _write_together(rows: Iterable[dict[Path, np.ndarray]], count: int, task: str) -> None:
    files = {}
    with ExitStack() as stack, progress_bar() as bar:
        for arrays in bar.track(rows, total=count, description=task):
            for path, row in arrays.items():
                if path not in files:
                    files[path] = stack.enter_context(path.open("wb"))
                    header = np.lib.format.header_data_from_array_1_0(np.ascontiguousarray(row))
                    header["shape"] = (count, *row.shape)
                    np.lib.format.write_array_header_1_0(files[path], header)
                files[path].write(row.tobytes())


@dataclass(frozen=True)
class ArrayCache:
    """A square `image` for each sample and perhaps its `mask`, or else its `features`."""

    key: str
    arrays: dict[str, DiskArray]
    labels: np.ndarray | None = None
    dataset: int = 0

    @classmethod
    def open(cls, folder: Path) -> "ArrayCache":
        paths = {name: folder / file for name, file in FILES.items()}
        arrays = {name: DiskArray(path) for name, path in paths.items() if path.exists()}
        labels = np.load(folder / LABELS) if (folder / LABELS).exists() else None
        return cls(folder.name, arrays, labels)

    def __len__(self) -> int:
        return len(next(iter(self.arrays.values())))


def write_samples(
    folder: Path, samples: Iterable[Sample], count: int, labels: Sequence[int] | None = None
) -> None:
    rows = ({folder / FILES[name]: array for name, array in each.items()} for each in samples)
    _write_together(rows, count, "Preparing images")
    if labels is not None:
        np.save(folder / LABELS, np.array(labels, np.int64))


def resized(sample: Sample, side: int) -> Sample:
    resize = {"image": resize_image, "mask": resize_mask}
    return {name: resize[name](array, side) for name, array in sample.items()}


def content_key(table: SampleTable, masks: bool = False) -> str:
    """Changes with any row's pixels, place or label, but not with the files' names."""
    columns = ["digest", "label", *table.identity[1:], *table.rows.filter(["side"])]
    columns += ["mask_digest"] * masks
    parts = [table.rows[columns].to_numpy().tolist(), table.crop, masks and table.legend]
    return key_of(parts + [table.scale] * (table.scale != 1) + ["levelled"] * table.levelled)


@dataclass(frozen=True)
class Renderer:
    """Yields a network's input for each row of a table. `key` identifies all that it depends on."""

    key: Any
    render: Callable[[SampleTable], Iterable[np.ndarray]]


def cache_cells(
    store: Store,
    table: SampleTable,
    classes: Sequence[str],
    side: int,
    masks: bool = False,
    renderer: Renderer | None = None,
) -> ArrayCache:
    def build(work: Path) -> None:
        if masks:
            samples = ({"image": image, "mask": mask} for image, mask in table.images_and_masks())
        else:
            images = renderer.render(table) if renderer else table.images()
            samples = ({"image": image} for image in images)
        labels = [classes.index(name) for name in table.rows["label"]]
        write_samples(work, (resized(each, side) for each in samples), len(labels), labels)

    inputs = [content_key(table, masks), list(classes), side, renderer and renderer.key, masks]
    return ArrayCache.open(store.obtain("cells", inputs, build))
