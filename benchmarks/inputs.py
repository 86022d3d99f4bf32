"""What the commands are timed on: given datasets or drawn ones, and each checkout's own models."""

import shutil
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from io import BytesIO
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from benchmarks.processes import Checkout
from cervai.data.demo import write_demo, write_demo_fields
from cervai.data.readers import read_table
from cervai.files import write_csv
from cervai.imaging.reading import IMAGE_SUFFIXES
from cervai.store import key_of

MAIN_JOB = "res_dcgan_roi"
DRAWN_IN_A_GROUP = 4
# A pipeline refuses the settings of stages that it lacks.
LACKS = {MAIN_JOB: ("finder.",), "screening": ("gan.", "segmenter.")}


def images_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.suffix.lower() in IMAGE_SUFFIXES)


def as_jpeg(pixels: np.ndarray, quality: int) -> np.ndarray:
    Image.fromarray(pixels).save(file := BytesIO(), "JPEG", quality=quality)
    return np.asarray(Image.open(file))


def kept(folder: Path, make: Callable[[Path], object]) -> Path:
    """Make a folder, unless an earlier benchmark has."""
    if not folder.exists():
        print(f"Making {folder}", file=sys.stderr)
        shutil.rmtree(unfinished := folder.with_name(f"{folder.name}.part"), ignore_errors=True)
        folder.parent.mkdir(parents=True, exist_ok=True)
        make(unfinished)
        unfinished.rename(folder)
    return folder


def drawn_cells(work: Path, count: int, seed: int = 0) -> Path:
    groups = count // DRAWN_IN_A_GROUP
    folder = work / f"drawn-{count}-{seed}"
    return kept(folder, lambda out: write_demo(out, groups, DRAWN_IN_A_GROUP, seed))


def drawn_fields(work: Path) -> Path:
    return kept(work / "drawn-fields", write_demo_fields)


def some_cells(work: Path, dataset: Path, count: int) -> Path:
    """Up to `count` random cells in `images`, with a manifest that says which are abnormal."""

    def copy(out: Path) -> None:
        table = read_table(dataset)
        rows = table.rows.sample(frac=1, random_state=0).head(count)
        names = [f"images/{i}{Path(name).suffix}" for i, name in enumerate(rows["image"])]
        (out / "images").mkdir(parents=True)
        for source, name in zip(rows["image"], names, strict=True):
            shutil.copyfile(table.root / source, out / name)
        labels = np.where(rows["label"].isin(table.abnormal or ()), "abnormal", "normal")
        write_csv(out / "manifest.csv", rows[["group"]].assign(image=names, label=labels))

    return kept(work / f"cells-{count}-{key_of([str(dataset)])}", copy)


def rival_runs(run: Path, runs: int, rows: int, folder: Path) -> list[Path]:
    """Copies of a run with `rows` test rows. In each, a tenth of them have traded answers."""
    tested = pd.read_csv(run / "predictions.csv", dtype=str)
    laps, places = np.divmod(np.arange(rows), len(tested))
    tested = tested.iloc[places].reset_index(drop=True)
    for column in ("image", "group"):
        tested[column] += [f"/{lap}" for lap in laps]
    answers = tested.columns.drop(["image", "group", "label"])
    copies = [folder / f"run{seed}" for seed in range(runs)]
    for seed, copy in enumerate(copies):
        shutil.copytree(run, copy, ignore=shutil.ignore_patterns("model", "stages", "wandb"))
        table, traded = tested.copy(), tested.sample(frac=0.1, random_state=seed)
        table.loc[traded.index.sort_values(), answers] = traded[answers].to_numpy()
        write_csv(copy / "predictions.csv", table)
    return copies


@dataclass(frozen=True)
class Models:
    """A checkout's default models. Unless runs are `given`, by pipeline, it trains them once."""

    checkout: Checkout
    work: Path
    changes: dict[str, str]
    given: dict[str, Path | None]

    def settings(self, pipeline: str) -> dict[str, str]:
        return {k: v for k, v in self.changes.items() if not k.startswith(LACKS[pipeline])}

    def place(self, pipeline: str, data: Path) -> Path:
        """When the default recipe changes, so does this."""
        shelf = self.checkout.path / "experiments"
        recipes = (shelf / "quick.yaml", *shelf.glob(f"pipelines/{pipeline}.yaml"))
        key = key_of([*(path.read_text() for path in recipes), str(data), self.settings(pipeline)])
        return self.work / f"{pipeline}-{key}"

    def trained(self, pipeline: str, data: Path) -> Path:
        words = ["pipeline", pipeline, "--data", data, *flags(self.settings(pipeline))]
        return self.given[pipeline] or self._made(self.place(pipeline, data), *words)

    def exported(self, run: Path, int8: Path | None = None) -> Path:
        key = key_of([(run / "model/model.json").read_text(), str(int8)])
        words = ["export", run, *(["--int8", int8] if int8 else [])]
        return self._made(self.work / f"{'int8' if int8 else 'exported'}-{key}", *words)

    def _made(self, folder: Path, *words: object) -> Path:
        """This is not timed, so it may use all that the processor has."""
        unlimited = replace(self.checkout, float32=False)
        return kept(folder, lambda out: unlimited.run("-m", "cervai", *words, "--out", out))


def flags(options: Mapping[str, object]) -> list[str]:
    return [f"--{key}={value}" for key, value in options.items()]
