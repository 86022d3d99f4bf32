"""One run of `cervai screen`, image by image, with a model that grades or only outlines."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd

from cervai.console import say
from cervai.data.annotations.detections import SUFFIX, Detection, write_detections
from cervai.data.annotations.shapes import CELL
from cervai.data.left_out import LeftOut
from cervai.errors import DamagedModelError, InputError
from cervai.files import LONGEST_NAME, csv_text, is_disk_full
from cervai.imaging.reading import orientation_of
from cervai.imaging.slides import Scan, open_scan
from cervai.inference.image_status import CLEAR, SUMMARY, fewest_cells, summary_of
from cervai.inference.model import Model
from cervai.inference.optics import Optics
from cervai.inference.outlining import measurement_columns, polygons_of
from cervai.inference.screening import cell_columns, screen_scan
from cervai.reporting.examples import Example, thumbnail
from cervai.reporting.outlines import outlines_picture, write_outlining_page
from cervai.reporting.overlays import Colour, class_colours, drawn_outlines, overlay, picture_of
from cervai.reporting.pages import write_screening_page
from cervai.reporting.wording import NOT_GRADED, review_line
from cervai.store import key_of

FIRST_COLUMNS = ["image", "x", "y", "prediction", "p_abnormal"]
OVERLAYS, GALLERY = 12, 48


@dataclass
class Screening:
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
        own = ["image", *(name for name in cell_columns(self.model) if name != "unusual")]
        columns = list(dict.fromkeys([*(name for name in FIRST_COLUMNS if name in own), *own]))
        file.write(csv_text(pd.DataFrame(columns=columns)))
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

    def write_page(self, out: Path, images: pd.DataFrame) -> None:
        write_screening_page(
            out, self.model.info, images, self.left_out, self.overlays, self.gallery
        )

    def closing_line(self, images: pd.DataFrame) -> str:
        return review_line(images["review"].sum(), images["cells"].sum())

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
            microns = self.optics.given or scan.microns
            cells = screen_scan(self.model, scan, scale, self.tile, journal, microns).rows
            cells = drawn_outlines(cells, (self.model.info.crop or 0) / scale)
            if not geojson.exists():  # One from before an interruption may hold corrections.
                write_detections(geojson, _detections(cells, self.colours), orientation_of(path))
            summary = self._note(name, scan, scale, cells)
        self.images.append({"image": name, **summary, "notes": " ".join(scan.notes)})
        return cells

    def _note(self, name: str, scan: Scan, scale: float, cells: pd.DataFrame) -> dict[str, Any]:
        """Keep its pictures for the report, and give its part of `images.csv`."""
        summary = summary_of(cells, fewest_cells(scan, scale))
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
        return summary | {"unusual": cells["unusual"].to_numpy(bool)}


class Outlining(Screening):
    """Nothing is graded, so no image has a score, and no status can be taken for a negative."""

    def summaries(self) -> pd.DataFrame:
        return pd.DataFrame(self.images, columns=["image", "cells", "status", "notes"])

    def write_page(self, out: Path, images: pd.DataFrame) -> None:
        write_outlining_page(out, self.model.info, images, self.left_out, self.overlays)

    def closing_line(self, images: pd.DataFrame) -> str:
        return NOT_GRADED

    def _note(self, name: str, scan: Scan, scale: float, cells: pd.DataFrame) -> dict[str, Any]:
        if _ranks_among(self.overlays, len(cells), OVERLAYS):
            picture = outlines_picture(scan, polygons_of(cells))
            example = Example(name, f"{len(cells):,} cells", [picture], len(cells))
            _insert(self.overlays, example, OVERLAYS)
        return {"cells": len(cells), "status": "not graded"}


def _ranks_among(examples: list[Example], rank: float, most: int) -> bool:
    return len(examples) < most or rank > examples[-1].rank


def _insert(examples: list[Example], example: Example, most: int) -> None:
    examples[:] = sorted([*examples, example], key=lambda each: -each.rank)[:most]


def _detections(cells: pd.DataFrame, colours: dict[str, Colour]) -> Iterator[Detection]:
    measured = set(measurement_columns(in_microns=True))
    for cell in cells.to_dict("records"):
        numbers = {name: value for name, value in cell.items() if name.startswith(("p_", "p:"))}
        numbers |= {name: value for name, value in cell.items() if name in measured}
        label = cell.get("prediction", CELL)
        yield Detection(
            cell["x"],
            cell["y"],
            np.array(cell["outline"]),
            label,
            colours.get(label),
            numbers
            | {name: float(bool(cell[name])) for name in ("flagged", "review") if name in cell},
            cell["nucleus"],
        )
