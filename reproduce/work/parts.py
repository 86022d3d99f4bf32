"""What the runs share that need only some of a pipeline's stages."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import torch

from cervai.config.settings import WandbSettings
from cervai.data.loading.cache import ArrayCache
from cervai.data.loading.datamodules import AnyDataModule
from cervai.data.table import SampleTable
from cervai.files import write_csv, write_json
from cervai.pipelines import kind_of
from cervai.pipelines.preparation import prepare
from cervai.pipelines.run_data import Cohort
from cervai.pipelines.stages import Stages
from cervai.reporting.tracking import Tracker
from cervai.store import Store
from reproduce.plan import Job

BATCH = 16


def store_of(job: Job) -> Store:
    assert job.settings.store
    return Store(job.settings.store)


def cohort_of(job: Job) -> Cohort:
    """The dataset, checked and split as the job's pipeline would."""
    settings = job.settings
    assert settings.data.path
    pipeline = kind_of(job.pipeline)(job.pipeline, settings, store_of(job))
    return prepare([pipeline], AnyDataModule(settings.data.path, options=settings.data)).cohort


def each_fit(job: Job, cohort: Cohort) -> Iterator[Stages]:
    """For every seed and fold."""
    settings = job.settings
    tracker = Tracker(WandbSettings(mode="disabled"), job.folder, job.pipeline, {})
    for repeat, fold in product(range(settings.repeats), cohort.split.folds):
        yield Stages(settings, [], store_of(job), tracker, fold, settings.seed + repeat)


def with_repeat(rows: pd.DataFrame, stages: Stages) -> pd.DataFrame:
    settings = stages.settings
    return rows.assign(repeat=stages.seed - settings.seed) if settings.repeats > 1 else rows


def write_run(
    job: Job,
    table: SampleTable,
    files: Mapping[str, Sequence[pd.DataFrame]],
    records: list[dict[str, Any]],
    note: str = "",
) -> None:
    """The part of a run's folder that the tables read. `note` follows the dataset's name."""
    for name, parts in files.items():
        write_csv(job.folder / name, pd.concat(parts))
    scheme = {"classes": table.classes, "abnormal": table.abnormal or []}
    described = {"dataset": table.describe() + note, "stages": records}
    write_json(job.folder / "metrics.json", described | scheme)


def image_batches(
    cells: ArrayCache, device: torch.device, places: np.ndarray | None = None
) -> Iterator[torch.Tensor]:
    """As networks take them. By default all of the cells."""
    places = np.arange(len(cells)) if places is None else places
    for start in range(0, len(places), BATCH):
        pixels = cells.arrays["image"].take(places[start : start + BATCH])
        yield torch.from_numpy(pixels).to(device).permute(0, 3, 1, 2) / 255
