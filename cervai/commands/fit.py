"""A task that was fitted alone, by `cervai fit` or in a user's Trainer, as a model folder."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from cervai import hardware
from cervai.commands.results import PathLike
from cervai.components import Component
from cervai.config.recipes import load_settings
from cervai.console import say
from cervai.data.loading.datamodules import AnyDataModule
from cervai.errors import InputError
from cervai.files import write_csv, write_text
from cervai.inference.calibration import Calibration
from cervai.inference.finding import LearnedFinder
from cervai.inference.folder import save_model
from cervai.inference.masking import Masker
from cervai.inference.model import Model, ModelInfo
from cervai.inference.single_networks import FinderModel, MaskModel
from cervai.models.own import OwnClassifier, OwnFinder, OwnSegmenter
from cervai.models.tensors import as_input
from cervai.outputs import require_empty
from cervai.pipelines.calibrating import calibrated
from cervai.pipelines.finders import FAINTEST, with_threshold
from cervai.pipelines.run_data import Cohort
from cervai.pipelines.stages import TrainVal
from cervai.reporting.wording import DISCLAIMER, NOT_GROUPED, SYNTHETIC_MODEL
from cervai.tasks import ClassificationTask, FindingTask, SegmentationTask

UNCLASSIFIED: dict[str, Any] = {"classes": [], "abnormal": [], "grades": {}}


def save_fitted(task: Any, data: AnyDataModule, out: PathLike) -> Path:
    """Write `out/model`, which `predict`, `evaluate` and `export` accept, and return that folder.

    Args:
        task: A fitted `ClassificationTask`, `SegmentationTask` or `FindingTask`.
        data: The DataModule that it was fitted on. Its validation rows calibrate the model.
        out: A folder for the model, its split and the record of what it learned from.
    """
    builders = {ClassificationTask: _classifier, SegmentationTask: _segmenter, FindingTask: _finder}
    build = next((builders[kind] for kind in builders if isinstance(task, kind)), None)
    if build is None:
        raise InputError(f"A {type(task).__name__} predicts nothing, so it has no model folder.")
    if why := why_no_model(task, data):
        raise InputError(f"No model folder can be made: {why}")
    require_empty(folder := Path(out, "model"))
    cohort = Cohort(data.survey, data.split)
    rows = cohort.learning(data.split.folds[0])
    if getattr(task, "abnormal", ()):
        rows = replace(rows, train=replace(rows.train, abnormal=tuple(task.abnormal)))
    identity = save_model(build(task.network, rows, data), folder)
    cohort.seen(rows.train, rows.val).save(Path(out), identity)
    write_csv(Path(out, "split.csv"), data.split.as_rows())
    warnings = [SYNTHETIC_MODEL] * cohort.table.synthetic + [NOT_GROUPED] * (
        not cohort.table.grouping
    )
    lines = [
        f"# cervai model: {type(task).__name__}",
        DISCLAIMER,
        *warnings,
        f"It was fitted on {cohort.table.describe()}. `cervai evaluate` scores it.",
    ]
    write_text(folder / "README.md", "\n\n".join(lines) + "\n")
    say(f"The model is in {folder}")
    return folder


def why_no_model(task: Any, data: AnyDataModule) -> str | None:
    """A model folder holds the network alone, and a record of the rows that it learned from."""
    if task.fitted_on != data.identity:
        return (
            "the task was not fitted on this DataModule, with its size and split, so nobody could "
            "tell what it has seen. Call trainer.fit(task, data) with the same one."
        )
    batch = next(iter(data.val_dataloader()))
    batch = {name: values[:4].to(task.device) for name, values in batch.items()}
    with torch.no_grad():
        alone = task.eval().network(as_input(batch["image"]).contiguous())
        batch = task.on_after_batch_transfer(task.on_before_batch_transfer(batch, 0), 0)
        whole = task.logits(batch)
    alike = isinstance(alone, torch.Tensor) and alone.shape == whole.shape
    if alike and torch.allclose(alone.float(), whole, rtol=1e-2, atol=1e-3):
        return None
    return (
        f"{type(task).__name__} answers differently from its network, which alone would be a "
        "wrong model. Move what it does to images or logits into the network."
    )


def _ready(network: Any, wrapper: Any, *shape: int) -> Any:
    """A plain module is wrapped, so that it offers what cervai's own networks do."""
    if not hasattr(network, "spec"):
        network = wrapper(Component.model_validate(network), *shape)
    return network.eval().to(hardware.device())


def _classifier(network: Any, rows: TrainVal, data: AnyDataModule) -> Model:
    if set(rows.train.abnormal or rows.classes) == set(rows.classes):
        say("No class is known as normal beside an abnormal one, so the model flags nothing.")
        rows = replace(rows, train=replace(rows.train, abnormal=()))
    info = ModelInfo.of(
        rows.train, variant="baseline", crop=rows.crop, trained_on=data.split.table.describe()
    )
    network = _ready(network, OwnClassifier, len(rows.classes), data.size)
    model = Model(info, [network], Calibration(info.is_abnormal))
    return calibrated(model, rows, load_settings().sensitivity)


def _segmenter(network: Any, rows: TrainVal, data: AnyDataModule) -> Model:
    info = ModelInfo.of(data.split.table, variant="segmentation", crop=rows.crop, **UNCLASSIFIED)
    masker = Masker(_ready(network, OwnSegmenter, data.regions, data.size), data.size, turns=1)
    return MaskModel(info, [], Calibration(info.is_abnormal), masker)


def _finder(network: Any, rows: TrainVal, data: Any) -> Model:
    radius = load_settings().finder.radius
    finder = LearnedFinder(
        _ready(network, OwnFinder, data.size), data.zoom, 1, FAINTEST, levelled=True
    )
    finder, validation = with_threshold(finder, rows.val.fully_marked(), radius, data.sparse)
    more = {"variant": "finding", "radius": radius, "validation": validation, **UNCLASSIFIED}
    info = ModelInfo.of(data.split.table, **more)
    return FinderModel(info, [], Calibration(info.is_abnormal), finder=finder)
