"""A model's description of itself."""

from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, Field

from cervai.data.table import SampleTable
from cervai.imaging.views import View
from cervai.inference.ruler import Ruler
from cervai.inference.slide_rule import DISCOUNTS


class ModelInfo(BaseModel, frozen=True):
    """All of a model that is neither weights nor calibration."""

    variant: str
    trained_on: str
    synthetic: bool
    classes: list[str]
    abnormal: list[str]
    grades: dict[str, int]
    view: View = "image"
    crop: int | None = None
    turns: int = Field(default=1, ge=1, le=4)
    turn_from: float = 0  # Below this p_abnormal, the first look is the only one.
    averaged: bool = False
    levelled: bool = False  # Squares are cut from fields whose glass is levelled.
    faint: float = 1  # The share of the finder's threshold that a surely abnormal cell needs.
    ruler: Ruler | None = None
    microns: float | None = None
    prescale: float = 1  # What brought a slides model's training images to its own pixels.
    lesions: Literal["morphology", "learned"] | None = None
    weak: bool = False
    discount: float = DISCOUNTS[0]  # Of a cell's odds of abnormal, when cells grade a slide.
    validation: dict[str, float] = {}
    radius: float | None = None  # Within which a found cell matched a mark in its run.
    patches: int | None = None
    identity: str = ""  # Of the trained weights. An export keeps its original's.

    @classmethod
    def of(cls, table: SampleTable, **more: Any) -> "ModelInfo":
        """For a model that learned from this dataset."""
        known = {
            "trained_on": table.describe(),
            "synthetic": table.synthetic,
            "classes": table.classes,
            "abnormal": table.abnormal or (),
            "grades": table.grades,
            "microns": table.microns,
        }
        return cls.model_validate(known | more)

    @property
    def is_abnormal(self) -> np.ndarray:
        return np.isin(self.classes, self.abnormal)
