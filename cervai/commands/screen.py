"""`cervai screen`: fields and slides to tables, GeoJSON for QuPath, and a report."""

import hashlib
from collections.abc import Collection
from pathlib import Path

from cervai import __version__
from cervai.commands.results import PathLike, Results, opened
from cervai.commands.screen_runs import Outlining, Screening
from cervai.console import quietly, say, say_counts
from cervai.data.inputs import find_scans
from cervai.data.left_out import ERRORS, LeftOut, write_errors
from cervai.errors import InputError, listing
from cervai.files import replacing, require_outside, write_csv
from cervai.imaging.slides import is_slide, scenes_of
from cervai.inference.finding import TILE
from cervai.inference.folder import DESCRIPTION
from cervai.inference.model import Model
from cervai.inference.optics import Optics
from cervai.outputs import exclusive, remove, require_empty
from cervai.reporting.wording import SYNTHETIC_MODEL, WEAK
from cervai.store import key_of

PROGRESS = ".screening"


def screen(
    model: PathLike | Model,
    images: PathLike,
    *,
    out: PathLike,
    microns: float | None = None,
    model_microns: float | None = None,
    tile: int | None = None,
    trust: str | Collection[str] = (),
    quiet: bool = False,
) -> Results:
    """Find and grade or outline the cells of fields or slides. Given again, it continues.

    Args:
        model: A `screening` or `outlines` run or its model, as a folder or an object.
        images: A field, a slide, or a folder of them.
        out: A new folder for the tables `cells` and `images`, the GeoJSON files and the report.
        microns: The images' microns per pixel, in place of those that they state.
        model_microns: Those of the model's training images.
        tile: The side of the tiles that slides are read in. It changes only time and memory.
        trust: Modules that the model may import.
        quiet: Print nothing.
    """
    loaded = opened(model, trust).trained_at(model_microns)
    if not (loaded.finder and (loaded.classifiers or loaded.outliner)):
        raise InputError(
            f"The model in {loaded.folder} cannot find cells and grade them. "
            "Train one with `cervai pipeline screening`."
        )
    if tile and not loaded.finder.grades_squares:
        raise InputError("The thresholds' tiles are fixed, so --tile has no effect. Leave it out.")
    with quietly(quiet):
        for warning in [SYNTHETIC_MODEL] * loaded.info.synthetic + [WEAK] * loaded.info.weak:
            say(warning)
        optics = Optics(microns, loaded.info.microns)
        _screen(loaded, Path(images), Path(out), optics, tile or TILE)
    return Results(Path(out))


def _screen(model: Model, path: Path, out: Path, optics: Optics, tile: int) -> None:
    root, names, left_out = find_scans(path)
    scenes = _scenes(root, names, optics, left_out)
    require_outside(out, path)
    description = hashlib.sha256((model.folder / DESCRIPTION).read_bytes()).hexdigest()
    job = key_of(
        [__version__, description, optics.given, optics.trained, tile, str(path.resolve())]
    )
    _require_free(progress := out / PROGRESS / job)
    with exclusive(out):
        _require_free(progress)
        progress.mkdir(parents=True, exist_ok=True)
        found = (Screening if model.classifiers else Outlining)(
            model, root, optics, tile, progress, left_out
        )
        with (
            replacing(out / "cells.csv") as scratch,
            scratch.open("w", encoding="utf-8", errors="backslashreplace") as file,
        ):
            found.write_cells(scenes, file)
        images = found.summaries()
        write_csv(out / "images.csv", images)
        remove(out / ERRORS)
        write_errors(out, left_out)
        found.write_page(out, images)
        # Renamed first, since a half-deleted record would pass for one of changed files.
        remove(progress.parent.rename(out / f"{PROGRESS}-{job}"))
    say_counts(images["status"])
    say(f"{images['cells'].sum():,} cells in {len(images):,} images: {out / 'report.html'}")
    say(found.closing_line(images))


def _require_free(progress: Path) -> None:
    out = progress.parents[1]
    if not any(progress.parent.glob("*")):
        require_empty(out)
    elif not progress.exists():
        raise InputError(
            f"{out} holds an unfinished screening with another model, input or options. "
            "Give the same again to finish it, or give another --out."
        )


def _scenes(
    root: Path, names: list[str], optics: Optics, left_out: list[LeftOut]
) -> dict[str, tuple[str, int]]:
    """Each scene's file and number, under its name in the results.

    Unless some can be brought to the model's scale, this asks before the long work starts.
    """
    scenes, faults = {}, []
    for name in names:
        try:
            stated, slide = scenes_of(root / name), is_slide(root / name)
        except InputError as error:
            left_out.append(LeftOut(name, str(error)))
            continue
        for scene, microns in enumerate(stated):
            title = f"{name}.scene{scene + 1}" if scene else name
            try:
                optics.scale(microns, slide)
                scenes[title] = name, scene
            except InputError as error:
                faults.append(LeftOut(title, str(error)))
    if faults and not scenes:
        raise InputError(f"The magnification must be known:{listing(faults, 3)}")
    left_out += faults
    return scenes
