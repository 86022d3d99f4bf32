"""A comparison's answer, for its page, the terminal and its tables for papers.

A variant is named `normal`, so a run's name is quoted, and no sentence says that it "is better".
"""

import numpy as np
import pandas as pd

from cervai.errors import some_of
from cervai.reporting import wording
from cervai.reporting.short_names import short_names
from cervai.reporting.wording import counted

LEVEL = 0.05
NO_DIFFERENCE = "no detectable difference"
MOST_LINES = 2  # In each direction, so that the forest plot stays on the first screen.


def against(differences: pd.DataFrame, reference: str) -> pd.DataFrame:
    """The reference's pairs, as each `run` minus it. `detected` is the verdict."""
    rows = differences[(differences["first"] == reference) | (differences["second"] == reference)]
    turned = rows["first"] == reference
    return rows[["metric", "p", "p_holm"]].assign(
        run=rows["second"].where(turned, rows["first"]),
        difference=rows["difference"].mask(turned, 0 - rows["difference"]),
        low=rows["low"].mask(turned, 0 - rows["high"]),
        high=rows["high"].mask(turned, 0 - rows["low"]),
        detected=rows["p_holm"] < LEVEL,
    )


def runs_named(names: list[str]) -> str:
    quoted = some_of([f'"{name}"' for name in names], most=3)
    return f"run{'s' * (len(names) > 1)} {quoted}"


def labels_of(differences: pd.DataFrame) -> dict[str, str]:
    """What each run is called in sentences and figures."""
    return short_names(list(dict.fromkeys([*differences["first"], *differences["second"]])))


def _headline(rows: pd.DataFrame, reference: str) -> str:
    runs, differing = rows["run"].unique(), rows["run"][rows["detected"]].nunique()
    other = f'the reference run "{reference}"'
    if rows["p"].isna().all():
        return f"There are too few test groups to tell whether any run differs from {other}."
    if len(runs) == 1:
        found = "a detectable difference" if differing else NO_DIFFERENCE
        return f'There is {found} between run "{runs[0]}" and {other}.'
    if not differing:
        return f"There is {NO_DIFFERENCE} between {other} and the {len(runs)} others."
    verb = "differs" if differing == 1 else "differ"
    return f"{differing} of the {len(runs)} other runs {verb} detectably from {other}."


def _detected(rows: pd.DataFrame) -> list[str]:
    """A line for the runs that differ alike or, where that is too many, for each direction."""
    lines = []
    for word, side in {"higher": rows["difference"] > 0, "lower": rows["difference"] < 0}.items():
        found = rows[rows["detected"] & side]
        scores = found["metric"].map(wording.METRICS).groupby(found["run"], sort=False)
        named = scores.agg(lambda names: ": " + "; ".join(names))
        if named.nunique() > MOST_LINES:
            named[:] = " at least one score"
        lines += [
            f"The {runs_named(list(runs.index))} score{'s' * (len(runs) == 1)} {word} in{text}."
            for text, runs in named.groupby(named, sort=False)
        ]
    return lines


def _undetected(rows: pd.DataFrame, tests: int) -> list[str]:
    """Why an interval and its verdict may seem to disagree."""
    lines, rest = [], rows[~rows["detected"]].dropna(subset="low")
    if len(rest) and not rows["detected"].any():
        widest = rest.iloc[int((rest["high"] - rest["low"]).argmax())]
        lines.append(
            "That does not mean equal: the widest interval, for "
            f"{wording.METRICS[widest['metric']]}, runs from {widest['low']:+.3f} to "
            f"{widest['high']:+.3f}."
        )
    if clear := int(((rest["low"] > 0) | (rest["high"] < 0)).sum()):
        lines.append(
            f"Zero lies outside {counted(clear, 'interval')}, but too narrowly to count once p is "
            f"corrected for the {counted(tests, 'test')} in differences.csv."
        )
    if 0 < (untested := int(rows["p"].isna().sum())) < len(rows):
        lines.append(f"There are too few test groups for {untested} of {len(rows)} differences.")
    return lines


def answer(differences: pd.DataFrame, reference: str) -> list[str]:
    """A headline, and then the details."""
    labels, rows = labels_of(differences), against(differences, reference)
    rows["run"] = rows["run"].map(labels)
    lines = [_headline(rows, labels[reference]), *_detected(rows)]
    lines += _undetected(rows, tests=differences["p"].count())
    if others := int((differences["p_holm"].drop(rows.index) < LEVEL).sum()):
        lines.append(
            f"Among the other runs, differences.csv has {counted(others, 'detectable difference')}."
        )
    return lines


def readable(rows: pd.DataFrame) -> pd.DataFrame:
    def p_value(p: float) -> str:
        return "< 0.001" if p < 0.001 else wording.number(p)

    def with_interval(value: float, low: float, high: float) -> str:
        if np.isnan(value):
            return "undefined"
        bounds = "no interval" if np.isnan(low) else f"{low:+.3f} to {high:+.3f}"
        return f"{value:+.3f} ({bounds})"

    def verdict(p: float, detected: bool, difference: float) -> str:
        if detected:
            return "higher" if difference > 0 else "lower"
        return "undefined" if np.isnan(p) else "no"

    return pd.DataFrame(
        {
            "Run": row["run"],
            "Score": wording.METRICS[row["metric"]],
            "Minus the reference": with_interval(row["difference"], row["low"], row["high"]),
            "p": p_value(row["p"]),
            "p, corrected": p_value(row["p_holm"]),
            "Detectable": verdict(row["p"], row["detected"], row["difference"]),
        }
        for row in rows.to_dict("records")
    )
