"""An image's cells for QuPath, without ever replacing a file that a person has changed."""

import hashlib
import os
from collections.abc import Iterator
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd

from cervai.commands.screening.job import Job
from cervai.commands.screening.scales import Image
from cervai.data.annotations.detections import SUFFIX, Detection, write_detections
from cervai.data.annotations.shapes import CELL
from cervai.errors import InputError
from cervai.files import LONGEST_NAME
from cervai.imaging.reading import orientation_of
from cervai.inference.outlining import measurement_columns
from cervai.reporting.overlays import Colour, class_colours, drawn_outlines

_MEASURED = frozenset(measurement_columns(in_microns=True))


def require_room_in_name(image: Image) -> None:
    if len(os.fsencode(Path(image.name + SUFFIX).name)) > LONGEST_NAME:
        raise InputError(f"its name is too long to take {SUFFIX} after it. Shorten it.")


def write_geojson(job: Job, image: Image, cells: pd.DataFrame, scale: float) -> tuple[str, str]:
    """Its name within `out`, and its checksum. Beside a corrected file it takes another name."""
    info, fresh = job.model.info, job.results.work_path(image.name) / f"cells{SUFFIX}"
    drawn = drawn_outlines(cells, (info.crop or 0) / scale)
    detections = _detections(drawn, class_colours(info.classes, info.abnormal))
    write_detections(fresh, detections, orientation_of(job.root / image.file))
    checksum, earlier = _checksum(fresh), job.results.image(image.name)
    untouched = (checksum, earlier and earlier.geojson_sha256)
    for number in count(1):
        name = image.name + (f".screened{number}" if number > 1 else "") + SUFFIX
        if not (path := job.results.out / name).exists() or _checksum(path) in untouched:
            break
    path.parent.mkdir(parents=True, exist_ok=True)
    fresh.replace(path)
    return name, checksum


def _checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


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
