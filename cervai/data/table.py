"""A dataset as a table of samples. Everything past the readers knows only this."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from cervai.data.left_out import LeftOut
from cervai.errors import InputError
from cervai.imaging.geometry import crop_around
from cervai.imaging.masks import Legend, apply_legend, fill_contours, read_codes
from cervai.imaging.reading import orientation_of, read_image
from cervai.imaging.views import plain_crop

SAMPLE_LIMIT = 200_000
EXTRA = "extra:"


@dataclass(frozen=True)
class SampleTable:
    """`rows` has `image`, `label` and `group`, and perhaps `mask`, `x`, `y` and `role`.

    A cell's `side` replaces `crop`, and `extracted` says that no one marked its point.

    A manifest's further columns follow, as `extra:<name>`. Paths are relative to `root`.
    `abnormal` is None until known, and empty where the classes say
    nothing about disease. `grades` ranks the classes, if they have an order.

    `grouping` says what the groups are, to follow "grouped by". It is None where nothing tells who
    a sample came from. `left_out` lists the inputs that were given but give no row.

    The survey sets `legend` and `microns` (a pixel), and `mask_turned` in rows whose mask must be
    turned as EXIF turns the image.
    """

    name: str
    root: Path
    rows: pd.DataFrame
    abnormal: tuple[str, ...] | None = None
    grades: Mapping[str, int] = field(default_factory=dict)
    legend: Legend | None = None
    crop: int | None = None
    unit: str = "images"
    synthetic: bool = False
    notes: tuple[str, ...] = ()
    grouping: str | None = None
    left_out: tuple[LeftOut, ...] = ()
    microns: float | None = None

    @property
    def classes(self) -> list[str]:
        return sorted(set(self.rows["label"]), key=lambda name: (self.grades.get(name, 0), name))

    @property
    def identity(self) -> list[str]:
        return identity_columns(self.rows)

    @property
    def has_masks(self) -> bool:
        return "mask" in self.rows and bool((self.rows["mask"] != "").any())

    @property
    def marked(self) -> bool:
        """Whether every row is a point that someone marked."""
        return "x" in self.rows and not np.any(self.rows.get("extracted", False))

    def masked(self) -> Self:
        return self.with_rows(self.rows[self.rows["mask"] != ""])

    def with_rows(self, rows: pd.DataFrame) -> Self:
        return replace(self, rows=rows)

    def with_note(self, note: str) -> Self:
        return replace(self, notes=(*self.notes, note))

    def leaving_out(self, inputs: Iterable[LeftOut]) -> Self:
        return replace(self, left_out=(*self.left_out, *inputs))

    def describe(self) -> str:
        return (
            f"{self.name}: {len(self.rows):,} {self.unit}, {len(self.classes)} classes, "
            f"{self.rows['group'].nunique():,} groups{', with masks' if self.has_masks else ''}"
        )

    def images(self, mirror: bool = True) -> Iterator[np.ndarray]:
        """Each row's pixels. Neighbouring rows that share a field decode it once.

        Past a field's edge, networks get its mirror image. Turn `mirror` off for people.
        """
        read = lru_cache(maxsize=1)(read_image)
        cut = crop_around if mirror else plain_crop
        for row in self.rows.to_dict("records"):
            try:
                image = read(self.root / row["image"])
                side = row.get("side", self.crop)
                yield cut(image, row["x"], row["y"], side) if side else image
            except InputError as error:
                raise InputError(f"{row['image']}: {error}") from error

    def images_and_masks(self, mirror: bool = True) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        assert self.legend is not None, "the survey settles what the masks' values mean"
        cut = crop_around if mirror else partial(plain_crop, fill=0)
        for row, image in zip(self.rows.to_dict("records"), self.images(mirror), strict=True):
            codes = self.mask_codes(row, (row["height"], row["width"]))
            mask = apply_legend(codes, self.legend)
            yield image, cut(mask, row["x"], row["y"], self.crop) if self.crop else mask

    def mask_codes(self, row: Mapping[Any, Any], shape: tuple[int, ...]) -> np.ndarray:
        path = self.root / row["mask"]
        if path.suffix.lower() == ".dat":
            nucleus = path.with_name(path.name.replace("_cyt", "_nuc").replace("_CYT", "_NUC"))
            return fill_contours([path] if nucleus == path else [path, nucleus], shape)
        codes = read_codes(path)
        if row.get("mask_turned") is True:  # Where other rows have it, this one may have NaN.
            return orientation_of(self.root / row["image"]).upright(codes)
        return codes


def identity_columns(rows: pd.DataFrame) -> list[str]:
    """The columns that name one sample."""
    return ["image", "x", "y"] if "x" in rows else ["image"]
