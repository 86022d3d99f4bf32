"""The closing summary in the terminal."""

from collections.abc import Mapping
from pathlib import Path
from textwrap import indent
from typing import Any

from cervai.console import say
from cervai.reporting.wording import (
    SYNTHETIC,
    gain_lines,
    review_line,
    score_lines,
    slide_lines,
    tested_on,
    warnings,
)

FILES = (
    "report.html",
    "predictions.csv",
    "segmentation.csv",
    "outlines.csv",
    "metrics.json",
    "errors.csv",
    "model",
    "gan",
)


def print_summary(metrics: Mapping[str, Any], folder: Path) -> None:
    say(f"\n{metrics['variant']} on {tested_on(metrics)}, with 95% intervals")
    if metrics["synthetic"]:
        say(f"  {SYNTHETIC}")
    for warning in warnings(metrics):
        say(f"  {warning}")
    lines = score_lines(metrics, headline=True)
    width = max([29, *(len(name) for name, _ in lines)])
    for name, score in lines:
        say(f"  {name:<{width}} {score}")
    for line in slide_lines(metrics):
        say(indent(line, "  "))
    if "review_share" in metrics:
        samples = metrics["test_samples"]
        say(f"  {review_line(metrics['review_share'] * samples, samples)}")
    for name in FILES:
        if (folder / name).exists():
            say(f"  {folder / name}")


def print_adaptation(metrics: Mapping[str, Any], folder: Path) -> None:
    adaptation = metrics["adaptation"]
    say(f"\n{adaptation['verdict']}")
    for line in [*[SYNTHETIC] * metrics["synthetic"], *warnings(metrics), *adaptation["notes"]]:
        say(f"  {line}")
    for name, *scores in [["", "before", "after", "difference"], *gain_lines(adaptation)]:
        say(f"  {name:<36}" + "".join(f"{score:<24}" for score in scores).rstrip())
    say(f"  {folder / 'report.html'}\n  {folder / 'model'}")
