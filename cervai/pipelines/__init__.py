"""The kinds of pipeline. A new one is a `Pipeline` in a file of its own, and a line in `KINDS`."""

import pkgutil
from typing import TYPE_CHECKING

from cervai.errors import InputError
from cervai.pipelines.variants import VARIANTS

if TYPE_CHECKING:
    from cervai.pipelines.base import Pipeline

# By name, so that `cervai --help` imports none of them.
KINDS = {
    **dict.fromkeys(VARIANTS, "cells.CellsPipeline"),
    "screening": "screening.ScreeningPipeline",
    "outlines": "outlines.OutlinesPipeline",
    "slides": "slides.pipeline.SlidesPipeline",
    "cervigram": "cervigrams.CervigramPipeline",
}
# What `cervai fit` makes of a task that is no classifier. These are only scored.
FITTED = {"segmentation": "single_tasks.MaskScoring", "finding": "single_tasks.FinderScoring"}


def kind_of(name: str) -> "type[Pipeline]":
    if name not in KINDS | FITTED:
        raise InputError(f"This cervai has no pipeline {name!r}. Upgrade cervai.")
    return pkgutil.resolve_name(f"{__name__}.{(KINDS | FITTED)[name]}")


def choose(names: str) -> list[str]:
    """Only the variants share their samples, so only they run together, or as `all`."""
    wanted = list(dict.fromkeys(name.strip().lower() for name in names.split(",")))
    if wanted == ["all"]:
        return list(VARIANTS)
    if unknown := [name for name in wanted if name not in KINDS]:
        raise InputError(
            f"There is no pipeline {unknown[0]!r}. Choose from: {', '.join(KINDS)}, or all."
        )
    if len(wanted) > 1 and (alone := [name for name in wanted if name not in VARIANTS]):
        raise InputError(f"The {alone[0]} pipeline runs alone. Give it as the only NAME.")
    return wanted
