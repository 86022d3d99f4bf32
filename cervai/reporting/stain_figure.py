"""Stain by slide: whether the classes differ in tint, before any cell is looked at."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from skimage.color import rgb2lab

from cervai.data.stain import RGB, Stain
from cervai.reporting.palette import BLUE, ORANGE, class_colours, point_style
from cervai.reporting.short_names import short_names

MOST_MARKERS = 7  # With more classes, only normal and abnormal are told apart.
MOST_STRIPS = 16
SWATCHES = 60  # In a strip.
ROUND, POINTED = "oshp", "^vD<>P*"


def evenly(count: int, most: int) -> np.ndarray:
    """Up to `most` places among `count`, from the first to the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


def _styles(classes: Sequence[str], abnormal: Sequence[str]) -> dict[str, dict[str, Any]]:
    if not abnormal:
        return {name: point_style(place) for place, name in enumerate(classes)}
    colours, normal = class_colours(classes, abnormal), [c for c in classes if c not in abnormal]
    markers = {name: ROUND[n % len(ROUND)] for n, name in enumerate(normal)}
    markers |= {name: POINTED[n % len(POINTED)] for n, name in enumerate(abnormal)}
    return {c: {"color": np.divide(colours[c], 255), "marker": markers[c]} for c in classes}


def _scatter(
    axes: Axes, rows: pd.DataFrame, classes: Sequence[str], abnormal: Sequence[str]
) -> None:
    kinds, styles = rows["label"], _styles(classes, abnormal)
    if len(classes) > MOST_MARKERS:
        rest = "normal classes" if abnormal else "all classes"
        kinds = kinds.isin(abnormal).map({True: "abnormal classes", False: rest})
        styles = {rest: {"color": BLUE}, "abnormal classes": {"color": ORANGE, "marker": "^"}}
    size = 36 if len(rows) <= 150 else 16
    drawn = {
        name: axes.scatter(some["a"], some["b"], size, edgecolor="#333333", linewidth=0.3, **style)
        for name, style in styles.items()
        if len(some := rows[kinds == name])
    }
    # A least range, or a difference that no eye sees would look large.
    axes.update_datalim(rows[["a", "b"]].median().to_numpy() + np.array([[-2, -2], [2, 2]]))
    axes.set(xlabel="Green to red (a*)", ylabel="Blue to yellow (b*)")
    names = short_names(list(drawn)).values()
    axes.legend(drawn.values(), names, loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)


def _strips(axes: Axes, rows: pd.DataFrame, classes: Sequence[str]) -> None:
    for place, name in enumerate(classes):
        own = rows[rows["label"] == name].sort_values("a")
        colours = own[RGB].to_numpy()[evenly(len(own), SWATCHES)] / 255
        width = 1 / len(colours)
        starts = np.arange(len(colours)) * width
        axes.barh(place, width, 0.85, starts, color=colours, edgecolor="#888888", linewidth=0.2)
    axes.set_yticks(range(len(classes)), list(short_names(classes).values()))
    axes.set(xticks=[], xlim=(0, 1), ylim=(len(classes) - 0.5, -0.5))
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def stain_figure(
    stain: Stain, classes: Sequence[str], abnormal: Sequence[str], figure: Figure
) -> None:
    """Each slide's own colour, in a strip for each class, and as a point in CIELAB."""
    lab = rgb2lab(stain.rows[RGB].to_numpy() / 255)
    rows = stain.rows.assign(a=lab[:, 1], b=lab[:, 2])
    figure.set_size_inches(11.5, 3.3)
    strips, scatter = figure.subplots(1, 2)
    present = set(rows["label"])
    classes, abnormal = ([name for name in some if name in present] for some in (classes, abnormal))
    shown = [classes[place] for place in evenly(len(classes), MOST_STRIPS)]
    _strips(strips, rows, shown)
    _scatter(scatter, rows, classes, abnormal)
    some = f", for {len(shown)} of {len(classes):,} classes" * (len(shown) < len(classes))
    colour = "Background colour" if stain.of_glass else "Mean colour"
    strips.set_title(f"{colour} in each {stain.unit}{some}", fontsize=10)
    scatter.set_title(f"Its tint: a point for each {stain.unit}", fontsize=10)
