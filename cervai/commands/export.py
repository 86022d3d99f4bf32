"""`cervai export`: a model's whole chain as ONNX, and what int8 costs it."""

import tempfile
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cervai.commands.results import PathLike, Results, opened
from cervai.commands.trial import Trial, open_trial
from cervai.config.recipes import data_options
from cervai.console import quietly, say
from cervai.data.table import SampleTable
from cervai.errors import InputError, listing
from cervai.evaluation.classification import Scores
from cervai.evaluation.intervals import Statistics, weighted_mean
from cervai.evaluation.paired import Difference, paired_differences
from cervai.files import write_text
from cervai.inference import folder as model_folder
from cervai.inference.export import write_onnx
from cervai.inference.model import Model
from cervai.inference.network import classifier_input, network_input
from cervai.inference.quantisation import quantise
from cervai.outputs import staged
from cervai.pipelines.scoring import mask_rows, prediction_rows
from cervai.reporting.wording import METRICS

CALIBRATION_IMAGES = 128
CARD = "README.md"


def save_exported(model: Model, folder: Path, examples: Sequence[np.ndarray] | None) -> None:
    """With `examples`, whose range it is calibrated on, in int8."""
    folder.mkdir(parents=True, exist_ok=True)
    results = list(model.run(examples)) if examples else []
    views = [result.view for result in results]
    for name, (network, size) in model_folder.networks(model).items():
        path = folder / f"{name}.onnx"
        write_onnx(network, size, path)
        # The finder stays in float32, since only the grading's loss is measured.
        if examples and name == "segmenter":
            quantise(path, network_input(examples, size))
        elif examples and model.close_up and name.startswith(model_folder.CLOSE_UP):
            cells = zip(examples, (result.mask for result in results), strict=True)
            quantise(path, classifier_input(model.close_up.views(cells), network))
        elif views and name != "finder":
            quantise(path, classifier_input(views, network))
    model_folder.describe(model, folder, "onnx-int8" if examples else "onnx")


def export(
    model: PathLike | Model,
    *,
    out: PathLike,
    int8: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    run: PathLike | None = None,
    trust: str | Collection[str] = (),
    quiet: bool = False,
) -> Results:
    """Save a model as ONNX, which predicts faster on a CPU and needs none of your own code.

    Args:
        model: A run or its model, as a folder or an object.
        out: A new folder for the exported model.
        int8: A labelled dataset. Some groups calibrate int8, and the others measure the loss.
        settings: How to read that dataset.
        run: The run that trained a model which was copied.
        trust: Modules that the model may import.
        quiet: Print nothing.
    """
    options, data = data_options(settings, only=None if int8 else ()), Path(int8) if int8 else None
    if run and not int8:
        raise InputError("--run has an effect only with --int8. Leave it out.")
    if (loaded := opened(model, trust)).exported:
        raise InputError(
            f"{loaded.folder} is already exported. Give the one that it was made from."
        )
    if data and loaded.slide_grader:
        raise InputError("A slides model is exported in float32 only. Leave out --int8.")
    if data and not loaded.classifiers:
        raise InputError("int8 is measured on a classifier, and this model has none.")
    with quietly(quiet), tempfile.TemporaryDirectory() as store:
        trial = data and open_trial(loaded, data, options, Path(store), Path(run) if run else None)
        with staged(Path(out), data) as work:
            lines = _quantised(loaded, trial, work) if trial else ["Exported to ONNX."]
            if not trial:
                save_exported(loaded, work, None)
            card = loaded.folder / CARD
            text = card.read_text(encoding="utf-8") if card.exists() else ""
            note = "\n".join(["The scores above are the original model's.", *lines])
            write_text(work / CARD, f"{text}\n## Export\n\n{note}\n")
        say("\n".join([*lines, f"The model is in {out}"]))
    return Results(Path(out))


def _quantised(model: Model, trial: Trial, folder: Path) -> list[str]:
    """Calibrate on the groups that the model knows, if any, and measure on the others."""
    if trial.by_slide:
        raise InputError(
            f"{trial.table.root} marks no cells to measure int8 on. Give some that do."
        )
    table = trial.pipeline.graded(model, trial.table)
    groups, seen = table.rows["group"], trial.table.rows["group"][trial.known]
    known = groups.isin(seen if len(seen) else groups.unique()[::5])
    if known.all():
        raise InputError(
            f"{table.root} has no group that is new to the model, so the loss from int8 cannot "
            "be measured. Give --int8 the whole dataset, test rows included."
        )
    if table.left_out:
        say(f"These are left out of the measurement:{listing(table.left_out)}")
    picked = table.rows[known].sample(min(CALIBRATION_IMAGES, known.sum()), random_state=0)
    save_exported(model, folder, list(table.with_rows(picked.sort_index()).images()))
    after = replace(model_folder.load_model(folder), calibration=trial.model.calibration)
    lines = _losses(trial.model, after, table.with_rows(table.rows[~known]))
    return lines + ["Whether they are new to it was not checked."] * (trial.count_seen() is None)


def _dice(masks: pd.DataFrame) -> Statistics:
    return lambda weights: {"dice_cell": weighted_mean(weights, masks["dice_cell"].to_numpy(float))}


def _losses(before: Model, after: Model, table: SampleTable) -> list[str]:
    tables = [prediction_rows(model, table, model.run(table.images())) for model in (after, before)]
    pairs: list[list[Statistics]] = [
        [Scores(t, table.classes, table.abnormal or ()) for t in tables]
    ]
    if before.masker and after.masker and table.has_masks:
        pairs.append([_dice(mask_rows(each, table)) for each in (after.masker, before.masker)])
    groups, everyone = table.rows["group"].to_numpy(), np.ones((1, len(table.rows)))
    changed = (tables[0]["prediction"] != tables[1]["prediction"]).sum()
    lines = [f"int8 changes {changed:,} of {len(groups):,} predictions on images new to the model."]
    for new, old in pairs:
        values = old(everyone)
        gaps = paired_differences(new, old, groups, ("accuracy", "binary_accuracy", "dice_cell"))
        lines += [_loss(name, values[name][0], gap) for name, gap in gaps.items()]
    return lines


def _loss(name: str, before: float, gap: Difference) -> str:
    margin = "no interval" if np.isnan(gap.margin) else f"± {100 * gap.margin:.2f} at 95%"
    return (
        f"- {METRICS[name]}: {before:.4f} before, {before + gap.value:.4f} after "
        f"({100 * gap.value:+.2f} points, {margin})"
    )
