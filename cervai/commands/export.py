"""`cervai export`: a model's whole chain as ONNX, and what int8 costs it."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from cervai.console import say
from cervai.data.options import DataOptions
from cervai.data.table import SampleTable
from cervai.errors import InputError, listing
from cervai.evaluation.classification import Scores
from cervai.evaluation.intervals import Statistics, weighted_mean
from cervai.evaluation.paired import paired_differences
from cervai.files import write_text
from cervai.inference import folder as model_folder
from cervai.inference.export import write_onnx
from cervai.inference.framing import classifier_input
from cervai.inference.masking import network_input
from cervai.inference.model import Model
from cervai.inference.quantisation import quantise
from cervai.outputs import staged
from cervai.pipelines.scoring import mask_rows
from cervai.pipelines.seen import find_seen
from cervai.pipelines.trial import Matching, matched_predictions, open_for_model
from cervai.reporting.wording import METRICS

CALIBRATION_IMAGES = 128
CARD = "README.md"


def save_exported(model: Model, folder: Path, examples: Sequence[np.ndarray] | None) -> None:
    """With `examples`, whose range it is calibrated on, in int8."""
    folder.mkdir(parents=True, exist_ok=True)
    views = examples and [result.view for result in model.run(examples)]
    for name, (network, size) in model_folder.networks(model).items():
        path = folder / f"{name}.onnx"
        write_onnx(network, size, path)
        # The finder stays in float32, since only the grading's loss is measured.
        if examples and name == "segmenter":
            quantise(path, network_input(examples, size, network).cpu().numpy())
        elif views and name != "finder":
            quantise(path, classifier_input(views, network).cpu().numpy())
    model_folder.describe(model, folder, "onnx-int8" if examples else "onnx")


def export_model(source: Path, out: Path, data: Path | None, options: DataOptions) -> None:
    """`data` asks for int8, which is calibrated on some of its groups and scored on others."""
    model = model_folder.load_model(source)
    if model.exported:
        raise InputError(f"{source} is already exported. Give the model that it was made from.")
    examples = None
    if data:
        trial = open_for_model(model, source, data, options, find_seen(source, model.info.identity))
        known, fresh = _parted(trial.graded, trial.known.to_numpy())
        examples = list(known.images())
        if left_out := trial.graded.left_out:
            say(f"These are left out of the measurement:{listing(left_out)}")
    with staged(out, data) as work:
        save_exported(model, work, examples)
        lines = ["Exported to ONNX."]
        if data:
            lines = _losses(model, model_folder.load_model(work), trial.matching, fresh)
            lines += ["Whether they are new to it was not checked."] * (trial.seen is None)
        card = model_folder.find_model(source) / CARD
        text = card.read_text(encoding="utf-8") if card.exists() else ""
        note = "\n".join(["The scores above are the original model's.", *lines])
        write_text(work / CARD, f"{text}\n## Export\n\n{note}\n")
    say("\n".join([*lines, f"The model is in {out}"]))


def _parted(table: SampleTable, seen: np.ndarray) -> tuple[SampleTable, SampleTable]:
    """Rows to calibrate on, from the groups that the model knows if any, and rows to score."""
    groups = table.rows["group"]
    known = groups.isin(groups[seen] if seen.any() else groups.unique()[::5])
    if known.all():
        raise InputError(
            f"{table.root} has no group that is new to the model, so the loss from int8 cannot "
            "be measured. Give --int8 the whole dataset, test rows included."
        )
    picked = table.rows[known].sample(min(CALIBRATION_IMAGES, known.sum()), random_state=0)
    return table.with_rows(picked.sort_index()), table.with_rows(table.rows[~known])


def _dice(masks: pd.DataFrame) -> Statistics:
    return lambda weights: {"dice_cell": weighted_mean(weights, masks["dice_cell"].to_numpy(float))}


def _losses(before: Model, after: Model, matching: Matching, table: SampleTable) -> list[str]:
    if table.crop:
        before, after = before.for_squares(), after.for_squares()
    tables = [matched_predictions(model, table, matching) for model in (after, before)]
    pairs: list[list[Statistics]] = [
        [Scores(t, matching.classes, matching.abnormal) for t in tables]
    ]
    if before.outlines_cells and before.masker and after.masker and table.has_masks:
        pairs.append([_dice(mask_rows(each, table)) for each in (after.masker, before.masker)])
    groups, everyone = table.rows["group"].to_numpy(), np.ones((1, len(table.rows)))
    changed = (tables[0]["prediction"] != tables[1]["prediction"]).sum()
    lines = [f"int8 changes {changed:,} of {len(groups):,} predictions on images new to the model."]
    for new, old in pairs:
        values = old(everyone)
        gaps = paired_differences(new, old, groups, ("accuracy", "binary_accuracy", "dice_cell"))
        lines += [
            f"- {METRICS[name]}: {values[name][0]:.4f} before, {values[name][0] + gap.value:.4f} "
            f"after ({100 * gap.value:+.2f} ± {100 * gap.margin:.2f} points)"
            for name, gap in gaps.items()
        ]
    return lines
