"""A later round of training: it starts from a saved model, and keeps that model's test rows."""

import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from cervai.console import say
from cervai.data.splits import Shares, Split, extended_split, holds_tests_of
from cervai.data.table import SampleTable
from cervai.errors import InputError, listing
from cervai.inference.folder import find_model, load_model
from cervai.pipelines.further_data import untested_by
from cervai.pipelines.run_data import RunData
from cervai.training.starting import SETTLED, Start

UNCHECKED = "Whether that model had learned from the test rows was not checked."


def open_start(path: Path, trust: Collection[str], given: Collection[str]) -> Start:
    """`given` are the keys that must take effect."""
    start = Start(load_model(path, trust))
    if start.model.exported:
        raise InputError(f"The model in {path} is exported. Give the one that it was made from.")
    settled = tuple(f"{name}.{key}" for name in start.sections for key in SETTLED[name])
    if idle := [key for key in given if ".".join(key.split(".")[:2]) in settled]:
        raise InputError(f"The networks come from --init. Leave these out:{listing(idle)}")
    return start


def started(data: RunData, start: Start, sections: Collection[str]) -> RunData:
    """`sections` are those that the run trains."""
    model = start.model
    shared = [name for name in start.sections if name in sections]
    if "slides" in sections and model.slide_grader:
        shared.append("tile encoder")
    if not shared:
        raise InputError(
            f"The model in {model.folder} has none of the networks that this run trains. "
            "Give --init a model of the same pipeline."
        )
    if "segmenter" in shared and not (model.outliner or model.finder):
        start.segmenter(len((data.lent_table or data.cohort.table).legend or ()), prompted=False)
    say(f"  Starting from the saved model's {' and '.join(shared)}.")
    seen = untested_by(model.folder, model, data.cohort, "leave out --init")
    return replace(data, start=start, start_seen=seen)


def earlier_split(table: SampleTable, model: Path, seed: int, shares: Shares) -> Split | None:
    """That of the model's run with the new rows in it, if this dataset still has its test rows."""
    folder = find_model(model).resolve()
    named = re.fullmatch(r"seed\d+-fold(\d+)", folder.name)
    path = (folder.parents[1] if named else folder.parent) / "split.csv"
    fold = int(named[1]) if named else None
    if "role" in table.rows or not path.is_file() or not holds_tests_of(table, path, fold):
        return None
    say(f"  The test rows of {path} stay fixed.")
    return extended_split(table, path, seed, shares, only=[fold])


def sentences(data: RunData) -> list[str]:
    """For the methods paragraph."""
    if not data.start:
        return []
    info = data.start.model.info
    descent = (
        f"Training started from the networks of the {info.variant} model {info.identity}, of a "
        f"run on {info.trained_on}, with classes matched by name."
    )
    return [descent, *[UNCHECKED] * (data.start_seen is None)]
