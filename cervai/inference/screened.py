"""What `screen` keeps in its folder, and the reader for it. docs/worklist.md gives the layout."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from cervai.errors import InputError
from cervai.files import read_json, write_text
from cervai.inference.cell_table import CellTable
from cervai.store import key_of

FORMAT = 1
STORE = ".screening"  # Hidden, so that the folder can serve as marks to train on.


@dataclass(frozen=True)
class Origin:
    """The `images`' folder and the `model`'s, as absolute paths, and what else shapes results.

    `model_key` changes with any weight or threshold, and `identity` only with training.
    """

    images: str
    model: str
    model_key: str
    identity: str
    microns: float | None
    model_microns: float | None
    outline_all: bool = False
    format: int = FORMAT


@dataclass(frozen=True)
class ImageRecord:
    """One scene of the `file`, whose `stamp` is its bytes and its time of change in nanoseconds.

    `content` is a checksum of it.
    `scale` brought it to the model's pixels. `blur` has a value for each window that was judged.
    `summary` is its part of `images.csv`, and `geojson_sha256` is of the file as it was written.
    `stain` is the share of it that is not empty glass, and None if it is black.
    """

    name: str
    file: str
    scene: int
    stamp: list[int]
    content: str
    is_slide: bool
    size: list[int]
    scale: float
    microns: float | None
    notes: list[str]
    blur: list[float]
    summary: dict[str, Any]
    geojson: str | None
    geojson_sha256: str | None
    identity: str
    cervai: str
    date: str
    stain: float | None = 0


@dataclass(frozen=True)
class SlideRecord:
    """A slide as it was graded. `key` stands for its files and all that its grade depends on.

    `files` has each one's stamp, and `whole` names those that are slide files. `row` is for
    `slides.csv`, and `images` for `images.csv`. `unusual` counts cells that may show a shift.
    A slide of which nothing could be screened has only `errors`. `content` stands for the pixels.
    """

    name: str
    key: str
    files: dict[str, list[int]]
    whole: list[str]
    errors: list[list[str]]
    date: str
    images: list[dict[str, Any]] = field(default_factory=list)
    row: dict[str, Any] = field(default_factory=dict)
    urgency: int = 0
    unusual: int = 0
    content: str = ""


def now() -> str:
    return datetime.now().astimezone().isoformat(timespec="seconds")


def write_record(path: Path, record: Origin | ImageRecord | SlideRecord) -> None:
    write_text(path, json.dumps(vars(record), allow_nan=False) + "\n")


@dataclass(frozen=True)
class Screened:
    """The `out` folder of `screen`. Reading is safe while other processes add to it."""

    out: Path

    @property
    def store(self) -> Path:
        return self.out / STORE

    @property
    def origin_path(self) -> Path:
        return self.store / "screening.json"

    @property
    def log_path(self) -> Path:
        return self.store / "decisions.jsonl"

    def image_path(self, name: str) -> Path:
        return self.store / "images" / f"{key_of(name)}.json"

    def table_path(self, name: str, kind: str) -> Path:
        return self.image_path(name).with_suffix(f".{kind}.safetensors")

    def slide_path(self, name: str, suffix: str = "json") -> Path:
        return self.store / "slides" / f"{key_of(name)}.{suffix}"

    def work_path(self, name: str) -> Path:
        """A folder that is there from the start of the work on an image until it succeeds."""
        return self.store / "work" / key_of(name)

    @cached_property
    def origin(self) -> Origin:
        if not self.origin_path.exists():
            raise InputError(f"{self.out} holds no results of `cervai screen`. Check the path.")
        values = read_json(self.origin_path)
        if values["format"] > FORMAT:
            raise InputError(f"A later cervai wrote {self.out}. Upgrade cervai.")
        return Origin(**values)

    def slides(self) -> Iterator[SlideRecord]:
        """In no order. One that was regrouped since is among them; `slides.csv` has the rest."""
        folder = self.store / "slides"
        for name in os.listdir(folder) if folder.exists() else ():  # noqa: PTH208 (much faster)
            if name.endswith(".json") and not name.startswith("."):
                yield SlideRecord(**read_json(folder / name))

    def slide(self, name: str) -> SlideRecord | None:
        path = self.slide_path(name)
        return SlideRecord(**read_json(path)) if path.exists() else None

    def image(self, name: str) -> ImageRecord | None:
        path = self.image_path(name)
        return ImageRecord(**read_json(path)) if path.exists() else None

    def source(self, image: ImageRecord) -> Path:
        """The file to give to `open_scan`, with the image's `scene`."""
        return Path(self.origin.images) / image.file

    def cells(self, name: str, embeddings: bool = True) -> CellTable | None:
        """None from a model that finds no cells."""
        return self._table(name, "cells", embeddings)

    def tiles(self, name: str, embeddings: bool = True) -> CellTable | None:
        """None from a model that did not learn from slides."""
        return self._table(name, "tiles", embeddings)

    def _table(self, name: str, kind: str, embeddings: bool) -> CellTable | None:
        path = self.table_path(name, kind)
        return CellTable.load(path, embeddings) if path.exists() else None
