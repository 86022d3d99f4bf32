"""`cervai cut`: the marked parts of slides, as a dataset."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cervai.commands.results import PathLike, Results
from cervai.config.recipes import data_options
from cervai.console import quietly, say
from cervai.data.cutting import cut_slides


def cut(
    slides: PathLike,
    *,
    out: PathLike,
    settings: Mapping[str, Any] | None = None,
    quiet: bool = False,
) -> Results:
    """Cut what was marked in QuPath out of slides, to train on.

    Args:
        slides: A slide, or a folder of them.
        out: A new folder for the fields and their manifest.
        settings: Such as `{"data.marks": "marks"}`.
        quiet: Print nothing.
    """
    with quietly(quiet):
        done = cut_slides(Path(slides), data_options(settings), Path(out))
        summary = f"{len(done.rows):,} cells in {done.rows['image'].nunique():,} fields"
        say("\n  ".join([f"{summary} are in {out}", *done.notes]))
    return Results(Path(out))
