"""What to grade: files, folders, tables of points, or pictures in memory."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from cervai.console import say
from cervai.data import sheets
from cervai.data.inventory import Inventory
from cervai.data.left_out import LeftOut
from cervai.data.listing import is_image
from cervai.data.options import DataOptions
from cervai.data.pairing import find_masks, in_mask_folder, pair
from cervai.data.readers import cric, read_table, sipakmed
from cervai.data.readers.common import COLUMN_SETTINGS, Source, refuse_settings
from cervai.errors import InputError, listing
from cervai.imaging.mask_fit import look_of
from cervai.imaging.reading import read_image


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


def require_exists(path: Path) -> None:
    if not path.exists():
        raise InputError(f"There is no file or folder {path.absolute()}. Check the path.")


def find_scans(path: Path) -> tuple[Path, list[str], list[LeftOut]]:
    """The fields and slides at `path`: a folder, their names within it, and what else it holds."""
    require_exists(path)
    if path.is_file():
        return path.parent, [path.name], []
    pictures, left_out = pictures_in(Inventory.of(path))
    if not pictures:
        raise InputError(
            f"{path} holds no field or slide. docs/images.md lists the formats.{listing(left_out)}"
        )
    return path, list(map(str, pictures)), left_out


def find_inputs(
    path: Path, crop: int | None, options: DataOptions | None = None
) -> tuple[list[Input], list[LeftOut]]:
    """The cells at `path`, and what else it holds. `options` name a table's columns."""
    require_exists(path)
    options = options or DataOptions()
    if path.suffix.lower() not in sheets.NAMED_SUFFIXES:
        refuse_settings(options, COLUMN_SETTINGS, f"needs a table, and {path} is none")
    if path.is_file():
        return _from_file(path, options)
    inventory = Inventory.of(path)
    pictures, left_out = pictures_in(inventory)
    if crop and (table := cric.read(Source(path, inventory.files, options))):
        marked = set(table.rows["image"])
        error = f"{cric.SHEET} marks no cell in it. Use `cervai screen` to find them."
        left_out += [LeftOut(str(file), error) for file in pictures if str(file) not in marked]
        rows = table.rows.sort_values(table.identity)
        return _from_rows(path, rows), [*table.left_out, *left_out]
    if fields := sipakmed.fields_among(pictures):
        say(f"{len(fields):,} whole fields of SIPaKMeD are passed over, such as {min(fields)}.")
    if len(fields) == len(pictures):
        raise InputError(f"{path} holds no images of cells to predict on.{listing(left_out)}")
    return [Input(str(file), str(path / file)) for file in pictures if file not in fields], left_out


def pictures_in(inventory: Inventory) -> tuple[list[PurePosixPath], list[LeftOut]]:
    """The images that are no masks, and every other file that might hold something to grade."""
    masks = {file for file in find_masks(inventory.files) if _looks_flat(inventory.root / file)}
    pictures = [file for file in inventory.files if is_image(file) and file not in masks]
    lone = pair(map(str, pictures), masks).lone if masks else []
    # A table may pair those in a folder of masks with images of other names.
    lone = [name for name in lone if not in_mask_folder(PurePosixPath(name))]
    if paired := set(map(str, masks)).difference(lone):
        say(f"{len(paired):,} masks are passed over, such as {min(paired)}.")
    taken = [*map(str, [*pictures, *masks]), *inventory.without_pixels()]
    error = "it is named like a mask, but has no image. If it is one to grade, rename it."
    return pictures, sorted([LeftOut(mask, error) for mask in lone] + inventory.rest(taken))


def _looks_flat(path: Path) -> bool:
    """A name alone must not hide a photograph. What cannot be read is reported when graded."""
    try:
        return look_of(read_image(path)) != "photograph"
    except InputError:
        return False


def _from_file(path: Path, options: DataOptions) -> tuple[list[Input], list[LeftOut]]:
    if path.name.lower() == cric.SHEET:
        table = read_table(path, options)
        return _from_rows(path.parent, table.rows), list(table.left_out)
    if path.suffix.lower() in sheets.NAMED_SUFFIXES:
        return _from_rows(path.parent, sheets.read_samples(path, options, ["image"])), []
    return [Input(path.name, str(path))], []


def _from_rows(root: Path, rows: pd.DataFrame) -> list[Input]:
    return [
        Input(row["image"], str(root / row["image"]), (row["x"], row["y"]) if "x" in row else None)
        for row in rows.to_dict("records")
    ]
