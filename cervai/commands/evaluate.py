"""`cervai evaluate`: a saved model on another labelled dataset."""

from pathlib import Path
from typing import Any

import pandas as pd

from cervai import __version__
from cervai.console import say
from cervai.data.audit import audit, findings
from cervai.data.left_out import write_errors
from cervai.data.options import DataOptions
from cervai.errors import InputError
from cervai.files import write_csv, write_json
from cervai.inference.folder import load_model
from cervai.inference.model import Model
from cervai.outputs import staged
from cervai.pipelines.cervigram_results import case_scores, case_tables
from cervai.pipelines.run_folder import RunFolder
from cervai.pipelines.scoring import mask_rows, summarise
from cervai.pipelines.screening_results import field_scores, field_tables
from cervai.pipelines.seen import Patients, find_seen
from cervai.pipelines.trial import Trial, matched_predictions, open_for_model
from cervai.reporting.examples import Examples
from cervai.reporting.methods import grouping_sentence
from cervai.reporting.pages import write_scores_page
from cervai.reporting.summary import print_summary


def _own_scores(
    model: Model, trial: Trial, predictions: pd.DataFrame, examples: Examples, out: Path
) -> dict[str, Any]:
    """Those of the screening and cervigram pipelines, on the groups that `predictions` holds."""
    table, classes = trial.survey.table, trial.matching.classes
    known = trial.graded.rows["group"][trial.known]
    table = table.with_rows(table.rows[~table.rows["group"].isin(known)])
    screens = model.finder is not None and trial.graded.crop is not None
    if screens:
        tables = field_tables(model, table, trial.finder.radius, examples)
    elif model.info.variant == "cervigram":
        tables = case_tables(model, table, predictions, classes, examples)
    else:
        return {}
    for name, rows in tables.items():
        write_csv(out / name, rows)
    if screens:
        return field_scores(RunFolder(out), table)
    return case_scores(RunFolder(out), predictions, classes, trial.matching.abnormal)


def evaluate_model(
    source: Path,
    path: Path,
    options: DataOptions,
    out: Path,
    run: Path | None = None,
    model_microns: float | None = None,
    patients: Patients = None,
) -> dict[str, Any]:
    model = load_model(source).trained_at(model_microns)
    record = find_seen(source, model.info.identity, run)
    trial = open_for_model(model, source, path, options, record, patients)
    report = audit(trial.survey)
    say("\n  ".join([report["dataset"], *findings(report)]))
    model = model.for_squares() if trial.graded.crop else model
    with staged(out, path) as work:
        predictions = matched_predictions(model, trial.graded, trial.matching)
        write_csv(
            work / "predictions.csv", predictions.assign(seen=trial.seen, scored=~trial.known)
        )
        write_errors(work, trial.survey.table.left_out)
        if not trial.known.all():
            metrics = _scored(model, trial, predictions, report, work)
    if trial.known.all():
        raise InputError(
            f"The model learned from every group in {path}, so no score would be honest. "
            f"{out / 'predictions.csv'} marks them. Give it other images. {_known_by_id(trial)}"
        )
    print_summary(metrics, out)
    return metrics


def _known_by_id(trial: Trial) -> str:
    groups = trial.graded.rows["group"]
    if trial.seen is None or not (
        count := groups[trial.known].nunique() - groups[trial.seen].nunique()
    ):
        return ""
    return (
        f"{count:,} groups have the id of a patient or slide that the model learned from, and are "
        "left out of the scores. If they are other people, add --patients other."
    )


def _notes(trial: Trial) -> list[str]:
    how = "by name" if trial.matching.by_name else "through normal and abnormal"
    notes = [f"Classes are matched {how}."]
    if trial.seen is None:
        return [*notes, "Whether the model learned from these images was not checked."]
    if trial.seen.any():
        notes.append(
            f"The model was trained or validated on {trial.seen.sum():,} samples here. They and "
            "their groups are marked, and left out of the scores."
        )
    return [*notes, *filter(None, [_known_by_id(trial)])]


def _scored(
    model: Model, trial: Trial, predictions: pd.DataFrame, report: dict[str, Any], out: Path
) -> dict[str, Any]:
    matching, table, scored, notes = trial.matching, trial.graded, ~trial.known, _notes(trial)
    grouping = table.grouping or "not grouped"
    say("\n".join(f"  {note}" for note in notes))
    fresh, examples, masks = table.with_rows(table.rows[scored]), Examples(), None
    examples.add_mistakes(model, fresh, predictions[scored])
    if model.masker and model.outlines_cells and table.has_masks:
        masks = mask_rows(model.masker, fresh)
        write_csv(out / "segmentation.csv", masks)
        examples.add_scored_masks(model.masker, fresh, masks)
    elif model.masker and model.outlines_cells:
        examples.add_unscored_masks(model.masker, fresh)
    metrics = {
        "cervai": __version__,
        "variant": model.info.variant,
        "dataset": table.describe(),
        "synthetic": table.synthetic or model.info.synthetic,
        "seen": None if trial.seen is None else int(trial.seen.sum()),
        "namesakes": trial.namesakes,
        "grouping": grouping,
        "left_out": len(table.left_out),
        "notes": notes,
        **summarise(
            predictions[scored], masks, matching.classes, matching.abnormal, matching.grades
        ),
        **_own_scores(model, trial, predictions[scored], examples, out),
        "methods": f"A {model.info.variant} model from a run on {model.info.trained_on}, was "
        f"applied unchanged to {table.describe()}. {' '.join(notes)} "
        f"{grouping_sentence(grouping)} The 95% intervals come from resampling whole groups.",
    }
    write_json(out / "metrics.json", metrics)
    write_scores_page(out, metrics, predictions[scored], examples, None, report)
    return metrics
