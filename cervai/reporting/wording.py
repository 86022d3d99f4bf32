"""One name for each metric, and one way to write a number."""

from collections.abc import Mapping
from typing import Any

from cervai.errors import listing, some_of

DISCLAIMER = "cervai is a research tool, not a medical device."
SYNTHETIC = "Synthetic demo cells: these scores show that the code runs, not that it is accurate."
SYNTHETIC_MODEL = (
    "This model learned from synthetic demo cells. Its answers on real cells mean nothing."
)
WEAK = (
    "Weak labels: each cell took its whole image's label, so scores for cells say only how well "
    "a patch gives away its image's class."
)
SPARSE = (
    "Only some of the nuclei are marked, and an unmarked one may be any cell, so the precision "
    "and F1 of finding, the chain's precision and the AUROC of fields cannot be known."
)
NOT_GRADED = (
    "This model only finds, outlines and measures cells. It grades none, so these results say "
    "nothing about disease."
)
NOT_GROUPED = (
    "The samples are not grouped: nothing says which patient or slide they came from. If several "
    "share one, the scores are too high and their intervals too narrow."
)
UNCHECKED = (
    "cervai could not check whether the model learned from these images, since it is not in its "
    "run's folder, or came from a model that was not. If it did, the scores are too high. Give "
    "that folder with --run."
)
NAMESAKES = (
    "Some groups have the same short id as one that the model learned from, and are scored as "
    "other people: {}. If they are the same, the scores are too high: add --patients same."
)

METRICS = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "macro_precision": "Macro precision",
    "macro_recall": "Macro recall",
    "macro_f1": "Macro F1",
    "weighted_kappa": "Quadratic weighted kappa",
    "calibration_error": "Calibration error",
    "binary_accuracy": "Normal/abnormal accuracy",
    "auroc": "AUROC",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "ppv": "PPV",
    "npv": "NPV",
    "flagged_sensitivity": "Sensitivity at the fitted threshold",
    "flagged_specificity": "Specificity at the fitted threshold",
    "flagged_ppv": "PPV at the fitted threshold",
    "flagged_npv": "NPV at the fitted threshold",
    "glass_auroc": "AUROC of the glass's colour",
    **{
        f"{score}_{key}": f"{score.capitalize()} at {name}"
        for key, name in {"ascus": "ASC-US+", "lsil": "LSIL+", "hsil": "HSIL+"}.items()
        for score in ("sensitivity", "specificity")
    },
    "referred_lsil": "LSIL+ called abnormal",
    "referred_hsil": "HSIL+ called abnormal",
    "set_aside": "Could be set aside",
    "cleared_share": "Neither flagged nor marked",
    "cleared_sensitivity": "Abnormal, flagged or marked",
    "dice_cell": "Dice, whole cell",
    "dice_nucleus": "Dice, nucleus",
    "iou_cell": "IoU, whole cell",
    "pixel_accuracy": "Pixel accuracy",
    "pixel_precision": "Pixel precision",
    "pixel_recall": "Pixel recall",
    "outlined_share": "Cells outlined, Dice over 0.7",
    "outlined_dice": "Their Dice, whole cell",
    "outlined_nucleus_dice": "Their Dice, nucleus",
    "finding_precision": "Cell finding, precision",
    "finding_recall": "Cell finding, recall",
    "finding_f1": "Cell finding, F1",
    "abnormal_found": "Abnormal cells found",
    "chain_sensitivity": "Whole chain, sensitivity",
    "chain_specificity": "Whole chain, specificity",
    "chain_sensitivity_at_90": "Whole chain, sensitivity at 90% specificity",
    "chain_precision": "Whole chain, precision",
    "field_auroc": "AUROC of whole fields",
    "hcdi": "HCDI (healthy images recalled)",
    "ccdi": "CCDI (abnormal images recalled)",
    "di": "DI (their mean)",
    "case_accuracy": "Accuracy by case",
    "case_auroc": "AUROC by case",
    "case_sensitivity": "Sensitivity by case",
    "case_specificity": "Specificity by case",
    "lesion_sensitivity": "Lesion pixels, sensitivity",
    "lesion_specificity": "Lesion pixels, specificity",
    "lesion_accuracy": "Lesion pixels, accuracy",
    "lesion_dice": "Lesion pixels, Dice",
}
HEADLINE = ("accuracy", "macro_f1", "binary_accuracy", "auroc", "dice_cell", "dice_nucleus")
# Of the scores that only some pipelines have, those that a summary leaves to the report.
DETAILS = (
    *("finding_precision", "finding_recall", "abnormal_found", "chain_specificity"),
    *("chain_precision", "hcdi", "ccdi", "case_sensitivity", "case_specificity"),
    *("lesion_sensitivity", "lesion_specificity", "lesion_accuracy"),
    *("referred_lsil", "referred_hsil", "cleared_share", "cleared_sensitivity"),
)


def number(value: float | None, form: str = ".3f") -> str:
    return "undefined" if value is None or value != value else format(value, form)


def bounds(estimate: Mapping[str, Any]) -> str:
    if estimate["value"] is None:
        return ""
    low, high = estimate["low"], estimate["high"]
    return "no interval" if low == high else f"{number(low)} to {number(high)}"


def with_interval(estimate: Mapping[str, Any]) -> str:
    if estimate["value"] is None:
        return "undefined"
    return f"{number(estimate['value'])} ({bounds(estimate)})"


def all_scores(metrics: Mapping[str, Any]) -> dict[str, Any]:
    """Every estimate in a section of a run's metrics, in the order of `METRICS`."""
    sections = (section for section in metrics.values() if isinstance(section, dict))
    pairs = (pair for section in sections for pair in section.items())
    found = {
        name: v for name, v in pairs if isinstance(v, dict) and v.keys() == {"value", "low", "high"}
    }
    return {name: found[name] for name in METRICS | found if name in found}


def score_lines(metrics: Mapping[str, Any], headline: bool = False) -> list[tuple[str, str]]:
    lent = f" (on {metrics['masks_from'].partition(':')[0]})" if metrics.get("masks_from") else ""
    masks = metrics.get("segmentation") or {}
    details = {*metrics.get("classification", ()), *masks, *DETAILS} - set(HEADLINE)
    if metrics.get("sparse_marks"):
        details.remove("finding_recall")
    endings = dict.fromkeys(masks, lent)
    if "slides" in metrics:
        details -= {"balanced_accuracy", "weighted_kappa"}
        endings["set_aside"] = f" at sensitivity {metrics['set_aside_at']:g}"
    return [
        (METRICS.get(name, name) + endings.get(name, ""), with_interval(estimate))
        for name, estimate in all_scores(metrics).items()
        if not (headline and name in details)
    ]


def gain_lines(adaptation: Mapping[str, Any]) -> list[list[str]]:
    """Each score's name, its value before and after adapting, and their difference."""
    sides = [adaptation[side] for side in ("before", "after", "difference")]
    names = METRICS | {"accuracy": "Accuracy by class"}
    return [[names[key], *(with_interval(side[key]) for side in sides)] for key in sides[0]]


def warnings(metrics: Mapping[str, Any]) -> list[str]:
    """What undermines a run's or an evaluation's scores."""
    namesakes = metrics.get("namesake_groups", [])
    found = {
        WEAK: metrics.get("weak"),
        SPARSE: metrics.get("sparse_marks"),
        NOT_GROUPED: metrics.get("grouping") == "not grouped",
        NAMESAKES.format(some_of(namesakes)): namesakes,
        UNCHECKED: metrics.get("seen", 0) is None,
    }
    return [warning for warning, holds in found.items() if holds]


def slide_lines(metrics: Mapping[str, Any]) -> list[str]:
    """The slides that were missed or got no grade, and what further sources add."""
    missed = [
        f"{row['slide']} ({row['label']}, called {row['prediction']})"
        for row in metrics.get("missed", ())
    ]
    ungraded = [f"{row['slide']} ({row['review']})" for row in metrics.get("ungraded", ())]
    named = {"Missed or graded too low": missed, "Not graded, and in no score": ungraded}
    return [f"{title}:{listing(names)}" for title, names in named.items() if names] + [
        f"The {gain['source']} add {with_interval(gain)} to the {METRICS[gain['metric']]}."
        for gain in metrics.get("gains", ())
    ]


def review_line(marked: float, total: int) -> str:
    return f"{round(marked):,} of {total:,} ({marked / max(1, total):.1%}) are marked for review."
