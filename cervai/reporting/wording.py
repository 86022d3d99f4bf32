"""One name for each metric, and one way to write a number."""

import re
from collections.abc import Mapping
from typing import Any

from cervai.data.names import PUBLISHED
from cervai.errors import listing, some_of
from cervai.reporting.weaknesses import failings, shortcuts, too_little

DISCLAIMER = "cervai is a research tool, not a medical device."
SYNTHETIC = "Synthetic demo cells: these results show that the code runs, not that it is accurate."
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
BORROWED = (
    "A saved network was borrowed, and cervai could not check whether it learned from these test "
    "images. If it did, the scores are too high."
)
NAMESAKES = (
    "Some groups have the same short id as one that the model learned from, and are scored as "
    "other people{}. If they are the same, the scores are too high: add --patients same."
)
TERMS = (
    "Called abnormal: the probability of abnormal is 0.5 or more. Flagged: it reaches the "
    "threshold that was fitted for sensitivity. In doubt: the model has a reason to distrust its "
    "own answer."
)
SLIDE_TERMS = (
    "A model that learned only from cells has no such threshold for slides. It flags those that "
    "it calls abnormal, or whose cells need review."
)
OVER_CLASSES = {"accuracy": "Accuracy, all classes", "macro_f1": "Macro F1, all classes"}
OUTLINES = "Blue outlines the cell, and yellow the nucleus."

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
    "flagged_sensitivity": "Sensitivity of flagging",
    "flagged_specificity": "Specificity of flagging",
    "flagged_ppv": "PPV of flagging",
    "flagged_npv": "NPV of flagging",
    "glass_auroc": "AUROC of the glass's colour",
    **{
        f"{score}_{key}": f"{score.capitalize()} at {name}"
        for key, name in {"ascus": "ASC-US+", "lsil": "LSIL+", "hsil": "HSIL+"}.items()
        for score in ("sensitivity", "specificity")
    },
    "referred_lsil": "LSIL+ called abnormal",
    "referred_hsil": "HSIL+ called abnormal",
    "set_aside": "Could be set aside",
    "cleared_share": "Neither flagged nor in doubt",
    "cleared_sensitivity": "Sensitivity of flagging or doubt",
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
    *("referred_lsil", "referred_hsil"),
)
# The entries of a run's metrics that describe a further dataset.
_OTHER_DATA = (
    *("masks_from", "marked_cells"),
    *("saved_segmenter", "saved_finder", "saved_outliner", "saved_screener"),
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


def score_names(metrics: Mapping[str, Any]) -> dict[str, str]:
    """For each of `all_scores`."""
    names = {key: METRICS.get(key, key) for key in all_scores(metrics)}
    if lender := metrics.get("masks_from"):
        layout = lender.partition(":")[0]
        for key in metrics.get("segmentation") or ():
            names[key] += f" (on {layout if layout in PUBLISHED else 'other data'})"
    if "set_aside" in names:
        names["set_aside"] += f" at sensitivity {metrics['set_aside_at']:g}"
    return names


def score_lines(metrics: Mapping[str, Any], headline: bool = False) -> list[tuple[str, str]]:
    masks = metrics.get("segmentation") or {}
    details = {*metrics.get("classification", ()), *masks, *DETAILS} - set(HEADLINE)
    if metrics.get("sparse_marks"):
        details.remove("finding_recall")
    if "slides" in metrics:
        details -= {"balanced_accuracy", "weighted_kappa"}
    names = score_names(metrics)
    return [
        (names[key], with_interval(estimate))
        for key, estimate in all_scores(metrics).items()
        if not (headline and key in details)
    ]


def tested_on(metrics: Mapping[str, Any]) -> str:
    unit = "slide" if "slides" in metrics else "sample"
    samples = counted(metrics["test_samples"], f"test {unit}")
    return f"{samples} in {counted(metrics['test_groups'], 'group')}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def without_layouts(trained_on: str) -> str:
    """A model knows only how the user's datasets were laid out, which is no name for them."""

    def named(found: re.Match[str]) -> str:
        return found[0] if found[2] in PUBLISHED else f"{found[1]}a dataset of "

    return re.sub(r"(^|; (?:adapted to )?)([^:;]+): ", named, trained_on)


def methods_on(metrics: Mapping[str, Any], name: str) -> str:
    """The methods paragraph, with this name where it has the layout of the user's dataset."""
    layout = metrics["dataset"].partition(":")[0]
    text: str = metrics["methods"]
    for other in filter(None, [*metrics.get("also", ()), *map(metrics.get, _OTHER_DATA)]):
        text = text.replace(other, without_layouts(other))
    if layout in PUBLISHED:
        return text
    return re.sub(rf"(?<= o[nf] ){re.escape(layout)}(?= \(|\. )", lambda _: name, text, count=1)


def gain_lines(adaptation: Mapping[str, Any]) -> list[list[str]]:
    """Each score's name, its value before and after adapting, and their difference."""
    sides = [adaptation[side] for side in ("before", "after", "difference")]
    names = METRICS | OVER_CLASSES
    return [[names[key], *(with_interval(side[key]) for side in sides)] for key in sides[0]]


def warnings(metrics: Mapping[str, Any]) -> list[str]:
    """What undermines a run's or an evaluation's scores."""
    return failings(metrics) + data_warnings(metrics)


def data_warnings(metrics: Mapping[str, Any], ids: bool = True) -> list[str]:
    """Those that give away no test score. The `ids` of groups may be patients'."""
    namesakes = metrics.get("namesake_groups", [])
    found = {
        WEAK: metrics.get("weak"),
        SPARSE: metrics.get("sparse_marks"),
        NOT_GROUPED: metrics.get("grouping") == "not grouped",
        NAMESAKES.format(f": {some_of(namesakes)}" * ids): namesakes,
        UNCHECKED: metrics.get("seen", 0) is None,
        BORROWED: any(value for key, value in metrics.items() if key.endswith("_unchecked")),
    }
    fixed = [warning for warning, holds in found.items() if holds]
    return fixed + too_little(metrics) + shortcuts(metrics)


def cautions(metrics: Mapping[str, Any]) -> list[str]:
    """The warnings for what is passed on to others: a model card, or a table for a paper."""
    return data_cautions(metrics) + failings(metrics)


def data_cautions(metrics: Mapping[str, Any]) -> list[str]:
    return [SYNTHETIC] * metrics["synthetic"] + data_warnings(metrics, ids=False)


def terms(metrics: Mapping[str, Any]) -> str:
    return f"{TERMS} {SLIDE_TERMS}" if "slides" in metrics else TERMS


def seeds_note(metrics: Mapping[str, Any]) -> str:
    """For a table of counts."""
    repeats = metrics.get("repeats", 1)
    return f"Each counts once for each of the {repeats} seeds." * (repeats > 1)


def absences(metrics: Mapping[str, Any]) -> list[str]:
    """What was given, and is in no score."""
    counts = {
        "Inputs that were left out, which errors.csv lists": metrics.get("left_out"),
        "Test slides that got no grade, and are in no score": len(metrics.get("ungraded", ())),
    }
    return [f"{text}: {count:,}." for text, count in counts.items() if count]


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


def status_name(status: str) -> str:
    """A slide's status as people read it."""
    return "needs review" if status == "review" else status


def review_line(doubted: float, total: int) -> str:
    return f"{round(doubted):,} of {total:,} ({doubted / max(1, total):.1%}) are in doubt."
