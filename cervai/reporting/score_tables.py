"""A single run's tables for a paper, as CSV, Markdown and LaTeX."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from cervai.files import write_csv
from cervai.reporting import wording
from cervai.reporting.tables import write_for_papers

Values = Mapping[str, Any]
INTERVALS = "With 95% intervals from resampling groups."
CONFUSION = "Rows are the true classes, and columns the predicted ones."
MOST_SPELLED = 40  # Letters in all the classes' names, beyond which a matrix numbers its columns.


def scores_table(metrics: Values) -> pd.DataFrame:
    return pd.DataFrame(wording.score_lines(metrics), columns=["Metric", "Value (95% interval)"])


def class_table(metrics: Values) -> pd.DataFrame:
    sizes = (sum(counts) // metrics.get("repeats", 1) for counts in metrics["confusion"])
    return pd.DataFrame(
        [
            [name, size, *map(wording.with_interval, metrics["per_class"][name].values())]
            for name, size in zip(metrics["classes"], sizes, strict=True)
        ],
        columns=["Class", "n", "Precision", "Recall", "F1"],
    )


def gain_table(adaptation: Values) -> pd.DataFrame:
    columns = ["Metric", "Before", "After", "Difference"]
    return pd.DataFrame(wording.gain_lines(adaptation), columns=columns)


def _confusion(metrics: Values, rows: list[str], columns: list[str]) -> pd.DataFrame:
    lines = [[name, *counts] for name, counts in zip(rows, metrics["confusion"], strict=True)]
    return pd.DataFrame(lines, columns=["True class", *columns])


def write_score_tables(folder: Path, metrics: Values) -> None:
    """The CSV files hold numbers, and the others what a reader would see."""

    def write(name: str, numbers: pd.DataFrame, readable: pd.DataFrame, note: str) -> None:
        write_csv(folder / "tables" / f"{name}.csv", numbers)
        note = " ".join([note, *wording.cautions(metrics)])
        write_for_papers(folder / "tables" / name, readable, note)

    scores = [{"metric": key, **each} for key, each in wording.all_scores(metrics).items()]
    write("scores", pd.DataFrame(scores), scores_table(metrics), INTERVALS)
    if gain := metrics.get("adaptation"):
        sides = ("before", "after", "difference")
        rows = [{"metric": k, "model": s, **gain[s][k]} for k in gain["before"] for s in sides]
        write("adaptation", pd.DataFrame(rows), gain_table(gain), INTERVALS)
    if not (names := metrics["classes"]):
        return
    by_class = [
        {"class": name, "metric": key, **estimate}
        for name, estimates in metrics["per_class"].items()
        for key, estimate in estimates.items()
    ]
    write("per_class", pd.DataFrame(by_class), class_table(metrics), INTERVALS)
    readable = counts = _confusion(metrics, names, names)
    if sum(map(len, names)) > MOST_SPELLED:
        marks = [f"({place})" for place in range(1, len(names) + 1)]
        readable = _confusion(metrics, list(map(" ".join, zip(marks, names, strict=True))), marks)
    write("confusion", counts, readable, f"{CONFUSION} {wording.seeds_note(metrics)}")
