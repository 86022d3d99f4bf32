"""Whether a slide has enough cells, in good enough focus, for a negative to mean something."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from cervai.errors import InputError, require_one_of, some_of
from cervai.inference.abstention import UNLIKE
from cervai.inference.screened import ImageRecord

ADEQUATE, INADEQUATE, NOT_ASSESSED = "adequate", "inadequate", "not assessed"
BETHESDA = {"liquid": 5000, "conventional": 8000}  # The fewest squamous cells.
MAX_BLUR = 3.0
# The shares of blurred windows beyond which a slide needs a person, and a new scan.
PARTLY_BLURRED, BLURRED = 0.25, 0.5
FEWEST_FIELDS = 10  # Fewer are never adequate, whatever the count that is asked for.
# Fields stand for the whole smear from this many square millimetres or, without a scale, fields.
SMEAR_AREA, SMEAR_FIELDS = 100, 1000
# Shares of an image: the stain that dust may give, and the most that one found cell accounts for.
DUST, CELL_STAIN, FEW_CELLS = 0.02, 0.05, 2
UNUSABLE_SHARE = 0.05  # Of a slide's images that are not empty glass. More withhold a negative.
HARDLY_A_CELL = "It shows stain, but hardly a cell was found. Check its exposure and magnification."
_NOT_SQUAMOUS = re.compile(
    r"columnar|endo(cerv|metr)|gland|leu[ck]o|lympho|neutro|histio|erythro|art[ei]fact|debris", re.I
)


@dataclass(frozen=True)
class Adequacy:
    """`fault` says why a negative cannot be given, and `doubt` why it needs a person."""

    word: str
    blurred: float | None
    fault: str = ""
    doubt: str = ""


@dataclass(frozen=True)
class Criteria:
    min_cells: int = BETHESDA["liquid"]
    max_blur: float = MAX_BLUR

    @classmethod
    def of(cls, preparation: str, min_cells: int | None, max_blur: float | None) -> "Criteria":
        require_one_of("--preparation", preparation, BETHESDA)
        if any(given is not None and not given > 0 for given in (min_cells, max_blur)):
            raise InputError("--min-cells and --max-blur must be above 0.")
        return cls(min_cells or BETHESDA[preparation], max_blur or MAX_BLUR)

    def blurred_share(self, blur: Sequence[float]) -> float | None:
        return float(np.mean(np.array(blur) > self.max_blur)) if blur else None

    def assess(
        self, images: Sequence[ImageRecord], cells: pd.DataFrame | None, tiles: pd.DataFrame | None
    ) -> Adequacy:
        """By the images alone, whatever the grade. `cells` is None where they cannot be counted."""
        found = self._by_count_and_focus(images, cells, tiles)
        unusable = [image.name for image in images if why_unusable(image)]
        shown = sum(not _is_empty_glass(image) for image in images)
        if found.fault or len(unusable) <= UNUSABLE_SHARE * shown:
            return found
        fault = (
            f"it has images that are black, or show stain but hardly a cell: {some_of(unusable)}"
        )
        return replace(found, word=NOT_ASSESSED, fault=fault)

    def _by_count_and_focus(
        self, images: Sequence[ImageRecord], cells: pd.DataFrame | None, tiles: pd.DataFrame | None
    ) -> Adequacy:
        blurred = self.blurred_share([value for image in images for value in image.blur])
        share, whole = blurred or 0, is_whole(images)
        unfocused = f"{share:.0%} of it is out of focus"
        if share > BLURRED:
            return Adequacy(INADEQUATE, blurred, fault=unfocused)
        doubt = unfocused if share > PARTLY_BLURRED else ""
        if blurred is None:
            doubt = "it has too little contrast to judge its focus"
        count = None if cells is None else _squamous(cells)
        # A tile that is not blank stands for one cell, where they cannot be counted.
        if count is None and whole and tiles is not None and len(tiles) < self.min_cells:
            doubt = doubt or f"it may be too scant, as only {len(tiles):,} tiles are not blank"
        if count is not None and count >= self.min_cells:
            enough = whole or len(images) >= FEWEST_FIELDS
            return Adequacy(ADEQUATE if enough else NOT_ASSESSED, blurred, doubt=doubt)
        if count is None or not whole:
            return Adequacy(NOT_ASSESSED, blurred, doubt=doubt)
        fault = f"it has {count:,} of the {self.min_cells:,} squamous cells that a negative needs"
        return Adequacy(INADEQUATE, blurred, fault, doubt)


def why_unusable(image: ImageRecord) -> str:
    """Empty for an image that hides nothing, such as one of empty glass."""
    if image.stain is None:
        return "It is too dark to screen."
    cells = image.summary["cells"]
    if cells is not None and cells <= FEW_CELLS and image.stain > DUST + CELL_STAIN * cells:
        return HARDLY_A_CELL
    return ""


def _is_empty_glass(image: ImageRecord) -> bool:
    return image.stain is not None and image.stain <= DUST and not image.summary["cells"]


def is_whole(images: Sequence[ImageRecord]) -> bool:
    """Whether they show the smear, and not a sample of it."""
    area = sum(math.prod(each.size) * (each.microns or 0) ** 2 for each in images) / 10**6
    many = len(images) >= SMEAR_FIELDS and not area
    return many or area >= SMEAR_AREA or any(each.is_slide for each in images)


def _squamous(cells: pd.DataFrame) -> int | None:
    """None if the model knows most of what it found for no cell that it has seen."""
    if "prediction" not in cells or cells.empty:
        return len(cells)
    known = cells["prediction"][cells["review"] != UNLIKE]
    if len(known) < len(cells) / 2:
        return None
    counts = known.value_counts().items()
    return sum(count for name, count in counts if not _NOT_SQUAMOUS.search(str(name)))
