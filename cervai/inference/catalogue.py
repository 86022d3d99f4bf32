"""The results of `screen` or `predict` in one form, for a person to review."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import safetensors

from cervai.errors import InputError
from cervai.files import read_json, write_text
from cervai.inference.cell_table import CellTable
from cervai.inference.screened import Screened

FORMAT = 1
SCREEN, PREDICT = "screen", "predict"
# What the one table of `predict` says of each row's file, in place of a record for each image.
PICTURE_COLUMNS = ["bytes", "changed", "content", "width", "height", "scale", "mask"]


@dataclass(frozen=True)
class Scheme:
    """What a person can answer: the `classes` of cells, and the `grades` of slides.

    With `whole`, each cell is an image of its own. `crop` is in the model's pixels.
    """

    command: str
    classes: list[str]
    abnormal: list[str]
    grades: list[str]
    colours: dict[str, Any]
    crop: int | None
    whole: bool = False
    warnings: list[str] = field(default_factory=list)
    abnormal_grades: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Entry:
    """A line of the worklist. Its `version` changes with what there is to see."""

    name: str
    version: str
    images: list[str]
    row: dict[str, Any]


@dataclass(frozen=True)
class Picture:
    """An image as the model saw it, with its number of `cells`. A `mask` is in the results."""

    name: str
    slide: str
    cells: int
    path: Path
    scene: int
    stamp: list[int]
    content: str
    size: list[int]
    scale: float
    microns: float | None
    is_slide: bool = False
    mask: str = ""


@dataclass(frozen=True)
class Found:
    """An entry's pictures by name, and all their cells, whose rows have `image` and `slide`."""

    entry: Entry
    pictures: dict[str, Picture]
    cells: CellTable


def catalogue_path(results: Screened) -> Path:
    return results.store / "catalogue.json"


def predicted_path(results: Screened) -> Path:
    return results.store / "predicted.safetensors"


@dataclass(frozen=True)
class Catalogue:
    """`entries` are ranked. `errors` pair a file with why it has no result."""

    results: Screened
    scheme: Scheme
    entries: list[Entry]
    errors: list[Any] = field(default_factory=list)
    waiting: list[str] = field(default_factory=list)

    def save(self) -> None:
        values = {
            "format": FORMAT,
            "scheme": asdict(self.scheme),
            "entries": list(map(vars, self.entries)),
            "errors": self.errors,
            "waiting": self.waiting,
        }
        write_text(catalogue_path(self.results), json.dumps(values, allow_nan=False) + "\n")

    @classmethod
    def open(cls, out: Path) -> Self:
        results = Screened(out)
        if not catalogue_path(results).exists():
            if results.origin_path.exists():
                raise InputError(f"{out} has no worklist yet. Let `cervai screen` finish a slide.")
            raise InputError(
                f"{out} holds nothing to review. Give the --out of `cervai screen`, or of `cervai "
                f"predict` with a classifier, with its hidden folder {results.store.name}. "
                "Results from before cervai 0.4 must be made again."
            )
        values = read_json(catalogue_path(results))
        if values["format"] > FORMAT:
            raise InputError(f"A later cervai wrote {out}. Upgrade cervai.")
        entries = [Entry(**each) for each in values["entries"]]
        return cls(
            results, Scheme(**values["scheme"]), entries, values["errors"], values["waiting"]
        )

    @cached_property
    def entry_of(self) -> dict[str, Entry]:
        """By the name of any of its images."""
        return {image: entry for entry in self.entries for image in entry.images}

    def pictures(self, names: Iterable[str]) -> dict[str, Picture]:
        """Of those that are on the worklist."""
        names = [name for name in names if name in self.entry_of]
        if self.scheme.command == PREDICT:
            return self._predicted_pictures(names)
        return {
            each.name: Picture(
                each.name,
                self.entry_of[each.name].name,
                each.summary["cells"] or 0,
                self.results.source(each),
                each.scene,
                each.stamp,
                each.content,
                each.size,
                each.scale,
                each.microns,
                each.is_slide,
            )
            for each in map(self.results.image, names)
            if each
        }

    def found(self, entries: Iterable[Entry], embeddings: bool = False) -> Iterator[Found]:
        """One at a time, since a slide's embeddings can fill a hundred megabytes."""
        predicted = None
        if self.scheme.command == PREDICT:
            path = predicted_path(self.results)
            predicted = CellTable.load(path) if embeddings else self._predicted
        for entry in entries:
            if predicted is None:
                pictures = self.pictures(entry.images)
                yield Found(entry, pictures, self._screened(entry, pictures, embeddings))
            else:
                cells = predicted.take(np.concatenate([self._places[n] for n in entry.images]))
                rows = cells.rows.drop(columns=PICTURE_COLUMNS)
                yield Found(entry, self.pictures(entry.images), CellTable(rows, cells.embeddings))

    def places(self, image: str) -> pd.DataFrame:
        """Of its cells, without the rest, which for a whole slide is hundreds of megabytes."""
        if self.scheme.command == PREDICT:
            return self._predicted.rows.iloc[self._places[image]][["image", "x", "y"]]
        with safetensors.safe_open(self.results.table_path(image, "cells"), "numpy") as file:
            places = {axis: file.get_tensor(f"{axis} values") for axis in "xy"}
        return pd.DataFrame({"image": image} | places)

    def _screened(self, entry: Entry, names: Iterable[str], embeddings: bool) -> CellTable:
        parts = []
        for name in names:
            if (cells := self.results.cells(name, embeddings)) is not None:
                rows = cells.rows.assign(image=name, slide=entry.name)
                parts.append(CellTable(rows, cells.embeddings))
        if not parts:
            return CellTable(pd.DataFrame(columns=["image", "slide", "x", "y"]), np.empty((0, 0)))
        return parts[0] if len(parts) == 1 else CellTable.joined(parts)

    @cached_property
    def _predicted(self) -> CellTable:
        return CellTable.load(predicted_path(self.results), embeddings=False)

    @cached_property
    def _places(self) -> dict[Any, Any]:
        return self._predicted.rows.groupby("image").indices

    def _predicted_pictures(self, names: list[str]) -> dict[str, Picture]:
        origin = self.results.origin
        firsts = self._predicted.rows.iloc[[self._places[name][0] for name in names]]
        return {
            row["image"]: Picture(
                row["image"],
                row["slide"],
                len(self._places[row["image"]]),
                Path(origin.images) / row["image"],
                scene=0,
                stamp=[row["bytes"], row["changed"]],
                content=row["content"],
                size=[row["width"], row["height"]],
                scale=row["scale"],
                microns=origin.microns,
                mask=row["mask"] if self.scheme.whole else "",
            )
            for row in firsts[["image", "slide", *PICTURE_COLUMNS]].to_dict("records")
        }
