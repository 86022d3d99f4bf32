"""Telling a person's label from a model's own answer, which must never come back as the truth."""

import re
from collections.abc import Mapping
from itertools import compress, product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cervai.data.annotations.formats import head_of
from cervai.data.labels import meaning, plain
from cervai.data.listing import is_image
from cervai.data.options import DataOptions
from cervai.errors import InputError
from cervai.imaging.formats.plain import opened
from cervai.imaging.masks import PREDICTED
from cervai.imaging.signatures import digest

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
_OWN_TABLE = re.compile(rb"image,(x,y,)?prediction,")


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
    detection = properties.get("objectType") in ("detection", "cell")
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


def refuse_predictions(path: Path, sheet: pd.DataFrame, options: DataOptions) -> None:
    """Refuse a table from `predict` or `screen` in which no label shows a person's work."""
    named = plain(options.label_column or "") == "prediction"
    is_models = sheet.columns.str.match("p_abnormal$|p_cell$|p:").any()
    if named or (is_models and not _any_corrected(sheet)):
        raise InputError(
            f"The labels in {path} are a model's predictions: none is seen to differ from its "
            "answer, so a model would be graded by its own work. Give a manifest of the classes "
            "that a person decided, or confirm the cells in QuPath (docs/qupath.md)."
        )


def _any_corrected(sheet: pd.DataFrame) -> bool:
    """Whether a label is not the model's answer, as far as its remaining columns show that."""
    if "prediction" in sheet:
        return bool((_meanings(sheet["label"]) != _meanings(sheet["prediction"])).any())
    labels = _meanings(sheet["label"])
    classes = {name: meaning(plain(name[2:])) for name in sheet if str(name).startswith("p:")}
    # Whichever classes are abnormal, one of over a half is the answer.
    others = labels.isin(classes.values())
    return any(
        (others & (labels != own) & (pd.to_numeric(sheet[name], "coerce") > 0.5 + ROUNDING)).any()
        for name, own in classes.items()
    )


def _meanings(labels: pd.Series) -> pd.Series:
    return labels.map({label: meaning(plain(label)) for label in labels.unique()})


def refuse_predicted_mask(path: Path) -> None:
    """Errors leave the file's name to the caller."""
    if path.suffix.lower() != ".png":
        return
    with opened(path) as picture:
        stated = picture.info.get(PREDICTED)
        untouched = stated == digest(np.asarray(picture)) if stated else _is_among_results(path)
    if untouched:
        raise InputError(
            "a model drew it, and no one has changed it since, so a model would be graded by its "
            "own work. A mask counts once a person has edited it, or checked it and saved it anew."
        )


def _is_among_results(mask: Path) -> bool:
    """Whether it is named and placed as by `predict`, which writes its table after its masks."""
    if not is_image(Path(re.sub(r"\.\d+_\d+$", "", mask.stem))):
        return False
    tables = (f.with_name("predictions.csv") for f in mask.resolve().parents if f.name == "masks")
    return any(
        table.is_file()
        and _OWN_TABLE.match(head_of(table))
        and mask.stat().st_mtime_ns <= table.stat().st_mtime_ns
        for table in tables
    )
