"""A dataset as a table of samples. Everything past the readers knows only this."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from cervai.data.left_out import LeftOut
from cervai.data.names import PUBLISHED, own_name
from cervai.errors import InputError
from cervai.imaging import glass
from cervai.imaging.geometry import crop_around, rescaled
from cervai.imaging.masks import Legend, apply_legend, fill_contours, read_codes
from cervai.imaging.reading import orientation_of, read_image
from cervai.imaging.views import BEYOND_FIELD, filled_outside

SAMPLE_LIMIT = 200_000
EXTRA = "extra:"


@dataclass(frozen=True)
class SampleTable:
    """`rows` has `image`, `label` and `group`, and perhaps `mask`, `x`, `y` and `role`.

    A cell's `side` replaces `crop`, and `extracted` says that its field is not fully marked.
    So does `sparse`, but a finder still learns from that field.

    A manifest's further columns follow, as `extra:<name>`. Paths are relative to `root`.
    `abnormal` is None until known, and empty where the classes say
    nothing about disease. `grades` ranks the classes, if they have an order.
    `scheme` fixes the classes, for a part of a dataset that may lack some.

    `grouping` says what the groups are, to follow "grouped by". It is None where nothing tells who
    a sample came from. `left_out` lists the inputs that were given but give no row.

    The survey sets `legend` and `microns` (a pixel), and `mask_turned` in rows whose mask must be
    turned as EXIF turns the image. `scale` brings the images to a model's magnification.
    If `levelled`, a field's glass is levelled before squares are cut from it.
    `sheet` is the name of the file that was given as the dataset, if that was no folder.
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
    scale: float = 1
    scheme: tuple[str, ...] | None = None
    levelled: bool = False
    sheet: str = ""

    @property
    def title(self) -> str:
        """What people call it. Unlike `name`, it may be the user's text, and stays with the run."""
        return self.name if self.name in PUBLISHED else own_name(self.root, self.sheet)

    @property
    def classes(self) -> list[str]:
        if self.scheme is not None:
            return list(self.scheme)
        return sorted(set(self.rows["label"]), key=lambda name: (self.grades.get(name, 0), name))

    @property
    def identity(self) -> list[str]:
        return identity_columns(self.rows)

    @property
    def has_masks(self) -> bool:
        return "mask" in self.rows and bool((self.rows["mask"] != "").any())

    @property
    def marked(self) -> bool:
        """Whether someone marked every cell of at least one field."""
        return not self.fully_marked().rows.empty

    def fully_marked(self) -> Self:
        """The fields that a cell finder can learn from, and be scored on."""
        if "x" not in self.rows:
            return self.with_rows(self.rows[:0])
        if "extracted" not in self.rows:
            return self
        return self.with_rows(self.rows[~self.rows.groupby("image")["extracted"].transform("any")])

    def part(self, rows: pd.DataFrame) -> Self:
        return replace(self, rows=rows, scheme=tuple(self.classes))

    def masked(self) -> Self:
        return self.with_rows(self.rows[self.rows["mask"] != ""])

    def with_rows(self, rows: pd.DataFrame) -> Self:
        return replace(self, rows=rows)

    def with_note(self, note: str) -> Self:
        return replace(self, notes=(*self.notes, note))

    def leaving_out(self, inputs: Iterable[LeftOut]) -> Self:
        return replace(self, left_out=(*self.left_out, *inputs))

    def describe(self) -> str:
        counts = [(len(self.rows), self.unit.removesuffix("s"), self.unit)]
        if "outline" not in self.rows:  # Outlined cells have no classes.
            counts.append((len(self.classes), "class", "classes"))
        counts.append((self.rows["group"].nunique(), "group", "groups"))
        parts = [f"{count:,} {one if count == 1 else many}" for count, one, many in counts]
        return f"{self.name}: {', '.join(parts)}{', with masks' if self.has_masks else ''}"

    def images(self) -> Iterator[np.ndarray]:
        """Each row's pixels, for a network. Neighbouring rows that share a field decode it once."""
        read = lru_cache(maxsize=1)(self._field)
        for row in self.rows.to_dict("records"):
            try:
                yield self._cut(read(self.root / row["image"]), row)
            except InputError as error:
                raise InputError(f"{row['image']}: {error}") from error

    def _field(self, path: Path) -> np.ndarray:
        pixels = read_image(path)
        return glass.levelled(pixels) if self.levelled and self.crop else pixels

    def images_and_masks(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        assert self.legend is not None, "the survey settles what the masks' values mean"
        for row, image in zip(self.rows.to_dict("records"), self.images(), strict=True):
            codes = self.mask_codes(row, (row["height"], row["width"]))
            yield image, self._cut(apply_legend(codes, self.legend), row)

    def _cut(self, pixels: np.ndarray, row: Mapping[Any, Any]) -> np.ndarray:
        if side := row.get("side", self.crop):
            pixels = crop_around(pixels, row["x"], row["y"], max(1, round(side / self.scale)))
        return rescaled(pixels, self.scale)

    def real_part(self, index: Any, picture: np.ndarray, fill: int = BEYOND_FIELD) -> np.ndarray:
        """A picture of one row, for people: filled where networks get the field's mirror image."""
        if not self.crop:
            return picture
        place = self.rows.loc[index, ["x", "y", "width", "height"]].to_numpy(float) * self.scale
        x, y, *size = place.round().astype(int).tolist()
        return filled_outside(picture, x, y, size, fill)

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
    if "x" in rows:
        return ["image", "x", "y"]
    return ["image"] if "image" in rows else ["slide"]
