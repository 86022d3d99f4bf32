"""The scores of outlining and finding, as sums for each image.

Two runs find different cells, so their rows cannot be paired, but their images can.
"""

import pandas as pd

from cervai.commands.comparison.runs import Result
from cervai.evaluation.decision import ABNORMAL_FROM
from cervai.evaluation.outlines import GOOD_DICE
from cervai.evaluation.screening import is_sparse
from cervai.reporting.wording import all_scores

# By score: what each row adds to its numerator, and to its denominator.
Terms = dict[str, tuple[pd.Series, pd.Series]]

FINDING = ("finding_f1", "finding_recall")
CHAIN = ("abnormal_found", "chain_sensitivity", "chain_specificity")


def _mean(values: pd.Series) -> tuple[pd.Series, pd.Series]:
    return values.fillna(0), values.notna()


def _of_masks(rows: pd.DataFrame) -> Terms:
    return {name: _mean(rows[name]) for name in ("dice_cell", "dice_nucleus")}


def _of_outlines(rows: pd.DataFrame) -> Terms:
    good = rows["dice_cell"] > GOOD_DICE
    return {
        "outlined_share": (good, rows["dice_cell"].notna()),
        "outlined_dice": _mean(rows["dice_cell"].where(good)),
        "outlined_nucleus_dice": _mean(rows["dice_nucleus"].where(good)),
        "dice_nucleus": _mean(rows["dice_nucleus"]),
    }


def _of_lesions(rows: pd.DataFrame) -> Terms:
    hits, misses = rows["true_positive"], rows["false_negative"]
    dice = 2 * hits / (2 * hits + misses + rows["false_positive"])
    return {"lesion_dice": _mean(dice.where(hits + misses > 0))}


def _of_finding(rows: pd.DataFrame, abnormal: list[str]) -> Terms:
    marked, found = rows["label"].fillna("") != "", rows["found_x"].notna()
    terms: Terms = {"finding_f1": (2 * (marked & found), 1 * marked + found)}
    if is_sparse(rows):
        terms = {"finding_recall": (marked & found, marked)}
    if not abnormal:
        return terms
    sick, called = rows["label"].isin(abnormal), rows["p_abnormal"] >= ABNORMAL_FROM
    return terms | {
        "abnormal_found": (sick & found, sick),
        "chain_sensitivity": (sick & called, sick),
        "chain_specificity": (marked & ~sick & ~called, marked & ~sick),
    }


def _by_image(rows: pd.DataFrame, part: pd.Series, whole: pd.Series) -> pd.DataFrame:
    terms = rows.assign(part=1.0 * part, whole=1.0 * whole, repeat=rows.get("repeat", 0))
    images = terms.groupby(["image", "repeat"])
    return images.agg({"group": "first", "part": "sum", "whole": "sum"})


def shares_of(run: Result) -> dict[str, pd.DataFrame]:
    """By score: each image's and repeat's `group`, `part` and `whole`."""
    readers = {
        "segmentation.csv": _of_masks,
        "outlines.csv": _of_outlines,
        "lesions.csv": _of_lesions,
        "finding.csv": lambda rows: _of_finding(rows, run.metrics["abnormal"]),
    }
    reported = {name for name, e in all_scores(run.metrics).items() if e["value"] is not None}
    shares: dict[str, pd.DataFrame] = {}
    for file, terms_of in readers.items():
        if (run.folder.path / file).exists():
            terms = terms_of(rows := run.folder.table(file))
            shares |= {name: _by_image(rows, *terms[name]) for name in terms if name in reported}
    return shares
