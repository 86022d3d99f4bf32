"""`cervai predict`: a model on unlabelled images, written to a folder."""

import hashlib
import os
import zlib
from collections import deque
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from cervai import cpu
from cervai.commands.prediction_store import PredictionStore
from cervai.commands.results import PathLike, Results, opened
from cervai.config.recipes import data_options
from cervai.console import progress_bar, quietly, say, say_counts
from cervai.data.inputs import Input, find_inputs
from cervai.data.left_out import LeftOut, write_errors
from cervai.data.readers.common import COLUMN_SETTINGS
from cervai.errors import InputError
from cervai.files import LONGEST_NAME, is_disk_full, write_csv
from cervai.imaging.masks import PREDICTED
from cervai.imaging.signatures import digest
from cervai.imaging.views import BEYOND_FIELD
from cervai.inference.explain import can_explain, explained
from cervai.inference.model import Model, Prediction
from cervai.inference.samples import Sample, SampleReader
from cervai.inference.screened import Screened
from cervai.outputs import staged
from cervai.reporting.wording import SYNTHETIC_MODEL, review_line


def predict(
    model: PathLike | Model,
    images: PathLike,
    *,
    out: PathLike,
    explain: bool = False,
    embeddings: bool = False,
    microns: float | None = None,
    model_microns: float | None = None,
    settings: Mapping[str, Any] | None = None,
    trust: str | Collection[str] = (),
    quiet: bool = False,
) -> Results:
    """Write a model's predictions, and its masks, to a folder. `Model.predict` writes nothing.

    Args:
        model: A run or its model, as a folder or an object.
        images: An image, a folder, or a table of images and points.
        out: A new folder for the results.
        explain: Also save Grad-CAM heatmaps.
        embeddings: Also save `embeddings.npy`, with a row for each of `predictions.csv`.
        microns: The images' microns per pixel, in place of those that they state.
        model_microns: The microns per pixel of the model's training images.
        settings: A table's own column names, such as `{"data.image_column": "file"}`.
        trust: Modules that the model may import.
        quiet: Print nothing.
    """
    cpu.keep_freed_memory()
    options = data_options(settings, only=set(COLUMN_SETTINGS) - {"label_column"})
    if (log := Screened(Path(out)).log_path).exists():  # Hidden, so the folder may look empty.
        raise InputError(f"{log} holds a reviewer's decisions. Give --out a new folder.")
    loaded = opened(model, trust).trained_at(model_microns)
    if explain and loaded.exported:
        raise InputError("An exported model has no gradients for --explain. Use the original.")
    if (explain and not can_explain(loaded)) or (embeddings and not loaded.classifiers):
        raise InputError(f"This model gives no {'heatmaps' if explain else 'embeddings'}.")
    with quietly(quiet):
        if loaded.info.synthetic:
            say(SYNTHETIC_MODEL)
        inputs, left_out = find_inputs(Path(images), loaded.info.crop, options)
        reader = loaded.reader(inputs, microns)
        root = (Path(images) if Path(images).is_dir() else Path(images).parent).resolve()
        store = PredictionStore(loaded, root, reader.optics) if loaded.classifiers else None
        with staged(Path(out), Path(images)) as work:
            writer = _Writer(loaded.suited_to(inputs), reader, work, explain, embeddings, store)
            table = writer.write()
            left_out = [*left_out, *reader.failures]
            write_errors(work, left_out)
            if store and len(table):
                store.write(work, table, left_out)
        _summarise(table, Path(out))
    return Results(Path(out))


@dataclass
class _Writer:
    model: Model
    reader: SampleReader
    folder: Path
    explain: bool
    embed: bool
    store: PredictionStore | None
    features: list[np.ndarray] = field(default_factory=list)

    def write(self) -> pd.DataFrame:
        with progress_bar() as bar:
            results = bar.track(self._results(), len(self.reader.inputs), description="Predicting")
            table = self.model.tabulate(results, self.reader)
        write_csv(self.folder / "predictions.csv", table)
        if self.embed:
            np.save(self.folder / "embeddings.npy", np.array(self.features, np.float32))
        return table

    def _results(self) -> Iterator[Prediction]:
        waiting: deque[Sample] = deque()  # The model reads ahead of its results.

        def pixels() -> Iterator[np.ndarray]:
            for sample in self.reader:
                waiting.append(sample)
                yield sample.pixels

        for result in self.model.run(pixels()):
            sample = waiting.popleft()
            mask = self._save_pictures(result, sample)
            if self.store:
                self.store.add(sample, result.features, mask)
            self.features += [result.features] * self.embed
            yield result

    def _save_pictures(self, result: Prediction, sample: Sample) -> str:
        """The name of its mask within the folder, if it has one."""
        mask = ""
        try:
            if result.mask is not None:
                path = _save(sample.as_given(result.mask, 0), self.folder / "masks", sample.source)
                mask = path.relative_to(self.folder).as_posix()
            if self.explain:
                picture = sample.as_given(explained(self.model, result), BEYOND_FIELD)
                _save(picture, self.folder / "heatmaps", sample.source)
        except OSError as error:
            if is_disk_full(error):
                raise
            why = f"it has its row, but its picture cannot be saved ({error.strerror}). Rename it."
            self.reader.failures.append(LeftOut(sample.source.name, why))
        return mask


def _summarise(table: pd.DataFrame, out: Path) -> None:
    if "prediction" in table:
        reasons = table["review"][table["review"] != ""]
        say_counts(table["prediction"])
        say(review_line(len(reasons), len(table)))
        say_counts(reasons)
    say(f"{len(table):,} predictions are in {out / 'predictions.csv'}")


def _save(pixels: np.ndarray, folder: Path, source: Input) -> Path:
    # A table may name files above or outside its folder; their pictures still stay inside ours.
    parts = [
        "__" if part == ".." else part.replace(":", "_") if index == 0 else part
        for index, part in enumerate(PurePosixPath(source.name.lstrip("/")).parts)
    ]
    point = ".{}_{}".format(*source.point) if source.point else ""
    path = folder.joinpath(*parts[:-1], _fitting(parts[-1], f"{point}.png"))
    path.parent.mkdir(parents=True, exist_ok=True)
    notes = PngInfo()
    if pixels.ndim == 2:  # By which an untouched mask is never taken for the truth.
        notes.add_text(PREDICTED, digest(pixels))
    # Runs of one value pack a mask in half the time, and smaller.
    Image.fromarray(pixels).save(path, pnginfo=notes, compress_type=zlib.Z_RLE)
    return path


def _fitting(name: str, ending: str) -> str:
    """A name that is too long with its ending keeps its start, and gains a hash of the whole."""
    if len(os.fsencode(name + ending)) <= LONGEST_NAME:
        return name + ending
    return f"{name[:48]}~{hashlib.sha256(os.fsencode(name)).hexdigest()[:12]}{ending}"
