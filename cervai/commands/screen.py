"""`cervai screen`: fields and slides to a worklist, tables, and GeoJSON for QuPath."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial
from pathlib import Path

from cervai.commands.results import PathLike, Results, opened
from cervai.commands.screening.arrivals import SETTLE
from cervai.commands.screening.clinical import ClinicalSheet
from cervai.commands.screening.job import Job
from cervai.commands.screening.plan import make_plan
from cervai.commands.screening.work import Work
from cervai.commands.screening.worklist import Worklist, publish
from cervai.console import quietly, say, say_counts
from cervai.data.inputs import require_exists
from cervai.errors import InputError, listing
from cervai.files import require_outside
from cervai.inference.adequacy import HARDLY_A_CELL, Criteria
from cervai.inference.finding import TILE
from cervai.inference.model import Model
from cervai.inference.optics import Optics
from cervai.inference.screened import Screened
from cervai.reporting.wording import NOT_GRADED, SYNTHETIC_MODEL, WEAK, review_line, status_name
from cervai.reporting.worklist_page import counted, grouping_lines


def screen(
    model: PathLike | Model,
    images: PathLike,
    *,
    out: PathLike,
    microns: float | None = None,
    model_microns: float | None = None,
    tile: int | None = None,
    outline_all: bool = False,
    preparation: str = "liquid",
    min_cells: int | None = None,
    max_blur: float | None = None,
    clinical: PathLike | None = None,
    slide_pattern: str | None = None,
    settle: float | None = None,
    trust: str | Collection[str] = (),
    quiet: bool = False,
) -> Results:
    """Grade slides and their cells, or outline the cells. Called again, it does only what is new.

    Args:
        model: A `screening`, `slides` or `outlines` run or its model, as a folder or an object.
        images: A field, a slide, or a folder of them.
        out: A folder for the tables `slides`, `images` and `cells`, the GeoJSON and the report.
        microns: The images' microns per pixel, in place of those that they state.
        model_microns: The microns per pixel of the model's training images.
        tile: The side of the tiles that slides are read in. It changes only time and memory.
        outline_all: Outline every cell of a slide file, not only those flagged or in doubt.
        preparation: `liquid` or `conventional`, which need 5,000 and 8,000 squamous cells.
        min_cells: The squamous cells that an adequate slide needs, in place of those counts.
        max_blur: The widest blur that is still in focus, in pixels.
        clinical: A sheet with the column `slide`, and those that a `slides` model learned from.
        slide_pattern: A regular expression that finds an image's slide in its path.
        settle: The seconds for which a file must have been unchanged.
        trust: Modules that the model may import.
        quiet: Print nothing.
    """
    criteria = Criteria.of(preparation, min_cells, max_blur)
    path, results = Path(images).expanduser(), Results(Path(out))
    require_exists(path)
    require_outside(results.path, path)
    loaded = replace(opened(model, trust).trained_at(model_microns), outline_all=outline_all)
    _require_able(loaded, tile)
    sheet = ClinicalSheet.read(Path(clinical).expanduser(), loaded) if clinical else None
    root = path if path.is_dir() else path.parent
    optics = Optics(microns, loaded.info.microns, loaded.info.prescale)
    job = Job(loaded, root, Screened(results.path), optics, tile or TILE, criteria)
    job.require_own_folder()
    with quietly(quiet):
        for warning in [SYNTHETIC_MODEL] * loaded.info.synthetic + [WEAK] * loaded.info.weak:
            say(warning)
        plan = make_plan(job, path, sheet, slide_pattern, SETTLE if settle is None else settle)
        job.claim_folder()
        work = Work(job, plan)
        work.run(partial(publish, job, plan))
        _say_result(job, publish(job, plan, work.waiting), work.screened)
    return results


def _require_able(model: Model, tile: int | None) -> None:
    if not (model.slide_grader or (model.finder and (model.classifiers or model.outliner))):
        raise InputError(
            f"The model in {model.folder} cannot find cells and grade them. "
            "Train one with `cervai pipeline screening` or `cervai pipeline slides`."
        )
    if model.outline_all and not model.outliner:
        raise InputError("This model draws no outlines. Train one with --segmenter.model.")
    if tile and not (model.finder and model.finder.grades_squares):
        raise InputError("This model's tiles are fixed, so --tile has no effect. Leave it out.")


def _say_result(job: Job, worklist: Worklist, screened: int) -> None:
    slides = worklist.slides
    images = [image for slide in slides for image in slide.images]
    cells = sum(image["cells"] or 0 for image in images)
    say(f"{counted(screened, 'image')} screened." if screened else "Nothing new was screened.")
    if worklist.waiting:
        say(f"These are still being copied, and wait:{listing(worklist.waiting)}")
    for line in grouping_lines(slides):
        say(line)
    say_counts(status_name(slide.row["status"]) for slide in slides)
    found = f"{counted(cells, 'cell')} in " if job.model.finder else ""
    totals = f"{found}{counted(len(images), 'image')} of {counted(len(slides), 'slide')}"
    say(f"{totals}: {job.results.out / 'report.html'}")
    if barren := sum(HARDLY_A_CELL in image["notes"] for image in images):
        flags = "--microns" if job.optics.trained else "--microns and --model-microns"
        say(
            f"In {barren:,} of {counted(len(images), 'image')} there is stain, but hardly a cell "
            f"was found. Check their exposure, and give their magnification with {flags}."
        )
    if not job.grades:
        say(NOT_GRADED)
    elif cells:
        say(review_line(sum(image.get("review", 0) for image in images), cells))
