"""The figures of scores. `save_figure` writes them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from sklearn.metrics import roc_curve

from cervai.evaluation.classification import Scores, confidence_bins
from cervai.evaluation.decision import ABNORMAL_FROM
from cervai.reporting.palette import BLACK, BLUE, GREY, ORANGE, line_style
from cervai.reporting.wording import with_interval

MOST_COUNTED = 30  # Classes. A larger confusion matrix grows no further, and shows only shades.
MOST_NAMED = 12  # Curves in a legend.
_AXES = ("sensitivity", "specificity")
# By the prefix of their scores. One is hollow, since the two may coincide.
OPERATING_POINTS: dict[str, tuple[str, dict[str, Any]]] = {
    "": ("Called abnormal", {"marker": "o", "ls": "", "color": ORANGE}),
    "flagged_": ("Flagged", {"marker": "s", "ls": "", "color": BLACK, "mfc": "none", "ms": 10}),
}


def confusion(classes: Sequence[str], counts: np.ndarray, figure: Figure) -> None:
    side = 2.4 + 0.38 * min(len(classes), MOST_COUNTED) + 0.05 * max(map(len, classes))
    figure.set_size_inches(side, side)
    axes = figure.subplots()
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    places = np.arange(len(classes))
    axes.pcolormesh(places, places, shares, cmap="Blues", vmin=0, vmax=1)
    for (row, column), count in np.ndenumerate(counts) if len(classes) <= MOST_COUNTED else ():
        colour = "white" if shares[row, column] > 0.55 else "black"
        axes.text(column, row, str(count), ha="center", va="center", color=colour)
    axes.set_xticks(places, classes, rotation=40, ha="right", rotation_mode="anchor")
    axes.set_yticks(places, classes)
    axes.tick_params(labelsize=min(10, 600 / len(classes)))
    axes.set(xlabel="Predicted", ylabel="True", title="Confusion matrix", aspect="equal")
    axes.invert_yaxis()


def unit_square(figure: Figure, **labels: str) -> Any:
    axes = figure.subplots()
    axes.plot([0, 1], [0, 1], color=GREY, linestyle=":")
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), aspect="equal", **labels)
    return axes


def roc(scores: Scores, estimates: Mapping[str, Any], title: str, figure: Figure) -> None:
    """Abnormal against normal or, where that is undefined, each class against the rest."""
    axes = unit_square(figure, xlabel="1 − specificity", ylabel="Sensitivity", title=title)
    drawn = {}
    if scores.p_abnormal is not None and 0 < scores.sick.mean() < 1:
        curve = roc_curve(scores.sick, scores.p_abnormal)[:2]
        [drawn[f"AUROC {with_interval(estimates['auroc'])}"]] = axes.plot(*curve, color=BLUE)
        for prefix, (name, style) in OPERATING_POINTS.items():
            if f"{prefix}sensitivity" in estimates:
                caught, calm = (estimates[prefix + key]["value"] for key in _AXES)
                [drawn[name]] = axes.plot(1 - calm, caught, clip_on=False, **style)
    else:
        for place, name in enumerate(scores.classes):
            if 0 < (truth := scores.table["label"] == name).mean() < 1:
                curve = roc_curve(truth, scores.table[f"p:{name}"])[:2]
                [drawn[name]] = axes.plot(*curve, **line_style(place))
    if len(drawn) > MOST_NAMED:
        axes.set_title(f"{title}: each class against the rest")
    elif drawn:
        axes.legend(drawn.values(), drawn.keys(), loc="lower right", frameon=False)


def chain(curve: Mapping[str, Sequence[float]], figure: Figure) -> None:
    """It ends below 1, at the share of abnormal cells that are found at all."""
    axes = unit_square(
        figure, xlabel="1 − specificity", ylabel="Sensitivity", title="Finding and grading"
    )
    points = pd.DataFrame(curve).set_index("threshold")
    alarms, caught = 1 - points["specificity"], points["sensitivity"]
    axes.plot(alarms, caught, color=BLUE)
    axes.axhline(caught[0], color=GREY, linestyle="--", label="Abnormal cells found")
    name, style = OPERATING_POINTS[""]
    axes.plot(alarms[ABNORMAL_FROM], caught[ABNORMAL_FROM], label=name, **style)
    axes.legend(loc="lower right", frameon=False)


def reliability(scores: Scores, figure: Figure) -> None:
    axes = unit_square(
        figure,
        xlabel="Confidence",
        ylabel="Share correct",
        title="Reliability (samples in each bin)",
    )
    rows = pd.DataFrame({"confidence": scores.confidence, "correct": scores.correct})
    bins = rows.groupby(confidence_bins(scores.confidence))
    means = bins.mean()
    axes.plot(means["confidence"], means["correct"], "o-", color=BLUE)
    for point, count in zip(means.to_numpy(), bins.size(), strict=True):
        axes.annotate(str(count), point, xytext=(4, -11), textcoords="offset points", fontsize=8)


def learning_curves(records: Sequence[Mapping[str, Any]], figure: Figure) -> None:
    """A panel for each stage, with a line for each fold. Dots mark the chosen epochs."""
    titles = list(dict.fromkeys(record["title"] for record in records))
    columns = min(3, len(titles))
    rows = -(-len(titles) // columns)
    figure.set_size_inches(3.6 * columns, 3 * rows)
    for place, title in enumerate(titles, start=1):
        axes = figure.add_subplot(rows, columns, place, title=title, xlabel="Epoch", ylabel="Loss")
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        lines = {}
        for record in (record for record in records if record["title"] == title):
            history = pd.DataFrame(record["history"]).set_index("epoch").filter(like="loss")
            for line, name in enumerate(history.columns):
                [lines[name]] = axes.plot(history[name], marker=".", ms=2, **line_style(line))
            if "val/loss" in history:
                best = record["best_epoch"]
                axes.plot(best, history["val/loss"][best], "o", color=ORANGE)
        axes.legend(lines.values(), lines.keys(), frameon=False, fontsize=8)
