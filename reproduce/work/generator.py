"""A GAN alone, judged against the test cells."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch

from cervai import hardware
from cervai.data.loading.cache import ArrayCache, cache_cells
from cervai.errors import InputError
from cervai.evaluation.generation import frechet_distance, kernel_distance
from cervai.models.backbone import Backbone
from cervai.pipelines.generation import feature_network
from reproduce.plan import Job
from reproduce.results import DISTANCES, NO_GROUP
from reproduce.work.parts import cohort_of, each_fit, image_batches, write_run


def in_mix_of(real: np.ndarray, drawn: np.ndarray) -> np.ndarray:
    """The places of as many `drawn` labels of each class as there are `real` ones."""
    places = []
    for label, count in zip(*np.unique(real, return_counts=True), strict=True):
        if len(found := np.flatnonzero(drawn == label)) < count:
            raise InputError("The GAN drew fewer of a class than it learned. Raise gan.amount.")
        places.append(found[:count])
    return np.concatenate(places)


@torch.no_grad()
def _features(network: Backbone, cells: ArrayCache, places: np.ndarray | None = None) -> np.ndarray:
    batches = image_batches(cells, hardware.device(), places)
    return torch.cat([network(each).mean(dim=(2, 3)) for each in batches]).double().cpu().numpy()


def _distances(test: np.ndarray, groups: pd.Series, judged: np.ndarray) -> Iterator[dict]:
    """To all the test cells, and then without each group in turn."""
    codes, names = pd.factorize(groups, sort=True)
    for left_out in [NO_GROUP, *range(len(names))]:
        kept = test[codes != left_out]
        fid, kid = frechet_distance(kept, judged), kernel_distance(kept, judged)
        yield {"left_out": left_out, "fid": fid, "kid": kid}


def judge(job: Job, real: bool = False) -> None:
    """With `real`, the training cells take the generated ones' place, which gives the floor."""
    cohort, settings, distances, records = cohort_of(job), job.settings.gan, [], []
    network, fold = feature_network(settings), cohort.split.folds[0]
    rows, tested = cohort.learning(fold), cohort.split.part(fold, "test")
    fits = [stages for stages in each_fit(job, cohort) if stages.fold == fold]
    train, test = (
        cache_cells(fits[0].store, table, rows.classes, settings.size)
        for table in (rows.train, tested)
    )
    unseen = _features(network, test)
    for stages in fits[:1] if real else fits:
        cells = train if real else stages.generate(rows)
        assert train.labels is not None and cells.labels is not None
        judged = _features(network, cells, in_mix_of(train.labels, cells.labels))
        found = pd.DataFrame(_distances(unseen, tested.rows["group"], judged))
        distances.append(found.assign(seed=stages.seed))
        records += stages.records
    note = f"; {len(train)} against {len(test)} test cells, by {settings.feature_network}"
    note += ", in the first fold alone" * (job.settings.folds > 1)
    write_run(job, cohort.table, {DISTANCES: distances}, records, note)
