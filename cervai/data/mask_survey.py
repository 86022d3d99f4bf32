"""The survey's part for masks: whether each fits its image, and what their values mean."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from cervai.data.annotations.confirmation import refuse_predicted_mask
from cervai.data.table import SampleTable
from cervai.errors import InputError
from cervai.imaging.legend import MaskCensus
from cervai.imaging.mask_fit import Shades, edge_fit
from cervai.imaging.masks import Legend
from cervai.imaging.reading import orientation_of, read_image
from cervai.imaging.signatures import digest

Row = dict[Any, Any]

ALL_MASKS = "all masks"
# One way of laying a mask on its image is right if its borders meet this much stronger edges.
CLEARLY_BETTER = 1.3
# The share of the clear masks that must lie one way, for the unclear ones to follow them.
AGREEMENT = 0.9
MOSTLY = 0.8


@dataclass
class MaskSurvey:
    """Rows that are added gain `mask_digest`, and perhaps `mask_turned`.

    A mask of `lesions` may be empty or missing. `problems` pairs images with what is wrong.
    """

    table: SampleTable
    lesions: bool
    problems: list[tuple[str, str]] = field(default_factory=list)
    _census: MaskCensus = field(default_factory=MaskCensus)
    _shades: list[tuple[Row, Shades]] = field(default_factory=list)
    _turned: Counter[bool] = field(default_factory=Counter)
    _undecided: list[list[Row]] = field(default_factory=list)

    def add(self, image: np.ndarray, rows: list[Row]) -> None:
        """The rows of one image. Those that share a mask read it once."""
        sharing: dict[str, list[Row]] = {}
        for row in rows:
            sharing.setdefault(row["mask"], []).append(row)
        for mask, members in sharing.items():
            if mask:
                self._check(image, members)
            elif not self.lesions:
                reason = "it has no mask, though other images do. Add its mask or remove it."
                self.problems.append((members[0]["image"], reason))

    def _check(self, image: np.ndarray, rows: list[Row]) -> None:
        row = rows[0]
        try:
            codes = self.table.mask_codes(row, image.shape)
            refuse_predicted_mask(self.table.root / row["mask"])
            if "mask_turned" not in row and (turned := self._as_turned(row, codes)) is not None:
                verdict = self._fits_turned(image, codes, turned)
                if verdict is None:
                    self._undecided.append(rows)
                    return
                self._turned[verdict] += 1
                codes = turned if verdict else codes
                _set(rows, mask_turned=verdict)
            if codes.shape != image.shape[:2]:
                raise InputError(
                    f"the mask is {codes.shape[1]}×{codes.shape[0]} but the image is "
                    f"{row['width']}×{row['height']}. Export the mask at the image's size."
                )
        except InputError as error:
            self._report(row, str(error))
            return
        _set(rows, mask_digest=digest(codes))
        self._census.add(codes)
        if not self.lesions:
            self._shades.append((row, Shades.under(codes, image)))

    def _report(self, row: Row, reason: str) -> None:
        self.problems.append((row["image"], f"its mask {row['mask']}: {reason}"))

    def _as_turned(self, row: Row, codes: np.ndarray) -> np.ndarray | None:
        """The mask turned as EXIF turns its image, if it may be drawn on the stored pixels."""
        orientation = orientation_of(self.table.root / row["image"])
        if not orientation.turns or row["mask"].lower().endswith(".dat"):
            return None
        if orientation_of(self.table.root / row["mask"]).turns:
            return None
        turned = orientation.upright(codes)
        return None if np.array_equal(turned, codes) else turned

    def _fits_turned(self, image: np.ndarray, codes: np.ndarray, turned: np.ndarray) -> bool | None:
        if turned.shape != codes.shape or codes.shape != image.shape[:2]:
            return turned.shape == image.shape[:2]
        if self.lesions:  # Their edges are fainter than those of glare and instruments.
            return None
        as_is, as_turned = edge_fit(image, codes), edge_fit(image, turned)
        clear = max(as_is, as_turned) > CLEARLY_BETTER * min(as_is, as_turned)
        return as_turned > as_is if clear else None

    def _follow_the_others(self) -> None:
        """One tool drew a dataset's masks, so the unclear ones lie as the clear ones do."""
        verdict = self._turned[True] > self._turned[False]
        agreed = self._turned[verdict] >= max(1, AGREEMENT * self._turned.total())
        for rows in self._undecided:
            if agreed:
                _set(rows, mask_turned=verdict)
                self._check(read_image(self.table.root / rows[0]["image"]), rows)
            else:
                self._report(
                    rows[0],
                    "an EXIF tag turns the image, and it is unclear whether the mask is turned "
                    "too. Save the image without the tag, the same way up as its mask.",
                )

    def settle(self) -> tuple[SampleTable, dict[str, str]]:
        """The table with its legend, and each region's values in words."""
        self._follow_the_others()
        legend, values = None, {}
        try:
            if self._census.area:
                legend = self._census.legend(self.table.legend)
                values = self._census.describe(legend, self.lesions)
        except InputError as error:
            self.problems.append((ALL_MASKS, str(error)))
        if legend:
            self._check_places(legend)
        table = replace(self.table, legend=legend)
        if self._turned[True]:
            table = table.with_note(
                "Masks that were drawn before an EXIF tag turned their images are turned with them."
            )
        return table, values

    def _check_places(self, legend: Legend) -> None:
        bright = [shades.is_brightest(legend) for _, shades in self._shades]
        # The odd pale cell is brighter than the clump around it, but it is not as even as glass.
        inverted = len(bright) > 2 and sum(bright) > MOSTLY * len(bright)
        for (row, shades), is_bright in zip(self._shades, bright, strict=True):
            if shades.marks_nothing(legend):
                self._report(row, "it marks no cell. Redraw it, or check data.mask_values.")
            elif is_bright and (inverted or shades.is_even(legend)):
                self._report(
                    row,
                    "it lies on glass, not on the cell. Check that it is this image's and the same "
                    "way up. If it is inverted, give the cell's value with --data.mask_values.",
                )


def _set(rows: list[Row], **values: Any) -> None:
    for row in rows:
        row.update(values)
