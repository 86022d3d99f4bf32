"""One pass over a dataset's files: what cannot be used, and which images are the same."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, Literal

import cv2
import numpy as np
import pandas as pd

from cervai.console import progress_bar
from cervai.data.groups import join_groups
from cervai.data.table import SampleTable
from cervai.errors import InputError, listing
from cervai.imaging import signatures
from cervai.imaging.geometry import crop_around
from cervai.imaging.masks import MaskCensus
from cervai.imaging.reading import read_image


@dataclass(frozen=True)
class Problem:
    kind: Literal["image", "mask"]
    image: str
    message: str

    def __str__(self) -> str:
        return f"{self.image}: {self.message}"


@dataclass(frozen=True)
class Survey:
    """`table` holds the readable rows, with the groups that share a picture merged.

    Its rows gain `width`, `height` and `digest` (of the file's pixels), `mask_digest`, `red`,
    `green` and `blue`, `picture` (equal for identical and near-identical images), and
    `given_group`. `signatures` has one line for each row.
    """

    table: SampleTable
    signatures: np.ndarray
    problems: list[Problem]

    def require_usable(self, masks: bool) -> None:
        if found := [p for p in self.problems if masks or p.kind == "image"]:
            raise InputError(
                f"{len(found):,} of the samples in {self.table.root} cannot be used "
                f"(`cervai audit` lists them all):{listing(found)}"
            )


def _digest(pixels: np.ndarray) -> str:
    content = hashlib.sha256(str(pixels.shape).encode())
    content.update(np.ascontiguousarray(pixels).data)
    return content.hexdigest()[:32]


def survey(table: SampleTable, masks: bool = True, lesions: bool = False) -> Survey:
    """Read every file once. With `masks` off they are neither read nor kept.

    A mask of `lesions` may be empty or missing.
    """
    if not (masks and table.has_masks):
        table = replace(table, rows=table.rows.drop(columns="mask", errors="ignore"), legend=None)
    census = MaskCensus()
    problems: list[Problem] = []
    rows, vectors = [], []
    with progress_bar() as bar:
        records = bar.track(table.rows.to_dict("records"), description="Checking images")
        for name, members in groupby(records, key=lambda row: row["image"]):
            try:
                image = read_image(table.root / name)
                measured = _measure(table, image, members)
            except InputError as error:
                problems.append(Problem("image", name, str(error)))
                continue
            if "mask" in table.rows:
                problems += _check_masks(table, measured, census, lesions)
            rows += measured
            vectors += [signatures.signature(image)] * len(measured)
    if not rows:
        raise InputError(f"No image in {table.root} can be used:{listing(problems)}")
    table = table.with_rows(pd.DataFrame(rows))
    if census.area:
        try:
            table = replace(table, legend=census.legend(table.legend))
        except InputError as error:
            problems.append(Problem("mask", "all masks", str(error)))
    stacked = np.stack(vectors)
    return Survey(_merge_copies(table, stacked), stacked, problems)


def _measure(
    table: SampleTable, image: np.ndarray, members: Iterable[dict[Any, Any]]
) -> list[dict[str, Any]]:
    whole = {"height": image.shape[0], "width": image.shape[1], "digest": _digest(image)}
    measured = []
    for row in members:
        cell = crop_around(image, row["x"], row["y"], table.crop) if table.crop else image
        measured.append(
            row | whole | dict(zip(("red", "green", "blue"), cv2.mean(cell), strict=False))
        )
    return measured


def _check_masks(
    table: SampleTable, rows: list[dict[str, Any]], census: MaskCensus, lesions: bool
) -> list[Problem]:
    problems = []
    for row in rows:
        if lesions and not row["mask"]:
            continue
        try:
            codes = _fitting_mask(table, row, lesions)
        except InputError as error:
            problems.append(Problem("mask", row["image"], str(error)))
            continue
        row["mask_digest"] = _digest(codes)
        census.add(codes)
    return problems


def _fitting_mask(table: SampleTable, row: dict[str, Any], may_be_empty: bool) -> np.ndarray:
    if not row["mask"]:
        raise InputError("it has no mask, though other images do. Add its mask or remove it.")
    try:
        codes = table.mask_codes(row, (row["height"], row["width"]))
    except InputError as error:
        raise InputError(f"its mask {row['mask']}: {error}") from error
    if codes.shape != (row["height"], row["width"]):
        raise InputError(
            f"its mask is {codes.shape[1]}×{codes.shape[0]} but the image is "
            f"{row['width']}×{row['height']}. Export the mask at the image's size."
        )
    inside = [code for codes_of_region in table.legend or () for code in codes_of_region]
    if not may_be_empty and not (np.isin(codes, inside) if inside else codes).any():
        raise InputError(
            f"its mask {row['mask']} marks no cell. Redraw it, or check data.mask_values."
        )
    return codes


def _merge_copies(table: SampleTable, vectors: np.ndarray) -> SampleTable:
    rows = table.rows
    distinct, _ = pd.factorize(rows["digest"])
    unique = vectors[np.unique(distinct, return_index=True)[1]]
    rows = rows.assign(picture=signatures.same_picture(unique)[distinct], given_group=rows["group"])
    rows["group"] = join_groups(rows["group"], rows["picture"])
    table = table.with_rows(rows)
    if merged := rows["given_group"].nunique() - rows["group"].nunique():
        return table.with_note(
            f"Some groups share identical or near-identical images, and are merged: "
            f"{rows['group'].nunique() + merged:,} groups became {rows['group'].nunique():,}."
        )
    return table
