"""What `cervai compare` shows: its report, its figures and its tables for papers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from cervai.evaluation.classification import Scores
from cervai.files import write_text
from cervai.reporting import comparison_figures as figures
from cervai.reporting import verdicts, wording
from cervai.reporting.latex import latex_table
from cervai.reporting.rendering import write_page
from cervai.reporting.saving import save_figure
from cervai.reporting.score_tables import INTERVALS
from cervai.reporting.short_names import short_names
from cervai.reporting.tables import write_for_papers
from cervai.reporting.weaknesses import failings

NOTE = (
    'Each run minus the reference run "{reference}". Intervals are 95%, from resampling groups, '
    "and are not corrected. AUROC uses DeLong's test for clustered data. Verdicts use Holm's "
    "correction, at 0.05, over the {tests:,} tests of all pairs of runs. No detectable difference "
    "does not mean equal: the interval shows what is still possible. There is no interval where "
    "the groups are too few, or all show the same difference. {seeds}"
)
ONE_SEED = "Each run has one training seed, so a verdict is about these trained models only."
SEEDS = "Variation between training seeds is included."
RANKING_NOTE = (
    "Each score is the mean over a run's models, on the validation rows. Those rows also chose the "
    "epoch and the calibration, so the scores are too good to report, and small gaps are chance. "
    "Choose a run here, then report the test scores of that run alone."
)
# They are not tested, as a run can trade one for the other. They place it on its ROC curve.
OPERATING_POINT = ("sensitivity", "specificity")
MOST_COLUMNS = 4
MOST_RANKS_DRAWN = 20


@dataclass(frozen=True)
class ShownRun:
    name: str
    description: str
    link: str | None
    metrics: Mapping[str, Any]


def readable_ranking(ranking: pd.DataFrame) -> pd.DataFrame:
    scores = ranking.filter(like="validation_").map(wording.number)
    ranks = ranking["rank"].astype("string").fillna("none")
    keys = {column: column.removeprefix("validation_") for column in scores}
    names = {column: wording.METRICS.get(key, key.capitalize()) for column, key in keys.items()}
    return ranking.assign(rank=ranks, **scores).rename(columns=names)


def _failings(runs: Sequence[ShownRun]) -> list[str]:
    return [f'Run "{run.name}": {line}' for run in runs for line in failings(run.metrics)]


def _with_cautions(note: str, runs: Sequence[ShownRun], further: Sequence[str] = ()) -> str:
    """A table for a paper travels without the page and its warnings."""
    cautions = (line for run in runs for line in wording.data_cautions(run.metrics))
    return " ".join([note, *dict.fromkeys(cautions), *further])


def _dataset(metrics: Mapping[str, Any]) -> str:
    return metrics.get("dataset_name") or metrics["dataset"].partition(":")[0]


def warnings_of(runs: Sequence[ShownRun]) -> list[str]:
    """What undermines any run's scores, said once."""
    found = (wording.data_warnings(run.metrics) + wording.absences(run.metrics) for run in runs)
    return [*dict.fromkeys(line for lines in found for line in lines), *_failings(runs)]


def _scores_table(
    runs: Sequence[ShownRun], labels: Mapping[str, str], tested: Sequence[str]
) -> pd.DataFrame:
    """A column for each of a few runs, or else a row for each."""
    wanted, rows = {*wording.HEADLINE, *OPERATING_POINT, *tested}, {}
    for run in runs:
        lines = zip(wording.all_scores(run.metrics), wording.score_lines(run.metrics), strict=True)
        rows[labels[run.name]] = dict(line for name, line in lines if name in wanted)
    table = pd.DataFrame(rows.values(), index=list(rows)).fillna("")
    if len(runs) > MOST_COLUMNS:
        return table.reset_index(names="Run")
    return table.T.reset_index(names="Score", allow_duplicates=True)


def _write_scores(stem: Path, table: pd.DataFrame, caption: str) -> None:
    """LaTeX gets a few columns at a time, or it would shrink them past reading."""
    write_for_papers(stem, table, caption)
    columns = range(1, table.shape[1])
    blocks = (
        latex_table(table.iloc[:, [0, *columns[first : first + MOST_COLUMNS]]])
        for first in range(0, len(columns), MOST_COLUMNS)
    )
    write_text(stem.with_suffix(".tex"), f"% {caption}\n" + "\\medskip\n".join(blocks))


def _changes(settings: pd.DataFrame, reference: str) -> dict[str, dict[Any, str]]:
    """Each run's settings where they are not the reference's, and the reference's own."""
    values = settings.set_index("run").drop(columns="pipeline", errors="ignore")
    return {
        str(name): (row if name == reference else row[row != values.loc[reference]]).to_dict()
        for name, row in values.iterrows()
    }


def write_comparison_page(
    folder: Path,
    runs: Sequence[ShownRun],
    scores: Mapping[str, Scores],
    differences: pd.DataFrame,
    findings: Sequence[str],
    settings: pd.DataFrame,
) -> None:
    """The first run is the reference, and the first finding the answer."""
    reference, metrics = runs[0].name, runs[0].metrics
    rows, labels = verdicts.against(differences, reference), verdicts.labels_of(differences)
    note = NOTE.format(
        reference=reference,
        tests=differences["p"].count(),
        seeds=SEEDS if metrics.get("repeats", 1) > 1 else ONE_SEED,
    )
    table = _scores_table(runs, labels, list(differences["metric"]))
    _write_scores(folder / "scores", table, _with_cautions(INTERVALS, runs, _failings(runs)))
    readable = verdicts.readable(rows.assign(run=rows["run"].map(labels)))
    write_for_papers(folder / "differences", readable, _with_cautions(note, runs, _failings(runs)))
    drawings = {"differences": partial(figures.forest, rows, labels, reference)}
    if scores and 0 < scores[reference].sick.mean() < 1:
        curves = {labels[run.name]: scores[run.name] for run in runs}
        drawings["roc"] = partial(figures.roc_curves, curves)
    write_page(
        "comparison.html",
        folder,
        dataset=_dataset(metrics),
        warnings=warnings_of(runs),
        metrics=metrics,
        synthetic=metrics["synthetic"],
        findings=findings,
        figures={
            name: save_figure(folder, name, metrics["synthetic"], draw)
            for name, draw in drawings.items()
        },
        runs=runs,
        labels=labels,
        changes=_changes(settings, reference),
        scores=table,
        differences=readable,
        note=note,
    )


def write_ranking_page(
    folder: Path,
    runs: Sequence[ShownRun],
    by: str,
    ranking: pd.DataFrame,
    findings: Sequence[str],
    settings: pd.DataFrame,
) -> None:
    """`runs` are the ranked ones, the best first. The page is given none of their test scores."""
    metrics, drawn = runs[0].metrics, runs[:MOST_RANKS_DRAWN]
    readable, labels = readable_ranking(ranking), short_names(list(ranking["run"]))
    brief = readable.assign(run=readable["run"].map(labels))
    write_for_papers(folder / "ranking", brief, _with_cautions(RANKING_NOTE, runs))
    scores = {labels[run.name]: _of_each_model(run, by) for run in drawn}
    draw = partial(figures.ranking, scores, by)
    write_page(
        "ranking.html",
        folder,
        dataset=_dataset(metrics),
        synthetic=metrics["synthetic"],
        findings=findings,
        figure=save_figure(folder, "ranking", metrics["synthetic"], draw),
        link=runs[0].link,
        descriptions={run.metrics["variant"]: run.description for run in runs},
        ranking=readable,
        note=RANKING_NOTE,
        settings=settings,
    )


def _of_each_model(run: ShownRun, by: str) -> list[float]:
    values = (model.get("validation", {}).get(by) for model in run.metrics["models"])
    return [value for value in values if pd.notna(value)]
