"""Heads on frozen trunks. Each trunk sees each image once, however many rows use it.

A pipeline would run the trunks again for each kind of head, for calibrating and for its report.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from cervai import cpu, hardware
from cervai.data.loading.base import BaseDataModule
from cervai.data.loading.cache import FILES, ArrayCache, DiskArray, cache_cells, write_rows
from cervai.evaluation.decision import decide, p_abnormal
from cervai.inference.ensemble import majority_vote
from cervai.inference.weights import load_weights, save_weights
from cervai.models.backbone import Backbone
from cervai.models.classifier import concat_head
from cervai.pipelines.run_data import Cohort
from cervai.pipelines.stages import WEIGHTS, Report, Stages
from cervai.store import Store, key_of
from cervai.training.build_tasks import classification_task
from cervai.training.fit import fit
from reproduce.plan import Job
from reproduce.work.parts import BATCH, cohort_of, each_fit, image_batches, with_repeat, write_run


def _maps(store: Store, cells: ArrayCache, name: str, pretrained: bool) -> DiskArray:
    """A trunk's last feature maps of every cell."""
    device, halved = hardware.device(), hardware.training_precision() == "bf16-mixed"

    def rows() -> Iterator[np.ndarray]:
        trunk = Backbone(name, cells.arrays["image"].shape[1], pretrained).eval()
        trunk.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        for images in image_batches(cells, device):
            with torch.no_grad(), torch.autocast(device.type, torch.bfloat16, halved):
                maps = trunk(images)
            yield from maps.half().cpu().numpy()

    def build(work: Path) -> None:
        cpu.keep_freed_memory()
        write_rows(work / FILES["features"], rows(), len(cells), name)

    folder = store.obtain("features", [cells.key, name, pretrained, "maps"], build)
    return DiskArray(folder / FILES["features"])


class _Joined:
    """Some rows of several trunks' maps, side by side: flattened, or else each map's mean."""

    def __init__(self, maps: Sequence[DiskArray], places: np.ndarray, flattened: bool) -> None:
        self.maps, self.places, self.flattened = maps, places, flattened
        self.means = None if flattened else np.concatenate([*map(self._read, _chunks(len(self)))])

    def __len__(self) -> int:
        return len(self.places)

    def _read(self, rows: np.ndarray) -> np.ndarray:
        maps = [torch.from_numpy(each.take(self.places[rows])).float() for each in self.maps]
        parts = [each.flatten(1) if self.flattened else each.mean(dim=(2, 3)) for each in maps]
        return torch.cat(parts, dim=1).numpy()

    def take(self, rows: np.ndarray) -> np.ndarray:
        return self._read(rows) if self.means is None else self.means[rows]


def _chunks(count: int) -> list[np.ndarray]:
    return np.array_split(np.arange(count), -(-count // BATCH))


class _Head(nn.Module):
    def __init__(self, features: int, classes: int, concat: bool) -> None:
        super().__init__()
        # Trunks differ widely in their features' scale, and all get one learning rate.
        probe = nn.Sequential(nn.BatchNorm1d(features, affine=False), nn.Linear(features, classes))
        self.head = concat_head(features, classes) if concat else probe


def _probabilities(cohort: Cohort, stages: Stages, backbones: list[str]) -> Tensor:
    """Of the test rows, from one head on these trunks."""
    settings, table, store = stages.settings.classifier, cohort.table, stages.store
    assert settings.size
    cells = cache_cells(store, table, table.classes, settings.size)
    maps = [_maps(store, cells, name, settings.pretrained) for name in backbones]
    concat, roles = settings.ensemble == "concat", cohort.split.roles[stages.fold]

    def part(role: str) -> ArrayCache:
        assert cells.labels is not None
        places = np.flatnonzero(roles == role)
        arrays: Any = {"features": _Joined(maps, places, concat)}
        return ArrayCache(key_of([cells.key, places.tolist()]), arrays, cells.labels[places])

    train, val, test = map(part, ("train", "val", "test"))
    width = test.arrays["features"].take(np.arange(1)).shape[1]
    make_head = partial(_Head, width, len(table.classes), concat)

    def make_task() -> Any:
        return classification_task(settings, table.classes, [], table.abnormal or (), make_head())

    def learn(work: Path, report: Report, **extras: Any) -> dict[str, Any]:
        learned: Any = {"train": [train], "val": [val]}
        data = BaseDataModule(learned, store, width, settings.batch_size, "none", stages.seed)
        task, record = fit("Head", make_task, data, settings, work / "last.ckpt", report, **extras)
        save_weights(task.network, work / WEIGHTS)
        return record

    inputs = [train.key, val.key, backbones, concat, settings.recipe({"backbones", "ensemble"})]
    folder = stages.stage("classify", "Head", inputs, learn)
    head = load_weights(make_head(), folder / WEIGHTS).eval().cpu().head
    with torch.no_grad():
        batches = map(test.arrays["features"].take, _chunks(len(test)))
        return torch.cat([head(torch.from_numpy(each)) for each in batches]).softmax(dim=1)


def train(job: Job) -> None:
    cohort, predictions, records = cohort_of(job), [], []
    classes = pd.Index(cohort.table.classes)
    abnormal = classes.isin(cohort.table.abnormal or ())
    for stages in each_fit(job, cohort):
        opinions = [_probabilities(cohort, stages, m) for m in job.settings.classifier.members]
        joint = majority_vote(torch.stack(opinions).numpy())
        rows = (
            cohort.split.part(stages.fold, "test")
            .rows[["image", "group", "label"]]
            .assign(
                prediction=classes[decide(joint, abnormal)],
                p_abnormal=p_abnormal(joint, abnormal),
                **{f"p:{name}": joint[:, index] for index, name in enumerate(classes)},
            )
        )
        predictions.append(with_repeat(rows, stages))
        records += stages.records
    write_run(job, cohort.table, {"predictions.csv": predictions}, records)
