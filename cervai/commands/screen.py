"""`cervai screen`: fields and slides to tables, GeoJSON for QuPath, and a report."""

import hashlib
import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd

from cervai import __version__
from cervai.commands.results import PathLike, Results, opened
from cervai.console import quietly, say, say_counts
from cervai.data.annotations.detections import SUFFIX, Detection, write_detections
from cervai.data.inputs import find_scans
from cervai.data.left_out import ERRORS, LeftOut, write_errors
from cervai.errors import DamagedModelError, InputError, listing
from cervai.files import LONGEST_NAME, csv_text, is_disk_full, replacing, require_outside, write_csv
from cervai.imaging.reading import orientation_of
from cervai.imaging.slides import Scan, is_slide, open_scan, scenes_of
from cervai.inference.finding import TILE
from cervai.inference.folder import DESCRIPTION
from cervai.inference.model import Model
from cervai.inference.optics import Optics
from cervai.inference.screening import (
    CLEAR,
    SUMMARY,
    fewest_cells,
    picture_of,
    screen_scan,
    summary_of,
)
from cervai.outputs import exclusive, remove, require_empty
from cervai.reporting.examples import Example, thumbnail
from cervai.reporting.overlays import Colour, class_colours, overlay
from cervai.reporting.pages import write_screening_page
from cervai.reporting.wording import SYNTHETIC_MODEL, WEAK, review_line
from cervai.store import key_of

PROGRESS = ".screening"
FIRST_COLUMNS = ["image", "x", "y", "prediction", "p_abnormal"]
OVERLAYS, GALLERY = 12, 48


@dataclass
class _Screening:
    """One run of the command, and what it has found so far."""

    model: Model
    root: Path
    optics: Optics
    tile: int
    progress: Path
    left_out: list[LeftOut]
    images: list[dict[str, Any]] = field(default_factory=list)
    overlays: list[Example] = field(default_factory=list)
    gallery: list[Example] = field(default_factory=list)

    @property
    def colours(self) -> dict[str, Colour]:
        return class_colours(self.model.classes, self.model.info.abnormal)

    def write_cells(self, scenes: dict[str, tuple[str, int]], file: TextIO) -> None:
        empty = self.model.with_batch_marks(self.model.table([]))
        empty = empty.assign(image="", x=0, y=0, p_cell=0.0)
        columns = [*FIRST_COLUMNS, *empty.columns.difference(FIRST_COLUMNS, sort=False)]
        file.write(csv_text(empty[columns]))
        for name, (path, scene) in scenes.items():
            try:
                cells = self._screened(name, self.root / path, scene)
            except DamagedModelError:
                raise
            except InputError as error:
                self.left_out.append(LeftOut(name, str(error)))
            except OSError as error:
                if is_disk_full(error):
                    raise
                self.left_out.append(
                    LeftOut(name, f"its results cannot be saved ({error.strerror}).")
                )
            else:
                file.write(csv_text(cells.assign(image=name)[columns], header=False))

    def summaries(self) -> pd.DataFrame:
        """The rows of `images.csv`. A folder can show a shift that none of its images does."""
        images = pd.DataFrame(self.images, columns=["image", *SUMMARY, "notes", "unusual"])
        names = np.repeat(images["image"].to_numpy(), images["cells"].to_numpy(int))
        unusual = np.concatenate([[], *images.pop("unusual")]).astype(bool)
        shifted = images["image"].isin(names[self.model.calibration.shifted(unusual, names)])
        images.loc[doubted := shifted & (images["status"] == CLEAR), "status"] = "review"
        images.loc[doubted, "notes"] += " Its folder is unlike the training data."
        return images.assign(notes=images["notes"].str.strip())

    def _screened(self, name: str, path: Path, scene: int) -> pd.DataFrame:
        geojson = self.progress.parents[1] / f"{name}{SUFFIX}"
        if len(os.fsencode(geojson.name)) > LONGEST_NAME:
            raise InputError(f"its name is too long to take {SUFFIX} after it. Shorten it.")
        with open_scan(path, scene) as scan:
            scale, file = self.optics.scale(scan.microns, scan.is_slide), path.stat()
            journal = self.progress / key_of([name, file.st_size, file.st_mtime_ns])
            if geojson.exists() and not journal.exists():
                raise InputError("it has changed since it was screened. Give it another --out.")
            if scan.is_slide or scale != 1:
                doing = "continuing" if journal.exists() else "screening"
                say(f"{name}: {doing} at {scale:.3g} times its size")
            for note in scan.notes:
                say(f"{name}: {note}")
            cells = screen_scan(self.model, scan, scale, self.tile, journal)
            if not geojson.exists():  # One from before an interruption may hold corrections.
                write_detections(geojson, _detections(cells, self.colours), orientation_of(path))
            summary = summary_of(cells, fewest_cells(scan, scale))
            self._illustrate(name, scan, scale, cells, summary)
        more = {"notes": " ".join(scan.notes), "unusual": cells["unusual"].to_numpy(bool)}
        self.images.append({"image": name, **summary, **more})
        return cells

    def _illustrate(
        self, name: str, scan: Scan, scale: float, cells: pd.DataFrame, summary: dict[str, Any]
    ) -> None:
        rank = -1 if cells.empty else summary["score"]
        if _ranks_among(self.overlays, rank, OVERLAYS):
            picture = overlay(scan, cells, self.colours)
            caption = f"{summary['status']}: {summary['abnormal']:,} of {len(cells):,} cells"
            _insert(self.overlays, Example(name, caption, [picture], rank), OVERLAYS)
        side = 3 * (self.model.info.crop or 96) // 2
        for cell in cells.sort_values("p_abnormal")[::-1][:GALLERY].to_dict("records"):
            if _ranks_among(self.gallery, rank := cell["p_abnormal"], GALLERY):
                x, y = (int((cell[axis] + 0.5) * scale) for axis in "xy")
                picture = thumbnail(picture_of(scan, scale, x, y, side))
                doubt = cell["review"] and f", {cell['review']}"
                caption = f"{cell['prediction']}, {rank:.2f} abnormal{doubt}"
                place = f"{name} at {cell['x']}, {cell['y']}"
                _insert(self.gallery, Example(place, caption, [picture], rank), GALLERY)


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
    """Find and grade the cells of fields or slides. Given again, it continues.

    Args:
        model: A `screening` run or its model, as a folder or an object.
        images: A field, a slide, or a folder of them.
        out: A new folder for the tables `cells` and `images`, the GeoJSON files and the report.
        microns: The images' microns per pixel, in place of those that they state.
        model_microns: Those of the model's training images.
        tile: The side of the tiles that slides are read in. It changes only time and memory.
        trust: Modules that the model may import.
        quiet: Print nothing.
    """
    loaded = opened(model, trust).trained_at(model_microns)
    if not (loaded.finder and loaded.classifiers):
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
        found = _screen(loaded, Path(images), Path(out), optics, tile or TILE)
        say_counts(found["status"])
        cells = found["cells"].sum()
        say(f"{cells:,} cells in {len(found):,} images: {Path(out, 'report.html')}")
        say(review_line(found["review"].sum(), cells))
    return Results(Path(out))


def _screen(model: Model, path: Path, out: Path, optics: Optics, tile: int) -> pd.DataFrame:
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
        found = _Screening(model, root, optics, tile, progress, left_out)
        with (
            replacing(out / "cells.csv") as scratch,
            scratch.open("w", encoding="utf-8", errors="backslashreplace") as file,
        ):
            found.write_cells(scenes, file)
        images = found.summaries()
        write_csv(out / "images.csv", images)
        remove(out / ERRORS)
        write_errors(out, left_out)
        write_screening_page(out, model.info, images, left_out, found.overlays, found.gallery)
        # Renamed first, since a half-deleted record would pass for one of changed files.
        remove(progress.parent.rename(out / f"{PROGRESS}-{job}"))
    return images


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


def _ranks_among(examples: list[Example], rank: float, most: int) -> bool:
    return len(examples) < most or rank > examples[-1].rank


def _insert(examples: list[Example], example: Example, most: int) -> None:
    examples[:] = sorted([*examples, example], key=lambda each: -each.rank)[:most]


def _detections(cells: pd.DataFrame, colours: dict[str, Colour]) -> Iterator[Detection]:
    for cell in cells.to_dict("records"):
        numbers = {name: value for name, value in cell.items() if name.startswith(("p_", "p:"))}
        yield Detection(
            cell["x"],
            cell["y"],
            np.array(cell["outline"]),
            cell["prediction"],
            colours[cell["prediction"]],
            numbers
            | {name: float(bool(cell[name])) for name in ("flagged", "review") if name in cell},
        )
