"""The report of `screen`, which opens with the worklist."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from cervai.data.annotations.shapes import CELL
from cervai.data.left_out import LeftOut
from cervai.inference.catalogue import Scheme
from cervai.inference.model import Model
from cervai.inference.screened import SlideRecord
from cervai.reporting import wording
from cervai.reporting.palette import class_colours
from cervai.reporting.rendering import write_page
from cervai.reporting.slide_page import shared_values
from cervai.reporting.wording import counted

__all__ = ["PICTURED", "counted", "grouping_lines", "scheme_of", "write_worklist_page"]

PICTURED = 30
MOST_LISTED = 2000


def grouping_lines(slides: Sequence[SlideRecord]) -> list[str]:
    """How fields were made into slides, which nobody should have to guess."""
    joined = [slide for slide in slides if len(slide.files) > 1]
    loose = [slide for slide in slides if slide.name in slide.files and not slide.whole]
    lines = []
    if joined:
        fields, first = sum(len(slide.files) for slide in joined), joined[0]
        lines.append(
            f"By their folders or names, {fields:,} fields make {counted(len(joined), 'slide')}, "
            f"such as {first.name} with {len(first.files):,}."
        )
    if len(loose) > 1:
        lines.append(
            f"{len(loose):,} fields stand alone, since nothing names their slide. "
            "To join them, give each slide a folder, or give --slide-pattern."
        )
    return lines


def scheme_of(model: Model, command: str, whole: bool = False) -> Scheme:
    """What the review page must know of a model, which it never opens."""
    info, grades = model.info, bool(model.classifiers or model.slide_grader)
    warnings = {
        wording.SYNTHETIC_MODEL: info.synthetic,
        wording.WEAK: info.weak,
        wording.NOT_GRADED: not grades,
    }
    return Scheme(
        command=command,
        classes=info.classes if model.classifiers else [CELL] * bool(model.finder),
        abnormal=info.abnormal if model.classifiers else [],
        grades=(model.slide_grader or model).classes if grades else [],
        abnormal_grades=(model.slide_grader or info).abnormal,
        colours=class_colours(info.classes, info.abnormal) if model.classifiers else {},
        crop=info.crop,
        whole=whole,
        warnings=[text for text, holds in warnings.items() if holds],
    )


def write_worklist_page(
    out: Path,
    model: Model,
    slides: Sequence[SlideRecord],
    strips: Sequence[list[str]],
    waiting: Sequence[str],
    left_out: Sequence[LeftOut],
) -> None:
    """`slides` are ranked, and the first of them have `strips` of pictures."""
    write_page(
        "screening.html",
        out,
        **shared_values(model),
        slides=slides[:MOST_LISTED],
        strips=strips,
        hidden=len(slides[MOST_LISTED:]),
        statuses=Counter(slide.row["status"] for slide in slides),
        date=max((slide.date for slide in slides), default=""),
        grouping=grouping_lines(slides),
        waiting=waiting[:MOST_LISTED],
        failures=len(left_out),
        errors=pd.DataFrame(left_out[:MOST_LISTED]),
    )
