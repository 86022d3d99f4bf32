"""The `data.*` settings: how to read a dataset."""

import re
from pathlib import Path
from typing import Literal

from pydantic import Field, field_validator

from cervai.imaging.masks import parse_code
from cervai.options import Names, Options


class DataOptions(Options):
    labels: Literal["own", "binary"] | dict[str, str] = "own"
    """The classes to use: own, binary, or a mapping such as '{ASC-H: HSIL, SCC: drop}'."""
    abnormal: Names | None = None
    """The abnormal classes, or none."""
    grades: Names | None = None
    """All classes, from the lowest grade to the highest."""
    image_column: str | None = None
    """Your table's name for the image column."""
    label_column: str | None = None
    """Your table's name for the label column."""
    x_column: str | None = None
    """Your table's name for the x column."""
    y_column: str | None = None
    """Your table's name for the y column."""
    group_column: str | None = None
    """A further column with patient or slide ids, to group the split by."""
    group_pattern: str | None = None
    """A regular expression whose first capture group takes such an id from a file name."""
    slide_pattern: str | None = None
    """A regular expression whose first capture group takes a slide's name from a field's path."""
    group_ignore: Names = ()
    """Columns or parts of the paths not to group by. paths ignores all folders and file names."""
    given_split: Literal["keep", "ignore"] = "keep"
    """Keep the dataset's own split, or ignore it and make a new one."""
    masks: Path | None = None
    """A folder of masks outside the dataset."""
    mask_values: Names | None = Field(default=None, min_length=1, max_length=2)
    """The masks' pixel values: CYTOPLASM,NUCLEUS, one value for the whole cell, or any."""
    marks: Path | None = None
    """A folder of annotations outside the dataset."""
    microns: float | None = Field(default=None, gt=0)
    """Microns per pixel, in place of those that the files state."""
    crop: int = Field(default=96, ge=16, le=2048)
    """The side, in pixels, of the square cut around a marked cell."""

    @field_validator("group_pattern", "slide_pattern")
    @classmethod
    def _compiles(cls, pattern: str | None) -> str | None:
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise ValueError(f"it is not a regular expression ({error})") from error
        return pattern

    @field_validator("mask_values")
    @classmethod
    def _are_codes(cls, values: tuple[str, ...] | None) -> tuple[str, ...] | None:
        for value in values or ():
            parse_code(value)
        return values
