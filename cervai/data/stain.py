"""Each slide's tint, and whether that alone tells abnormal from normal."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cervai.data.slides.survey import GLASS
from cervai.data.table import SampleTable
from cervai.evaluation.classification import auroc
from cervai.evaluation.intervals import estimate
from cervai.evaluation.slides import cross_validated_glass
from cervai.imaging.glass import glass_colour
from cervai.imaging.reading import read_image

RGB = ["red", "green", "blue"]
MOST_SLIDES, MOST_FILES = 600, 600
FEWEST_GROUPS = 3  # Of each side, so that every fold has both to learn from.
BURNT_OUT = 250  # A photograph's glare, and glass this light, have lost their tint.


@dataclass(frozen=True)
class Stain:
    """`rows` has the `label`, `group` and colour of each slide, or other `unit`.

    That is the colour of its lightest part, the glass, or else its mean colour.
    """

    rows: pd.DataFrame
    unit: str
    of_glass: bool


def _images(table: SampleTable) -> pd.DataFrame:
    """A row for each file. A field takes the class of its worst marked cell."""
    order = sorted(table.classes, key=lambda name: name in (table.abnormal or ()))
    places = {name: place for place, name in enumerate(order)}
    rows = table.rows.sort_values("label", key=lambda labels: labels.map(places), kind="stable")
    return rows.drop_duplicates("image", keep="last")


def _sampled(rows: pd.DataFrame, key: str) -> pd.DataFrame:
    """Some images of each slide. Of very many slides, the classes take turns."""
    rows = rows.sample(frac=1, random_state=0)
    slides = rows[["label", key]].drop_duplicates()
    turns = slides.groupby("label").cumcount().sort_values(kind="stable")
    slides = slides.loc[turns.index[:MOST_SLIDES]]
    return rows.merge(slides).groupby(["label", key]).head(MOST_FILES // len(slides))


def stain_of(table: SampleTable, on_glass: bool = True) -> Stain:
    """From a surveyed table. The survey of images leaves the glass to this, as runs never ask."""
    key = "slide" if "slide" in table.rows else "given_group"
    rows = _images(table)
    if GLASS[0] not in rows:
        rows = _sampled(rows, key)
        if on_glass:
            rows[GLASS] = [glass_colour(read_image(table.root / name)) for name in rows["image"]]
    of_glass = on_glass and bool(rows[GLASS].min(axis=1).median() < BURNT_OUT)
    slides = rows.groupby(["label", key])
    colours = slides[GLASS if of_glass else RGB].median().set_axis(RGB, axis=1)
    found = _sampled(colours.assign(group=slides["group"].first()).reset_index(), key)
    unit = "slide" if key == "slide" else table.grouping
    return Stain(found, unit if unit in ("slide", "field") else "group", of_glass)


def stain_report(stain: Stain, abnormal: tuple[str, ...] | None) -> dict[str, Any] | None:
    """The AUROC of a logistic regression on that colour, over grouped folds."""
    rows = stain.rows
    sick, groups = rows["label"].isin(abnormal or ()).to_numpy(), rows["group"].to_numpy()
    if (rarer := min(len(set(groups[side])) for side in (sick, ~sick))) < FEWEST_GROUPS:
        return None
    opinions = cross_validated_glass(rows[RGB].to_numpy(float), sick, groups)

    def score(weights: np.ndarray) -> dict[str, np.ndarray]:
        return {"auroc": auroc(weights, sick, opinions)}

    about = {"by": stain.unit, "colour": "background" if stain.of_glass else "mean"}
    return about | estimate(score, groups, {"auroc": rarer})
