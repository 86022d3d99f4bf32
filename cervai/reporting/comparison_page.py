"""What `cervai compare` shows: its verdicts, its tables for papers, and its report."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cervai.reporting import figures, wording
from cervai.reporting.rendering import write_page
from cervai.reporting.tables import write_for_papers

LEVEL = 0.05
NO_DIFFERENCE = "no detectable difference"
NOTE = (
    "Intervals are 95%, from resampling groups, and are not corrected. AUROC uses DeLong's test "
    "for clustered data. Verdicts use Holm's correction over all rows, at 0.05. "
    "No detectable difference does not mean equal: the interval shows what is still possible. "
    "There is no interval where the groups are too few, or all show the same difference. "
    "Variation between training seeds is covered only for runs made with several repeats."
)
RANKING_NOTE = (
    "Each score is the mean over a run's models, on the validation rows. Those rows also chose the "
    "epoch and the calibration, so the scores are too good to report, and small gaps are chance. "
    "Choose a run here, then report the test scores of that run alone."
)


def _readable(table: pd.DataFrame) -> pd.DataFrame:
    def p_value(p: float) -> str:
        return "< 0.001" if p < 0.001 else wording.number(p)

    def with_interval(value: float, low: float, high: float) -> str:
        if np.isnan(value):
            return "undefined"
        bounds = "no interval" if np.isnan(low) else f"{low:+.3f} to {high:+.3f}"
        return f"{value:+.3f} ({bounds})"

    return pd.DataFrame(
        {
            "First": row["first"],
            "Second": row["second"],
            "Metric": wording.METRICS[row["metric"]],
            "First minus second": with_interval(row["difference"], row["low"], row["high"]),
            "p": p_value(row["p"]),
            "p, corrected": p_value(row["p_holm"]),
            "Verdict": row["verdict"],
        }
        for row in table.to_dict("records")
    )


def verdicts(table: pd.DataFrame) -> list[str]:
    real = table[table["p_holm"] < LEVEL]
    lines = [
        f"{first} against {second}: {verdict} in " + "; ".join(rows["metric"].map(wording.METRICS))
        for (first, second, verdict), rows in real.groupby(
            ["first", "second", "verdict"], sort=False
        )
    ]
    if others := int((table["verdict"] == NO_DIFFERENCE).sum()):
        lines.append(f"{NO_DIFFERENCE.capitalize()} in {others} of {len(table)} comparisons")
    if untested := int(table["p"].isna().sum()):
        lines.append(f"There are too few test groups for {untested} of {len(table)} comparisons")
    return [f"{line}." for line in lines]


def readable_ranking(ranking: pd.DataFrame) -> pd.DataFrame:
    scores = ranking.filter(like="validation_").map(wording.number)
    ranks = ranking["rank"].astype("string").fillna("none")
    return ranking.assign(rank=ranks, **scores).rename(
        columns=lambda name: name.removeprefix("validation_")
    )


def _warning(metrics: Mapping[str, Any]) -> str:
    return f" {wording.SYNTHETIC}" * metrics["synthetic"]


def write_comparison_page(
    folder: Path,
    runs: Mapping[str, Mapping[str, Any]],
    differences: pd.DataFrame,
    settings: pd.DataFrame,
) -> None:
    first = next(iter(runs.values()))
    scores = pd.DataFrame(
        {"Run": name, **dict(wording.score_lines(metrics, headline=True))}
        for name, metrics in runs.items()
    ).fillna("")
    caption = f"With 95% intervals from resampling groups.{_warning(first)}"
    write_for_papers(folder / "scores", scores, caption)
    write_for_papers(folder / "differences", _readable(differences), NOTE + _warning(first))
    write_page(
        "comparison.html",
        folder,
        metrics=first,
        synthetic=first["synthetic"],
        figure=figures.save_figure(
            folder, "scores", first["synthetic"], partial(figures.intervals, runs)
        ),
        scores=scores,
        differences=_readable(differences),
        verdicts=verdicts(differences),
        note=NOTE,
        settings=settings,
    )


def write_ranking_page(
    folder: Path,
    metrics: Mapping[str, Any],
    ranking: pd.DataFrame,
    findings: list[str],
    settings: pd.DataFrame,
) -> None:
    write_for_papers(
        folder / "ranking", readable_ranking(ranking), RANKING_NOTE + _warning(metrics)
    )
    write_page(
        "comparison.html",
        folder,
        metrics={"dataset": metrics["dataset"]},
        synthetic=metrics["synthetic"],
        ranking=readable_ranking(ranking),
        verdicts=findings,
        note=RANKING_NOTE,
        settings=settings,
    )
