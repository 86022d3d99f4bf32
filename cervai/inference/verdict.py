"""A slide's grade and adequacy, joined so that only a sound negative reads as one."""

from dataclasses import dataclass
from enum import IntEnum
from typing import TYPE_CHECKING

import pandas as pd

from cervai.evaluation.decision import ABNORMAL_FROM
from cervai.inference.adequacy import ADEQUATE, INADEQUATE, NOT_ASSESSED, Adequacy
from cervai.inference.image_status import FEWEST_CELLS
from cervai.inference.slide_rule import FEW_HIGH_GRADE, CellGrade, has_sure_high_grade

if TYPE_CHECKING:
    from cervai.inference.model import ModelInfo
    from cervai.inference.slide_model import SlideGrade

ABNORMAL, REVIEW, NOT_GRADED = "abnormal", "review", "not graded"
NEGATIVE = "no abnormality found"
SATISFACTORY = "under Bethesda, a slide with abnormal cells is adequate all the same"
NEAR = "it is flagged, though not called abnormal"


class Urgency(IntEnum):
    """The parts of the worklist, from its top."""

    ABNORMAL = 0
    HIGH_GRADE_CELLS = 1
    REVIEW = 2
    INADEQUATE = 3
    REST = 4


@dataclass(frozen=True)
class Verdict:
    """The `prediction` is empty where a negative is withheld."""

    adequacy: str
    prediction: str
    status: str
    reasons: list[str]
    urgency: Urgency


def verdict_of(
    grade: "CellGrade | SlideGrade | None",
    adequacy: Adequacy,
    cells: pd.DataFrame | None,
    info: "ModelInfo",
    *,
    whole: bool,
    unscreened: int = 0,
) -> Verdict:
    """`whole` is whether the images show all the smear. `unscreened` counts those that failed."""
    gap = f"{unscreened:,} of its images could not be screened" if unscreened else ""
    word = NOT_ASSESSED if gap else adequacy.word
    remarks = _said(gap, adequacy.fault, adequacy.doubt)
    if grade is None:
        return Verdict(word, "", NOT_GRADED, remarks, Urgency.REST)
    if grade.p_abnormal >= ABNORMAL_FROM:
        word = ADEQUATE if whole or word == ADEQUATE else NOT_ASSESSED
        rule = SATISFACTORY if word == ADEQUATE and adequacy.fault else ""
        status, reasons = REVIEW if grade.review else ABNORMAL, _said(grade.review, *remarks, rule)
        return Verdict(word, grade.prediction, status, reasons, Urgency.ABNORMAL)

    graded = cells is not None and "p_abnormal" in cells
    high = FEW_HIGH_GRADE if graded and has_sure_high_grade(cells, info) else ""
    by_cells = isinstance(grade, CellGrade)
    few = by_cells and 0 < len(grade.weights) < FEWEST_CELLS[0] and word == NOT_ASSESSED
    doubt = grade.review or (NEAR if grade.flagged else "")
    reasons = _said(high, doubt, *remarks, "too few cells for a negative" if few else "")
    if word == INADEQUATE:
        if not (graded and (cells["p_abnormal"] >= ABNORMAL_FROM).any()):  # type: ignore[index]
            return Verdict(word, "", INADEQUATE, reasons, Urgency.INADEQUATE)
        word = NOT_ASSESSED  # It turns on whether a person confirms those cells.
    withheld = gap or adequacy.fault or few or (high and by_cells)
    prediction = "" if withheld else grade.prediction
    if not reasons:
        return Verdict(word, prediction, NEGATIVE, [], Urgency.REST)
    urgency = Urgency.HIGH_GRADE_CELLS if high else Urgency.REVIEW
    return Verdict(word, prediction, REVIEW, reasons, urgency)


def _said(*reasons: str) -> list[str]:
    return list(dict.fromkeys(filter(None, reasons)))
