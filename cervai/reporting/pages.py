"""The report of a run or an evaluation, with its figures and tables."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from cervai.data.audit import findings
from cervai.data.splits import ROLES
from cervai.evaluation.classification import Scores
from cervai.imaging.reading import read_image
from cervai.reporting import answer, figures, panels, score_tables
from cervai.reporting.examples import Examples
from cervai.reporting.galleries import Gallery, data_url
from cervai.reporting.rendering import write_page
from cervai.reporting.saving import save_figure, save_panel

Drawings = dict[str, Callable[[Figure], None]]
# Where the headline scores are of something else: the whole chain, or cases.
ROC_TITLES = {"chain_curve": "ROC of grading alone", "cervigram": "ROC by image"}


def write_scores_page(
    folder: Path,
    metrics: Mapping[str, Any],
    tables: answer.Tables,
    examples: Examples,
    split: pd.DataFrame | None,
    audit: dict[str, Any],
) -> None:
    """The report of a run or, without a split and stages, of an evaluation."""
    synthetic = metrics["synthetic"]
    gans = [stage for stage in metrics.get("stages", []) if stage["stage"] == "generate"]
    score_tables.write_score_tables(folder, metrics)
    for name, draw in _panels(folder, examples, gans).items():
        save_panel(folder, name, synthetic, draw)
    plots = _plots(metrics, tables.get("predictions.csv"))
    write_page(
        "scores.html",
        folder,
        metrics=metrics,
        synthetic=synthetic,
        headlines=answer.headlines(metrics),
        outcomes=answer.outcomes(metrics, tables),
        figures={name: save_figure(folder, name, synthetic, draw) for name, draw in plots.items()},
        tables=score_tables,
        findings=findings(audit),
        audit=audit,
        split=None if split is None else _split_counts(split),
        examples=examples,
        gans=gans,
        samples=gans and data_url("image/png", (folder / gans[0]["samples"]).read_bytes()),
    )


def _plots(metrics: Mapping[str, Any], predictions: pd.DataFrame | None) -> Drawings:
    plots: Drawings = {}
    if predictions is not None:
        scores = Scores(predictions, metrics["classes"], metrics["abnormal"])
        counts = np.array(metrics["confusion"])
        plots["confusion"] = partial(figures.confusion, metrics["classes"], counts)
        title = next((ROC_TITLES[key] for key in ROC_TITLES if key in metrics), "ROC")
        plots["roc"] = partial(figures.roc, scores, metrics["classification"], title)
        plots["reliability"] = partial(figures.reliability, scores)
    if curve := metrics.get("chain_curve"):
        plots["chain"] = partial(figures.chain, curve)
    if stages := metrics.get("stages"):
        plots["learning"] = partial(figures.learning_curves, stages)
    return plots


def _panels(folder: Path, examples: Examples, gans: list[dict[str, Any]]) -> Drawings:
    galleries = {
        "mistakes": Gallery(examples=examples.mistakes),
        "masks": Gallery(examples=examples.scored_masks),
        "unscored_masks": Gallery(examples=examples.unscored_masks),
    }
    for title, gallery in examples.galleries.items():
        galleries[re.sub(r"\W+", "_", title.partition(",")[0].lower())] = gallery
    drawings: Drawings = {
        name: partial(panels.gallery_panel, gallery)
        for name, gallery in galleries.items()
        if gallery.examples
    }
    if gans:
        grid = read_image(folder / gans[0]["samples"])
        drawings["generated"] = partial(panels.generated_panel, grid, gans[0]["rows"])
    return drawings


def _split_counts(split: pd.DataFrame) -> pd.DataFrame:
    split = split.drop_duplicates(["fold", "slide"]) if "slide" in split else split
    counts = split.groupby(["fold", "role"])["group"].agg(["size", "nunique"])
    text = counts["size"].astype(str) + " in " + counts["nunique"].astype(str) + " groups"
    return text.unstack().filter(ROLES).reset_index()
