"""The two ways to adapt: refitting on the networks' features, and fine-tuning the classifier."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from cervai.commands.trial import Trial
from cervai.config.settings import Settings
from cervai.data.splits import Split, hold_out, share_held
from cervai.data.table import SampleTable
from cervai.evaluation.calibration import apply_temperature
from cervai.imaging.appearance import appearance, is_flat
from cervai.imaging.morphometry import OF_THE_CROP, OF_THE_MASK, measure
from cervai.inference.calibration import Calibration
from cervai.inference.evidence import Evidence
from cervai.inference.masking import in_batches
from cervai.inference.model import Masked, Model, Prediction
from cervai.inference.refitting import UNKNOWN, Lessons, refitted
from cervai.pipelines.calibrating import FAMILIAR, calibrated, with_slide_rule
from cervai.pipelines.close_ups import train_close_up
from cervai.pipelines.rounds import split_file_of
from cervai.pipelines.scoring import prediction_rows
from cervai.pipelines.stages import Segmentation, Stages, TrainVal
from cervai.reporting.tracking import Tracker
from cervai.store import key_of
from cervai.training.starting import Start

FEWEST_OF_A_CLASS = 5  # To fine-tune on.
VAL_PARTS = 5
RELEARNED = 0.8  # With this share of the last round's cells among the labels, that round is redone.

Advance = Callable[[float], None]


def evidence_of(model: Model, table: SampleTable, advance: Advance = lambda _: None) -> Evidence:
    """From the rows' stored answers where they have them, and else from the networks."""
    rows, scaling = table.rows, model.calibration.scaling
    stored = np.zeros(len(rows), bool)
    if "embedding" in rows and not (model.masker or scaling.head or scaling.corrections):
        stored = np.array([np.isfinite(each).all() and len(each) > 0 for each in rows["embedding"]])

    def cells() -> Iterator[Masked]:
        done = 0
        for batch in in_batches(table.with_rows(rows[~stored]).images()):
            masks: Any = model.masker(batch) if model.masker else [None] * len(batch)
            yield from zip(batch, masks, strict=True)
            advance((done := done + len(batch)) / (~stored).sum())

    parts = [] if stored.all() else [model.evidence(cells())]
    if stored.any():
        parts.append(_stored(table.with_rows(rows[stored]), scaling.temperature))
    return Evidence.joined(parts).take(np.argsort(np.argsort(stored, kind="stable")))


def _stored(table: SampleTable, temperature: float) -> Evidence:
    looks = [(measure(each, None), appearance(each), is_flat(each)) for each in table.images()]
    probabilities = apply_temperature(np.stack(table.rows["opinion"].tolist()), 1 / temperature)
    features = np.stack(table.rows["embedding"].tolist()).astype(np.float32)
    measurements, appearances, empty = map(np.array, zip(*looks, strict=True))
    no_close_up = np.full_like(probabilities, np.nan)
    return Evidence(probabilities, features, measurements, appearances, empty, no_close_up)


def before_and_after(original: Model, adapted: Model, table: SampleTable) -> list[pd.DataFrame]:
    """Each model's predictions. Refitting keeps the networks, so they then run only once."""
    models = (original, adapted)
    if adapted.classifiers is not original.classifiers:
        return [prediction_rows(model, table, model.run(table.images())) for model in models]
    from_files = table.with_rows(table.rows.drop(columns="embedding", errors="ignore"))
    evidence = evidence_of(original, from_files)
    return [prediction_rows(model, table, _answers(model, evidence)) for model in models]


def _answers(model: Model, evidence: Evidence) -> Iterator[Prediction]:
    """Without their pictures, which no table shows."""
    rows = zip(
        *model.calibration.answers(evidence), evidence.features, evidence.measurements, strict=True
    )
    for probabilities, decision, review, unusual, *measured in rows:
        yield Prediction(probabilities, decision, review, unusual, np.empty(0), None, *measured)


def measurement_columns(model: Model, table: SampleTable) -> list[str]:
    """The size of any image but a cell's own crop would only tell the camera."""
    whole = table.unit in ("fields", "photographs") or model.info.lesions
    follows_cell = not (whole or table.crop or model.info.crop)
    return [*OF_THE_MASK * bool(model.masker), *OF_THE_CROP * follows_cell]


def lessons_of(model: Model, table: SampleTable, evidence: Evidence, fresh: Any = True) -> Lessons:
    labels = table.rows["label"]
    classes = pd.Index(model.classes).get_indexer(labels)
    if table.classes != model.classes:
        classes[:] = UNKNOWN
    sick = labels.isin(table.abnormal or ()).to_numpy()
    groups = table.rows["group"].to_numpy()
    return Lessons(evidence, classes, sick, groups, np.broadcast_to(fresh, len(sick)))


def refit(
    trial: Trial, split: Split, usual: SampleTable | None, sensitivity: float, advance: Advance
) -> Model:
    """`usual` are further cells of the laboratory, labelled or not."""
    model, table = trial.model, trial.pipeline.graded(trial.model, split.part(0, "train"))
    evidence, start = evidence_of(model, table, advance), model.calibration
    fresh: Any = ~table.rows["image"].isin(trial.part(trial.known).rows["image"]).to_numpy()
    earlier = split_file_of(model.folder)[0]
    if start.scaling.corrections and share_held(table, earlier, "train") >= RELEARNED:
        start, fresh = start.before_last_round(), True
    some = np.arange(0, len(table.rows), -(-len(table.rows) // FAMILIAR))
    familiar, groups = evidence.take(some), table.rows["group"].to_numpy()[some]
    if usual:
        familiar = Evidence.joined([familiar, evidence_of(model.brief(), usual)])
        named = usual.rows["image"].map(table.rows.groupby("image")["group"].first())
        groups = np.concatenate([groups, named.fillna(usual.rows["entry"])])
    lessons, columns = lessons_of(model, table, evidence, fresh), measurement_columns(model, table)
    calibration = refitted(start, lessons, familiar, groups, sensitivity, columns)
    identity = key_of([model.info.identity, calibration.scaling.model_dump(mode="json")])
    info = model.info.model_copy(update={"identity": identity, "validation": {}})
    adapted = replace(model, info=info, calibration=calibration)
    return with_slide_rule(adapted, evidence.take(~lessons.sick))


def why_no_tuning(trial: Trial, split: Split) -> str | None:
    model, rows = trial.model, split.part(0, "train").rows
    counts = rows["label"].value_counts().reindex(model.classes, fill_value=0)
    reasons = {
        "the model is exported": model.exported,
        "the labels are not in the model's classes": trial.table.classes != model.classes,
        f"it would forget {counts.idxmin()}, with under {FEWEST_OF_A_CLASS} cells to learn from": (
            counts.min() < FEWEST_OF_A_CLASS
        ),
        "too few groups are new to the model to validate on": (
            rows["group"][~trial.known[rows.index]].nunique() < VAL_PARTS
        ),
    }
    return next(filter(reasons.get, reasons), None)


def with_validation(trial: Trial, split: Split, seed: int) -> Split:
    roles = split.roles.copy()
    new = split.table.rows[(roles[0] == "train") & ~trial.known]
    roles.loc[new.index[hold_out(new, seed, VAL_PARTS)], 0] = "val"
    return replace(split, roles=roles)


def fine_tune(
    trial: Trial, split: Split, settings: Settings, asked: Collection[str]
) -> tuple[Model, list[dict[str, Any]]]:
    """With its stages' records. The finder and the segmenter stay as they are."""
    model, store, start = trial.model, trial.pipeline.store, Start(trial.model)
    train, val = (trial.pipeline.graded(model, split.part(0, role)) for role in ("train", "val"))
    rows, members = TrainVal(train, val, model.classes), start.members(settings.classifier, asked)
    tracker = Tracker(settings.wandb, store.root, model.info.variant, {})
    stages = Stages(settings, members, store, tracker, 0, settings.seed, start=start)
    segmentation = Segmentation(model.masker, start.key, store) if model.masker else None
    renderer = segmentation.renderer(model.info.view) if segmentation else None
    classifiers = stages.classify(rows, renderer)
    close_up = None
    if segmentation and model.close_up:
        close_up = train_close_up(stages, rows, segmentation)
    head, info = model.calibration.scaling.head, model.info
    untried = replace(
        model,
        info=info.model_copy(update={"identity": "", "validation": {}}),
        classifiers=classifiers,
        close_up=close_up,
        calibration=Calibration(info.is_abnormal),
    )
    blended = head.columns if head else []
    return calibrated(untried, rows, settings.sensitivity, blended, segmentation), stages.records
