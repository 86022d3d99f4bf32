"""Samples decoded and resized once, into arrays on disk."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from cervai.console import progress_bar
from cervai.data.table import SampleTable
from cervai.imaging.geometry import resize_image, resize_mask
from cervai.store import Store, key_of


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
    rows = iter(rows)
    first = next(rows)
    header = np.lib.format.header_data_from_array_1_0(np.ascontiguousarray(first))
    with path.open("wb") as file, progress_bar() as bar:
        np.lib.format.write_array_header_1_0(file, header | {"shape": (count, *first.shape)})
        for row in bar.track(chain([first], rows), total=count, description=task):
            file.write(row.tobytes())


@dataclass(frozen=True)
class ArrayCache:
    """`pixels` is square RGB, with the mask as a fourth channel where there is one."""

    key: str
    pixels: DiskArray
    labels: np.ndarray
    dataset: int = 0

    @classmethod
    def open(cls, folder: Path) -> "ArrayCache":
        return cls(folder.name, DiskArray(folder / "pixels.npy"), np.load(folder / "labels.npy"))

    def __len__(self) -> int:
        return len(self.labels)


def write_cells(folder: Path, pixels: Iterable[np.ndarray], labels: Sequence[int]) -> None:
    write_rows(folder / "pixels.npy", pixels, len(labels), "Preparing images")
    np.save(folder / "labels.npy", np.array(labels, np.int64))


def content_key(table: SampleTable, masks: bool = False) -> str:
    """Changes with any row's pixels, place or label, but not with the files' names."""
    columns = ["digest", "label", *table.identity[1:], *table.rows.filter(["side"])]
    columns += ["mask_digest"] * masks
    parts = [table.rows[columns].to_numpy().tolist(), table.crop, masks and table.legend]
    return key_of(parts + [table.scale] * (table.scale != 1))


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
    def pixels() -> Iterator[np.ndarray]:
        if masks:
            for image, mask in table.images_and_masks():
                yield np.dstack([resize_image(image, side), resize_mask(mask, side)])
        else:
            for image in renderer.render(table) if renderer else table.images():
                yield resize_image(image, side)

    labels = [classes.index(name) for name in table.rows["label"]]
    inputs = [content_key(table, masks), list(classes), side, renderer and renderer.key]
    return ArrayCache.open(
        store.obtain("cells", inputs, lambda work: write_cells(work, pixels(), labels))
    )
