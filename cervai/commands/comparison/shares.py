"""The scores of outlining and finding, as sums for each image.

Two runs find different cells, so their rows cannot be paired, but their images can.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from cervai.commands.comparison.runs import Result
from cervai.evaluation.cervigrams import lesion_values
from cervai.evaluation.outlines import outline_values
from cervai.evaluation.screening import Terms, chain_terms, finding_terms, is_sparse
from cervai.reporting.wording import all_scores

FINDING = ("finding_f1", "finding_recall")
CHAIN = ("abnormal_found", "chain_sensitivity", "chain_specificity")
OUTLINED = ("outlined_share", "outlined_dice", "outlined_nucleus_dice")
COMPARED = (*OUTLINED, "dice_cell", "dice_nucleus", "lesion_dice", *FINDING, *CHAIN)


def _means(columns: Mapping[str, Any]) -> Terms:
    return {name: (np.nan_to_num(v), ~np.isnan(np.asarray(v))) for name, v in columns.items()}


def _of_finding(rows: pd.DataFrame, abnormal: list[str]) -> Terms:
    terms = finding_terms(rows)
    if not is_sparse(rows):  # Recall only stands in where F1 cannot be known.
        del terms["finding_recall"]
    return terms | (chain_terms(rows, abnormal) if abnormal else {})


def _by_image(rows: pd.DataFrame, part: np.ndarray, whole: np.ndarray) -> pd.DataFrame:
    terms = rows.assign(part=1.0 * part, whole=1.0 * whole, repeat=rows.get("repeat", 0))
    images = terms.groupby(["image", "repeat"])
    return images.agg({"group": "first", "part": "sum", "whole": "sum"})


def shares_of(run: Result) -> dict[str, pd.DataFrame]:
    """By score: each image's and repeat's `group`, `part` and `whole`."""
    readers = {
        "segmentation.csv": lambda rows: _means(
            {n: rows[n] for n in ("dice_cell", "dice_nucleus")}
        ),
        "outlines.csv": lambda rows: _means(outline_values(rows)),
        "lesions.csv": lambda rows: _means(lesion_values(rows)),
        "finding.csv": lambda rows: _of_finding(rows, run.metrics["abnormal"]),
    }
    reported = {name for name, e in all_scores(run.metrics).items() if e["value"] is not None}
    names = [name for name in COMPARED if name in reported]
    shares: dict[str, pd.DataFrame] = {}
    for file, terms_of in readers.items():
        if (run.folder.path / file).exists():
            terms = terms_of(rows := run.folder.table(file))
            shares |= {name: _by_image(rows, *terms[name]) for name in names if name in terms}
    return shares
