"""`cervai compare`: paired tests on the test rows, or a ranking on the validation rows."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from cervai.commands.comparison.changes import differing_settings
from cervai.commands.comparison.descriptions import shown
from cervai.commands.comparison.differences import difference_table, not_compared
from cervai.commands.comparison.ranking import ranking_table
from cervai.commands.comparison.runs import Result, load_runs, reference_among
from cervai.commands.results import PathLike
from cervai.config.recipes import given_keys, load_settings
from cervai.config.settings import WandbSettings
from cervai.console import quietly, say
from cervai.errors import InputError
from cervai.files import write_csv
from cervai.outputs import exclusive, remove, staged
from cervai.reporting import verdicts, wording
from cervai.reporting.comparison_page import (
    readable_ranking,
    warnings_of,
    write_comparison_page,
    write_ranking_page,
)
from cervai.reporting.tracking import Tracker, in_sweep, require_ready

MARKER = ".comparison"
# What either kind of comparison writes, and the other must not leave behind.
OWN_FILES = (
    "figures",
    *(
        f"{table}.{form}"
        for table in ("scores", "differences", "ranking")
        for form in ("csv", "md", "tex")
    ),
)


def compare(
    runs: Iterable[PathLike] | Mapping[str, PathLike] | PathLike,
    *,
    out: PathLike,
    reference: PathLike | None = None,
    by: str | None = None,
    settings: Mapping[str, Any] | None = None,
    quiet: bool = False,
) -> pd.DataFrame:
    """Test which differences between runs on the same test rows are real, and return them.

    Args:
        runs: Runs, as folders or objects. A folder of runs stands for all of them.
        out: A folder for the tables and the report. An earlier comparison there is replaced.
        reference: The run that the report measures the others against, or its name. By default a
            `baseline`, or else the first. The returned table has every pair, whichever it is.
        by: Instead, rank the runs by this score on validation rows, and show no test score.
        settings: For W&B, such as `{"wandb.mode": "disabled"}`.
        quiet: Print nothing.
    """
    if idle := [key for key in given_keys(settings or {}) if not key.startswith("wandb.")]:
        raise InputError(f"{idle[0]} would have no effect here. Leave it out.")
    require_ready(tracking := load_settings(overrides=settings).wandb)
    runs = [runs] if isinstance(runs, str | os.PathLike) else runs
    paths = list(map(Path, runs.values() if isinstance(runs, Mapping) else runs))
    name = None if reference is None else os.fspath(reference)
    if name and isinstance(runs, Mapping) and name in runs:
        name = os.fspath(runs[name])
    with quietly(quiet):
        return compare_runs(paths, Path(out), tracking, by, name)


def compare_runs(
    paths: Sequence[Path],
    out: Path,
    tracking: WandbSettings,
    by: str | None = None,
    reference: str | None = None,
) -> pd.DataFrame:
    """The paired differences or, `by` a validation score, the ranking with the runs' settings."""
    if by is not None and reference is not None:
        raise InputError("A ranking has no reference. Give either --by or --reference.")
    results, unfinished = load_runs(paths, skip_unfinished=by is not None)
    settings = differing_settings(results)
    if by is None:
        return _test_differences(
            results, reference_among(results, reference), settings, out, tracking
        )
    return _rank(results, unfinished, settings, out, tracking, by.rpartition("/")[2])


def _test_differences(
    results: Sequence[Result],
    reference: Result,
    settings: pd.DataFrame,
    out: Path,
    tracking: WandbSettings,
) -> pd.DataFrame:
    differences = difference_table(results)
    scores = pd.DataFrame(
        {"run": result.name, "metric": metric, **estimate}
        for result in results
        for metric, estimate in wording.all_scores(result.metrics).items()
    )
    tables = {"scores": scores, "differences": differences}
    findings = [
        *verdicts.answer(differences, reference.name),
        *not_compared(results),
    ]
    runs = [shown(run, out) for run in sorted(results, key=lambda run: run is not reference)]
    graded = {run.name: run.scores for run in results if run.grades}
    with _writing(out, results, tables | {"settings": settings}) as work:
        write_comparison_page(work, runs, graded, differences, findings, settings)
    _track(tracking, out, results, tables)
    _print(results, findings + warnings_of(runs), settings, out)
    return differences


def _rank(
    results: Sequence[Result],
    unfinished: Sequence[Path],
    settings: pd.DataFrame,
    out: Path,
    tracking: WandbSettings,
    by: str,
) -> pd.DataFrame:
    ranking = ranking_table(results, by)
    settings = ranking[["run"]].merge(settings)
    ranked = ranking.dropna(subset="rank")
    best, unranked = ranked["run"][ranked["rank"] == 1], ranking["run"].drop(ranked.index)
    findings = [
        f"Best validation {by}: {verdicts.runs_named(list(best))}.",
        *(f'Run "{name}" has no validation {by}, so it is not ranked.' for name in unranked),
        *(f"{folder.name} is not finished, so it is left out." for folder in unfinished),
    ]
    table = ranking.merge(settings, on="run")
    with _writing(out, results, {"ranking": table, "settings": settings}) as work:
        runs = {run.name: shown(run, out) for run in results}
        write_ranking_page(work, [runs[n] for n in ranked["run"]], by, ranking, findings, settings)
    _track(tracking, out, results, {"ranking": ranked})  # Settings may hold paths.
    _print(results, [*findings, *_lines(readable_ranking(ranking))], settings, out)
    return table


@contextmanager
def _writing(
    out: Path, results: Sequence[Result], tables: Mapping[str, pd.DataFrame]
) -> Iterator[Path]:
    """Write the tables, and yield the folder for the rest."""
    marked = {"data": "synthetic"} if results[0].metrics["synthetic"] else {}
    # An earlier comparison is cheap to make again.
    with staged(out, replace=(out / MARKER).exists()) as work:
        (out / MARKER).touch()
        for name, table in tables.items():
            write_csv(work / f"{name}.csv", table.assign(**marked))
        yield work
        for name in OWN_FILES:
            remove(out / name)


def _lines(table: pd.DataFrame) -> list[str]:
    return table.to_string(index=False).splitlines()


def _print(results: Sequence[Result], lines: list[str], settings: pd.DataFrame, out: Path) -> None:
    title = f"Comparison: {wording.SYNTHETIC}" if results[0].metrics["synthetic"] else "Comparison"
    if len(settings.columns) > 1:
        lines = [*lines, "Settings that differ:", *_lines(settings)]
    say("\n  ".join([f"\n{title}", *lines, str(out / "report.html")]))


def _track(
    tracking: WandbSettings,
    out: Path,
    results: Sequence[Result],
    tables: Mapping[str, pd.DataFrame],
) -> None:
    if in_sweep():  # The only run there is the trial's.
        return
    # Runs of one variant go by their folders' names, which are the user's own.
    public = {
        result.name: result.name if result.name == result.metrics["variant"] else f"run {place}"
        for place, result in enumerate(results, start=1)
    }
    public |= {f"{name} is better": f"{alias} is better" for name, alias in public.items()}
    renamed = dict.fromkeys(("run", "first", "second", "verdict"), public)
    config = {
        "dataset": results[0].metrics["dataset"].partition(":")[0],
        "variant": [result.metrics["variant"] for result in results],
    }
    # Not staged, so that W&B's earlier offline runs stay.
    with exclusive(out), Tracker(tracking, out, "comparison", config).job("compare") as job:
        for name, table in tables.items():
            job.table(f"comparison/{name}", table.replace(renamed))
