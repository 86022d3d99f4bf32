"""Reading what a model is to predict on."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np

from cervai.data.inputs import Input
from cervai.data.options import DataOptions
from cervai.errors import InputError
from cervai.imaging.geometry import crop_around
from cervai.imaging.reading import as_rgb, read_image

# A model of cells cut from fields takes a ready-made crop up to this many times its own size.
CROP_SLACK = 3


def readable(
    inputs: Sequence[Input], crop: int | None, failures: dict[int, InputError]
) -> Iterator[np.ndarray]:
    """The pixels of each input that can be read. The others go into `failures`, by index."""
    read = lru_cache(maxsize=1)(read_image)
    for index, each in enumerate(inputs):
        try:
            image = read(Path(each.source)) if isinstance(each.source, str) else as_rgb(each.source)
            if each.point:
                image = crop_around(image, *each.point, crop or DataOptions().crop)
            else:
                require_one_cell(image.shape[1], image.shape[0], crop)
        except InputError as error:
            failures[index] = InputError(str(error))  # Without the traceback, which holds pixels.
        else:
            yield image


def require_one_cell(width: int, height: int, crop: int | None) -> None:
    if crop and min(width, height) > CROP_SLACK * crop:
        raise InputError(
            f"it is {width}×{height}, but this model grades {crop} px crops around a nucleus. "
            "Give a table with the columns image, x and y, or use `cervai screen`."
        )
