"""An image's cells for QuPath, without ever replacing a file that a person has changed."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from cervai.commands.reviewing.marks import free_name, reviewed_checksums
from cervai.commands.screening.job import Job
from cervai.commands.screening.scales import Image
from cervai.data.annotations.detections import SUFFIX, Detection, write_detections
from cervai.data.annotations.shapes import CELL
from cervai.errors import InputError
from cervai.files import LONGEST_NAME
from cervai.fingerprint import sha256_of
from cervai.imaging.reading import orientation_of
from cervai.inference.outlining import measurement_columns
from cervai.reporting.overlays import drawn_outlines
from cervai.reporting.palette import Colour, class_colours

_MEASURED = frozenset(measurement_columns(in_microns=True))


def require_room_in_name(image: Image) -> None:
    if len(os.fsencode(Path(image.name + SUFFIX).name)) > LONGEST_NAME:
        raise InputError(f"its name is too long to take {SUFFIX} after it. Shorten it.")


def write_geojson(job: Job, image: Image, cells: pd.DataFrame, scale: float) -> tuple[str, str]:
    """Its name within `out`, and its checksum. Beside a corrected file it takes another name."""
    info, results = job.model.info, job.results
    fresh, colours = (
        results.work_path(image.name) / f"cells{SUFFIX}",
        class_colours(info.classes, info.abnormal),
    )
    write_cells(fresh, job.root / image.file, cells, (info.crop or 0) / scale, colours)
    checksum, earlier = sha256_of(fresh), results.image(image.name)
    before = earlier.geojson_sha256 if earlier else None
    own = {checksum, before, *reviewed_checksums(results, image.name)}
    name = free_name(results.out, image.name, own)
    (results.out / name).parent.mkdir(parents=True, exist_ok=True)
    fresh.replace(results.out / name)
    return name, checksum


def write_cells(
    path: Path, source: Path, cells: pd.DataFrame, crop: float, colours: dict[str, Colour]
) -> None:
    """A line for each of the cells of the image `source`, in whose pixels `crop` is."""
    detections = _detections(drawn_outlines(cells, crop), colours)
    write_detections(path, detections, orientation_of(source))


def _detections(cells: pd.DataFrame, colours: dict[str, Colour]) -> Iterator[Detection]:
    measured = [name for name in cells if name.startswith(("p_", "p:"))]
    measured += [name for name in cells if name in _MEASURED]
    marks = [name for name in ("flagged", "review") if name in cells]
    for values in cells.to_numpy(object):
        cell = dict(zip(cells.columns.tolist(), values, strict=True))
        numbers = {name: cell[name] for name in measured}
        numbers |= {name: float(bool(cell[name])) for name in marks}
        label, outline = cell.get("prediction", CELL), np.array(cell["outline"])
        yield Detection(
            cell["x"], cell["y"], outline, label, colours.get(label), numbers, cell["nucleus"]
        )
