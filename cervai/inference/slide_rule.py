"""The rule by which a model that learned only from cells grades and ranks slides.

Any large slide holds cells that the model gets wrong, so neither its worst cell nor a count can
grade it. The rule looks at a fixed share of the cells, and a slide repeated keeps its result.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from cervai.data.labels import bethesda_rank
from cervai.evaluation.decision import ABNORMAL_FROM
from cervai.inference.abstention import GUESSED, SHIFTED, UNLIKE
from cervai.inference.image_status import CLEAR, summary_of

if TYPE_CHECKING:
    from cervai.inference.model import ModelInfo

TOP_SHARE = 0.02
# Abnormal cells are far rarer on slides than in training sets, so a cell's odds are divided: by
# the least of this range under which a slide of normal cells scores no more than NORMAL_SCORE.
DISCOUNTS, NORMAL_SCORE = (9.0, 99.0), 0.25
SURE = 0.9
# The grade is the worst class that has this share of the top cells' probability of abnormal.
GRADE_SHARE = 0.25
NO_CELLS = "no cells were found"
FEW_HIGH_GRADE = "a few cells look plainly high-grade"
FEW_ABNORMAL = "some cells are called abnormal, but too few or too weakly to call the slide so"
DOUBTED = "some cells are flagged or in doubt"
UNSCALED = "its magnification is uncertain"
UNFAMILIAR = "its cells are unlike the training data"


@dataclass(frozen=True)
class CellGrade:
    """`probabilities` are in the model's order of classes, and `weights` in that of the cells.

    `review` says why a person must look, whatever the `prediction`. `flagged` is false only for a
    slide that may be set aside.
    """

    probabilities: np.ndarray
    prediction: str
    p_abnormal: float
    flagged: bool
    review: str
    weights: np.ndarray


def grade_by_cells(cells: pd.DataFrame, info: "ModelInfo") -> CellGrade:
    """From the rows of all of a slide's cell tables. Without cells, its prediction is empty."""
    if cells.empty:
        return CellGrade(
            np.full(len(info.classes), np.nan), "", np.nan, True, NO_CELLS, np.empty(0)
        )
    own = cells["p_abnormal"].to_numpy(float)
    weights = top_weights(own)
    p_abnormal = float(weights @ discounted(own, info.discount))
    by_class = cells[[f"p:{name}" for name in info.classes]].to_numpy(float)
    abnormal = _shares((weights @ by_class), info.is_abnormal)
    normal = _shares(by_class.mean(axis=0), ~info.is_abnormal)
    is_abnormal = p_abnormal >= ABNORMAL_FROM
    prediction = _worst_common(abnormal, info) if is_abnormal else info.classes[normal.argmax()]
    review = _doubt_of_abnormal(cells, weights) if is_abnormal else _doubt_of_normal(cells, info)
    probabilities = p_abnormal * abnormal + (1 - p_abnormal) * normal
    flagged = is_abnormal or bool(review)
    return CellGrade(probabilities, prediction, p_abnormal, flagged, review, weights)


def discounted(p_abnormal: np.ndarray, discount: float) -> np.ndarray:
    return p_abnormal / (p_abnormal + (1 - p_abnormal) * discount)


def fit_discount(normal: np.ndarray) -> float:
    """From the `p_abnormal` of normal cells that the networks did not learn from."""
    weights = top_weights(normal)
    trials = np.arange(*DISCOUNTS).tolist()
    enough = (each for each in trials if weights @ discounted(normal, each) <= NORMAL_SCORE)
    return next(enough, DISCOUNTS[1])


def top_weights(scores: np.ndarray) -> np.ndarray:
    """Weights that average the top share of the scores. The last cell in it counts in part."""
    count, order = TOP_SHARE * len(scores), np.argsort(-scores, kind="stable")
    weights = np.empty(len(scores))
    weights[order] = (count - np.arange(len(scores))).clip(0, 1) / count
    return weights


def by_severity(classes: list[str], abnormal: list[str], grades: dict[str, int]) -> list[str]:
    """From the worst class to the mildest."""
    return sorted(classes, key=lambda name: (name not in abnormal, -grades.get(name, 0)))


def has_sure_high_grade(cells: pd.DataFrame, info: "ModelInfo") -> bool:
    """ASC-H or worse. An abnormal class that is not Bethesda's may be that too."""
    mild = (bethesda_rank("ASC-US"), bethesda_rank("LSIL"))
    high = [name for name in info.abnormal if bethesda_rank(name) not in mild]
    return bool((cells["prediction"].isin(high) & (cells["p_abnormal"] >= SURE)).any())


def _shares(probabilities: np.ndarray, among: np.ndarray) -> np.ndarray:
    kept = np.where(among, probabilities + 1e-12, 0)
    return kept / kept.sum() if among.any() else kept


def _worst_common(shares: np.ndarray, info: "ModelInfo") -> str:
    common = [
        name for name, share in zip(info.classes, shares, strict=True) if share >= GRADE_SHARE
    ]
    if not (common and info.grades):
        return info.classes[shares.argmax()]
    return max(common, key=info.grades.__getitem__)


def _doubt_of_abnormal(cells: pd.DataFrame, weights: np.ndarray) -> str:
    marks = cells["review"][weights > 0]
    if marks.isin([UNLIKE, SHIFTED]).all():
        return UNFAMILIAR
    return UNSCALED if (marks != "").all() and (cells["review"] == GUESSED).any() else ""


def _doubt_of_normal(cells: pd.DataFrame, info: "ModelInfo") -> str:
    if has_sure_high_grade(cells, info):
        return FEW_HIGH_GRADE
    if cells["review"].isin([UNLIKE, SHIFTED]).mean() > 0.5:
        return UNFAMILIAR
    if (cells["p_abnormal"] >= ABNORMAL_FROM).any():
        return FEW_ABNORMAL
    if cells["review"].isin([GUESSED, SHIFTED]).any():  # Nothing vouches for that whole field.
        return DOUBTED
    return "" if summary_of(cells, fewest=0)["status"] == CLEAR else DOUBTED
