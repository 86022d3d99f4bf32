"""Results kept under a key of everything that made them."""

import hashlib
import json
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from cervai.console import say
from cervai.files import remove_scratch
from cervai.integrity import CHECKPOINTS, find_damage, is_readable, record_contents

# Raise this when a code change alters what a stage makes from the same inputs.
REVISION = 1

# What an entry must hold if it has no record of its own, as those of cervai 0.3 have not.
_CELLS, _NETWORK = ("pixels.npy", "labels.npy"), ("stage.json", "network.safetensors")
CONTENTS = {
    "cells": _CELLS,
    "tiles": _CELLS,
    "generate": (*_CELLS, "stage.json", "samples.png"),
    "segment": _NETWORK,
    "classify": _NETWORK,
    "find": _NETWORK,
    "masks": ("logits.npy",),
    "features": ("features.npy",),
    "segments": ("cells.npy",),
}


def key_of(inputs: Any) -> str:
    return hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()[:20]


@dataclass(frozen=True)
class Store:
    root: Path

    def sound(self, name: str) -> Path | None:
        """The entry of that name, if it is there and whole."""
        folder, expected = self.root / Path(name).name, CONTENTS.get(name.partition("-")[0])
        record = self.root / f".{folder.name}.json"
        return folder if folder.is_dir() and not find_damage(folder, record, expected) else None

    def obtain(self, kind: str, inputs: Any, build: Callable[[Path], None]) -> Path:
        """The folder for these inputs, built first if it is missing or damaged.

        `build` gets a work folder that outlives a crash, so it can resume from a `*.ckpt` there.
        The rename at the end is what marks the result as finished.
        """
        folder = self.root / f"{kind}-{key_of([REVISION, inputs])}"
        record = self.root / f".{folder.name}.json"
        self.root.mkdir(parents=True, exist_ok=True)
        with FileLock(self.root / f".{folder.name}.lock"):
            if folder.exists() and (damage := find_damage(folder, record, CONTENTS.get(kind))):
                say(f"{folder} is damaged ({damage}), so it is made again.")
                shutil.rmtree(folder)
            if not folder.exists():
                work = _work_folder(folder)
                build(work)
                record_contents(work, record)
                work.rename(folder)
        return folder


def _work_folder(folder: Path) -> Path:
    work = folder.with_suffix(".partial")
    work.mkdir(exist_ok=True)
    remove_scratch(work)
    for checkpoint in work.glob(CHECKPOINTS):
        if not is_readable(checkpoint):
            say(f"{checkpoint} is damaged, so this stage starts from the beginning.")
            checkpoint.unlink()
    return work
