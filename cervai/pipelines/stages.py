"""The learning stages. Each is given training and validation rows, and never test rows."""

import gc
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from cervai.config.settings import (
    Settings,
    Supervised,
)
from cervai.console import say
from cervai.data.loading.cache import (
    ArrayCache,
    DiskArray,
    Renderer,
    cache_cells,
    content_key,
    write_rows,
)
from cervai.data.loading.datamodules import BaseDataModule
from cervai.data.loading.tiles import cache_tiles
from cervai.data.table import SampleTable
from cervai.files import read_json, write_json
from cervai.imaging.views import View, render
from cervai.inference.folder import load_network, save_weights
from cervai.inference.framing import framed, transform_in
from cervai.inference.masking import Masker, in_batches, mask_from_logits
from cervai.models.classifier import Classifier
from cervai.models.finder import FinderNetwork
from cervai.models.segmenter import Segmenter
from cervai.pipelines.generation import train_gan
from cervai.reporting.tracking import Tracker
from cervai.store import Store
from cervai.training.build_tasks import classification_task, finding_task, segmentation_task
from cervai.training.fit import History, fit

RECORD = "stage.json"
WEIGHTS = "network.safetensors"
Report = Callable[[History], None]


@dataclass(frozen=True)
class TrainVal:
    """The rows that a stage may look at."""

    train: SampleTable
    val: SampleTable
    classes: list[str]
    others: tuple["TrainVal", ...] = ()  # Further datasets, for the classifier.


@dataclass(frozen=True)
class Segmentation:
    """A trained segmenter, whose answers for a table are computed once and stored."""

    masker: Masker
    key: str
    store: Store

    def images_and_masks(self, table: SampleTable) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        def build(work: Path) -> None:
            batches = map(self.masker.logits, in_batches(table.images()))
            rows = (row.astype(np.float16) for batch in batches for row in batch)
            write_rows(work / "logits.npy", rows, len(table.rows), "Segmenting")

        folder = self.store.obtain("masks", [self.key, content_key(table)], build)
        logits = DiskArray(folder / "logits.npy")
        for index, image in enumerate(table.images()):
            yield image, mask_from_logits(logits[index], image)

    def renderer(self, view: View) -> Renderer:
        return Renderer(
            [self.key, view],
            lambda table: (render(view, *pair) for pair in self.images_and_masks(table)),
        )


def _feature_renderer(spec: dict[str, Any], view: Renderer | None) -> Renderer:
    def render_table(table: SampleTable) -> Iterator[np.ndarray]:
        return (framed(image, spec) for image in (view.render(table) if view else table.images()))

    return Renderer([view and view.key, transform_in(spec)], render_table)


@dataclass
class Stages:
    """Runs, or finds already run, the stages of one fold. `records` describes those it used."""

    settings: Settings
    store: Store
    tracker: Tracker
    fold: int
    seed: int
    records: list[dict[str, Any]] = field(default_factory=list)

    def _cells(self, rows: TrainVal, side: int, **options: Any) -> tuple[ArrayCache, ArrayCache]:
        train, val = (
            cache_cells(self.store, t, rows.classes, side, **options)
            for t in (rows.train, rows.val)
        )
        return train, val

    def _stage(
        self,
        kind: str,
        title: str,
        inputs: list[Any],
        train: Callable[[Path, Report], dict[str, Any]],
    ) -> tuple[Path, dict[str, Any]]:
        trained = False
        with self.tracker.job(kind, self.fold, self.seed) as job:

            def build(work: Path) -> None:
                nonlocal trained
                trained = True
                write_json(work / RECORD, train(work, job.follow))

            folder = self.store.obtain(kind, [*inputs, self.seed], build)
            gc.collect()  # Trainer and task refer to each other, and would pile up over folds.
            for checkpoint in folder.glob("*.ckpt"):
                checkpoint.unlink(missing_ok=True)
            record = read_json(folder / RECORD)
            job.follow(record["history"])
            job.summarise({f"gan/{k}": v for k, v in record.get("quality", {}).items()})
            if kind == "generate":
                job.picture("gan/samples", folder / "samples.png")
        say(f"{title}: {'done' if trained else 'already trained, reused'}")
        place = {"stage": kind, "title": title, "fold": self.fold, "seed": self.seed}
        self.records.append(place | {"key": folder.name} | record)
        return folder, record

    def generate(self, rows: TrainVal, renderer: Renderer | None = None) -> ArrayCache:
        """Cells with masks or, given a renderer, pictures of what the classifier sees."""
        settings = self.settings.gan
        regions = 0 if renderer else len(rows.train.legend or ())
        train, val = self._cells(rows, settings.size, masks=regions > 0, renderer=renderer)
        folder, _ = self._stage(
            "generate",
            "GAN",
            [train.key, val.key, settings.model_dump(mode="json")],
            partial(train_gan, settings, train, val, rows.classes, regions, self.store, self.seed),
        )
        return ArrayCache.open(folder)

    def _supervised(
        self,
        kind: str,
        title: str,
        make_task: Callable[[], Any],
        settings: Supervised,
        recipe: dict[str, Any],
        datasets: Sequence[tuple[ArrayCache, ArrayCache]],
        generated: Sequence[ArrayCache] = (),
    ) -> tuple[Path, dict[str, Any]]:
        parts: dict[str, Sequence[ArrayCache]] = {
            "train": [
                *(replace(pair[0], dataset=i) for i, pair in enumerate(datasets)),
                *generated,
            ],
            "val": [val for _, val in datasets],
        }

        def train(work: Path, report: Report) -> dict[str, Any]:
            size, batch = recipe["size"], settings.batch_size
            data = BaseDataModule(parts, self.store, size, batch, settings.augmentation, self.seed)
            data.balanced = recipe.get("balanced", False)
            task, record = fit(title, make_task, data, settings, work / "last.ckpt", report)
            save_weights(task.network, work / WEIGHTS)
            return record | {"spec": task.network.spec, "generated": sum(map(len, generated))}

        keys = {role: [part.key for part in members] for role, members in parts.items()}
        return self._stage(kind, title, [keys, recipe], train)

    def segment(self, rows: TrainVal, generated: Sequence[ArrayCache]) -> Segmentation:
        settings = self.settings.segmenter
        folder, record = self._supervised(
            "segment",
            "Segmenter",
            partial(segmentation_task, settings, len(rows.train.legend or ())),
            settings,
            settings.model_dump(mode="json", exclude={"data", "model", "turns"}),
            [self._cells(rows, settings.size, masks=True)],
            generated,
        )
        network = load_network(Segmenter, record["spec"], folder / WEIGHTS)
        masker = Masker(network, settings.size, settings.turns)
        return Segmentation(masker, f"{folder.name} {settings.turns}", self.store)

    def find(self, rows: TrainVal) -> FinderNetwork:
        settings = self.settings.finder
        train, val = (
            cache_tiles(self.store, t, settings.zoom, settings.size) for t in (rows.train, rows.val)
        )
        recipe = settings.model_dump(mode="json", exclude={"method", "turns", "radius", "patches"})
        task = partial(finding_task, settings)
        folder, record = self._supervised("find", "Finder", task, settings, recipe, [(train, val)])
        return load_network(FinderNetwork, record["spec"], folder / WEIGHTS)

    def classify(
        self, rows: TrainVal, renderer: Renderer | None, generated: Sequence[ArrayCache]
    ) -> list[Classifier]:
        settings = self.settings.classifier
        recipe = settings.model_dump(mode="json", exclude={"turns", "measurements", "crop_size"})
        if settings.ensemble == "mean":  # Its members are trained as those of a vote.
            recipe["ensemble"] = "vote"
        members = []
        for backbones in settings.members:
            spec, view = {"backbones": backbones, "size": settings.size}, renderer
            if transform_in(spec):
                view = _feature_renderer(spec, renderer)
            cells = [
                self._cells(each, settings.size, renderer=view) for each in (rows, *rows.others)
            ]
            folder, record = self._supervised(
                "classify",
                "Classifier" if len(settings.members) == 1 else f"Classifier {backbones[0]}",
                partial(classification_task, settings, rows.classes, backbones),
                settings,
                recipe | {"backbones": backbones},
                cells,
                generated,
            )
            members.append(load_network(Classifier, record["spec"], folder / WEIGHTS))
        return members
