"""Small pictures within a page, and galleries of them."""

import base64
import io
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from PIL import Image

from cervai.data.table import SampleTable
from cervai.imaging.views import outlined
from cervai.reporting.harm import Rank

SIDE = 160


def thumbnail(pixels: np.ndarray, mask: np.ndarray | None = None) -> str:
    """A data URL. Outlines are drawn after scaling, so that they stay one pixel wide."""
    scale = SIDE / max(pixels.shape[:2])
    size = max(1, round(pixels.shape[1] * scale)), max(1, round(pixels.shape[0] * scale))
    picture = Image.fromarray(pixels).resize(size, Image.Resampling.BICUBIC)
    if mask is not None:
        small = Image.fromarray(mask).resize(size, Image.Resampling.NEAREST)
        picture = Image.fromarray(outlined(np.asarray(picture), np.asarray(small)))
    return jpeg_url(np.asarray(picture))


def jpeg_url(pixels: np.ndarray) -> str:
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=90, subsampling=0)
    return data_url("image/jpeg", file.getvalue())


def data_url(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def pixels_of(url: str, longest: int) -> np.ndarray:
    picture = Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2])))
    picture.thumbnail((longest, longest))
    return np.asarray(picture)


@dataclass(frozen=True)
class Example:
    name: str
    caption: str
    pictures: list[str]
    rank: Rank = ()


def highest(examples: Iterable[Example], count: int) -> list[Example]:
    """By rank. A sample that several seeds' models scored stands once, at its highest."""
    found: dict[str, Example] = {}
    for example in sorted(examples, key=lambda each: each.rank, reverse=True):
        found.setdefault(example.name, example)
    return list(found.values())[:count]


@dataclass
class Gallery:
    text: str = ""
    legend: dict[str, tuple[int, int, int]] = field(default_factory=dict)
    wide: bool = False
    examples: list[Example] = field(default_factory=list)


def row_thumbnail(
    table: SampleTable, index: Any, image: np.ndarray, mask: np.ndarray | None = None
) -> str:
    """A thumbnail of only those pixels of a row that its file holds."""
    real = None if mask is None else table.real_part(index, mask, fill=0)
    return thumbnail(table.real_part(index, image), real)
