"""A table's files: its scores, and each claim's differences, as CSV, Markdown and LaTeX."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from cervai.files import write_csv
from cervai.reporting.tables import markdown_table, markdown_text, write_for_papers
from reproduce.datasets import TITLES
from reproduce.plan import Job, Planner
from reproduce.results import Results
from reproduce.run_notes import GANS, gans_table, runs_table
from reproduce.table import Claim, Table
from reproduce.verdicts import NOT_RUN, judge, overall

BROKE_OFF = "failed or was stopped"
HEADINGS = {
    "accuracy": "Accuracy",
    "binary_accuracy": "Normal/abnormal accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "macro_f1": "Macro F1",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "auroc": "AUROC",
    "dice_cell": "Cell Dice",
    "dice_nucleus": "Nucleus Dice",
    "fid": "FID",
    "kid": "KID",
}


@dataclass(frozen=True)
class Section:
    """A table's part of the summary. `verdicts` go by the claims' names."""

    verdicts: Mapping[str, str]
    markdown: str = ""


def _with_interval(row: pd.Series, column: str, sign: str = "") -> str:
    if pd.isna(row[column]):
        return ""
    form = sign + (".1f" if row["metric"] == "fid" else ".3f")
    bounds = "no interval"
    if pd.notna(row["low"]):
        bounds = f"{row['low']:{form}} to {row['high']:{form}}"
    return f"{row[column]:{form}} ({bounds})"


def _written(stem: Path, numbers: pd.DataFrame, shown: pd.DataFrame, note: str) -> str:
    write_csv(stem.with_suffix(".csv"), numbers)
    write_for_papers(stem, shown, note)
    return f"{markdown_table(shown)}\n"


def _write_scores(stem: Path, table: Table, results: Mapping[str, Results]) -> str:
    numbers = pd.DataFrame(
        {"run": name, "metric": metric, **result.estimate(metric)}
        for name, each in results.items()
        for metric in table.metrics
        if (result := each.get(metric))
    )
    cells = numbers.assign(text=numbers.apply(_with_interval, axis=1, column="value"))
    shown = cells.pivot(index="run", columns="metric", values="text")
    shown = shown.reindex(index=list(results), columns=table.metrics).fillna("")
    shown = shown.rename(columns=HEADINGS).rename_axis("Run").reset_index()
    return _written(stem, numbers, shown, table.note)


def _write_claim(stem: Path, claim: Claim, judged: pd.DataFrame) -> str:
    heading = "Paired difference" if claim.paired else "Unpaired difference"
    shown = pd.DataFrame(
        {
            "First": judged["first"],
            "Second": judged["second"],
            "Metric": judged["metric"].replace(HEADINGS),
            heading: judged.apply(_with_interval, axis=1, column="difference", sign="+"),
            "Holm's p": ["" if pd.isna(p) else f"{p:.2g}" for p in judged["p_holm"]],
            "Verdict": judged["verdict"],
        }
    )
    note = f"{claim.statement} Verdict: {overall(list(judged['verdict']))}."
    return f"{markdown_text(note)}\n\n{_written(stem, judged, shown, note)}"


def _missing(table: Table, jobs: Mapping[str, Job], planner: Planner) -> str:
    lines = []
    for row in table.rows:
        if absent := planner.absent(row):
            lines.append(f"{row.name}: skipped, as {TITLES[absent[0]]} is absent.")
        elif (job := jobs[row.name]).broke_off:
            lines.append(f"{row.name}: {BROKE_OFF}. See logs/{job.log.name}.")
        elif not job.finished:
            lines.append(f"{row.name}: not run yet.")
    return "".join(f"- {markdown_text(line)}\n" for line in lines) + "\n" * bool(lines)


def _without_runs(name: str, table: Table, jobs: Mapping[str, Job], planner: Planner) -> Section:
    absent = dict.fromkeys(TITLES[each] for row in table.rows for each in planner.absent(row))
    why, markdown = NOT_RUN if jobs else f"skipped: needs {' and '.join(absent)}", ""
    if any(job.broke_off for job in jobs.values()):
        why, markdown = BROKE_OFF, f"## {table.title}\n\n{_missing(table, jobs, planner)}"
    if (planner.out / "tables" / f"{name}.csv").exists():
        why += "; its files in tables/ are from other settings, data or code"
    return Section({claim.name: why for claim in table.claims}, markdown)


def write_table(name: str, table: Table, jobs: Mapping[str, Job], planner: Planner) -> Section:
    finished = {row: job for row, job in jobs.items() if job.finished}
    if not finished:
        return _without_runs(name, table, jobs, planner)
    folder, verdicts = planner.out / "tables", {}
    results = {row: Results(job.folder) for row, job in finished.items()}
    parts = [f"## {table.title}\n\n{markdown_text(table.note)}\n\n", _missing(table, jobs, planner)]
    parts.append(_write_scores(folder / name, table, results))
    for claim in table.claims:
        judged = judge(claim, results)
        verdicts[claim.name] = overall(list(judged["verdict"]))
        parts.append(_write_claim(folder / f"{name}-{claim.name}", claim, judged))
    if (gans := gans_table(finished)) is not None:
        parts.append(f"{GANS}\n\n{_written(folder / f'{name}-gans', gans, gans, GANS)}")
    parts.append(f"{markdown_table(runs_table(finished))}\n")
    return Section(verdicts, "".join(parts))
