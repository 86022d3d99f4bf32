"""The report of a run or an evaluation."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cervai.data.audit import findings
from cervai.data.splits import ROLES
from cervai.evaluation.classification import Scores
from cervai.reporting import figures
from cervai.reporting.examples import Examples, data_url
from cervai.reporting.rendering import write_page


def write_scores_page(
    folder: Path,
    metrics: Mapping[str, Any],
    predictions: pd.DataFrame | None,
    examples: Examples,
    split: pd.DataFrame | None,
    audit: dict[str, Any],
) -> None:
    """The report of a run or, without a split and stages, of an evaluation."""
    stages, drawings = metrics.get("stages", []), {}
    if predictions is not None:
        scores, counts = (
            Scores(predictions, metrics["classes"], metrics["abnormal"]),
            metrics["confusion"],
        )
        drawings["confusion"] = partial(figures.confusion, metrics["classes"], np.array(counts))
        drawings["roc"] = partial(figures.roc, scores, metrics["classification"])
        drawings["reliability"] = partial(figures.reliability, scores)
    if curve := metrics.get("chain_curve"):
        drawings["chain"] = partial(figures.chain, curve)
    if stages:
        drawings["learning"] = partial(figures.learning_curves, stages)
    gans = [stage for stage in stages if stage["stage"] == "generate"]
    write_page(
        "scores.html",
        folder,
        metrics=metrics,
        synthetic=metrics["synthetic"],
        figures={
            name: figures.save_figure(folder, name, metrics["synthetic"], draw)
            for name, draw in drawings.items()
        },
        findings=findings(audit),
        audit=audit,
        split=None if split is None else _split_counts(split),
        examples=examples,
        gans=gans,
        samples=gans and data_url("image/png", (folder / gans[0]["samples"]).read_bytes()),
    )


def _split_counts(split: pd.DataFrame) -> pd.DataFrame:
    split = split.drop_duplicates(["fold", "slide"]) if "slide" in split else split
    counts = split.groupby(["fold", "role"])["group"].agg(["size", "nunique"])
    text = counts["size"].astype(str) + " in " + counts["nunique"].astype(str) + " groups"
    return text.unstack().filter(ROLES).reset_index()
