"""Grading one slide from its stored images, and writing its record and its page."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cervai.commands.screening.job import Job
from cervai.commands.screening.plan import Slide
from cervai.data.left_out import LeftOut
from cervai.files import write_text
from cervai.imaging.slides import Scan
from cervai.inference.abstention import SHIFTED, UNLIKE
from cervai.inference.adequacy import BLURRED, is_whole, why_unusable
from cervai.inference.cell_table import CellTable
from cervai.inference.image_status import CLEAR
from cervai.inference.model import Model
from cervai.inference.screened import ImageRecord, SlideRecord, now, write_record
from cervai.inference.slide_model import SlideGrade
from cervai.inference.slide_rule import CellGrade, grade_by_cells
from cervai.inference.verdict import REVIEW, verdict_of
from cervai.reporting.slide_page import page_name, write_slide_page
from cervai.reporting.slide_pictures import Findings, draw_slide
from cervai.store import key_of

FIRST_COLUMNS = ("slide", "fields", "cells", "adequacy", "prediction", "p_abnormal")
LATER_COLUMNS = ("status", "reason", "blurred", "notes", "evidence", "page")
EVIDENCE = 5


class Held(NamedTuple):
    """An image's results, and its `scan` if that is still open."""

    record: ImageRecord
    cells: CellTable | None
    tiles: CellTable | None
    scan: Scan | None = None


def count_columns(model: Model) -> dict[str, str]:
    """By class of cell. A class that is named like another column takes `n:` before it."""
    classes = model.classes if model.finder and model.classifiers else []
    taken = (*FIRST_COLUMNS, *LATER_COLUMNS)
    return {name: f"n:{name}" if name in taken else name for name in classes}


def plain_values(values: Mapping[str, Any]) -> dict[str, Any]:
    """As JSON takes them."""
    items = ((k, v.item() if isinstance(v, np.generic) else v) for k, v in values.items())
    return {k: None if isinstance(v, float) and math.isnan(v) else v for k, v in items}


def grade_slide(
    job: Job, slide: Slide, failed: Sequence[LeftOut], only: Held | None = None
) -> None:
    """Once each of its images is stored or has `failed`. Its `only` image need not be read."""
    errors = sorted(map(list, [*slide.errors, *failed]))
    with job.lock("slide", slide.name):
        earlier = job.results.slide(slide.name)
        same = earlier and (earlier.key, earlier.errors) == (slide.key, errors)
        if same and (job.results.out / page_name(slide.name)).exists():
            return
        if earlier and earlier.key != slide.replaces and earlier.files.keys() - slide.files.keys():
            return  # A process that started later has graded it, with fields that came since.
        lost = {name for name, _ in errors}
        names = [image.name for image in slide.images if image.name not in lost]
        held = [only] if only else [_load(job, name) for name in names]
        write_record(job.results.slide_path(slide.name), _graded(job, slide, held, errors))


def _load(job: Job, name: str) -> Held:
    record = job.results.image(name)
    assert record is not None
    return Held(record, job.results.cells(name, embeddings=False), job.results.tiles(name))


def _graded(job: Job, slide: Slide, held: list[Held], errors: list[list[str]]) -> SlideRecord:
    whole = sorted({image.file for image in slide.images if image.is_slide})
    record = SlideRecord(slide.name, slide.key, slide.files, whole, errors, now())
    if not held:
        (job.results.out / page_name(slide.name)).unlink(missing_ok=True)
        return record
    model, images = job.model, [each.record for each in held]
    cells, unusual = _joined([each.cells for each in held]), 0
    if cells is not None and "unusual" in cells:
        unusual = int(cells["unusual"].sum())
        if len(held) > 1 and model.calibration.shifted(cells["unusual"].to_numpy(bool)).any():
            cells["review"] = cells["review"].where(cells["review"] == UNLIKE, SHIFTED)
    grade, tiles = _grade(model, held, cells, slide)
    findings = Findings(images, cells, tiles, {each.record.name: each.scan for each in held})
    row, urgency = _slide_row(job, record, findings, grade)
    rows, date = [_image_row(job, each) for each in images], max(each.date for each in images)
    record = replace(record, date=date, images=rows, row=row, urgency=urgency, unusual=unusual)
    record = replace(record, content=key_of([each.content for each in images]))
    pictures = draw_slide(job.root, model, findings)
    write_slide_page(job.results.out, model, record, pictures)
    write_text(job.results.slide_path(slide.name, "strip"), "\n".join(pictures.strip))
    return record


def _slide_row(
    job: Job, slide: SlideRecord, findings: Findings, grade: CellGrade | SlideGrade | None
) -> tuple[dict[str, Any], int]:
    """With its urgency."""
    model, images, cells = job.model, findings.images, findings.cells
    adequacy = job.criteria.assess(images, cells, findings.tiles)
    verdict = verdict_of(
        grade, adequacy, cells, model.info, whole=is_whole(images), unscreened=len(slide.errors)
    )
    counts = cells["prediction"].value_counts() if cells is not None and model.classifiers else {}
    row = {
        "slide": slide.name,
        "fields": len(images),
        "cells": None if cells is None else len(cells),
        "adequacy": verdict.adequacy,
        "prediction": verdict.prediction,
        "p_abnormal": grade and grade.p_abnormal,
        **{column: counts.get(name, 0) for name, column in count_columns(model).items()},
        "status": verdict.status,
        "reason": "; ".join(verdict.reasons),
        "blurred": adequacy.blurred and round(adequacy.blurred, 2),
        "notes": grade.note if isinstance(grade, SlideGrade) else "",
        "evidence": _evidence(findings) if grade else "",
        "page": page_name(slide.name),
        **(_probabilities(model, grade) if grade else {}),
    }
    return plain_values(row), int(verdict.urgency)


def _joined(tables: list[CellTable | None]) -> pd.DataFrame | None:
    """All the rows, with the place of their `image` among the slide's."""
    parts = [table.rows for table in tables if table is not None]
    if not parts:
        return None
    rows = pd.concat([part for part in parts if len(part)] or parts[:1], ignore_index=True)
    return rows.assign(image=np.repeat(range(len(parts)), list(map(len, parts))))


def _grade(
    model: Model, held: list[Held], cells: pd.DataFrame | None, slide: Slide
) -> tuple[CellGrade | SlideGrade | None, pd.DataFrame | None]:
    """With the tiles, if the model has them, and the `weight` that it gave to each."""
    if model.slide_grader is None:
        return grade_by_cells(cells, model.info) if model.classifiers else None, None
    tiles = [each.tiles for each in held if each.tiles is not None]
    graded = [each.cells for each in held if each.cells is not None and model.classifiers]
    grade = model.slide_grader.grade(tiles, graded or None, slide.clinical)
    rows = _joined([*tiles])
    assert rows is not None
    weights, own = np.concatenate(grade.weights), np.concatenate(grade.tile_p_abnormal)
    return grade, rows.assign(weight=weights, p_abnormal=own)


def _probabilities(model: Model, grade: CellGrade | SlideGrade) -> dict[str, float]:
    classes = (model.slide_grader or model).classes
    return {f"p:{name}": p for name, p in zip(classes, grade.probabilities, strict=True)}


def _evidence(findings: Findings) -> str:
    """The places of the tiles or cells that weigh most towards abnormal."""
    rows, leading = findings.scored, findings.leading(EVIDENCE)
    assert rows is not None
    places = zip(*(rows[name].to_numpy()[leading] for name in ("image", "x", "y")), strict=True)
    return "; ".join(f"{findings.images[image].name} at {x}, {y}" for image, x, y in places)


def _image_row(job: Job, image: ImageRecord) -> dict[str, Any]:
    row, faults = {"image": image.name, **image.summary}, [*filter(None, [why_unusable(image)])]
    if (job.criteria.blurred_share(image.blur) or 0) > BLURRED:
        faults.append("It is out of focus.")
    if faults and row["status"] == CLEAR:
        row["status"] = REVIEW
    return row | {"notes": " ".join([*image.notes, *faults])}
