"""A comparison's figures: the forest plot, the runs' ROC curves, and a ranking."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from sklearn.metrics import roc_curve

from cervai.evaluation.classification import Scores
from cervai.evaluation.decision import ABNORMAL_FROM
from cervai.reporting.palette import BLACK, BLUE, GREY, ORANGE, line_style, point_style
from cervai.reporting.verdicts import NO_DIFFERENCE
from cervai.reporting.wording import METRICS

PANELS = 5  # Side by side.
# In inches.
ROW, LETTER = 0.25, 0.08
# Higher, lower and neither differ in shape and fill too.
MARKS: dict[str, dict[str, Any]] = {
    "detectably higher": {"color": BLUE, "marker": "^", "markersize": 7},
    "detectably lower": {"color": ORANGE, "marker": "v", "markersize": 7},
    NO_DIFFERENCE: {"color": "#555555", "marker": "o", "markerfacecolor": "white"},
}


def _name_rows(axes: Axes, names: Sequence[str]) -> None:
    axes.set_yticks(range(len(names)), names)
    axes.set_ylim(len(names) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    for place in range(0, len(names), 2):
        axes.axhspan(place - 0.5, place + 0.5, color="#f4f6f8", linewidth=0, zorder=0)


def _draw_differences(axes: Axes, rows: pd.DataFrame, places: Sequence[int]) -> None:
    kinds = np.where(rows["detected"], rows["difference"] < 0, 2)
    for kind, style in enumerate(MARKS.values()):
        some, heights = rows[kinds == kind], np.array(places)[kinds == kind]
        axes.hlines(heights, some["low"], some["high"], color=style["color"])
        axes.plot(some["difference"], heights, linestyle="", **style)
    reach = 1.15 * rows[["difference", "low", "high"]].abs().fillna(0).to_numpy().max() or 0.012
    axes.set_xlim(-reach, reach)
    axes.axvline(0, color=BLACK, linewidth=0.8, zorder=1)
    axes.xaxis.set_major_locator(MaxNLocator(3, symmetric=True, steps=[1, 2, 5, 10], min_n_ticks=3))
    axes.xaxis.set_major_formatter(lambda x, _: f"{x:+g}".replace("-", "−") if x else "0")
    axes.tick_params(axis="x", labelsize=9)


def forest(rows: pd.DataFrame, labels: Mapping[str, str], reference: str, figure: Figure) -> None:
    """A panel for each score, with a row for each run. One run alone has a row for each score."""
    runs, metrics = list(rows["run"].unique()), list(rows["metric"].unique())
    if len(runs) == 1:
        figure.set_size_inches(8, 1 + 0.3 * len(metrics))
        axes = figure.subplots()
        _name_rows(axes, [METRICS[name] for name in metrics])
        _draw_differences(axes, rows, range(len(metrics)))
        title = f'Run "{labels[runs[0]]}"'
    else:
        _panels(rows, {run: labels[run] for run in runs}, figure)
        title = "Each run"
    title += f' minus the reference "{labels[reference]}", with 95% intervals'
    figure.legend(
        [Line2D([], [], **style) for style in MARKS.values()],
        list(MARKS),
        title=textwrap.fill(title, 70),
        loc="outside lower center",
        ncols=len(MARKS),
        frameon=False,
    )


def _panels(rows: pd.DataFrame, labels: Mapping[str, str], figure: Figure) -> None:
    scores, runs = rows.groupby("metric", sort=False), pd.Index(list(labels))
    down = -(-scores.ngroups // PANELS)
    across = -(-scores.ngroups // down)
    width = max(7, LETTER * max(map(len, labels.values())) + 2.25 * across)
    row = ROW if len(runs) <= 10 else 0.8 * ROW
    figure.set_size_inches(width, 0.6 + down * (0.7 + row * len(runs)))
    for place, (metric, some) in enumerate(scores):
        axes = figure.add_subplot(down, across, place + 1)
        _name_rows(axes, list(labels.values()))
        axes.tick_params(labelleft=place % across == 0)
        axes.set_title(textwrap.fill(METRICS[str(metric)], 24), fontsize=10)
        _draw_differences(axes, some, list(runs.get_indexer(some["run"])))


def _operating_point(sick: np.ndarray, called: np.ndarray) -> tuple[float, float]:
    return called[~sick].mean(), called[sick].mean()


def roc_curves(runs: Mapping[str, Scores], figure: Figure) -> None:
    """The first is the reference. Good curves crowd into a corner, so that is drawn again."""
    figure.set_size_inches(8.4 + LETTER * max(24, *map(len, runs)), max(4, 0.22 * len(runs) + 1))
    whole, corner = figure.subplots(1, 2)
    # Black is kept for the reference.
    styles = (line_style(n) | point_style(n) for n in range(2 * len(runs)))
    others = (style for style in styles if style["color"] != BLACK)
    reference = {"color": BLACK, "marker": "D", "linewidth": 2.2, "zorder": 1.9}
    legend, points = {}, []
    for place, (name, scores) in enumerate(runs.items()):
        style = next(others) if place else reference
        curve = roc_curve(scores.sick, scores.p_abnormal)[:2]
        points.append(_operating_point(scores.sick, scores.called))
        for axes in (whole, corner):
            axes.plot(*curve, **{"linewidth": 1.2} | style | {"marker": ""})
            axes.plot(*points[-1], **style | {"zorder": 3, "mec": "white", "markersize": 8})
        legend[name + " (reference)" * (place == 0)] = Line2D([], [], **style)
    alarms, caught = np.transpose(points)
    reach = float(np.clip(1.5 * max(alarms.max(), 1 - caught.min()), 0.05, 0.5))
    whole.plot([0, 1], [0, 1], color=GREY, linestyle=":")
    for axes, side, title in ((whole, 1, "Abnormal against normal"), (corner, reach, "Enlarged")):
        edge = 0.03 * side
        axes.set(xlim=(-edge, side + edge), ylim=(1 - side - edge, 1 + edge), aspect="equal")
        axes.set(xlabel="1 − specificity", ylabel="Sensitivity", title=title)
    title = f"Markers: p_abnormal ≥ {ABNORMAL_FROM}"
    figure.legend(
        legend.values(),
        legend,
        title=title,
        loc="outside right center",
        frameon=False,
        handlelength=3,
    )


def ranking(scores: Mapping[str, Sequence[float]], by: str, figure: Figure) -> None:
    """`scores` has each run's models' validation scores, the best run first."""
    figure.set_size_inches(6 + LETTER * max(map(len, scores)), 1 + ROW * len(scores))
    axes = figure.subplots()
    _name_rows(axes, list(scores))
    for place, values in enumerate(scores.values()):
        axes.plot(values, [place] * len(values), "|", color=GREY)
        axes.plot(np.mean(values), place, "o" if place else "D", color=BLUE)
    several = max(map(len, scores.values())) > 1
    axes.set_xlabel(f"Validation {by}" + ": the mean, and a tick for each model" * several)
