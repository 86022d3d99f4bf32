"""The test images that a report shows, each made by the model that scored it."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from cervai.data.table import SampleTable
from cervai.inference.explain import can_explain, explained
from cervai.inference.masking import Masker
from cervai.inference.model import Model
from cervai.reporting.galleries import Example, Gallery, highest, row_thumbnail
from cervai.reporting.harm import Harm, Rank

MISTAKES = 12
MASKS = 9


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


def _spread(values: pd.Series) -> pd.Series:
    return values.iloc[np.unique(np.linspace(0, len(values) - 1, MASKS).round().astype(int))]
