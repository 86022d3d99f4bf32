"""One pass over a dataset's files: what cannot be used, and which images are the same."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Literal

import cv2
import numpy as np
import pandas as pd

from cervai.console import progress_bar
from cervai.data.groups import join_groups
from cervai.data.left_out import LeftOut
from cervai.data.mask_survey import MaskSurvey, Row
from cervai.data.table import SampleTable
from cervai.errors import InputError, listing
from cervai.imaging import signatures
from cervai.imaging.geometry import crop_around
from cervai.imaging.mask_fit import Look, look_of
from cervai.imaging.reading import read_picture

# Past these shares of the files, or of one class, the fault is not that of single files.
MOST_UNREADABLE = 0.2
MOST_UNREADABLE_IN_A_CLASS = 0.5
SCALE_TOLERANCE = 0.05


@dataclass(frozen=True)
class Problem:
    """An unreadable `image` is only left out. A `mask` or the `dataset` must be mended."""

    kind: Literal["image", "mask", "dataset"]
    image: str
    message: str

    def __str__(self) -> str:
        return f"{self.image}: {self.message}"


@dataclass(frozen=True)
class Survey:
    """`table` holds the readable rows, with the groups that share a picture merged.

    Its rows gain `width`, `height` and `digest` (of the file's pixels), `mask_digest`, `red`,
    `green` and `blue`, `picture` (equal for identical and near-identical images), and
    `given_group`. `signatures` (of the file) and `cell_signatures` (of its point, or its middle)
    have one line for each row. `mask_values` gives each region's values in words.
    """

    table: SampleTable
    signatures: np.ndarray
    problems: list[Problem]
    cell_signatures: np.ndarray
    mask_values: Mapping[str, str] = field(default_factory=dict)

    def require_usable(self, masks: bool) -> None:
        for kind in ["dataset", "mask"] if masks else ["dataset"]:
            if found := [problem for problem in self.problems if problem.kind == kind]:
                raise InputError(
                    f"{self.table.root} cannot be used as it is "
                    f"(`cervai audit` lists every fault):{listing(found)}"
                )


@dataclass(frozen=True, slots=True)
class _File:
    """What is remembered of an image that was read."""

    name: str
    look: Look
    microns: float | None
    notes: tuple[str, ...]


def survey(
    table: SampleTable, masks: bool = True, lesions: bool = False, microns: float | None = None
) -> Survey:
    """Read every file once. With `masks` off they are neither read nor kept.

    A mask of `lesions` may be empty or missing. `microns` replace those that the files state.
    """
    if not (masks and table.has_masks):
        table = replace(table, rows=table.rows.drop(columns="mask", errors="ignore"), legend=None)
    mask_survey = MaskSurvey(table, lesions)
    problems: list[Problem] = []
    files, rows, vectors, cell_vectors = [], [], [], []
    with progress_bar() as bar:
        records = bar.track(table.rows.to_dict("records"), description="Checking images")
        for name, members in groupby(records, key=lambda row: row["image"]):
            try:
                picture = read_picture(table.root / name)
            except InputError as error:
                problems.append(Problem("image", name, str(error)))
                continue
            image = picture.pixels
            try:
                measured = _measure(table, image, members)
            except InputError as error:
                # One point outside its field casts doubt on the units of all the others.
                problems.append(Problem("dataset", name, str(error)))
                continue
            if "mask" in table.rows:
                mask_survey.add(image, measured)
            files.append(_File(name, look_of(image), picture.microns, picture.notes))
            rows += measured
            vectors += [signatures.signature(image)] * len(measured)
            points = [(row["x"], row["y"]) if table.crop else None for row in measured]
            cell_vectors += [signatures.centre_signature(image, point) for point in points]
    if not rows:
        raise InputError(f"No image in {table.root} can be used:{listing(problems)}")

    unreadable = [LeftOut(p.image, p.message) for p in problems if p.kind == "image"]
    problems += too_many_lost(table.rows, unreadable)
    problems += _label_images(files)
    problems += [] if microns else _mixed_scales(files)
    table, mask_values = mask_survey.settle()
    problems += [Problem("mask", *found) for found in mask_survey.problems]
    table = table.with_rows(pd.DataFrame(rows)).leaving_out(unreadable)
    table = _with_choices(_with_scale(table, files, microns), files)
    stacked = np.stack(vectors)
    cells = np.stack(cell_vectors)
    return Survey(merge_copies(table, stacked), stacked, problems, cells, mask_values)


def _measure(table: SampleTable, image: np.ndarray, members: Iterable[Row]) -> list[Row]:
    whole = {"height": image.shape[0], "width": image.shape[1], "digest": signatures.digest(image)}
    measured = []
    for row in members:
        cell = crop_around(image, row["x"], row["y"], table.crop) if table.crop else image
        measured.append(
            row | whole | dict(zip(("red", "green", "blue"), cv2.mean(cell), strict=False))
        )
    return measured


def too_many_lost(rows: pd.DataFrame, unreadable: list[LeftOut]) -> list[Problem]:
    lost = rows["image"].isin({each.image for each in unreadable})
    reasons = {each.image: each for each in unreadable}

    def problem(what: str, among: pd.DataFrame) -> Problem:
        gone = among["image"][lost].unique()
        count = f"{len(gone):,} of {among['image'].nunique():,} files"
        return Problem("dataset", what, f"{count} cannot be read, such as {reasons[gone[0]]}")

    if len(unreadable) > max(1, MOST_UNREADABLE * rows["image"].nunique()):
        return [problem("all images", rows)]
    return [
        problem(f"class {label}", among)
        for label, among in rows.groupby("label")
        if lost[among.index].mean() > MOST_UNREADABLE_IN_A_CLASS
    ]


def _label_images(files: list[_File]) -> list[Problem]:
    """Masks whose names did not give them away. Drawings pass where nearly all are drawings."""
    among_photographs = sum(file.look == "photograph" for file in files) >= len(files) / 4
    suspect = ("labels", "flat") if among_photographs else ("labels",)
    message = (
        "it holds flat values like a mask, not a photograph. Name a mask like its image with "
        "_mask added, or move it to a folder named masks. Otherwise remove it."
    )
    return [Problem("dataset", file.name, message) for file in files if file.look in suspect]


def _stated_scales(files: list[_File]) -> pd.Series:
    return pd.Series({file.name: file.microns for file in files if file.microns}, dtype=float)


def _mixed_scales(files: list[_File]) -> list[Problem]:
    stated = _stated_scales(files)
    if stated.empty or stated.max() <= (1 + SCALE_TOLERANCE) * stated.min():
        return []
    message = (
        f"it states {stated.max():.4g} microns a pixel, but {stated.idxmin()} states "
        f"{stated.min():.4g}. Bring the files to one scale or, if they have one and state it "
        "wrongly, give it with --data.microns."
    )
    return [Problem("dataset", str(stated.idxmax()), message)]


def _with_scale(table: SampleTable, files: list[_File], given: float | None) -> SampleTable:
    stated = _stated_scales(files)
    if stated.empty:
        return replace(table, microns=given)
    if given is None:
        microns = float(stated.median())
        note = f"{len(stated):,} of {len(files):,} files state {microns:.4g} microns a pixel."
        return replace(table, microns=microns).with_note(note)
    if len(others := stated[(stated / given - 1).abs() > SCALE_TOLERANCE]):
        table = table.with_note(
            f"data.microns {given:.4g} replaces the scale that {len(others):,} files state, such "
            f"as {others.iloc[0]:.4g} in {others.index[0]}."
        )
    return replace(table, microns=given)


def _with_choices(table: SampleTable, files: list[_File]) -> SampleTable:
    if not (noted := [file for file in files if file.notes]):
        return table
    return table.with_note(
        f"Files that needed a choice in reading: {len(noted):,}, such as {noted[0].name}: "
        + " ".join(noted[0].notes)
    )


def merge_copies(table: SampleTable, vectors: np.ndarray) -> SampleTable:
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
