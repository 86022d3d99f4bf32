"""Reading what a model is to predict on, at the model's magnification."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cervai.console import say
from cervai.data.inputs import Input
from cervai.data.left_out import LeftOut
from cervai.data.options import DataOptions
from cervai.errors import InputError
from cervai.imaging.geometry import crop_around, rescaled, resized_to
from cervai.imaging.glass import levelled
from cervai.imaging.reading import Picture, as_rgb, read_picture
from cervai.imaging.views import filled_outside
from cervai.inference.optics import Optics

# A model of cells cut from fields takes a ready-made crop up to this many times its own size.
CROP_SLACK = 3


@dataclass(frozen=True)
class Sample:
    """`pixels` are at the model's scale. `shape` is theirs before that, in a file of `size`."""

    source: Input
    pixels: np.ndarray
    shape: tuple[int, ...]
    size: tuple[int, ...]

    def as_given(self, picture: np.ndarray, fill: int) -> np.ndarray:
        """A picture of `pixels` at the input's own scale, without what was only mirrored."""
        picture = resized_to(picture, self.shape)
        point = self.source.point
        return filled_outside(picture, *point, self.size, fill) if point else picture


@dataclass
class SampleReader:
    """Notes the `places` and `scales` of the inputs read so far, and the `failures` of the rest."""

    inputs: Sequence[Input]
    crop: int | None
    optics: Optics
    levelled: bool = False
    places: list[int] = field(default_factory=list)
    scales: list[float] = field(default_factory=list)
    failures: list[LeftOut] = field(default_factory=list)
    _said_unknown: bool = False

    def __post_init__(self) -> None:
        try:
            self.optics.scale(None)
        except InputError as error:
            raise InputError(f"The input cannot be rescaled: {error}") from error

    def named(self, places: Collection[int]) -> pd.DataFrame:
        """The columns that name these inputs: `image`, and any point."""
        inputs = {place: self.inputs[place] for place in places}
        table = pd.DataFrame({"image": [each.name for each in inputs.values()]}, list(inputs))
        if inputs and all(each.point for each in inputs.values()):
            table[["x", "y"]] = np.array([each.point for each in inputs.values()])
        return table.loc[list(places)]

    def __iter__(self) -> Iterator[Sample]:
        picture_of = lru_cache(maxsize=1)(self._picture)
        for place, each in enumerate(self.inputs):
            try:
                # A ready-made crop may show no glass, so only fields are levelled.
                level = self.levelled and each.point is not None
                read: Any = picture_of if isinstance(each.source, str) else self._picture
                sample = self._sample(each, read(each.name, each.source, level))
            except InputError as error:
                point = "at {}, {}: ".format(*each.point) if each.point else ""
                self.failures.append(LeftOut(each.name, f"{point}{error}"))
            else:
                self.places.append(place)
                self.scales.append(len(sample.pixels) / sample.shape[0])
                yield sample

    def _picture(self, name: str, source: Any, level: bool) -> Picture:
        picture = read_picture(Path(source)) if isinstance(source, str) else Picture(as_rgb(source))
        for note in picture.notes:
            say(f"{name}: {note}")
        return replace(picture, pixels=levelled(picture.pixels)) if level else picture

    def _sample(self, source: Input, picture: Picture) -> Sample:
        scale, image = self._scale(picture.microns), picture.pixels
        size = image.shape[1::-1]
        if source.point is None:
            require_one_cell(size[0], size[1], self.crop, scale)
        else:
            side = round((self.crop or DataOptions().crop) / scale)
            image = crop_around(image, *source.point, side)
        return Sample(source, rescaled(image, scale), image.shape[:2], size)

    def _scale(self, stated: float | None) -> float:
        if self.optics.trained or not stated:
            return self.optics.scale(stated)
        if not self._said_unknown:
            say(
                "The files state their microns per pixel, but the model records none, so nothing "
                "is rescaled. Another scale puts answers in doubt; --model-microns corrects it."
            )
            self._said_unknown = True
        return 1


def require_one_cell(width: int, height: int, crop: int | None, scale: float = 1) -> None:
    if crop and min(width, height) * scale > CROP_SLACK * crop:
        raise InputError(
            f"it is {width}×{height}, but this model grades {crop} px crops around a nucleus. "
            "Give a table with the columns image, x and y, or use `cervai screen`."
        )
