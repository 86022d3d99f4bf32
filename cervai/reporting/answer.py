"""What a report opens with: a few scores, and the table of normal against abnormal."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from cervai.data.labels import severities
from cervai.data.table import SampleTable
from cervai.evaluation.decision import ABNORMAL_FROM
from cervai.reporting.wording import OVER_CLASSES, all_scores, score_names

Values = Mapping[str, Any]
Tables = Mapping[str, pd.DataFrame]

MOST_HEADLINES = 6
_SIDES = ("sensitivity", "specificity", "auroc")
_CHAIN = ("chain_sensitivity", "chain_specificity", "abnormal_found")
# The first list whose first score the metrics have, or else all, without the undefined ones.
HEADLINES = (
    (
        *("outlined_share", "outlined_dice", "outlined_nucleus_dice"),
        *("finding_recall", "finding_precision"),
    ),
    (*_CHAIN, "finding_f1", "auroc", "field_auroc", "finding_recall", "accuracy"),
    ("field_auroc", *_SIDES, "accuracy"),
    ("case_sensitivity", "case_specificity", "case_auroc", "case_accuracy", "lesion_dice"),
    (*_SIDES, "referred_hsil", "cleared_share", "accuracy", "macro_f1", "dice_cell"),
    ("accuracy", "balanced_accuracy", "macro_f1", "case_accuracy", "dice_cell", "dice_nucleus"),
)


def data_facts(
    table: SampleTable, audit: Values, tables: Tables, split: pd.DataFrame | None = None
) -> dict[str, Any]:
    """The entries of `metrics.json` that name the data, and that the warnings rest on."""
    facts: dict[str, Any] = {"dataset_name": table.title}
    if (predictions := tables.get("predictions.csv")) is None:
        return facts
    sick = predictions["label"].isin(table.abnormal or ())
    folds = [] if split is None else split[split["role"] == "val"].groupby("fold")["label"].unique()
    return facts | {
        "shortcut": audit.get("shortcut"),
        "abnormal_test_groups": predictions["group"][sick].nunique(),
        "not_validated": [c for c in table.classes if any(c not in fold for fold in folds)],
    }


def headlines(metrics: Values) -> list[tuple[str, Values]]:
    """Names and estimates. The first stays even if it is undefined, since readers look for it."""
    scores, names = all_scores(metrics), score_names(metrics)
    if metrics["abnormal"]:  # Beside scores of normal against abnormal.
        names |= OVER_CLASSES
    if "chain_curve" in metrics:
        names["auroc"] = "AUROC of grading alone"
    first, *others = next((keys for keys in HEADLINES if keys[0] in scores), tuple(scores))
    keys = [first, *(key for key in others if scores.get(key, {}).get("value") is not None)]
    return [(names[key], scores[key]) for key in keys[:MOST_HEADLINES]]


@dataclass(frozen=True)
class Outcomes:
    """Rows of `abnormal` and `normal` samples, counted by what became of them.

    `missed` has the abnormal ones that were not called so, by class from the worst. Of those,
    `flagged` were flagged, and `doubted` others in doubt. Both are None where that is not known.
    """

    unit: str
    columns: list[str]
    abnormal: list[int]
    normal: list[int]
    missed: dict[str, int]
    flagged: int | None
    doubted: int | None


def _outcomes(
    unit: str, rows: pd.DataFrame, columns: Mapping[str, pd.Series], metrics: Values
) -> Outcomes:
    """The first of the `columns` says which rows were called abnormal."""
    sick = rows["label"].isin(metrics["abnormal"])
    missed = rows[sick & ~next(iter(columns.values()))]
    grades = metrics.get("grades") or severities(metrics["abnormal"])
    counts = missed["label"].value_counts()
    worst_first = sorted(counts.index, key=lambda name: (-grades.get(name, 0), name))
    flagged = doubted = None
    if "flagged" in missed:
        is_flagged = missed["flagged"].isin([True])
        flagged = int(is_flagged.sum())
        doubted = int((~is_flagged & (missed["review"].fillna("") != "")).sum())
    return Outcomes(
        unit,
        list(columns),
        [int((column & sick).sum()) for column in columns.values()],
        [int((column & ~sick).sum()) for column in columns.values()],
        {name: int(counts[name]) for name in worst_first},
        flagged,
        doubted,
    )


def _of_predictions(unit: str, rows: pd.DataFrame, metrics: Values) -> Outcomes:
    called = rows["prediction"].isin(metrics["abnormal"])
    return _outcomes(unit, rows, {"Called abnormal": called, "Called normal": ~called}, metrics)


def _of_chain(finding: pd.DataFrame, metrics: Values) -> Outcomes:
    rows = finding[finding["label"].fillna("") != ""]
    found, called = rows["found_x"].notna(), rows["p_abnormal"] >= ABNORMAL_FROM
    columns = {"Called abnormal": called, "Called normal": found & ~called, "Not found": ~found}
    return _outcomes("cells", rows, columns, metrics)


def outcomes(metrics: Values, tables: Tables) -> Sequence[Outcomes]:
    """The table that answers this run's question, then that of the classifier, if it is another."""
    if not metrics["abnormal"]:
        return []
    rows = tables["predictions.csv"]
    if "finding.csv" in tables:
        graded = _of_predictions("cells cut at their marks", rows, metrics)
        return [_of_chain(tables["finding.csv"], metrics), graded]
    if "cases.csv" in tables:
        cases = _of_predictions("cases", tables["cases.csv"], metrics)
        return [cases, _of_predictions("images", rows, metrics)]
    return [_of_predictions("slides" if "slides" in metrics else "samples", rows, metrics)]
