"""What a researcher should know about a dataset before trusting a score from it."""

import warnings
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from cervai.data.splits import FEWEST_GROUPS, crossings, thin_classes
from cervai.data.survey import Survey
from cervai.data.table import EXTRA, SampleTable
from cervai.errors import some_of

SHORTCUT_FOLDS = 5
MOST_VERDICTS = 20  # A column with more values than this names things; it does not grade them.


def audit(found: Survey) -> dict[str, Any]:
    """The contents of `audit.json`."""
    table, rows = found.table, found.table.rows
    duplicates = _duplicate_sets(table)
    by_class = rows.groupby("label")["group"].agg(["size", "nunique"]).loc[table.classes]
    return {
        "dataset": table.describe(),
        "synthetic": table.synthetic,
        "notes": list(table.notes),
        "abnormal": table.abnormal,
        "classes": by_class.set_axis(["samples", "groups"], axis=1).to_dict("index"),
        "groups": rows.groupby("group").size().to_dict(),
        "microns": table.microns,
        "left_out": [each._asdict() for each in table.left_out],
        "unreadable": [asdict(p) for p in found.problems if p.kind == "image"],
        "faults": [asdict(p) for p in found.problems if p.kind == "dataset"],
        "mask_values": dict(found.mask_values),
        "mask_problems": [asdict(p) for p in found.problems if p.kind == "mask"],
        "duplicates": duplicates,
        "merged_groups": _merged_groups(rows),
        "label_conflicts": _conflicts(duplicates),
        "too_few_groups": thin_classes(rows),
        "split_crossings": crossings(rows) if "role" in rows else [],
        "shortcut": _shortcut(rows),
    }


def _label_columns(rows: pd.DataFrame) -> list[str]:
    """`label`, and a manifest's other verdicts on a group, such as the score behind the label."""
    verdicts = [
        name
        for name in rows.columns[rows.columns.str.startswith(EXTRA)]
        if len(rows[["given_group", name]].drop_duplicates()) == rows["given_group"].nunique()
        and rows[name].nunique() <= min(MOST_VERDICTS, rows["given_group"].nunique() / 2)
    ]
    return ["label", *verdicts]


def _duplicate_sets(table: SampleTable) -> list[dict[str, Any]]:
    rows = table.rows
    copied = rows[rows.groupby("picture")["image"].transform("nunique") > 1]
    sets: dict[int, list[dict[Any, Any]]] = {}
    for row in copied.to_dict("records"):
        sets.setdefault(row["picture"], []).append(row)
    columns = _label_columns(rows)
    return [_describe_set(members, columns) for members in sets.values()]


def _describe_set(members: list[dict[Any, Any]], columns: list[str]) -> dict[str, Any]:
    def distinct(*names: str) -> int:
        # In a field, only marks on the same spot can contradict each other.
        return len({tuple(row.get(name) for name in ("x", "y", *names)) for row in members})

    conflicting = [name for name in columns if distinct(name) > distinct()]
    images = {
        row["image"]: {
            "image": row["image"],
            "group": row["given_group"],
            "labels": {name.removeprefix(EXTRA): row[name] for name in ("label", *conflicting)},
        }
        for row in members
    }
    return {
        "identical": len({row["digest"] for row in members}) == 1,
        "labels_conflict": bool(conflicting),
        "images": list(images.values()),
    }


def _merged_groups(rows: pd.DataFrame) -> list[list[str]]:
    pairs = rows[["group", "given_group"]].drop_duplicates()
    merged = pairs[pairs.duplicated("group", keep=False)]
    return [sorted(names) for _, names in merged.groupby("group")["given_group"]]


def _conflicts(duplicates: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """One entry for each set of groups that gave the same pictures different labels."""
    conflicts: dict[tuple[str, ...], list[dict[str, Any]]] = {}
    for copies in duplicates:
        if copies["labels_conflict"]:
            groups = tuple(sorted({image["group"] for image in copies["images"]}))
            conflicts.setdefault(groups, []).extend(copies["images"])
    return [{"groups": list(groups), "images": images} for groups, images in conflicts.items()]


def _shortcut(rows: pd.DataFrame) -> dict[str, float] | None:
    """How well size and mean colour alone predict the label, over grouped folds."""
    rows = rows[~rows["label"].isin(thin_classes(rows))]
    labels = pd.factorize(rows["label"])[0]
    if rows["label"].nunique() < 2 or rows["group"].nunique() < SHORTCUT_FOLDS:
        return None
    folds = list(GroupKFold(SHORTCUT_FOLDS).split(rows, groups=rows["group"]))
    if any(len(set(labels[train])) < 2 for train, _ in folds):
        return None
    features = np.hstack([np.log(rows[["width", "height"]]), rows[["red", "green", "blue"]]])
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=200))
        guesses = cross_val_predict(model, features, labels, cv=folds)
    return {
        "accuracy": float((guesses == labels).mean()),
        "commonest_class_share": float(np.bincount(labels).max() / len(labels)),
    }


def findings(report: dict[str, Any]) -> list[str]:
    """The audit in a few lines."""
    return [*report["notes"], *findings_by_key(report).values()]


def findings_by_key(report: dict[str, Any]) -> dict[str, str]:
    """A line for each entry of `audit.json` that has something to say."""
    lines = {}
    # The audits of stored runs may lack the newer keys.
    if values := report.get("mask_values"):
        regions = "; ".join(f"{region} is {codes}" for region, codes in values.items())
        lines["mask_values"] = f"In the masks, {regions}."
    for key, text in {
        "left_out": "Inputs left out (errors.csv lists them)",
        "faults": "Faults that stop training",
        "mask_problems": "Masks that cannot be used",
    }.items():
        if found := report.get(key):
            reason = found[0].get("error") or found[0]["message"]
            lines[key] = f"{text}: {len(found):,}, such as {found[0]['image']}: {reason}"
    for key, text in {
        "duplicates": "Sets of identical or near-identical images",
        "label_conflicts": "Label conflicts between copies of an image",
        "split_crossings": "Groups that cross the given split",
    }.items():
        if report[key]:
            lines[key] = f"{text}: {len(report[key]):,}."
    if thin := report["too_few_groups"]:
        lines["too_few_groups"] = f"Classes with under {FEWEST_GROUPS} groups: {some_of(thin, 10)}."
    if shortcut := report["shortcut"]:
        lines["shortcut"] = (
            f"Size and mean colour alone reach an accuracy of {shortcut['accuracy']:.2f} "
            f"(the commonest class: {shortcut['commonest_class_share']:.2f})."
        )
    return lines
