"""`cervai cut`: the marked parts of slides, as fields and a manifest that any pipeline reads."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import numpy as np
import pandas as pd
from PIL import Image

from cervai.data.listing import find_scans
from cervai.data.marks import SUFFIX, marked_cells
from cervai.data.options import DataOptions
from cervai.data.readers.annotated import groups_of, pairs
from cervai.errors import InputError, listing
from cervai.files import make_output_folder, write_csv
from cervai.imaging.slides import Scan, open_scan

FIELD = 1024


def cut_slides(path: Path, options: DataOptions, out: Path) -> tuple[pd.DataFrame, float | None]:
    """The manifest, and the fields' microns a pixel: `data.microns`, or else the first slide's."""
    root, names, _ = find_scans(path)
    found = pairs(root, list(map(PurePosixPath, names)), options.marks)
    if not found:
        raise InputError(f"No slide in {path} has a {SUFFIX} file beside it. Give --data.marks.")
    marked = {name: marked_cells(root / name, file, options.crop) for name, file in found.items()}
    if all(cells.empty for cells in marked.values()):
        raise InputError(f"The {SUFFIX} files for {path} classify no cell. Set the classes.")
    stated = {name: _microns(root, name) for name in marked}
    known = [microns for microns in stated.values() if microns]
    if known and len(known) < len(stated):
        raise InputError(
            "These do not state their microns per pixel, so they cannot be brought to the others' "
            f"magnification. Cut them apart:{listing(name for name in stated if not stated[name])}"
        )
    make_output_folder(out, path)
    microns, parts = options.microns or next(iter(known), None), []
    for name, cells in marked.items():
        try:
            with open_scan(root / name) as scan:
                scale = scan.microns / microns if scan.microns and microns else 1
                for corner, pixels, inside in _fields(scan, scale, cells):
                    (out / name).mkdir(parents=True, exist_ok=True)
                    Image.fromarray(pixels).save(out / (image := f"{name}/{corner}.png"))
                    parts.append(inside.assign(image=image, group=name))
        except InputError as error:
            raise InputError(f"{name}: {error}") from error
    rows = pd.concat(parts)[["image", "label", "group", "x", "y", "extracted"]]
    rows["group"] = groups_of(rows["group"], rows["label"])
    write_csv(out / "manifest.csv", rows := rows.drop_duplicates(["image", "x", "y"]))
    return rows, microns


def _microns(root: Path, name: str) -> float | None:
    try:
        with open_scan(root / name) as scan:
            return scan.microns
    except InputError as error:
        raise InputError(f"{name}: {error}") from error


def _fields(
    scan: Scan, scale: float, cells: pd.DataFrame
) -> Iterator[tuple[str, np.ndarray, pd.DataFrame]]:
    """Each square of a grid that holds marks: its corner, its pixels, and its marks."""
    points, size = cells[["x", "y"]].to_numpy(int), np.array(scan.scaled_size(scale))
    if ((points < 0) | (points > scan.size)).any():
        raise InputError(f"its {SUFFIX} file marks cells outside it. Check the files' names.")
    points = np.minimum(points * scale, size - 1).astype(int)
    placed = cells.assign(x=points[:, 0] % FIELD, y=points[:, 1] % FIELD)
    for (left, top), inside in placed.groupby(list(points.T // FIELD * FIELD)):
        width, height = np.minimum(size - (left, top), FIELD).tolist()
        yield f"{left}_{top}", scan.read(int(left), int(top), width, height, scale), inside
