"""The test images that a report shows, each made by the model that scored it."""

import base64
import io
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from cervai.data.table import SampleTable
from cervai.imaging.views import outlined
from cervai.inference.explain import can_explain, explained
from cervai.inference.masking import Masker
from cervai.inference.model import Model
from cervai.reporting.harm import Harm, Rank

SIDE = 160
MISTAKES = 12
MASKS = 9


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


@dataclass
class Examples:
    harm: Harm = field(default_factory=Harm)
    mistakes: list[Example] = field(default_factory=list)
    scored_masks: list[Example] = field(default_factory=list)
    unscored_masks: list[Example] = field(default_factory=list)
    galleries: dict[str, Gallery] = field(default_factory=dict)  # A pipeline's own, by title.

    @classmethod
    def of(cls, table: SampleTable) -> "Examples":
        return cls(Harm.of(table))

    def add_mistakes(self, model: Model, table: SampleTable, predictions: pd.DataFrame) -> None:
        """Keep the most harmful mistakes of all the folds so far."""
        worst = self.new_mistakes(predictions)
        chosen = table.with_rows(table.rows.loc[[index for index, *_ in worst]])
        explainable = worst and can_explain(model)
        for (index, rank, caption), image in zip(worst, chosen.images(), strict=True):
            row, pictures = chosen.rows.loc[index], [row_thumbnail(chosen, index, image)]
            if explainable:
                heatmap = explained(model, *model.run([image]))
                pictures.append(row_thumbnail(chosen, index, heatmap))
            name = row["image"] + (f" at {row['x']}, {row['y']}" if "x" in row else "")
            self.mistakes = highest(
                [*self.mistakes, Example(name, caption, pictures, rank)], MISTAKES
            )

    def new_mistakes(self, predictions: pd.DataFrame) -> list[tuple[Any, Rank, str]]:
        """Those that are worse than the last one kept, since only they need a picture."""
        least = self.mistakes[-1].rank if len(self.mistakes) == MISTAKES else ()
        return [each for each in self.harm.mistakes(predictions)[:MISTAKES] if each[1] > least]

    def add_scored_masks(self, masker: Masker, table: SampleTable, scores: pd.DataFrame) -> None:
        """From the first fold: evenly spread from the worst Dice to the best."""
        if self.scored_masks:
            return
        dice = _spread(scores["dice_cell"].sort_values())
        chosen = table.with_rows(table.rows.loc[dice.index])
        for index, (image, truth) in zip(dice.index, chosen.images_and_masks(), strict=True):
            pictures = [row_thumbnail(chosen, index, image, m) for m in (truth, *masker([image]))]
            caption = f"whole-cell Dice {dice[index]:.2f}"
            self.scored_masks.append(Example(chosen.rows["image"][index], caption, pictures))

    def add_unscored_masks(self, masker: Masker, table: SampleTable) -> None:
        if self.unscored_masks:
            return
        chosen = table.with_rows(table.rows.loc[_spread(table.rows["label"]).index])
        for (index, row), image in zip(chosen.rows.iterrows(), chosen.images(), strict=True):
            pictures = [row_thumbnail(chosen, index, image, m) for m in (None, *masker([image]))]
            self.unscored_masks.append(Example(row["image"], row["label"], pictures))


def row_thumbnail(
    table: SampleTable, index: Any, image: np.ndarray, mask: np.ndarray | None = None
) -> str:
    """A thumbnail of only those pixels of a row that its file holds."""
    real = None if mask is None else table.real_part(index, mask, fill=0)
    return thumbnail(table.real_part(index, image), real)


def _spread(values: pd.Series) -> pd.Series:
    return values.iloc[np.unique(np.linspace(0, len(values) - 1, MASKS).round().astype(int))]
