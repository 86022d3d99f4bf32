"""What the labels support: whether an adapted model may vouch for cells, and its threshold."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from scipy.stats import beta

from cervai.commands.adaptation.roles import are_enough, kinds_of
from cervai.data.table import SampleTable
from cervai.inference.model import Model
from cervai.store import key_of

USEFUL, CHANCE = 0.8, 0.5
UNPROVEN = "The test cells do not show that the adapted model can be relied on here. "
MARKS_KEPT = UNPROVEN + (
    "So a cell is in doubt if the original model doubts it, or if only the original calls it "
    "abnormal."
)
ALL_MARKED = UNPROVEN + "So every normal answer is in doubt."


def is_proven(gain: Mapping[str, Any], test: SampleTable) -> bool:
    """Whether it tells the test cells' kinds apart usefully, and better than chance could."""
    score = gain["after"]["auroc" if test.abnormal else "balanced_accuracy"]
    if gain["outcome"] == "worse" or not are_enough(kinds_of(test)):
        return False
    beyond_chance = gain["outcome"] == "helped" or (score["low"] or 0) > CHANCE
    return bool(score["value"] >= USEFUL and beyond_chance)


def cautious(adapted: Model, original: Model, tuned: bool) -> Model:
    """The same answers, from a model that has not come to know the laboratory's images."""
    if tuned:  # What the original found familiar is in features that no longer exist.
        return replace(adapted, calibration=replace(adapted.calibration, abstention=None))
    calibration = adapted.calibration.unproven(original.calibration)
    info = adapted.info.model_copy(update={"identity": key_of([adapted.info.identity, "unproven"])})
    return replace(adapted, info=info, calibration=calibration)


def threshold_support(asked: float, cells: int) -> dict[str, float]:
    """`supported` is the one-sided 95% Clopper-Pearson bound, from so many abnormal `cells`."""
    caught = math.ceil(round(asked * cells, 9))
    supported = float(beta.ppf(0.05, caught, cells - caught + 1))
    return {"asked": asked, "abnormal_cells": cells, "supported": supported}


def threshold_note(support: Mapping[str, float]) -> str:
    return (
        f"The threshold aims at a sensitivity of {support['asked']:.1%}. It rests on "
        f"{support['abnormal_cells']:,} abnormal cells, which vouch only for "
        f"{support['supported']:.1%} (95% confidence)."
    )
