"""What to predict on: files, folders, tables of points, or pictures in memory."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from cervai.console import say
from cervai.data import sheets
from cervai.data.left_out import LeftOut
from cervai.data.listing import is_image, list_files
from cervai.data.pairing import is_mask
from cervai.data.readers import cric, read_table, sipakmed
from cervai.errors import InputError


@dataclass(frozen=True, slots=True)
class Input:
    name: str
    source: str | np.ndarray | Image.Image
    point: tuple[int, int] | None = None


def inputs_from(images: Iterable[Any]) -> list[Input]:
    return [
        Input(os.fspath(image), os.fspath(image))
        if isinstance(image, str | os.PathLike)
        else Input(str(index), image)
        for index, image in enumerate(images)
    ]


def find_inputs(path: Path, crop: int | None) -> tuple[list[Input], list[LeftOut]]:
    return _inputs(path, crop), []


def _inputs(path: Path, crop: int | None) -> list[Input]:
    if not path.exists():
        raise InputError(f"There is no file or folder {path.absolute()}. Check the path.")
    if path.name.lower() == cric.SHEET:
        return _from_rows(path.parent, read_table(path).rows)
    if path.is_file() and path.suffix.lower() in sheets.SHEET_SUFFIXES:
        return _from_rows(path.parent, sheets.with_places(path, sheets.read_sheet(path, ["image"])))
    if path.is_file():
        return [Input(path.name, str(path))]
    files = list_files(path)
    if crop and any(file.name.lower() == cric.SHEET for file in files):
        return _from_rows(path, read_table(path).rows)
    images = [file for file in files if is_image(file)]
    others = {*filter(is_mask, images), *sipakmed.fields_among(images)}
    if others:
        say(f"{len(others):,} masks or whole fields are passed over, such as {min(others)}.")
    if len(others) == len(images):
        raise InputError(f"{path} holds no BMP, PNG, JPEG, TIFF or WebP images to predict on.")
    return [Input(str(file), str(path / file)) for file in images if file not in others]


def _from_rows(root: Path, rows: pd.DataFrame) -> list[Input]:
    return [
        Input(row["image"], str(root / row["image"]), (row["x"], row["y"]) if "x" in row else None)
        for row in rows.to_dict("records")
    ]
