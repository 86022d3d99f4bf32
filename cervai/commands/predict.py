"""`cervai predict`: a model on unlabelled images, written to a folder."""

import hashlib
import os
from collections import deque
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import numpy as np
import pandas as pd
from PIL import Image

from cervai.console import progress_bar
from cervai.data.inputs import Input, find_inputs
from cervai.data.left_out import LeftOut, write_errors
from cervai.data.options import DataOptions
from cervai.errors import InputError
from cervai.files import LONGEST_NAME, write_csv
from cervai.imaging.views import BEYOND_FIELD
from cervai.inference.explain import explained
from cervai.inference.model import Model, Prediction, named
from cervai.inference.optics import Optics
from cervai.inference.samples import Sample, SampleReader
from cervai.outputs import staged


def predict_to_folder(
    model: Model,
    path: Path,
    out: Path,
    microns: float | None,
    options: DataOptions,
    explain: bool = False,
) -> tuple[pd.DataFrame, list[LeftOut]]:
    """The predictions, and the inputs that got none."""
    if explain and model.exported:
        raise InputError("An exported model has no gradients for --explain. Use the original.")
    inputs, left_out = find_inputs(path, model.info.crop, options)
    model = model.suited_to(inputs)
    reader = SampleReader(model.info.crop, Optics(microns, model.info.microns))
    with staged(out, path) as work, progress_bar() as bar:

        def with_pictures(result: Prediction, sample: Sample) -> Prediction:
            if result.mask is not None:
                _save(sample.as_given(result.mask, 0), work / "masks", sample.source)
            if explain:
                picture = sample.as_given(explained(model, result), BEYOND_FIELD)
                _save(picture, work / "heatmaps", sample.source)
            return result

        waiting: deque[Sample] = deque()  # The model reads a batch ahead of its results.

        def pixels() -> Iterator[np.ndarray]:
            for sample in reader.read(inputs):
                waiting.append(sample)
                yield sample.pixels

        results = (with_pictures(result, waiting.popleft()) for result in model.run(pixels()))
        table = model.table(bar.track(results, total=len(inputs), description="Predicting"))
        done = [inputs[place] for place in reader.places]
        table = named(model.with_batch_marks(table, (each.name for each in done)), done)
        write_csv(work / "predictions.csv", table)
        write_errors(work, left_out := [*left_out, *reader.failures])
    return table, left_out


def _save(pixels: np.ndarray, folder: Path, source: Input) -> None:
    # A table may name files above or outside its folder; their pictures still stay inside ours.
    parts = [
        "__" if part == ".." else part.replace(":", "_") if index == 0 else part
        for index, part in enumerate(PurePosixPath(source.name.lstrip("/")).parts)
    ]
    point = ".{}_{}".format(*source.point) if source.point else ""
    path = folder.joinpath(*parts[:-1], _fitting(parts[-1], f"{point}.png"))
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def _fitting(name: str, ending: str) -> str:
    """A name that is too long with its ending keeps its start, and gains a hash of the whole."""
    if len(os.fsencode(name + ending)) <= LONGEST_NAME:
        return name + ending
    return f"{name[:48]}~{hashlib.sha256(os.fsencode(name)).hexdigest()[:12]}{ending}"
