"""The report of `cervai compare`."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from cervai.reporting import figures
from cervai.reporting.pages import write_page


def write_comparison_page(
    folder: Path,
    runs: Mapping[str, Mapping[str, Any]],
    scores: pd.DataFrame,
    differences: pd.DataFrame,
    verdicts: list[str],
    note: str,
) -> None:
    first = next(iter(runs.values()))
    write_page(
        "comparison.html",
        folder,
        metrics=first,
        synthetic=first["synthetic"],
        figure=figures.save_figure(
            folder, "scores", first["synthetic"], partial(figures.intervals, runs)
        ),
        scores=scores,
        differences=differences,
        verdicts=verdicts,
        note=note,
    )
