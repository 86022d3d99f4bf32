"""What is left to do. Of a slide that is done, only its files' sizes and times are looked at."""

from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

from cervai.commands.screening.arrivals import Arrivals, find_arrivals, finished_name
from cervai.commands.screening.clinical import Clinical, ClinicalSheet
from cervai.commands.screening.job import Job
from cervai.commands.screening.scales import Image, Scale, scales_of
from cervai.data.left_out import LeftOut
from cervai.data.slide_names import slides_of
from cervai.errors import DamagedModelError, InputError, listing
from cervai.files import is_disk_full
from cervai.imaging.formats.names import SLIDE_SUFFIXES
from cervai.imaging.formats.opening import open_scenes
from cervai.inference.screened import SlideRecord
from cervai.inference.verdict import Urgency
from cervai.reporting.slide_page import page_name
from cervai.store import key_of

GONE = (
    "it has gone since it helped to make its slide suspicious. Put it back, or delete the slide's "
    "page to grade it without."
)


@dataclass(frozen=True)
class Slide:
    """One to grade. `errors` are of the files that would not open, which have no `images`.

    `replaces` is the key of the record that it had when the plan was made.
    """

    name: str
    key: str
    files: dict[str, list[int]]
    images: list[Image]
    errors: list[LeftOut]
    clinical: Clinical
    replaces: str | None


@dataclass(frozen=True)
class Plan:
    """`stamps` has the files of every slide that is there, done or not.

    `scales` has the images that are still to screen, and `faults` those that cannot be.
    """

    stamps: dict[str, dict[str, list[int]]]
    slides: list[Slide]
    scales: dict[str, Scale]
    faults: dict[str, str]
    waiting: list[str]
    left_out: list[LeftOut]


def make_plan(
    job: Job, path: Path, sheet: ClinicalSheet | None, pattern: str | None, settle: float
) -> Plan:
    done = {record.name: record for record in job.results.slides()}
    known = {name for record in done.values() for name in record.files}
    whole = {name for record in done.values() for name in record.whole}
    found = find_arrivals(path, known, settle)
    read = {
        name
        for record in done.values()
        for name, stamp in record.files.items()
        if stamp == found.stamps.get(name) and not record.errors
    }
    unread = found.stamps.keys() - read - found.waiting
    opened = {name: _scenes(job.root, name, found) for name in unread}

    def is_slide(name: str) -> bool:
        if isinstance(scenes := opened.get(name), list):
            return scenes[0].is_slide
        return name in whole or Path(name).suffix.lower() in SLIDE_SUFFIXES

    group = partial(slides_of, is_slide=is_slide, folder=job.root.resolve().name, pattern=pattern)
    members = group(found.stamps)
    strays, unknown = _strays(found, group), {entry.image: entry for entry in found.left_out}
    stamps = {slide: {name: found.stamps[name] for name in members[slide]} for slide in members}
    clinical = sheet.by_slide(members) if sheet else {}
    slides, waiting = [], sorted(found.waiting - found.stamps.keys())
    settings = asdict(job.criteria)
    for name, files in stamps.items():
        others, record = strays.get(next(iter(files)), []), done.get(name)
        key = key_of([files, settings, clinical.get(name), *others])
        if _is_done(job, record, key):
            continue
        if not found.waiting.isdisjoint([*files, *others]):
            waiting.append(name)
            continue
        scenes = [opened.get(file) or _scenes(job.root, file, found) for file in files]
        images = [image for each in scenes if isinstance(each, list) for image in each]
        errors = [each for each in scenes if isinstance(each, LeftOut)]
        errors += [unknown.pop(other) for other in others if other in unknown]
        errors += _gone(job, record, found) if record else []
        replaces = record.key if record else None
        slides.append(Slide(name, key, files, images, errors, clinical.get(name), replaces))
    scales, faults = _scales(job, (image for slide in slides for image in slide.images))
    return Plan(stamps, slides, scales, faults, waiting, list(unknown.values()))


def _strays(
    found: Arrivals, group: Callable[[Iterable[str]], dict[str, list[str]]]
) -> dict[str, list[str]]:
    """For each image, the unfinished or unknown files that may be further fields of its slide."""
    others = sorted({*found.waiting, *(e.image for e in found.left_out)} - found.stamps.keys())
    named = {finished_name(name): name for name in others}
    strays: dict[str, list[str]] = {}
    for names in group(found.stamps.keys() | named.keys()).values() if others else ():
        strays |= dict.fromkeys(names, sorted(named[name] for name in names if name in named))
    return strays


def _gone(job: Job, record: SlideRecord, found: Arrivals) -> list[LeftOut]:
    """Fields that were moved away from a suspicious slide, whose rest could read as negative."""
    if not (job.results.out / page_name(record.name)).exists():
        return []
    names = [name for name, cause in record.errors if cause == GONE]
    suspicious = record.urgency <= Urgency.HIGH_GRADE_CELLS
    names += [row["image"] for row in record.images if suspicious or row.get("flagged")]
    files = {name: image.file if (image := job.results.image(name)) else name for name in names}
    return [LeftOut(name, GONE) for name, file in files.items() if file not in found.stamps]


def _is_done(job: Job, record: SlideRecord | None, key: str) -> bool:
    """What failed is tried again, since its cause may have passed."""
    if record is None or record.key != key or record.errors:
        return False
    return (job.results.out / page_name(record.name)).exists()


def is_screened(job: Job, image: Image) -> bool:
    record = job.results.image(image.name)
    parts = {"cells": job.model.finder, "tiles": job.model.slide_grader}
    tables = (job.results.table_path(image.name, kind) for kind, part in parts.items() if part)
    return record is not None and record.stamp == image.stamp and all(map(Path.exists, tables))


def _scenes(root: Path, file: str, found: Arrivals) -> list[Image] | LeftOut:
    try:
        with open_scenes(root / file) as scenes:
            return [
                Image(
                    name=f"{file}.scene{number + 1}" if number else file,
                    file=file,
                    scene=number,
                    parts=found.parts.get(file, [file]),
                    stamp=found.stamps[file],
                    size=scene.size,
                    is_slide=scene.is_slide,
                    microns=scene.microns,
                )
                for number, scene in enumerate(scenes)
            ]
    except Exception as error:
        return LeftOut(file, cause_of(error))


def cause_of(error: Exception) -> str:
    """Of one image's failure, whatever it was. One that would fail all others is raised again."""
    if isinstance(error, DamagedModelError) or is_disk_full(error):
        raise error
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"it or its results cannot be opened ({error.strerror}). Check the permissions."
    return f"screening it failed ({type(error).__name__}: {error}). Copy or scan it again."


def _scales(job: Job, images: Iterable[Image]) -> tuple[dict[str, Scale], dict[str, str]]:
    """Unless some image can be brought to the model's scale, this asks before any work starts."""
    chosen = scales_of(job, [image for image in images if not is_screened(job, image)])
    scales = {name: each for name, each in chosen.items() if isinstance(each, Scale)}
    faults = {name: str(each) for name, each in chosen.items() if name not in scales}
    if faults and not scales and not job.results.origin_path.exists():
        lines = listing((LeftOut(*fault) for fault in faults.items()), 3)
        raise InputError(f"The magnification must be known:{lines}")
    return scales, faults
