"""The `data.*` settings: how to read a dataset."""

import re
from pathlib import Path
from typing import Literal

from pydantic import Field, field_validator

from cervai.imaging.masks import parse_code
from cervai.options import Names, Options


class DataOptions(Options):
    labels: Literal["own", "binary"] | dict[str, str] = "own"
    abnormal: Names | None = None
    grades: Names | None = None
    image_column: str | None = None
    label_column: str | None = None
    x_column: str | None = None
    y_column: str | None = None
    group_column: str | None = None
    group_pattern: str | None = None
    group_ignore: Names = ()
    given_split: Literal["keep", "ignore"] = "keep"
    masks: Path | None = None
    mask_values: Names | None = Field(default=None, min_length=1, max_length=2)
    marks: Path | None = None
    microns: float | None = Field(default=None, gt=0)
    crop: int = Field(default=96, ge=16, le=2048)

    @field_validator("group_pattern")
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
