"""labelme's JSON: a file of shapes for each image, in the upright picture's pixels."""

import math
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import shapely

from cervai.data.annotations.drawings import (
    Drawing,
    Export,
    ImageIndex,
    confidence_of,
    folders_in,
    json_in,
    parsing,
    stated_size,
)
from cervai.data.annotations.shapes import Marks, Shape, outline_through
from cervai.data.annotations.sidecars import pair_by_name

NAME = "labelme"
_UNREADABLE = "it is not readable labelme JSON", "Save it again in labelme."


def read(images: Sequence[PurePosixPath], folder: Path, files: Sequence[PurePosixPath]) -> Export:
    # The name comes first, because `imagePath` goes stale when both files are renamed.
    paired = pair_by_name(images, folder, {file: file.stem for file in files}).files
    owners = {path: image for (image, _), paths in paired.items() for path in paths}
    export, index = Export(NAME), ImageIndex(images if len(owners) < len(files) else ())
    named = {name for file in files for name in folders_in(file)}
    for file in files:
        path = folder / file
        with parsing(*_UNREADABLE, path):
            document = json_in(path)
            written = document.get("imagePath") or ""
            found = [owners[path]] if path in owners else index.find(written, file, named)
            if len(found) == 1:
                export.drawings.append(_drawing(path, found[0], document))
    return export


def read_drawing(path: Path, image: str) -> Drawing:
    """Errors leave the file's name to the caller."""
    with parsing(*_UNREADABLE):
        return _drawing(path, image, json_in(path))


def _drawing(path: Path, image: str, document: dict[str, Any]) -> Drawing:
    marks = Marks()
    for entry in document["shapes"]:
        kind, group = entry.get("shape_type") or "polygon", entry.get("group_id")
        shape = Shape(
            str(entry["label"] or "").strip(),
            _geometry(kind, entry["points"]),
            is_box=kind in ("rectangle", "mask"),  # A mask's points are its box.
            group=None if group is None else str(group),
        )
        marks.add_scored(shape, confidence_of(entry))
    size = stated_size(document.get("imageWidth"), document.get("imageHeight"))
    return Drawing(path, image, marks, size)


def _geometry(kind: str, points: list[list[float]]) -> shapely.Geometry:
    if kind in ("point", "points"):
        return shapely.MultiPoint(points)
    if kind == "circle":
        centre, rim = points
        return shapely.Point(centre).buffer(math.dist(centre, rim)) or shapely.Point(centre)
    if kind in ("rectangle", "mask"):
        return outline_through(points).envelope
    return shapely.LineString(points) if kind in ("line", "linestrip") else outline_through(points)
