"""Fitting a slide grader on stored tiles. Each slide validates the one member that skips it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import recall_score

from cervai.data.clinical import ClinicalColumn
from cervai.data.labels import severities
from cervai.data.loading.bags import Bag, BagDataModule
from cervai.data.table import SampleTable
from cervai.errors import InputError
from cervai.evaluation.calibration import fit_threshold
from cervai.evaluation.decision import decide, p_abnormal
from cervai.inference.abstention import FeatureGaussian
from cervai.inference.calibration import Answers
from cervai.inference.slide_blend import Blend, even_weights
from cervai.inference.slide_model import (
    CELLS,
    CLINICAL,
    SlideGrader,
    SlideInfo,
    attend,
    sources_key,
    strangeness,
)
from cervai.inference.tile_encoder import TileEncoder
from cervai.inference.weights import load_weights, save_weights
from cervai.models.attention import AttentionMIL
from cervai.pipelines.calibrating import validation_of
from cervai.pipelines.stages import WEIGHTS, Report, Stages
from cervai.training.attention_start import attention_start
from cervai.training.build_tasks import slide_task
from cervai.training.fit import fit

HIGH_GRADE = 3  # ASC-H.
FAMILIAR_TILES = 4096
FAMILIAR_SHARE = 0.99  # Of the slides.


@dataclass(frozen=True)
class KnownSlide:
    """`tiles` is the file of its embeddings, and `cells` their `cell_summary`, if there is any."""

    label: str
    group: str
    tiles: Path
    cells: np.ndarray
    further: dict[str, str]


def inner_parts(slides: pd.DataFrame, count: int, seed: int) -> np.ndarray:
    """Groups are dealt out class by class, so that the few of a rare class part ways."""
    rarity = slides["label"].map(slides["label"].value_counts())
    groups = slides.assign(rarity=rarity).sample(frac=1, random_state=seed)
    order = groups.sort_values(["rarity", "label"], kind="stable")["group"].unique()
    return pd.Index(order).get_indexer(slides["group"]) % count


def _strata(classes: list[str]) -> np.ndarray:
    """Bethesda's grades are balanced as low and high, lest a few SCC weigh as much as all HSIL."""
    if order := severities(classes):
        return np.digitize([order[name] for name in classes], [1, HIGH_GRADE])
    return np.arange(len(classes))


def _bags(slides: Sequence[KnownSlide], table: SampleTable, stages: Stages) -> list[Bag]:
    rows = pd.DataFrame([(each.label, each.group) for each in slides], columns=["label", "group"])
    labels = pd.Index(table.classes).get_indexer(rows["label"])
    abnormal = np.isin(table.classes, table.abnormal or ())
    if len(set(abnormal[labels])) < 2 or rows["group"].nunique() < 2:
        raise InputError(f"Fold {stages.fold} has too few slides that show more than glass.")
    parts = inner_parts(rows, stages.settings.slides.members, stages.seed)
    weights = even_weights(_strata(table.classes)[labels], abnormal[labels])
    return [
        Bag(slide.tiles, int(label), not abnormal[label], int(part), float(weight))
        for slide, label, part, weight in zip(slides, labels, parts, weights, strict=True)
    ]


def _sampled(bags: Sequence[Bag], seed: int) -> list[np.ndarray]:
    """As many tiles of each slide, whatever its size."""
    random, count = np.random.default_rng(seed), -(-FAMILIAR_TILES // len(bags))
    return [random.permutation(bag.embeddings())[:count].astype(np.float32) for bag in bags]


def _trained(make_task: Callable[[], Any], data: BagDataModule, stages: Stages) -> Path:
    """The file of the trained attention networks."""
    settings, title = stages.settings.slides, "Attention"

    def train(work: Path, report: Report, **extras: Any) -> dict[str, Any]:
        task, record = fit(title, make_task, data, settings, work / "last.ckpt", report, **extras)
        save_weights(task.network, work / WEIGHTS)
        return record

    bags = [[bag.path.parent.name, bag.label, bag.normal, bag.part] for bag in data.bags]
    recipe = settings.recipe(exclude={"tile", "model", "cells", "clinical"})
    return stages.stage("attend", title, [bags, recipe], train) / WEIGHTS


def _held_out(
    network: AttentionMIL, bags: Sequence[Bag], samples: Sequence[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Each slide's logits and strangeness, as it looks to what never learned from it."""
    familiar = {
        part: FeatureGaussian.fit(
            np.vstack([s for s, bag in zip(samples, bags, strict=True) if bag.part != part])
        )
        for part in {bag.part for bag in bags}
    }
    logits, strange = [], []
    for bag in bags:
        tiles = bag.embeddings()
        logits.append(attend(network, tiles).pooled()[bag.part].numpy())
        strange.append(strangeness(familiar[bag.part], tiles))
    return np.array(logits), np.array(strange)


def _further(
    slides: Sequence[KnownSlide], columns: Sequence[ClinicalColumn]
) -> dict[str, np.ndarray]:
    """A row for each slide, under each source that has any values."""
    clinical = [np.hstack([[], *(c.encoded(each.further) for c in columns)]) for each in slides]
    values = {CELLS: np.array([each.cells for each in slides]), CLINICAL: np.array(clinical)}
    return {name: rows for name, rows in values.items() if rows.size}


def _validation(probabilities: np.ndarray, labels: np.ndarray, abnormal: np.ndarray) -> Any:
    decisions = decide(probabilities, abnormal)
    scores = validation_of(Answers(probabilities, decisions, [], np.empty(0)), labels, abnormal)
    balanced = recall_score(labels, decisions, labels=np.unique(labels), average="macro")
    return scores | {"balanced_accuracy": float(balanced)}


def fit_grader(
    slides: Sequence[KnownSlide],
    table: SampleTable,
    encoder: TileEncoder,
    cell_classes: list[str],
    clinical: Sequence[str],
    stages: Stages,
) -> tuple[SlideGrader, dict[str, float]]:
    """With its validation scores. `table` gives only the classes."""
    settings, bags = stages.settings.slides, _bags(slides, table, stages)
    samples, classes = _sampled(bags, stages.seed), len(table.classes)
    make_task = partial(slide_task, settings, classes, attention_start(bags, samples, classes))
    data = BagDataModule(bags, stages.store, settings.batch_size, settings.dilution, stages.seed)
    network = load_weights(make_task().network, _trained(make_task, data, stages))

    logits, strange = _held_out(network, bags, samples)
    labels, abnormal = np.array([bag.label for bag in bags]), table.abnormal or ()
    is_abnormal = np.isin(table.classes, abnormal)
    fitted = (ClinicalColumn.fit(n, (each.further.get(n) for each in slides)) for n in clinical)
    further = _further(slides, columns := list(filter(None, fitted)))
    blends = {}
    for names in (n for count in range(len(further) + 1) for n in combinations(further, count)):
        values = np.hstack([np.empty((len(bags), 0)), *(further[name] for name in names)])
        blend = Blend.fit(logits, values, labels, is_abnormal)
        probabilities = blend.probabilities(logits, values)
        scores, sensitivity = p_abnormal(probabilities, is_abnormal), stages.settings.sensitivity
        threshold = fit_threshold(scores, is_abnormal[labels], sensitivity)
        flagging = {"threshold": threshold, "sensitivity": sensitivity}
        blends[sources_key(names)] = blend.model_copy(update=flagging)
    info = SlideInfo(
        classes=table.classes,
        abnormal=list(abnormal),
        grades=dict(table.grades),
        cell_classes=cell_classes,
        columns=columns,
        blends=blends,
        limits=np.quantile(strange, FAMILIAR_SHARE, axis=0).tolist(),
    )
    grader = SlideGrader(encoder, network, FeatureGaussian.fit(np.vstack(samples)), info)
    # The last blend has every source.
    return grader, _validation(probabilities, labels, is_abnormal)
