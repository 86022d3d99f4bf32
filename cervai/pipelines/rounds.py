"""A later round of training: it starts from a saved model, and keeps that model's test rows."""

import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import pandas as pd

from cervai.console import say
from cervai.data.splits import Split, earlier_roles, share_held
from cervai.data.survey import Survey
from cervai.data.table import SampleTable
from cervai.errors import InputError, listing
from cervai.inference.folder import find_model, load_model
from cervai.pipelines.base import Pipeline
from cervai.pipelines.further_data import require_unexported, untested_by
from cervai.pipelines.run_data import RunData
from cervai.pipelines.seen import find_seen
from cervai.training.starting import SETTLED, Start

UNCHECKED = "Whether that model had learned from the test rows was not checked."


def open_start(path: Path, trust: Collection[str], given: Collection[str], out: Path) -> Start:
    """`given` are the keys that must take effect."""
    start = Start(load_model(path, trust))
    require_unexported(path, start.model)
    if start.model.folder.resolve().is_relative_to(out.resolve()):
        raise InputError(f"{out} holds the model of --init. Give --out a new folder.")
    refuse_settled(start.sections, given, "--init")
    return start


def refuse_settled(sections: Collection[str], given: Collection[str], source: str) -> None:
    settled = [f"{name}.{key}" for name in sections for key in SETTLED[name]]
    if idle := [key for key in given if ".".join(key.split(".")[:2]) in settled]:
        raise InputError(f"The networks come from {source}. Leave these out:{listing(idle)}")


def started(data: RunData, start: Start, sections: Collection[str]) -> RunData:
    """`sections` are those that the run trains."""
    model, lent = (
        start.model,
        {"finder": data.saved_finder, "segmenter": data.saved or data.saved_outliner},
    )
    shared = [name for name in start.sections if name in sections]
    if "slides" in sections and model.slide_grader:
        shared.append("tile encoder")
    if not shared:
        raise InputError(
            f"The model in {model.folder} has none of the networks that this run trains. "
            "Give --init a model of the same pipeline."
        )
    if "segmenter" in shared and not (model.outliner or model.finder):
        start.segmenter(data.regions, prompted=False)
    say(f"  Starting from the saved model's {' and '.join(shared)}.")
    for name in (name for name in start.sections if name not in sections and not lent.get(name)):
        say(f"  Its {name} is left out, as this run trains none.")
    seen = untested_by(model.folder, model, data.cohort, "leave out --init")
    return replace(data, start=start, start_seen=seen)


def split_file_of(model: Path) -> tuple[Path, int | None]:
    """Where its run keeps the split, and the model's fold unless that is the first."""
    folder = find_model(model).resolve()
    if named := re.fullmatch(r"seed\d+-fold(\d+)", folder.name):
        return folder.parents[1] / "split.csv", int(named[1])
    return folder.parent / "split.csv", None


def roles_in_fold(
    table: SampleTable, path: Path, fold: int | None
) -> tuple[SampleTable, pd.Series]:
    table, roles = earlier_roles(table, path)
    return table, roles[roles.columns[0] if fold is None else fold]


def split_for_round(pipeline: Pipeline, found: Survey, start: Start | None) -> Split:
    """Where the dataset still has the rows that the saved model was tested on, those again."""
    settings, table = pipeline.settings, found.table
    if not start or settings.split or settings.folds > 1:
        return pipeline.split(table)
    path, fold = split_file_of(start.model.folder)
    seen = find_seen(start.model.folder, start.key)
    # Another dataset may have the same file names.
    if not (seen and share_held(table, path, "test") == 1 and seen.pictures_in(found).any()):
        return pipeline.split(table)
    if "role" in table.rows:
        return _validated_as_before(pipeline, table, path, fold)
    say(f"  The test rows of {path} stay fixed.")
    split = replace(pipeline, settings=settings.model_copy(update={"split": path})).split(table)
    return replace(split, roles=split.roles[[split.folds[0] if fold is None else fold]])


def _validated_as_before(
    pipeline: Pipeline, table: SampleTable, path: Path, fold: int | None
) -> Split:
    """The dataset's own split. Validation rows drawn afresh would be ones the model trained on."""
    given = table.rows["role"]
    joined, roles = roles_in_fold(table, path, fold)
    groups = joined.rows["group"]
    again = groups.isin(groups[roles == "val"]) & (given == "train")
    if (given == "val").any() or not again.any():
        return pipeline.split(table)
    split = pipeline.split(table.with_rows(table.rows.assign(role=given.mask(again, "val"))))
    return replace(split, carved=(*split.carved, "val"))


def sentences(data: RunData) -> list[str]:
    """For the methods paragraph."""
    if not data.start:
        return []
    info = data.start.model.info
    descent = (
        f"Training started from the networks of the {info.variant} model {info.identity}, of a "
        f"run on {info.trained_on}, with classes matched by name."
    )
    return [descent, *[UNCHECKED] * (not data.start_seen or data.start_seen.partial)]
