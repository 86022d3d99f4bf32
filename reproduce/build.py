"""Runs what the chosen tables lack, and writes each table as soon as its runs have ended."""

import time
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing

from cervai.console import say
from reproduce.datasets import TITLES
from reproduce.plan import Job, Planner
from reproduce.running import run_all
from reproduce.summary import write_summary
from reproduce.table import Table
from reproduce.writing import Section, write_table

Jobs = dict[str, Job]  # By the name of their row.


def build(
    tables: Mapping[str, Table], chosen: Sequence[str], planner: Planner, at_once: int
) -> bool:
    """Whether nothing failed. The summary holds every table that has finished runs."""
    jobs = {
        name: {row.name: planner.job(row) for row in table.rows if not planner.absent(row)}
        for name, table in tables.items()
    }
    for name in chosen:
        _say_skipped(name, tables[name], planner)
    sections: dict[str, Section] = {}
    failed = set()
    for name in _as_they_end(tables, jobs, chosen, at_once):
        if name in chosen and not all(job.finished for job in jobs[name].values()):
            failed.add(name)
        try:
            sections[name] = write_table(name, tables[name], jobs[name], planner)
        except Exception:  # Other tables' runs may have hours to go.
            traceback.print_exc()
            failed.add(name)
        summary = write_summary(tables, sections, planner)
    say(f"The verdicts are in {summary}")
    if failed:
        say(f"These tables failed, in whole or in part: {', '.join(sorted(failed))}")
    return not failed


def _say_skipped(name: str, table: Table, planner: Planner) -> None:
    for dataset in dict.fromkeys(each for row in table.rows for each in planner.absent(row)):
        count = sum(dataset in row.datasets for row in table.rows)
        say(
            f"{name}: skipping {count} of {len(table.rows)} runs, as {TITLES[dataset]} is absent. "
            f"See `cervai download {dataset}`."
        )


def _last_line(job: Job) -> str:
    """Of its log, which ends with the error."""
    logged = job.log.read_text(errors="replace") if job.log.exists() else ""
    return logged.strip().rpartition("\n")[2]


def _as_they_end(
    tables: Mapping[str, Table], jobs: Mapping[str, Jobs], chosen: Sequence[str], at_once: int
) -> Iterator[str]:
    """Each table's name, once it has nothing left to run."""
    unfinished: dict[Job, Job | None] = {}
    for name in chosen:
        for row in tables[name].rows:
            if (job := jobs[name].get(row.name)) and not job.finished:
                earlier = jobs[name].get(row.after or "")
                unfinished.setdefault(job, None if earlier == job else earlier)
    left = {name: unfinished.keys() & each.values() for name, each in jobs.items()}
    yield from (name for name in tables if not left[name])
    with closing(run_all(unfinished, at_once)) as ended:
        for job in ended:
            outcome = "Finished" if job.finished else "FAILED"
            say(f"{time.strftime('%H:%M')} {outcome} {job.folder.name}")
            if not job.finished:
                say(f"  {_last_line(job)}\n  See {job.log}")
            for name in (name for name in tables if job in left[name]):
                left[name].remove(job)
                if not left[name]:
                    yield name
