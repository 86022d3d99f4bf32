"""Warnings that follow from a run's own figures. Older runs' metrics lack some of the keys."""

from collections.abc import Mapping
from typing import Any

from cervai.errors import some_of

FEW_GROUPS, FEW_ABNORMAL_GROUPS = 10, 5
# A strong shortcut gains this much over always answering the commonest class, and this share of
# what the model gains.
SHORTCUT_GAIN, SHORTCUT_SHARE = 0.1, 0.5
GLASS_AUROC = 0.7  # From this on, tint is a shortcut.
POOR_DICE, POOR_AUROC = 0.5, 0.7


def too_little(metrics: Mapping[str, Any]) -> list[str]:
    """Too few groups, and classes that the test or validation rows lack."""
    lines = []
    groups, sick = metrics.get("test_groups", FEW_GROUPS), metrics.get("abnormal_test_groups")
    rough = "so the scores and their intervals are rough."
    if groups < FEW_GROUPS:
        lines.append(f"The test samples come from only {_groups(groups)}, {rough}")
    elif sick and sick < FEW_ABNORMAL_GROUPS:
        lines.append(f"The abnormal test samples come from only {_groups(sick)}, {rough}")
    counts = zip(metrics.get("classes", ()), metrics.get("confusion", ()), strict=False)
    if untested := [name for name, row in counts if not sum(row)]:
        lines.append(
            f"No score covers these classes, which the test rows lack: {some_of(untested)}."
        )
    if unvalidated := metrics.get("not_validated"):
        whose = "A fold's" if metrics.get("folds", 1) > 1 else "The"
        lines.append(
            f"{whose} validation rows, which choose the epoch and the threshold, lack these "
            f"classes: {some_of(unvalidated)}."
        )
    return lines


def shortcuts(metrics: Mapping[str, Any]) -> list[str]:
    """What tells the classes apart without a look at any cell."""
    lines = []
    if shortcut := metrics.get("shortcut"):
        alone, guess = shortcut["accuracy"], shortcut["commonest_class_share"]
        gained = metrics["classification"]["accuracy"]["value"] - guess
        if alone - guess >= max(SHORTCUT_GAIN, SHORTCUT_SHARE * gained):
            lines.append(
                f"A shortcut: the images' size and mean colour alone reach an accuracy of "
                f"{alone:.2f}, against {guess:.2f} for the commonest class. The model may lean "
                "on them."
            )
    glass = metrics.get("slides", {}).get("glass_auroc", {}).get("value")
    if glass and glass >= GLASS_AUROC:
        lines.append(
            f"A shortcut: the colour of the empty glass alone reaches an AUROC of {glass:.2f}, so "
            "normal and abnormal slides differ in more than their cells."
        )
    return lines


def failings(metrics: Mapping[str, Any]) -> list[str]:
    """Those of one model, which its test scores show. The other warnings are about the data."""
    return _at_chance(metrics) + _poor_masks(metrics)


def _at_chance(metrics: Mapping[str, Any]) -> list[str]:
    """A model that gives every sample the same answer has no interval."""
    auroc = (metrics.get("classification") or {}).get("auroc", {})
    if auroc.get("value") is None or auroc["value"] >= POOR_AUROC or (auroc["low"] or 0) > 0.5:
        return []
    return ["The model is not shown to tell abnormal from normal better than chance."]


def _poor_masks(metrics: Mapping[str, Any]) -> list[str]:
    """The headline has only the whole cell's Dice, which stays high where no nucleus is found."""
    scores = metrics.get("segmentation") or {}
    dice = {part: scores.get(f"dice_{part}", {}).get("value") for part in ("cell", "nucleus")}
    return [
        f"The segmenter outlines the {part} badly, with a Dice of {value:.2f}. Do not rely on its "
        "masks or their measurements."
        for part, value in dice.items()
        if value is not None and value < POOR_DICE
    ]


def _groups(count: int) -> str:
    return "one group" if count == 1 else f"{count} groups"
