"""Screening one image and storing it. Any number of threads and processes may do so at once."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import pandas as pd

from cervai import __version__
from cervai.commands.screening.arrivals import stamp_of
from cervai.commands.screening.geojson import require_room_in_name, write_geojson
from cervai.commands.screening.job import Job
from cervai.commands.screening.plan import Slide, cause_of, is_screened
from cervai.commands.screening.scales import Image, Scale
from cervai.commands.screening.slides import Held, grade_slide, plain_values
from cervai.console import say
from cervai.data.annotations.detections import SUFFIX
from cervai.imaging import glass
from cervai.imaging.sharpness import blur_of
from cervai.imaging.slides import Scan, open_scan
from cervai.inference.abstention import GUESSED
from cervai.inference.decisions import checksum_of
from cervai.inference.image_status import fewest_cells, summary_of
from cervai.inference.screened import ImageRecord, now, write_record
from cervai.inference.screening import screen_scan
from cervai.inference.verdict import NOT_GRADED
from cervai.outputs import remove
from cervai.store import key_of


@dataclass(frozen=True)
class Task:
    """With `wait`, it waits for a process that has the image, and takes over if that dies."""

    slide: Slide
    image: Image
    scale: Scale
    wait: bool = False


class Outcome(Enum):
    SCREENED = auto()
    DONE_BY_ANOTHER = auto()
    BUSY = auto()
    CHANGING = auto()


class _ChangedError(Exception):
    """The file is no longer the one that was listed."""


def screen_image(job: Job, task: Task) -> Outcome | str:
    """What came of it, or the cause of its failure."""
    with job.lock("image", task.image.name, task.wait) as held:
        if not held:
            return Outcome.BUSY
        if is_screened(job, task.image):
            return Outcome.DONE_BY_ANOTHER
        try:
            _screen(job, task)
        except Exception as error:
            return Outcome.CHANGING if _has_changed(job, task.image) else cause_of(error)
        return Outcome.SCREENED


def _has_changed(job: Job, image: Image) -> bool:
    return stamp_of(job.root, image.parts) != image.stamp


def _screen(job: Job, task: Task) -> None:
    image, work = task.image, job.results.work_path(task.image.name)
    require_room_in_name(image)
    if _has_changed(job, image):
        raise _ChangedError
    work.mkdir(parents=True, exist_ok=True)
    with open_scan(job.root / image.file, image.scene) as scan:
        if (scale := task.scale.of(job, scan)) != task.scale:
            say(f"{image.name}: unlike its batch, {scale.said('its')}.")
        held = _stored(job, image, scan, scale)
        remove(work)
        if len(task.slide.images) == 1:  # While its pixels are at hand for the page.
            grade_slide(job, task.slide, [], held)


def _stored(job: Job, image: Image, scan: Scan, scale: Scale) -> Held:
    """The record is written last, and so says that the rest is whole."""
    model, results = job.model, job.results
    key = key_of([__version__, image.stamp, scale.factor, job.tile])
    journal = results.work_path(image.name) / key if scan.is_slide else None
    if scan.is_slide:
        doing = "continuing" if journal and journal.exists() else "screening"
        say(f"{image.name}: {doing} at {scale.factor:.3g} times its size")
    for note in scan.notes:
        say(f"{image.name}: {note}")
    cells = tiles = geojson = checksum = None
    if model.finder:
        cells = screen_scan(model, scan, scale.factor, job.tile, journal, scale.microns)
        if scale.uncertain and "review" in cells.rows:
            cells.rows["review"] = cells.rows["review"].replace("", GUESSED)
    if model.slide_grader:
        tiles = model.slide_grader.tiles(scan, scale.factor)
    blur = blur_of(scan, scale.factor, scale.microns)
    stain = glass.stained_share(scan.preview(glass.SIDE))
    content = checksum_of(job.root / image.file, *image.stamp)
    if _has_changed(job, image):
        raise _ChangedError
    for kind, table in (("cells", cells), ("tiles", tiles)):
        if table is not None:
            table.save(results.table_path(image.name, kind))
    notes = [*scan.notes, *filter(None, [scale.note])]
    if cells is not None:
        geojson, checksum = write_geojson(job, image, cells.rows, scale.factor)
        if geojson != image.name + SUFFIX:
            notes.append(
                f"Its corrected GeoJSON is kept, and the cells found now are in {geojson}."
            )
    record = ImageRecord(
        name=image.name,
        file=image.file,
        scene=image.scene,
        stamp=image.stamp,
        content=content,
        is_slide=scan.is_slide,
        size=list(map(int, scan.size)),
        scale=scale.factor,
        microns=scale.microns,
        notes=notes,
        blur=blur,
        stain=stain,
        summary=_summary(None if cells is None else cells.rows, fewest_cells(scan, scale.factor)),
        geojson=geojson,
        geojson_sha256=checksum,
        identity=model.info.identity,
        cervai=__version__,
        date=now(),
    )
    write_record(results.image_path(image.name), record)
    return Held(record, cells, tiles, scan)


def _summary(cells: pd.DataFrame | None, fewest: int) -> dict[str, Any]:
    """Where no cell is graded there is no score, and no status that could pass for a negative."""
    if cells is None or "p_abnormal" not in cells:
        return {"cells": None if cells is None else len(cells), "status": NOT_GRADED}
    return plain_values(summary_of(cells, fewest))
