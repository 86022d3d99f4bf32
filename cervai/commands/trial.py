"""A labelled dataset, made ready for a saved model: its classes, scale and known rows."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cervai.config.recipes import load_settings
from cervai.console import say
from cervai.data.labels import as_binary, meaning, severities
from cervai.data.loading.datamodules import AnyDataModule
from cervai.data.options import DataOptions
from cervai.data.readers.common import refuse_settings
from cervai.data.slides.reader import read_slides
from cervai.data.slides.table import SlideTable
from cervai.data.survey import Survey
from cervai.data.table import SampleTable
from cervai.errors import InputError
from cervai.imaging.slides import open_scan
from cervai.inference.model import Model
from cervai.inference.optics import Optics
from cervai.inference.samples import CROP_SLACK, require_one_cell
from cervai.pipelines import kind_of
from cervai.pipelines.base import Pipeline
from cervai.pipelines.magnification import estimated_scale
from cervai.pipelines.run_folder import RunFolder
from cervai.pipelines.seen import Patients, Seen, find_seen
from cervai.pipelines.slides.scoring import SlideScoring
from cervai.store import Store


@dataclass(frozen=True)
class Trial:
    """`table` is in the classes that are scored, and `model` is ready for its samples.

    `seen` marks the rows that the model learned from, and is None where that cannot be known.
    `known` adds the rest of their groups, and the patients that the model learned from.
    `namesakes` are the further groups whose id it knows, but which may be other people.
    If its record is `partial`, it may have learned from further rows too.
    """

    pipeline: Pipeline
    model: Model
    table: SampleTable
    audit: dict[str, Any]
    seen: pd.Series | None
    known: pd.Series
    namesakes: list[str]
    survey: Survey
    partial: bool = False

    @property
    def by_slide(self) -> bool:
        return isinstance(self.table, SlideTable)

    def count_seen(self) -> int | None:
        return None if self.seen is None or self.partial else int(self.seen.sum())

    def part(self, rows: pd.Series) -> SampleTable:
        return self.table.with_rows(self.table.rows[rows])


def _has_only_diagnoses(model: Model, path: Path, options: DataOptions) -> bool:
    """Whether a screening model is given whole slides or fields, with no cell to be scored on."""
    if not (model.finder and model.classifiers):
        return False
    try:
        table = read_slides(path, options)
        with open_scan(table.root / table.rows["image"].iloc[0]) as scan:
            side, whole = min(scan.size), scan.is_slide
    except InputError:
        return False  # The reader of cells and fields says what it lacks.
    # A model from weak labels is scored on a field's patches.
    too_large = model.finder.grades_squares and side > CROP_SLACK * (model.info.crop or side)
    return table.marks is None and (whole or too_large)


def _slide_scoring(model: Model, store: Path, sensitivity: float | None) -> Pipeline:
    if not (model.slide_grader or (model.finder and model.classifiers and model.info.abnormal)):
        raise InputError("Only a `slides` or a `screening` model can be scored by slide.")
    given = {"slides.cells": False} | ({"sensitivity": sensitivity} if sensitivity else {})
    return SlideScoring(model.info.variant, load_settings(overrides=given), Store(store))


def pipeline_of(model: Model, store: Path, marks: str) -> Pipeline:
    """With the finder's settings of the model's run. Before format 4, only that run has them."""
    chosen = model.info.model_dump(include={"radius", "patches"}, exclude_none=True)
    states = (RunFolder(run).state() for run in model.folder.resolve().parents[:2])
    if model.finder and not chosen and (state := next(filter(None, states), None)):
        chosen = {name: state["recipe"]["finder"][name] for name in ("radius", "patches")}
    if marks != "auto" and not model.finder:
        raise InputError("finder.marks does nothing, as this model has no finder. Leave it out.")
    name, chosen = model.info.variant, chosen | {"marks": marks}
    return kind_of(name)(name, load_settings(overrides={"finder": chosen}), Store(store))


def matched(
    model: Model, table: SampleTable, options: DataOptions
) -> tuple[SampleTable, list[str]]:
    """The dataset under the classes that are scored: the model's, or else normal and abnormal."""
    info = model.slide_grader.info if model.slide_grader else model.info
    ours = {meaning(name): name for name in info.classes}
    if not ours:
        return table, table.classes
    if isinstance(table, SlideTable) and options.abnormal is None and options.grades is None:
        further = [name for name in table.classes if meaning(name) not in ours]
        # A diagnosis that the model cannot give still has its place in Bethesda's order.
        if further and (order := severities([*info.classes, *further])):
            classes = sorted(order, key=order.__getitem__)
            abnormal = [name for name in classes if order[name]]
            known = {"classes": classes, "abnormal": abnormal, "grades": order}
            info, ours = info.model_copy(update=known), {meaning(name): name for name in classes}
    names = {name: ours.get(meaning(name)) for name in table.classes}
    # Where the user draws another line between normal and abnormal, the names cannot be matched.
    agreed = options.abnormal is None or all(
        (name in (table.abnormal or ())) == (names[name] in info.abnormal) for name in names
    )
    if all(names.values()) and agreed:
        refuse_settings(options, ["grades"], "does nothing: the model's own order holds")
        rows = table.rows.assign(label=table.rows["label"].map(names))
        return replace(
            table, rows=rows, abnormal=tuple(info.abnormal), grades=info.grades
        ), info.classes
    if not info.abnormal or table.abnormal == ():
        raise InputError(
            f"The model's classes ({', '.join(info.classes)}) are not the dataset's "
            f"({', '.join(table.classes)}), and one side has no abnormal classes to match through. "
            "Rename them with --data.labels '{OLD: NEW}'."
        )
    return replace(as_binary(table), abnormal=("abnormal",), grades={}), ["normal", "abnormal"]


def _read(
    pipeline: Pipeline, model: Model, path: Path, options: DataOptions
) -> tuple[Survey, Any, list[str]]:
    """With the audit's report, and the classes that are scored."""
    info, crop_given = model.info, "crop" in options.model_fields_set
    if info.crop and crop_given and options.crop != info.crop:
        raise InputError(f"This model grades squares of {info.crop} px. Leave out --data.crop.")
    if options.microns and not info.microns:
        raise InputError(
            "data.microns can have no effect, since the model does not record the microns per "
            "pixel of its training images. Give them with --model-microns."
        )
    source = AnyDataModule(
        path, options=options.model_copy(update={"crop": info.crop or options.crop})
    )
    table, classes = matched(model, pipeline.read(source), options)
    if crop_given and not table.crop:
        raise InputError(f"data.crop does nothing, as {path} marks no points. Leave it out.")
    if not (masks := pipeline.reads_masks(table)):
        refuse_settings(
            options, ["masks", "mask_values"], "does nothing: this model makes no masks"
        )
    return *pipeline.examine(source, table, masks), classes


def _estimated(table: SampleTable, model: Model) -> float | None:
    try:
        return estimated_scale(table, model)
    except InputError as error:
        raise InputError(
            f"{table.root}: {error} Give --data.microns and --model-microns."
        ) from error


def _at_models_scale(table: SampleTable, model: Model) -> SampleTable:
    if table.microns and model.info.microns:
        try:
            table = replace(table, scale=Optics(trained=model.info.microns).scale(table.microns))
        except InputError as error:
            raise InputError(f"{table.root}: {error}") from error
    elif ("x" in table.rows or table.unit == "slides") and (scale := _estimated(table, model)):
        if scale == 1:
            say("  By estimate, the images are at the model's magnification, so not rescaled.")
        else:
            say(f"  By estimate, the images are brought to {scale:.3g} times their size.")
        return replace(table, scale=scale)
    if table.scale != 1:
        say(f"  The images are brought to {table.scale:.3g} times their size.")
    elif table.microns and not model.info.microns:
        say("  The model records no microns, so nothing is rescaled. --model-microns gives them.")
    return table


def _require_single_cells(table: SampleTable, model: Model) -> None:
    largest = table.rows.loc[table.rows[["width", "height"]].min(axis=1).idxmax()]
    try:
        require_one_cell(largest["width"], largest["height"], model.info.crop, table.scale)
    except InputError as error:
        raise InputError(f"{largest['image']}: {error}") from error


def open_trial(
    model: Model,
    path: Path,
    options: DataOptions,
    store: Path,
    run: Path | None = None,
    patients: Patients = None,
    marks: str = "auto",
    by_slide: bool = False,
    sensitivity: float | None = None,
) -> Trial:
    """`sensitivity` is that at which slides could be set aside."""
    record = find_seen(model.folder, model.info.identity, run)
    if patients and not record:
        raise InputError("--patients needs the record of the model's run. Give that with --run.")
    by_slide = by_slide or bool(model.slide_grader) or _has_only_diagnoses(model, path, options)
    if sensitivity and not by_slide:
        raise InputError("--sensitivity has an effect only on slides. Leave it out.")
    if by_slide and marks != "auto":
        raise InputError("--marks has no effect on scores by slide. Leave it out.")
    if by_slide:
        pipeline = _slide_scoring(model, store, sensitivity)
    else:
        pipeline = pipeline_of(model, store, marks)
    found, report, classes = _read(pipeline, model, path, options)
    table = replace(_at_models_scale(found.table, model), scheme=tuple(classes))
    squares = pipeline.graded(model, table).crop
    if not (squares or by_slide):
        _require_single_cells(table, model)

    model = model.for_squares() if squares else model
    return trial_of(pipeline, model, table, found, report, record, patients)


def trial_of(
    pipeline: Pipeline,
    model: Model,
    table: SampleTable,
    found: Survey,
    report: dict[str, Any],
    record: Seen | None,
    patients: Patients,
) -> Trial:
    """With the rows that the `record` of the model's run knows."""
    rows = table.rows
    pictured = named = doubted = np.zeros(len(rows), bool)
    if record:
        pictured = record.pictures_in(found)
        named = record.certain_for(found, patients).patients_in(found)
        doubted = record.patients_in(found) & ~named & (patients is None)
    seen = rows["image"].isin(rows["image"][pictured]) if record else None
    known = rows["group"].isin(rows["group"][pictured | named])
    namesakes = sorted(map(str, rows["group"][doubted].unique()))
    partial = bool(record and record.partial)
    return Trial(pipeline, model, table, report, seen, known, namesakes, found, partial)
