"""`cervai cut`: the marked parts of slides, as fields and a manifest that any pipeline reads."""

from pathlib import Path, PurePosixPath

import pandas as pd
from PIL import Image

from cervai.data.listing import find_scans
from cervai.data.marks import SUFFIX, marked_cells
from cervai.data.options import DataOptions
from cervai.data.readers.annotated import pairs
from cervai.errors import InputError
from cervai.files import make_output_folder, write_csv
from cervai.imaging.slides import open_scan

FIELD = 1024


def cut_slides(path: Path, options: DataOptions, out: Path) -> tuple[pd.DataFrame, float | None]:
    """The manifest, and the fields' microns a pixel: `data.microns`, or else the first slide's."""
    root, names = find_scans(path)
    found = pairs(root, list(map(PurePosixPath, names)), options.marks)
    if not found:
        raise InputError(
            f"No slide in {path} has a {SUFFIX} file beside it. Give --data.marks DIR."
        )
    marked = {name: marked_cells(root / name, file, options.crop) for name, file in found.items()}
    make_output_folder(out, path)
    microns, parts = options.microns, []
    for name, cells in marked.items():
        try:
            with open_scan(root / name) as scan:
                microns = microns or scan.microns
                scale = scan.microns / microns if scan.microns and microns else 1
                if not cells[["x", "y"]].le(scan.size).all(axis=None) or cells[["x", "y"]].lt(
                    0
                ).any(axis=None):
                    raise InputError(f"{found[name].name} marks cells outside it. Check the names.")
                width, height = scan.scaled_size(scale)
                cells[["x", "y"]] = (cells[["x", "y"]] * scale).astype(int)
                corners = [
                    cells[axis].clip(upper=n - 1) // FIELD * FIELD
                    for axis, n in (("x", width), ("y", height))
                ]
                for (left, top), inside in cells.groupby(corners):
                    field = out / name / f"{left}_{top}.png"
                    field.parent.mkdir(parents=True, exist_ok=True)
                    size = min(FIELD, width - left), min(FIELD, height - top)
                    Image.fromarray(scan.read(left, top, *size, scale)).save(field)
                    moved = inside.assign(x=inside["x"] - left, y=inside["y"] - top, group=name)
                    parts.append(moved.assign(image=field.relative_to(out).as_posix()))
        except InputError as error:
            raise InputError(f"{name}: {error}") from error
    if not parts:
        raise InputError(f"The {SUFFIX} files for {path} classify no cell. Set the classes.")
    rows = pd.concat(parts)[["image", "label", "group", "x", "y", "extracted"]]
    write_csv(out / "manifest.csv", rows := rows.drop_duplicates(["image", "x", "y"]))
    return rows, microns
