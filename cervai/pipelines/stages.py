"""The learning stages. Each is given training and validation rows, and never test rows."""

import gc
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from torch import nn

from cervai.config.settings import (
    ClassifierSettings,
    Settings,
    Supervised,
)
from cervai.console import say
from cervai.data.loading.base import BaseDataModule
from cervai.data.loading.cache import (
    ArrayCache,
    DiskArray,
    Renderer,
    cache_cells,
    content_key,
    write_rows,
)
from cervai.data.loading.tiles import cache_tiles
from cervai.data.table import SampleTable
from cervai.data.windows import Windows
from cervai.files import read_json, write_json
from cervai.imaging.views import View, render
from cervai.inference.masking import Masker, in_batches, mask_from_logits
from cervai.inference.weights import load_weights, save_weights
from cervai.models.registry import preprocessing_of
from cervai.pipelines.generation import train_gan
from cervai.reporting.tracking import Tracker
from cervai.store import Store
from cervai.training.build_networks import (
    classifier_network,
    finder_network,
    segmenter_network,
    weights_digest,
)
from cervai.training.build_tasks import classification_task, finding_task, segmentation_task
from cervai.training.fit import History, fit
from cervai.training.loggers import loggers_for
from cervai.training.starting import Start

USING_FINDER = ("faint", "estimates_scale")  # They change nothing that it learns.
# They say what it is shown, which its data's key holds, and how its answers are used.
AROUND_CLASSIFIER = ("background", "turns", "turn_from", "measurements", "crop_size", "close_up")
RECORD = "stage.json"
WEIGHTS = "network.safetensors"
Report = Callable[[History], None]
Train = Callable[..., dict[str, Any]]
Section = TypeVar("Section", bound=Supervised)


@dataclass(frozen=True)
class TrainVal:
    """The rows that a stage may look at."""

    train: SampleTable
    val: SampleTable
    classes: list[str]
    others: tuple["TrainVal", ...] = ()  # Further datasets.
    sparse: bool = False  # For a further one: few of its nuclei are marked.

    @property
    def crop(self) -> int | None:
        """The side of the squares, if every sample is one."""
        return self.train.crop if all(other.train.crop for other in self.others) else None

    def levelled(self) -> "TrainVal":
        train, val = (replace(table, levelled=True) for table in (self.train, self.val))
        others = tuple(each.levelled() for each in self.others)
        return replace(self, train=train, val=val, others=others)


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


def _preprocessed(spec: dict[str, Any], view: Renderer | None) -> Renderer | None:
    """With what a network needs beyond resizing, so that it is computed once."""
    prepare = preprocessing_of(spec)
    if not prepare.key:
        return view
    return Renderer(
        [view and view.key, prepare.key],
        lambda table: map(prepare, view.render(table) if view else table.images()),
    )


@dataclass
class Stages:
    """Runs, or finds already run, the stages of one fold. `records` describes those it used.

    `members` are the classifier's settings for each of its networks. `earlier` names the store's
    entries that a finished run used, in order, to be taken whatever their keys would be today.
    """

    settings: Settings
    members: Sequence[ClassifierSettings]
    store: Store
    tracker: Tracker
    fold: int
    seed: int
    earlier: Sequence[str] = ()
    start: Start | None = None
    records: list[dict[str, Any]] = field(default_factory=list)

    def _cells(self, rows: TrainVal, side: int, **options: Any) -> tuple[ArrayCache, ArrayCache]:
        train, val = (
            cache_cells(self.store, t, rows.classes, side, **options)
            for t in (rows.train, rows.val)
        )
        return train, val

    def stage(self, kind: str, title: str, inputs: list[Any], train: Train) -> Path:
        """The folder that `train` fills, now or in an earlier run with the same `inputs`."""
        trained, callbacks = False, self.settings.callbacks
        with self.tracker.job(kind, self.fold, self.seed) as job:

            def build(work: Path) -> None:
                nonlocal trained
                trained = True
                name = f"{title.lower().replace(' ', '-')}-seed{self.seed}-fold{self.fold}"
                loggers = loggers_for(self.settings.logger, self.tracker.folder, name)
                extras = {
                    "callbacks": callbacks,
                    "loggers": loggers,
                    "graphs": self.settings.cuda_graphs,
                }
                write_json(work / RECORD, train(work, job.follow, **extras))

            earlier = self.earlier[len(self.records) : len(self.records) + 1]
            folder = self.store.sound(*earlier) if earlier else None
            inputs = [*inputs, self.seed, *(callback.code for callback in callbacks)]
            folder = folder or self.store.obtain(kind, inputs, build)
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
        return folder

    def generate(self, rows: TrainVal, renderer: Renderer | None = None) -> ArrayCache:
        """Cells with masks or, given a renderer, pictures of what the classifier sees."""
        settings = self.settings.gan
        regions = 0 if renderer else len(rows.train.legend or ())
        train, val = self._cells(rows, settings.size, masks=regions > 0, renderer=renderer)
        job = partial(train_gan, settings, train, val, rows.classes, regions, self.store, self.seed)
        inputs = [train.key, val.key, settings.recipe()]
        return ArrayCache.open(self.stage("generate", "GAN", inputs, job))

    def _supervised(
        self,
        kind: str,
        title: str,
        make_task: Callable[[], Any],
        settings: Supervised,
        recipe: dict[str, Any],
        datasets: Sequence[tuple[ArrayCache, ArrayCache]],
        generated: Sequence[ArrayCache] = (),
    ) -> Path:
        """The file of the trained weights."""
        real = (replace(train, dataset=index) for index, (train, _) in enumerate(datasets))
        parts: Any = {"train": [*real, *generated], "val": [val for _, val in datasets]}

        def train(work: Path, report: Report, **extras: Any) -> dict[str, Any]:
            data = BaseDataModule(
                parts,
                self.store,
                recipe["size"],
                settings.batch_size,
                settings.augmentation,
                self.seed,
                balanced=recipe.get("balanced", False),
                transform=settings.transform.instance() if settings.transform else None,
            )
            checkpoint = work / "last.ckpt"
            task, record = fit(title, make_task, data, settings, checkpoint, report, **extras)
            save_weights(task.network, work / WEIGHTS)
            return record | {"generated": sum(map(len, generated))}

        keys = {role: [part.key for part in members] for role, members in parts.items()}
        inputs = [keys, recipe, *([self.start.key] if self.start else [])]
        return self.stage(kind, title, inputs, train) / WEIGHTS

    def segment(self, rows: TrainVal, generated: Sequence[ArrayCache] = ()) -> Segmentation:
        settings, regions = self.settings.segmenter, len(rows.train.legend or ())
        prompted = isinstance(rows.train, Windows)
        others = rows.others if prompted else ()  # The variants' teach only the classifier.
        recipe = settings.recipe(exclude={"data", "model", "turns"})
        start = self.start.segmenter(regions, prompted) if self.start else None
        weights = self._supervised(
            "segment",
            "Segmenter",
            partial(segmentation_task, settings, regions, prompted, start),
            settings,
            recipe | ({"balanced": bool(others)} if prompted else {}),
            [self._cells(each, settings.size, masks=True) for each in (rows, *others)],
            generated,
        )
        network = load_weights(start or segmenter_network(_untrained(settings), regions), weights)
        masker = Masker(network, settings.size, settings.turns)
        return Segmentation(masker, f"{weights.parent.name} {settings.turns}", self.store)

    def find(self, rows: TrainVal, sparse: bool) -> nn.Module:
        settings = self.settings.finder
        sources = (replace(rows, sparse=sparse), *rows.others)

        def tiles(table: SampleTable, sparse: bool) -> ArrayCache:
            zoom = settings.zoom * table.scale
            return cache_tiles(self.store, table, zoom, settings.size, sparse)

        datasets = [(tiles(s.train, s.sparse), tiles(s.val, s.sparse)) for s in sources]
        recipe = settings.recipe(
            exclude={"method", "model", "marks", "turns", "radius", "patches", *USING_FINDER}
        )

        start = self.start.finder() if self.start else None

        def task() -> Any:
            made = finding_task(settings, start)
            made.sparse = any(each.sparse for each in sources)
            return made

        weights = self._supervised("find", "Finder", task, settings, recipe, datasets)
        return load_weights(start or finder_network(_untrained(settings)), weights)

    def classify(
        self,
        rows: TrainVal,
        renderer: Renderer | None = None,
        generated: Sequence[ArrayCache] = (),
        title: str = "Classifier",
    ) -> list[nn.Module]:
        networks, abnormal = [], rows.train.abnormal or ()
        for place, settings in enumerate(self.members):
            assert settings.size
            backbones, count = self.settings.classifier.members[place], len(rows.classes)
            start = None
            if self.start:
                start = self.start.classifier(place, settings, rows.classes, abnormal)
            network: Any = start or classifier_network(_untrained(settings), count, backbones)
            recipe = settings.recipe(exclude={"weights", *AROUND_CLASSIFIER})
            # The members of a vote and of a mean are trained alike.
            recipe |= {"backbones": backbones, "ensemble": settings.ensemble == "concat"}
            view = _preprocessed(network.spec, renderer)
            weights = self._supervised(
                "classify",
                title if len(self.members) == 1 else f"{title} {backbones[0]}",
                partial(classification_task, settings, rows.classes, backbones, abnormal, start),
                settings,
                recipe | {"weights": weights_digest(settings), "abnormal": abnormal},
                [self._cells(each, settings.size, renderer=view) for each in (rows, *rows.others)],
                generated,
            )
            networks.append(load_weights(network, weights))
        return networks


def _untrained(settings: Section) -> Section:
    """For a network that is about to be given its trained weights."""
    plain = {"pretrained": False, "weights": None, "tuned_blocks": None}
    return settings.model_copy(update={k: v for k, v in plain.items() if hasattr(settings, k)})
