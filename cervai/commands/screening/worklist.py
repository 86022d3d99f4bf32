"""The tables and the report of all the slides so far, from their records."""

import json
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

import numpy as np
import pandas as pd

from cervai.commands.review import outputs_lock, write_decided
from cervai.commands.screening.job import Job
from cervai.commands.screening.plan import Plan
from cervai.commands.screening.slides import FIRST_COLUMNS, LATER_COLUMNS, count_columns
from cervai.commands.screening.tables import Table
from cervai.data.left_out import ERRORS, LeftOut, write_errors
from cervai.data.slide_names import namesakes_of
from cervai.errors import some_of
from cervai.evaluation.decision import ABNORMAL_FROM
from cervai.files import csv_text, read_json, remove_scratch, write_text
from cervai.inference.catalogue import SCREEN, Catalogue, Entry
from cervai.inference.decisions import Decisions
from cervai.inference.image_status import CLEAR, SUMMARY
from cervai.inference.screened import SlideRecord
from cervai.inference.screening import cell_columns
from cervai.inference.verdict import NEGATIVE, REVIEW, Urgency
from cervai.reporting.slide_page import restate_slide_page
from cervai.reporting.worklist_page import PICTURED, scheme_of, write_worklist_page
from cervai.store import key_of

CELL_COLUMNS = ["image", "x", "y", "prediction", "p_abnormal"]
SHIFTED = "its folder is unlike the training data"
OUTDATED = "its files have changed since it was graded"
NAMESAKE = "by its name it may be one slide with {}, for which there is no negative"
GONE = "its files are gone"
ENOUGH_CELLS = 10_000  # To judge a shift by. More would change nothing.


@dataclass(frozen=True)
class Worklist:
    """`slides` are ranked. Those that are `waiting` may have an earlier result among them."""

    slides: list[SlideRecord]
    waiting: list[str]
    left_out: list[LeftOut]


def publish(job: Job, plan: Plan, waiting: list[str]) -> Worklist:
    """From what all processes have stored, so that whichever ends last leaves it whole."""
    out, store = job.results.out, job.results.store
    with outputs_lock(job.results):
        remove_scratch(out)
        records, left_out = _current(job, plan, set(waiting))
        slides = sorted(_amended(job, plan, records), key=_rank)
        by_name = sorted(slides, key=lambda slide: slide.name)
        Table(out / "slides.csv", store).write(csv_text(_slides_table(job, slides)))
        Table(out / "images.csv", store).write(csv_text(_images_table(job, by_name)))
        _write_cells(job, {slide.name: slide for slide in slides})
        write_errors(out, left_out)
        if not left_out:
            (out / ERRORS).unlink(missing_ok=True)
        strips = [_strip(job, slide) for slide in slides[:PICTURED]]
        write_worklist_page(out, job.model, slides, strips, waiting, left_out)
        entries = [_entry(plan, slide) for slide in slides]
        catalogue = Catalogue(job.results, scheme_of(job.model, SCREEN), entries, left_out, waiting)
        catalogue.save()
        write_decided(catalogue, Decisions(job.results))
    return Worklist(slides, waiting, left_out)


def _current(job: Job, plan: Plan, waiting: set[str]) -> tuple[list[SlideRecord], list[LeftOut]]:
    """The slides that have results, and all the failures that still hold."""
    present = {name for files in plan.stamps.values() for name in files}
    records, left_out = [], list(plan.left_out)
    for record in job.results.slides():
        if record.name not in plan.stamps and not present.isdisjoint(record.files):
            continue  # Its images now belong to another slide.
        there = record.name in plan.stamps or not _is_gone(job, record)
        if there and record.name not in waiting:
            left_out += [LeftOut(*error) for error in record.errors]
        if record.images and (there or (job.results.out / record.row["page"]).exists()):
            records.append(record)
    return records, sorted(left_out)


def _is_gone(job: Job, record: SlideRecord) -> bool:
    """A slide that this process did not list may have come since, and another have done it."""
    return not any((job.root / name).exists() for name in record.files)


def _amended(job: Job, plan: Plan, records: list[SlideRecord]) -> list[SlideRecord]:
    """With what has come to light since each was graded. Their pages are told so too."""
    path = job.results.store / "amended.json"
    before, after = read_json(path) if path.exists() else {}, {}
    shifted, slides = _shifted(job, records), []
    suspects, waiting = _suspect_namesakes(plan, records), set(plan.waiting)
    for record in records:
        slide = record
        if record.name in shifted:
            slide = _doubted(slide, SHIFTED)
        if names := suspects.get(record.name):
            slide = _doubted(slide, NAMESAKE.format(some_of(names)))
        if record.name in waiting or plan.stamps.get(record.name, record.files) != record.files:
            slide = _doubted(slide, OUTDATED)
        elif record.name not in plan.stamps and _is_gone(job, record):
            slide = replace(slide, row=slide.row | {"notes": _join(slide.row["notes"], GONE)})
        if slide is not record:
            after[record.name] = key_of([slide.key, slide.row])
        if after.get(record.name) != before.get(record.name):
            with job.lock("slide", slide.name):
                restate_slide_page(job.results.out, job.model, slide)
        slides.append(slide)
    if after != before:
        write_text(path, json.dumps(after))
    return slides


def _suspect_namesakes(plan: Plan, records: list[SlideRecord]) -> dict[str, list[str]]:
    """For each negative slide, those that may be the same one and are not negative."""
    negative = {record.name for record in records if record.row["status"] == NEGATIVE}
    namesakes = namesakes_of({*plan.stamps, *(record.name for record in records)})
    return {name: sorted(set(namesakes.get(name, ())) - negative) for name in negative}


def _shifted(job: Job, records: list[SlideRecord]) -> set[str]:
    """A folder can show a shift that none of its slides does."""
    cells, unusual = Counter[PurePosixPath](), Counter[PurePosixPath]()
    folders = {each.name: list(PurePosixPath(each.name).parents) for each in records}
    for record in records:
        for folder in folders[record.name]:
            cells[folder] += record.row["cells"] or 0
            unusual[folder] += record.unusual
    shifted = set()
    for folder in +unusual:
        size = min(cells[folder], ENOUGH_CELLS)
        marks = np.arange(size) < round(size * unusual[folder] / cells[folder])
        if job.model.calibration.shifted(marks).any():
            shifted.add(folder)
    return {name for name, above in folders.items() if not shifted.isdisjoint(above)}


def _doubted(slide: SlideRecord, reason: str) -> SlideRecord:
    """Nothing in it reads as plainly negative any more."""
    images = [
        image
        | {"status": REVIEW, "notes": f"{image['notes']} {reason[0].upper()}{reason[1:]}.".strip()}
        if image["status"] == CLEAR
        else image
        for image in slide.images
    ]
    row, urgency = slide.row | {"reason": _join(slide.row["reason"], reason)}, slide.urgency
    if row["status"] == NEGATIVE:
        row["status"], urgency = REVIEW, Urgency.REVIEW
    return replace(slide, images=images, row=row, urgency=urgency)


def _join(*parts: str) -> str:
    return "; ".join(filter(None, parts))


def _rank(slide: SlideRecord) -> tuple[int, float, str]:
    return slide.urgency, -(slide.row["p_abnormal"] or 0), slide.name


def _slides_table(job: Job, slides: list[SlideRecord]) -> pd.DataFrame:
    classes = (job.model.slide_grader or job.model).classes if job.grades else []
    counts = count_columns(job.model).values()
    columns = [*FIRST_COLUMNS, *counts, *LATER_COLUMNS, *(f"p:{name}" for name in classes)]
    return pd.DataFrame([slide.row for slide in slides], columns=columns)


def _images_table(job: Job, slides: list[SlideRecord]) -> pd.DataFrame:
    summary = SUMMARY if job.model.finder and job.model.classifiers else ("cells", "status")
    rows = [image | {"slide": slide.name} for slide in slides for image in slide.images]
    return pd.DataFrame(rows, columns=["image", *summary, "notes", "slide"])


def _write_cells(job: Job, slides: dict[str, SlideRecord]) -> None:
    if not job.model.finder:
        return
    own = ["image", *(name for name in cell_columns(job.model) if name != "unusual")]
    columns = list(dict.fromkeys([*(name for name in CELL_COLUMNS if name in own), *own]))

    def text_of(slide: str) -> str:
        if not slide:
            return csv_text(pd.DataFrame(columns=columns))
        tables = {i["image"]: job.results.cells(i["image"], False) for i in slides[slide].images}
        found = {name: cells.rows for name, cells in tables.items() if cells}
        if not found:
            return ""
        rows = pd.concat(found.values(), ignore_index=True)
        rows["image"] = np.repeat(np.array([*found], object), list(map(len, found.values())))
        return csv_text(rows[columns], header=False)

    header = key_of(columns)
    versions = {
        name: key_of([header, slide.files, slide.errors, slide.date])
        for name, slide in slides.items()
    }
    Table(job.results.out / "cells.csv", job.results.store).update({"": header} | versions, text_of)


def _entry(plan: Plan, slide: SlideRecord) -> Entry:
    """Files that were only copied, or graded by other criteria, keep their version."""
    sizes = {name: stamp[:1] for name, stamp in slide.files.items()}
    found = [(image["cells"], round(image.get("score") or 0, 2)) for image in slide.images]
    outdated = plan.stamps.get(slide.name, slide.files) != slide.files
    names = [image["image"] for image in slide.images]
    abnormal = (slide.row["p_abnormal"] or 0) >= ABNORMAL_FROM  # Clinical values can make it so.
    version = key_of([sizes, slide.content, found, abnormal, outdated])
    return Entry(slide.name, version, names, slide.row)


def _strip(job: Job, slide: SlideRecord) -> list[str]:
    path = job.results.slide_path(slide.name, "strip")
    return path.read_text(encoding="utf-8").split() if path.exists() else []
