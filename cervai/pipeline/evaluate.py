"""`cervai evaluate`: a saved model on another labelled dataset."""

import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cervai import __version__
from cervai.console import say
from cervai.data.audit import audit, findings
from cervai.data.labels import as_binary, meaning, with_verdict
from cervai.data.options import DataOptions
from cervai.data.readers import read_table
from cervai.data.survey import Survey, survey
from cervai.data.table import SampleTable
from cervai.errors import InputError
from cervai.files import make_output_folder, write_csv, write_json
from cervai.inference.finding import ThresholdFinder
from cervai.inference.inputs import require_one_cell
from cervai.inference.model import Model
from cervai.pipeline.cervigram_results import case_scores, case_tables
from cervai.pipeline.finders import patches
from cervai.pipeline.recipes import load_settings
from cervai.pipeline.run_folder import RunFolder
from cervai.pipeline.scoring import mask_rows, prediction_rows, summarise
from cervai.pipeline.screening_results import field_scores, field_tables
from cervai.reporting.examples import Examples
from cervai.reporting.pages import write_scores_page
from cervai.reporting.summary import print_summary
from cervai.store import Store


@dataclass(frozen=True)
class Matching:
    """The dataset, relabelled with the classes that are scored."""

    table: SampleTable
    classes: list[str]
    abnormal: list[str]
    grades: dict[str, int]
    by_name: bool


def match_to_model(model: Model, table: SampleTable) -> Matching:
    ours = {meaning(name): name for name in model.classes}
    names = {c: ours.get(meaning(c)) for c in table.classes}
    info = model.info
    if all(names.values()):
        renamed = table.with_rows(table.rows.assign(label=table.rows["label"].map(names)))
        renamed = replace(renamed, abnormal=tuple(info.abnormal), grades=info.grades)
        return Matching(renamed, model.classes, info.abnormal, info.grades, by_name=True)
    if not info.abnormal or table.abnormal == ():
        raise InputError(
            f"The model's classes ({', '.join(model.classes)}) are not the dataset's "
            f"({', '.join(table.classes)}), and one side has no abnormal classes to match through. "
            "Rename them with --data.labels '{OLD: NEW}'."
        )
    return Matching(as_binary(table), ["normal", "abnormal"], ["abnormal"], {}, by_name=False)


def _as_binary(predictions: pd.DataFrame) -> pd.DataFrame:
    p_abnormal = predictions["p_abnormal"]
    first = predictions[["image", "group", "label"]].assign(
        prediction=np.where(p_abnormal >= 0.5, "abnormal", "normal"),
        p_abnormal=p_abnormal,
        **{"p:normal": 1 - p_abnormal, "p:abnormal": p_abnormal},
    )
    rest = predictions.filter(["flagged", "review", "x", "y"])
    return pd.concat([first, rest], axis=1).assign(model_prediction=predictions["prediction"])


def matched_predictions(model: Model, table: SampleTable, matching: Matching) -> pd.DataFrame:
    predictions = prediction_rows(model, table)
    return predictions if matching.by_name else _as_binary(predictions)


@dataclass(frozen=True)
class Trial:
    """`graded` is the survey's table or, for the paper's extractor, its patches there."""

    matching: Matching
    survey: Survey
    graded: SampleTable
    seen: pd.Series


def open_for_model(model: Model, path: Path, options: DataOptions) -> Trial:
    if model.info.crop:
        options = options.model_copy(update={"crop": model.info.crop})
    table, lesions = read_table(path, options), bool(model.info.lesions)
    matching = match_to_model(model, with_verdict(table) if lesions else table)
    found = survey(matching.table, model.outlines_cells or lesions, lesions)
    found.require_usable(masks=True)
    table = found.table
    seen = table.rows["image"][model.has_seen(found.signatures)]
    if isinstance(model.finder, ThresholdFinder):
        with tempfile.TemporaryDirectory() as scratch:
            table = patches(table, load_settings().finder, Store(Path(scratch)), options.crop)
    largest = table.rows.loc[table.rows[["width", "height"]].min(axis=1).idxmax()]
    try:
        crop = None if table.crop else model.info.crop
        require_one_cell(largest["width"], largest["height"], crop)
    except InputError as error:
        raise InputError(f"{largest['image']}: {error}") from error
    return Trial(matching, found, table, table.rows["image"].isin(seen))


def _own_scores(
    model: Model, trial: Trial, predictions: pd.DataFrame, examples: Examples, out: Path
) -> dict[str, Any]:
    """Those of the screening and cervigram pipelines, on the groups that `predictions` holds."""
    table, classes = trial.survey.table, trial.matching.classes
    known = trial.graded.rows["group"][trial.seen]
    table = table.with_rows(table.rows[~table.rows["group"].isin(known)])
    screens = model.finder is not None and trial.graded.crop is not None
    if screens:
        tables = field_tables(model, table, load_settings().finder.radius, examples)
    elif model.info.variant == "cervigram":
        tables = case_tables(model, table, predictions, classes, examples)
    else:
        return {}
    for name, rows in tables.items():
        write_csv(out / name, rows)
    if screens:
        return field_scores(RunFolder(out), table)
    return case_scores(RunFolder(out), predictions, classes, trial.matching.abnormal)


def evaluate_model(model: Model, path: Path, options: DataOptions, out: Path) -> dict[str, Any]:
    trial = open_for_model(model, path, options)
    matching, table, seen, report = trial.matching, trial.graded, trial.seen, audit(trial.survey)
    say("\n  ".join([report["dataset"], *findings(report)]))
    make_output_folder(out, path)
    model = model.for_squares() if table.crop else model

    scored = ~table.rows["group"].isin(table.rows["group"][seen])
    predictions = matched_predictions(model, table, matching)
    write_csv(out / "predictions.csv", predictions.assign(seen=seen, scored=scored))
    if not scored.any():
        raise InputError(
            f"The model learned from every group in {path}, so no score would be honest. "
            f"{out / 'predictions.csv'} marks its images as seen. Give it other images."
        )
    how = "by name" if matching.by_name else "through normal and abnormal"
    notes = [f"Classes are matched {how}."]
    if seen.any():
        notes.append(
            f"The model was trained or validated on {seen.sum():,} samples here. They and their "
            f"groups, {(~scored).sum():,} samples in all, are marked and left out of the scores."
        )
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
        "seen": int(seen.sum()),
        "notes": notes,
        **summarise(
            predictions[scored], masks, matching.classes, matching.abnormal, matching.grades
        ),
        **_own_scores(model, trial, predictions[scored], examples, out),
        "methods": f"A {model.info.variant} model from a run on {model.info.trained_on}, was "
        f"applied unchanged to {table.describe()}. {' '.join(notes)} The 95% intervals come from "
        "resampling whole groups.",
    }
    write_json(out / "metrics.json", metrics)
    write_scores_page(out, metrics, predictions[scored], examples, None, report)
    print_summary(metrics, out)
    return metrics
