"""Telling a person's label from a model's own answer, which must never come back as the truth."""

import re
from collections.abc import Mapping
from itertools import compress, product
from typing import Any

from cervai.data.labels import meaning, plain
from cervai.data.options import DataOptions
from cervai.data.table import EXTRA, SampleTable
from cervai.errors import InputError

# A detection states the model's class twice: QuPath can export without measurements, and it keeps
# metadata only from version 0.5 on.
MEASUREMENT, METADATA = "Predicted: ", "cervai prediction"
HOW_TO_CONFIRM = (
    "To confirm cells in QuPath, select them and choose Objects > Lock > Lock selected objects "
    "(Ctrl+Shift+K). Then export all objects as GeoJSON."
)
# How far rounding may have moved a sum of probabilities.
ROUNDING = 0.02
MOST_CLASSES = 10
# QuPath's own ids are random UUIDs, of version 4. cervai's are of version 5.
_OWN_ID = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-5[0-9a-f]{3}-[0-9a-f]{4}-[0-9a-f]{12}")


def is_models_own(label: str, feature: Mapping[str, Any], measured: Mapping[str, Any]) -> bool:
    """Whether `screen` wrote this object, and it is neither locked nor of another class now."""
    properties = feature.get("properties") or {}
    if properties.get("isLocked") is True:
        return False
    said = [name.removeprefix(MEASUREMENT) for name in measured if name.startswith(MEASUREMENT)]
    if recorded := (properties.get("metadata") or {}).get(METADATA):
        said = [recorded]
    if said := said or _possible_predictions(measured):
        return meaning(plain(label)) in {meaning(plain(name)) for name in said}
    # Exported without its record, so nothing shows that the class was changed.
    detection = properties.get("objectType") == "detection"
    return detection and bool(_OWN_ID.fullmatch(str(feature.get("id"))))


def _possible_predictions(measured: Mapping[str, Any]) -> list[str]:
    """From probabilities alone: the likeliest class on the side that `p_abnormal` favours.

    The file does not say which classes are abnormal, so every division that fits counts.
    """
    p = {name[2:]: float(value) for name, value in measured.items() if name.startswith("p:")}
    if not p:
        return []
    classes = sorted(p, key=p.__getitem__, reverse=True)[:MOST_CLASSES]
    if p[classes[0]] > 0.5 + ROUNDING or "p_abnormal" not in measured:
        return classes[:1]
    favoured = max(float(measured["p_abnormal"]), 1 - float(measured["p_abnormal"]))
    possible = set()
    for chosen in product((False, True), repeat=len(classes)):
        side = list(compress(classes, chosen))
        if abs(sum(p[name] for name in side) - favoured) <= ROUNDING:
            possible |= {name for name in side if p[name] >= p[side[0]] - ROUNDING / 10}
    return sorted(possible) or classes


def refuse_predictions(table: SampleTable, options: DataOptions) -> None:
    """Refuse a table from `predict` or `screen` whose labels are its column `prediction`."""
    rows = table.rows
    predictions = rows.get(f"{EXTRA}prediction")
    named = plain(options.label_column or "") == "prediction"
    has_probabilities = rows.columns.str.startswith((f"{EXTRA}p_abnormal", f"{EXTRA}p:")).any()
    renamed_or_copied = has_probabilities and (
        predictions is None or (predictions == rows["label"]).all()
    )
    if named or renamed_or_copied:
        raise InputError(
            f"The labels in the table for {table.root} are a model's predictions, so a model "
            "would be graded by its own work. Keep only the rows that a person has checked, give "
            "their classes in a column label, and delete the model's own columns: prediction, "
            "p_abnormal and those that start with p:."
        )
