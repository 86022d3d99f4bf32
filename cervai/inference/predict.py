"""`cervai predict`: a model on unlabelled images, written to a folder."""

from pathlib import Path, PurePosixPath

import numpy as np
import pandas as pd
from PIL import Image

from cervai.console import progress_bar
from cervai.data.inputs import Input, find_inputs
from cervai.errors import InputError
from cervai.files import make_output_folder, write_csv
from cervai.inference.explain import explained
from cervai.inference.inputs import readable
from cervai.inference.model import Model, Prediction, named


def predict_to_folder(
    model: Model, path: Path, out: Path, explain: bool = False
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The predictions, and the images that could not be read with the reason for each."""
    if explain and model.exported:
        raise InputError("An exported model has no gradients for --explain. Use the original.")
    inputs, _ = find_inputs(path, model.info.crop)
    model = model.suited_to(inputs)
    make_output_folder(out, path)
    failures: dict[int, InputError] = {}
    # Lazy, and always behind the reader, so each failure is known before it is passed.
    good = (each for index, each in enumerate(inputs) if index not in failures)
    done: list[Input] = []

    def with_pictures(result: Prediction) -> Prediction:
        done.append(next(good))
        if result.mask is not None:
            _save(result.mask, out / "masks", done[-1])
        if explain:
            _save(explained(model, result), out / "heatmaps", done[-1])
        return result

    with progress_bar() as bar:
        results = model.run(readable(inputs, model.info.crop, failures))
        tracked = bar.track(results, total=len(inputs), description="Predicting")
        table = named(model.table(map(with_pictures, tracked)), done)
    write_csv(out / "predictions.csv", table)
    errors = named(
        pd.DataFrame({"error": [str(error) for error in failures.values()]}),
        [inputs[index] for index in failures],
    )
    if failures:
        write_csv(out / "errors.csv", errors)
    return table, errors


def _save(pixels: np.ndarray, folder: Path, source: Input) -> None:
    # A table may name files above or outside its folder; their pictures still stay inside ours.
    parts = [
        "__" if part == ".." else part.replace(":", "_") if index == 0 else part
        for index, part in enumerate(PurePosixPath(source.name.lstrip("/")).parts)
    ]
    point = ".{}_{}".format(*source.point) if source.point else ""
    path = folder.joinpath(*parts[:-1], f"{parts[-1]}{point}.png")
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)
