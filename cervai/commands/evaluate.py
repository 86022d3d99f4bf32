"""`cervai evaluate`: a saved model on another labelled dataset."""

import tempfile
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from cervai import __version__
from cervai.commands.results import Evaluation, PathLike, opened
from cervai.commands.trial import Trial, open_trial
from cervai.config.recipes import data_options
from cervai.console import quietly, say
from cervai.data.left_out import write_errors
from cervai.data.table import identity_columns
from cervai.errors import InputError, some_of
from cervai.files import write_csv, write_json
from cervai.inference.model import Model
from cervai.inference.slide_rule import TOP_SHARE
from cervai.outputs import staged
from cervai.pipelines.base import Tables
from cervai.pipelines.scoring import prediction_rows
from cervai.pipelines.seen import Patients
from cervai.reporting.answer import data_facts
from cervai.reporting.examples import Examples
from cervai.reporting.methods import grouping_sentence
from cervai.reporting.pages import write_scores_page
from cervai.reporting.summary import print_summary
from cervai.reporting.wording import without_layouts


def evaluate(
    model: PathLike | Model,
    data: PathLike,
    *,
    out: PathLike,
    settings: Mapping[str, Any] | None = None,
    run: PathLike | None = None,
    patients: Patients = None,
    model_microns: float | None = None,
    by_slide: bool = False,
    sensitivity: float | None = None,
    trust: str | Collection[str] = (),
    quiet: bool = False,
) -> Evaluation:
    """Score a saved model on a labelled dataset, leaving out any groups that it learned from.

    Args:
        model: A run or its model, as a folder or an object.
        data: The dataset's folder or manifest.
        out: A new folder for the results.
        settings: How to read the dataset, such as `{"data.labels": "binary"}`, and `finder.marks`.
        run: The run that trained a model which was copied or exported.
        patients: Whether ids shared with its training data name the `same` people or `other`s.
        model_microns: The microns per pixel of its training images.
        by_slide: Score a screening model against slides' diagnoses, even if cells are marked.
        sensitivity: Count the slides that could be set aside at this sensitivity. By default 0.95.
        trust: Modules that the model may import.
        quiet: Print nothing.
    """
    settings = dict(settings or {})
    marks = settings.pop("finder.marks", "auto")
    data, out, options = Path(data), Path(out), data_options(settings)
    loaded = opened(model, trust).trained_at(model_microns)
    with quietly(quiet), tempfile.TemporaryDirectory() as store:
        run = Path(run) if run else None
        trial = open_trial(
            loaded, data, options, Path(store), run, patients, marks, by_slide, sensitivity
        )
        with staged(out, data) as work:
            tables = {} if trial.known.all() else _score(trial, work)
            if loaded.classifiers and not trial.by_slide:
                tables["predictions.csv"] = _with_known_rows(trial, tables.get("predictions.csv"))
            for name, rows in tables.items():
                write_csv(work / name, rows)
            write_errors(work, trial.table.left_out)
        if trial.known.all():
            raise InputError(
                f"The model learned from every group in {data}, so no score would be honest. "
                f"Give it other images. {_known_by_id(trial)}"
            )
        print_summary((results := Evaluation(out)).metrics, out)
    return results


def _with_known_rows(trial: Trial, scored: pd.DataFrame | None) -> pd.DataFrame:
    parts = [] if scored is None else [scored.assign(scored=True)]
    if trial.known.any():
        known = trial.pipeline.graded(trial.model, trial.part(trial.known))
        rows = prediction_rows(trial.model, known, trial.model.run(known.images()))
        parts.append(rows.assign(scored=False))
    rows = pd.concat(parts, ignore_index=True)
    seen = None if trial.seen is None else rows["image"].isin(trial.part(trial.seen).rows["image"])
    rows = rows.assign(seen=seen, scored=rows.pop("scored"))
    return rows.sort_values(identity_columns(rows))


def _known_by_id(trial: Trial) -> str:
    groups = trial.table.rows["group"]
    pictured = () if trial.seen is None else groups[trial.seen]
    if not (named := sorted(set(groups[trial.known]).difference(pictured))):
        return ""
    return (
        f"{len(named):,} groups have the id of a patient or slide that the model learned from, "
        f"and are left out of the scores: {some_of(named)}. "
        "If they are other people, add --patients other."
    )


def _notes(trial: Trial) -> list[str]:
    grader = trial.model.slide_grader
    classes = set((grader or trial.model).classes)
    how = "by name" if classes <= set(trial.table.classes) else "through normal and abnormal"
    notes = [f"Classes are matched {how}."] if classes else []
    if trial.by_slide and not grader:
        notes.append(f"Each slide is graded by the most suspicious {TOP_SHARE:.0%} of its cells.")
    if trial.count_seen() is None:
        notes.append("Whether the model learned from these images was not checked.")
    if trial.seen is not None and trial.seen.any():
        notes.append(
            f"The model was trained or validated on {trial.seen.sum():,} samples here. They and "
            f"their groups are {'' if trial.by_slide else 'marked, and '}left out of the scores."
        )
    return [*notes, *filter(None, [_known_by_id(trial)])]


def _score(trial: Trial, out: Path) -> Tables:
    """Write the scores of the new groups and their report, and return their tables."""
    table, info, notes = trial.table, trial.model.info, _notes(trial)
    say("\n".join(f"  {note}" for note in notes))
    examples = Examples.of(table)
    tables = trial.pipeline.score(trial.model, trial.part(~trial.known), examples)
    grouping, counts = table.grouping or "not grouped", trial.audit["dataset"].partition(": ")[2]
    metrics = {
        "cervai": __version__,
        "variant": info.variant,
        "dataset": trial.audit["dataset"],
        **data_facts(table, trial.audit, tables),
        "synthetic": table.synthetic or info.synthetic,
        "seen": trial.count_seen(),
        "namesakes": len(trial.namesakes),
        "namesake_groups": trial.namesakes,
        "grouping": grouping,
        "left_out": len(table.left_out),
        "notes": notes,
        **trial.pipeline.summarise(tables, table),
        "methods": f"The {info.variant} model, from a run on {without_layouts(info.trained_on)}, "
        f"was applied unchanged to {table.title} ({counts}). {' '.join(notes)} "
        f"{grouping_sentence(grouping)} The 95% intervals come from resampling whole groups.",
    }
    write_json(out / "metrics.json", metrics)
    write_scores_page(out, metrics, tables, examples, None, trial.audit)
    return tables
