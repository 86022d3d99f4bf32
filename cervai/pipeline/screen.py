"""`cervai screen`: fields and slides to tables, GeoJSON for QuPath, and a report."""

import hashlib
import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cervai.console import say
from cervai.data.annotations.detections import SUFFIX, Detection, write_detections
from cervai.data.listing import find_scans
from cervai.errors import InputError, listing
from cervai.files import csv_text, make_output_folder, replacing, require_outside, write_csv
from cervai.imaging.slides import is_slide, open_scan
from cervai.inference.folder import DESCRIPTION, find_model, load_model
from cervai.inference.model import Model
from cervai.inference.screening import SUMMARY, crop_of, screen_scan, summary_of
from cervai.outputs import exclusive
from cervai.reporting.examples import Example, thumbnail
from cervai.reporting.overlays import Colour, class_colours, overlay
from cervai.reporting.pages import write_screening_page
from cervai.reporting.wording import SYNTHETIC_MODEL, WEAK
from cervai.store import key_of

PROGRESS = ".screening"
FIRST_COLUMNS = ["image", "x", "y", "prediction", "p_abnormal"]
OVERLAYS, GALLERY = 12, 48
LONGEST_NAME = 255
SCALES = (0.05, 8)


@dataclass(frozen=True)
class Optics:
    """Microns a pixel: of the inputs, where the user gives them, and of the model's training."""

    given: float | None
    trained: float | None

    def scale(self, stated: float | None, slide: bool) -> float:
        microns = self.given or stated
        if microns is None and not slide:
            return 1
        if microns is None:
            raise InputError("it does not state its microns per pixel. Give them with --microns.")
        if self.trained is None:
            raise InputError(
                f"it has {microns:.4g} microns a pixel, but the model does not record those of its "
                "training images. Give them with --model-microns."
            )
        if not SCALES[0] <= (scale := microns / self.trained) <= SCALES[1]:
            raise InputError(
                f"its {microns:.4g} microns a pixel are too far from the model's "
                f"{self.trained:.4g}. Check --microns."
            )
        return 1 if abs(scale - 1) < 1e-3 else scale


@dataclass
class _Findings:
    images: list[dict[str, Any]] = field(default_factory=list)
    errors: list[dict[str, str]] = field(default_factory=list)
    overlays: list[Example] = field(default_factory=list)
    gallery: list[Example] = field(default_factory=list)


def screen_to_folder(
    source: Path, path: Path, out: Path, microns: float | None, trained: float | None, tile: int
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The table of images, and those that could not be read. Run again, it continues."""
    model = load_model(source)
    if model.finder is None:
        raise InputError(
            f"The model in {source} cannot find cells. Train one with `cervai pipeline screening`."
        )
    if warnings := [SYNTHETIC_MODEL] * model.info.synthetic + [WEAK] * model.info.weak:
        say("\n".join(warnings))
    optics = Optics(microns, trained or model.info.microns)
    root, names, _ = find_scans(path)
    _require_scales(root, names, optics)
    require_outside(out, path)
    description = hashlib.sha256((find_model(source) / DESCRIPTION).read_bytes()).hexdigest()
    progress = (
        out / PROGRESS / key_of([description, microns, optics.trained, tile, str(path.resolve())])
    )
    if not progress.parent.exists():
        make_output_folder(out)
    elif not progress.exists():
        raise InputError(
            f"{out} holds an unfinished screening with another model, input or options. "
            "Give the same again to finish it, or give another --out."
        )
    with exclusive(out):
        progress.mkdir(parents=True, exist_ok=True)
        found = _Findings()
        with (
            replacing(out / "cells.csv") as scratch,
            scratch.open("w", encoding="utf-8", errors="backslashreplace") as file,
        ):
            empty = model.table([]).assign(image="", x=0, y=0, p_cell=0.0)
            columns = [*FIRST_COLUMNS, *empty.columns.difference(FIRST_COLUMNS, sort=False)]
            file.write(csv_text(empty[columns]))
            for name in names:
                try:
                    cells = _screened(model, root, name, optics, tile, progress, found)
                except InputError as error:
                    found.errors.append({"image": name, "error": str(error)})
                    continue
                file.write(csv_text(cells.assign(image=name)[columns], header=False))
        images = pd.DataFrame(found.images, columns=["image", *SUMMARY])
        errors = pd.DataFrame(found.errors, columns=["image", "error"])
        write_csv(out / "images.csv", images)
        if len(errors):
            write_csv(out / "errors.csv", errors)
        write_screening_page(out, model.info, images, errors, found.overlays, found.gallery)
        shutil.rmtree(progress.parent)
    return images, errors


def _require_scales(root: Path, names: list[str], optics: Optics) -> None:
    """Ask before the long work starts. A slide that cannot be opened is reported in its turn."""
    stated: dict[str, float | None] = {}
    for name in names:
        try:
            if is_slide(root / name):
                with open_scan(root / name) as scan:
                    stated[name] = scan.microns
        except InputError:
            continue
    faults = []
    for name in names if optics.given else stated:
        try:
            optics.scale(stated.get(name), slide=True)
        except InputError as error:
            faults.append(f"{name}: {error}")
    if faults:
        raise InputError(f"The magnification must be known:{listing(faults, 3)}")


def _screened(
    model: Model, root: Path, name: str, optics: Optics, tile: int, progress: Path, found: _Findings
) -> pd.DataFrame:
    path, geojson = root / name, progress.parents[1] / f"{name}{SUFFIX}"
    if len(os.fsencode(geojson.name)) >= LONGEST_NAME:
        raise InputError(f"its name is too long to take {SUFFIX} after it. Shorten it.")
    colours = class_colours(model.classes, model.info.abnormal)
    with open_scan(path) as scan:
        scale, file = optics.scale(scan.microns, scan.is_slide), path.stat()
        journal = progress / key_of([name, file.st_size, file.st_mtime_ns])
        if geojson.exists() and not journal.exists():
            raise InputError("it has changed since it was screened. Screen it into another --out.")
        if scan.is_slide:
            doing = "continuing" if journal.exists() else "screening"
            say(f"{name}: {doing} at {scale:.3g} times its size")
        cells = screen_scan(model, scan, scale, tile, journal)
        if not geojson.exists():  # One from before an interruption may hold corrections by now.
            write_detections(geojson, _detections(cells, colours))
        summary = summary_of(cells)
        rank = -1 if cells.empty else summary["score"]
        if _ranks_among(found.overlays, rank, OVERLAYS):
            picture = overlay(scan, cells, colours)
            caption = f"{summary['status']}: {summary['abnormal']:,} of {len(cells):,} cells"
            _insert(found.overlays, Example(name, caption, [picture], rank), OVERLAYS)
        for cell in cells.sort_values("p_abnormal")[::-1][:GALLERY].to_dict("records"):
            if _ranks_among(found.gallery, cell["p_abnormal"], GALLERY):
                x, y = (int((cell[axis] + 0.5) * scale) for axis in "xy")
                picture = thumbnail(crop_of(scan, scale, x, y, 3 * (model.info.crop or 96) // 2))
                doubt = cell["review"] and f", {cell['review']}"
                caption = f"{cell['prediction']}, {cell['p_abnormal']:.2f} abnormal{doubt}"
                place = f"{name} at {cell['x']}, {cell['y']}"
                _insert(
                    found.gallery, Example(place, caption, [picture], cell["p_abnormal"]), GALLERY
                )
    found.images.append({"image": name, **summary})
    return cells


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
