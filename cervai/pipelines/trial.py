"""A labelled dataset, made ready for a saved model: its classes, scale and known rows."""

import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from cervai.config.recipes import load_settings
from cervai.config.settings import FinderSettings
from cervai.data.labels import as_binary, meaning, with_verdict
from cervai.data.options import DataOptions
from cervai.data.readers import read_table
from cervai.data.readers.common import refuse_settings
from cervai.data.survey import Survey, survey
from cervai.data.table import SampleTable
from cervai.errors import InputError
from cervai.inference.finding import ThresholdFinder
from cervai.inference.folder import find_model
from cervai.inference.model import Model
from cervai.inference.optics import Optics
from cervai.inference.samples import require_one_cell
from cervai.pipelines.finders import patches
from cervai.pipelines.run_folder import RunFolder
from cervai.pipelines.scoring import prediction_rows
from cervai.pipelines.seen import Patients, Seen
from cervai.store import Store


@dataclass(frozen=True)
class Matching:
    """The dataset, relabelled with the classes that are scored."""

    table: SampleTable
    classes: list[str]
    abnormal: list[str]
    grades: dict[str, int]
    by_name: bool


def match_to_model(model: Model, table: SampleTable, options: DataOptions) -> Matching:
    ours = {meaning(name): name for name in model.classes}
    names = {c: ours.get(meaning(c)) for c in table.classes}
    info = model.info
    # Where the user draws another line between normal and abnormal, the names cannot be matched.
    agreed = options.abnormal is None or all(
        (name in (table.abnormal or ())) == (names[name] in info.abnormal) for name in names
    )
    if all(names.values()) and agreed:
        if options.grades is not None:
            raise InputError("The model's own order of its classes holds. Leave out --data.grades.")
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


def _as_binary(predictions: pd.DataFrame, abnormal: list[str]) -> pd.DataFrame:
    p_abnormal = predictions["p_abnormal"]
    first = predictions[["image", "group", "label"]].assign(
        prediction=np.where(predictions["prediction"].isin(abnormal), "abnormal", "normal"),
        p_abnormal=p_abnormal,
        **{"p:normal": 1 - p_abnormal, "p:abnormal": p_abnormal},
    )
    rest = predictions.filter(["flagged", "review", "x", "y"])
    return pd.concat([first, rest], axis=1).assign(model_prediction=predictions["prediction"])


def matched_predictions(model: Model, table: SampleTable, matching: Matching) -> pd.DataFrame:
    predictions = prediction_rows(model, table)
    return predictions if matching.by_name else _as_binary(predictions, model.info.abnormal)


@dataclass(frozen=True)
class Trial:
    """`graded` is the survey's table or, for the paper's extractor, its patches there.

    `seen` marks its rows that the model learned from, and is None where that cannot be known.
    `known` adds the rest of their groups, and the patients that the model learned from.
    `namesakes` counts the further groups whose id it knows, but which may be other people.
    """

    matching: Matching
    survey: Survey
    graded: SampleTable
    finder: FinderSettings
    seen: pd.Series | None
    known: pd.Series
    namesakes: int


def _finder_settings(model: Model, source: Path) -> FinderSettings:
    """As in the model's run. Before format 4, only the run's own folder has them."""
    chosen = model.info.model_dump(include={"radius", "patches"}, exclude_none=True)
    states = (RunFolder(run).state() for run in find_model(source).resolve().parents[:2])
    if model.finder and not chosen and (state := next(filter(None, states), None)):
        chosen = state["recipe"]["finder"]
    return load_settings().finder.model_copy(update=chosen)


def _surveyed(model: Model, path: Path, options: DataOptions) -> tuple[Matching, Survey]:
    info, given = model.info, options.model_fields_set
    if info.crop and "crop" in given and options.crop != info.crop:
        raise InputError(f"This model grades squares of {info.crop} px. Leave out --data.crop.")
    if options.microns and not info.microns:
        raise InputError(
            "data.microns can have no effect, since the model does not record the microns per "
            "pixel of its training images. Give them with --model-microns."
        )
    masks = model.outlines_cells or bool(info.lesions)
    if not masks:
        refuse_settings(
            options, ["masks", "mask_values"], "does nothing: this model makes no masks"
        )
    table = read_table(path, options.model_copy(update={"crop": info.crop or options.crop}))
    if "crop" in given and not table.crop:
        raise InputError(f"data.crop does nothing, as {path} marks no points. Leave it out.")
    matching = match_to_model(model, with_verdict(table) if info.lesions else table, options)
    found = survey(matching.table, masks, bool(info.lesions), options.microns)
    found.require_usable(masks=True)
    table = found.table
    if table.microns and info.microns:
        try:
            table = replace(table, scale=Optics(trained=info.microns).scale(table.microns))
        except InputError as error:
            raise InputError(f"{path}: {error}") from error
        if table.scale != 1:
            table = table.with_note(
                f"The images are brought to {table.scale:.3g} times their size."
            )
    elif table.microns:
        table = table.with_note("The model records no microns: give --model-microns to rescale.")
    return matching, replace(found, table=table)


def open_for_model(
    model: Model,
    source: Path,
    path: Path,
    options: DataOptions,
    record: Seen | None,
    patients: Patients = None,
) -> Trial:
    matching, found = _surveyed(model, path, options)
    table, finder = found.table, _finder_settings(model, source)
    rows = table.rows
    pictured = named = np.zeros(len(rows), bool)
    namesakes = 0
    if record:
        pictured = record.pictures_in(found)
        named = record.certain_for(found, patients).patients_in(found)
        if patients is None:
            namesakes = rows["group"][record.patients_in(found) & ~named].nunique()
    if isinstance(model.finder, ThresholdFinder):
        with tempfile.TemporaryDirectory() as scratch:
            table = patches(table, finder, Store(Path(scratch)), model.info.crop or options.crop)
    largest = table.rows.loc[table.rows[["width", "height"]].min(axis=1).idxmax()]
    try:
        crop = None if table.crop else model.info.crop
        require_one_cell(largest["width"], largest["height"], crop, table.scale)
    except InputError as error:
        raise InputError(f"{largest['image']}: {error}") from error
    seen = table.rows["image"].isin(rows["image"][pictured]) if record else None
    known = table.rows["group"].isin(rows["group"][pictured | named])
    return Trial(matching, found, table, finder, seen, known, namesakes)
