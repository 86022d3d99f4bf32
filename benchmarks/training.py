"""Each stage's training: cervai, the plain script, and the bare step on a batch that is in place.

python -m benchmarks.training CELLS_WITH_MASKS ROUNDS
"""

import logging
import os
import sys
import tempfile
import warnings
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch.utils.data import default_collate

from benchmarks import plain
from benchmarks.turns import HEADER, Turn, race, show
from cervai import cpu, hardware
from cervai.config.recipes import load_settings
from cervai.console import console
from cervai.data.loading.base import BaseDataModule
from cervai.data.loading.cache import cache_cells
from cervai.data.readers import read_table
from cervai.data.survey import survey
from cervai.data.table import SampleTable
from cervai.store import Store
from cervai.training import graphs
from cervai.training.build_tasks import classification_task, gan_task, segmentation_task
from cervai.training.fit import fit

TASKS = ("classifier", "segmenter", "gan")


def lay_out(table: SampleTable, count: int, root: Path) -> Path:
    """`count` cells in class folders, as BMP like the public sets: the quickest to read."""
    shuffled = table.with_rows(table.rows.sample(frac=1, random_state=0).head(count))
    pairs = zip(shuffled.rows["label"], shuffled.images_and_masks(), strict=True)
    for index, (label, arrays) in enumerate(islice(cycle(pairs), count)):
        for folder, pixels in zip(("images", "masks"), arrays, strict=True):
            (place := root / folder / str(table.classes.index(label))).mkdir(0o777, True, True)
            Image.fromarray(pixels).save(place / f"{index}.bmp")
    return root


def _settings(name: str) -> Any:
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    warnings.simplefilter("ignore")
    console.quiet = True
    changes = {"epochs": 10**4, "step_budget": None, "pretrained": False}
    return getattr(load_settings(), name).model_copy(update=changes)


def _task(name: str, settings: Any, classes: list[str]) -> Any:
    if name == "gan":
        return gan_task(settings, classes, 2)
    if name == "segmenter":
        return segmentation_task(settings, 2)
    # Random weights need no download, but should be frozen where pretrained ones are.
    whole = settings.model_copy(update={"tuned_blocks": None})
    task = classification_task(whole, classes, settings.members[0])
    for backbone in task.network.backbones if settings.tuned_blocks else ():
        backbone.freeze_before_last(settings.tuned_blocks)
    return task


def _data(name: str, settings: Any, root: Path) -> tuple[BaseDataModule, list[str]]:
    masks, store = name != "classifier", Store(root.with_name("store"))
    table = survey(read_table(root), masks).table
    cells = cache_cells(store, table, table.classes, settings.size, masks)
    augmentation: Any = getattr(settings, "augmentation", "turns")
    size, batch = settings.size, settings.batch_size
    return BaseDataModule({"train": [cells]}, store, size, batch, augmentation, 0), table.classes


def ours(name: str, settings: Any, root: Path, turn: Turn, graphed: bool = False) -> None:
    console.quiet = True
    graphs.WORTH_COMPILING = 10**9  # The default recipes are too short for it.
    data, classes = _data(name, settings, root)
    images, checkpoint = len(data.training_set()), root.with_name(f"{os.getpid()}.ckpt")
    make = partial(_task, name, settings, classes)
    fit(name, make, data, settings, checkpoint, lambda _: turn(images), graphs=graphed)


def theirs(name: str, settings: Any, root: Path, turn: Turn) -> None:
    _settings(name)
    augmentation = getattr(settings, "augmentation", "turns")
    cells = plain.Cells(root, settings.size, augmentation, masks=name != "classifier")
    plain.train(_task(name, settings, cells.classes), cells, settings.batch_size, turn)


def bare(name: str, settings: Any, root: Path, turn: Turn) -> None:
    """With cervai's precision, layout, optimiser and CUDA graph, and nothing else."""
    cpu.keep_freed_memory()
    data, classes = _data(name, settings, root)
    cells, device = data.training_set(), hardware.device()
    batch = default_collate([cells[row] for row in range(settings.batch_size)])
    batch = {key: tensor.to(device) for key, tensor in batch.items()}
    task = _task(name, settings, classes).to(device)
    if name == "classifier":
        task.on_train_start()
    optimiser = torch.optim.AdamW([w for w in task.parameters() if w.requires_grad], fused=True)
    mixed = {"bf16-mixed": torch.bfloat16, "16-mixed": torch.float16}.get(
        hardware.training_precision()
    )
    step: Any = partial(graphs.whole_step, task, optimiser, mixed=mixed)
    if device.type == "cuda" and hardware.training_precision() == "bf16-mixed":
        step = graphs.CapturedStep(step, optimiser)
    while True:
        for _ in range(len(cells) // settings.batch_size):
            step(batch)
        turn(len(cells))


def compare(name: str, root: Path, rounds: int) -> None:
    runs: dict[str, Any] = {"cervai": ours, "plain script": theirs, "bare step": bare}
    if torch.cuda.is_available():
        runs["CUDA graph"] = partial(ours, graphed=True)
    results = race(
        {k: partial(run, name, _settings(name), root) for k, run in runs.items()}, rounds
    )
    show(name, results)


def main() -> None:
    data, rounds = Path(sys.argv[1]), int(sys.argv[2])
    epoch = 2560 if torch.cuda.is_available() else 192  # On a GPU, one of SIPaKMeD's size.
    with tempfile.TemporaryDirectory() as scratch:
        console.quiet = True
        cells = lay_out(survey(read_table(data)).table, epoch, Path(scratch, "cells"))
        print(f"\n{HEADER}", flush=True)
        for name in TASKS:
            compare(name, cells, rounds)


if __name__ == "__main__":
    main()
