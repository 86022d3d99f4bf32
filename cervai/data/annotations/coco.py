"""COCO JSON: one file that lists images, categories and annotations."""

import re
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import cv2
import numpy as np
import shapely

from cervai.data.annotations.drawings import (
    Drawing,
    Export,
    ImageIndex,
    confidence_of,
    folders_in,
    json_in,
    parsing,
    path_in,
    role_in,
    stated_size,
)
from cervai.data.annotations.shapes import Marks, Shape, outline_through
from cervai.data.left_out import LeftOut
from cervai.errors import InputError
from cervai.imaging.reading import PIXEL_LIMIT

Entry = dict[str, Any]


def read(images: Sequence[PurePosixPath], folder: Path, files: Sequence[PurePosixPath]) -> Export:
    export, index = Export("COCO"), ImageIndex(images)
    for file in files:
        with parsing("it is not readable COCO JSON", "Export it again.", folder / file):
            document = json_in(folder / file)
            if _marks_objects(document):
                _add_file(export, document, index, folder, file)
    return export


def _marks_objects(document: Any) -> bool:
    """Not a model's bare list of results, Label Studio's notes of the classes, or captions."""
    if not isinstance(document, dict) or not document.keys() & {"images", "annotations"}:
        return False
    return not any("caption" in entry for entry in document.get("annotations", [])[:1])


def _add_file(
    export: Export, document: Entry, index: ImageIndex, folder: Path, file: PurePosixPath
) -> None:
    path, role = folder / file, role_in(file.parts)
    listed = _by_id(document["images"], "images")
    export.files.add(path)
    written = {key: folders_in(path_in(entry["file_name"])) for key, entry in listed.items()}
    named = {name for folders in written.values() for name in folders}
    first_keys: dict[str, str] = {}
    for key, marks in _marks_by_image(document, listed).items():
        entry = listed[key]
        if image := _image_of(entry["file_name"], index, file, named):
            if written[first := first_keys.setdefault(image, key)] != written[key]:
                raise InputError(
                    f"both {listed[first]['file_name']} and {entry['file_name']} fit {image}. "
                    "Put the images in those folders."
                )
            size = stated_size(entry.get("width"), entry.get("height"))
            export.drawings.append(Drawing(path, image, marks, size, role))
        else:
            why = f"{file} has {len(marks.shapes):,} shapes for it, but it is not there. Add it."
            export.lost.append(LeftOut(entry["file_name"], why))


def _by_id(entries: list[Entry], what: str) -> dict[str, Entry]:
    found: dict[str, Entry] = {}
    for entry in entries:
        if found.setdefault(str(entry["id"]), entry) != entry:
            raise InputError(f"two of its {what} have the id {entry['id']}. Number them anew.")
    return found


def _image_of(name: str, index: ImageIndex, file: PurePosixPath, named: set[str]) -> str | None:
    # The images of `instances_day1.json` are in a folder `day1`, if there is one.
    subset = file.stem.removeprefix("instances_")
    is_in_subset = subset != file.stem and not re.search(r"[/\\]", name)
    found = index.find(f"{subset}/{name}" if is_in_subset else name, file, named)
    if len(found) > 1:
        found = (
            [image for image in found if subset in image.split("/")[:-1]]
            or [image for image in found if role_in(image.split("/")[:-1]) == role_in(file.parts)]
            or found
        )
    if len(found) > 1:
        raise InputError(
            f"{name} fits both {found[0]} and {found[1]}. Add its folder to file_name."
        )
    return next(iter(found), None)


def _marks_by_image(document: Entry, listed: dict[str, Entry]) -> dict[str, Marks]:
    categories = _by_id(document.get("categories", []), "categories")
    categories.setdefault("None", {"name": ""})  # A shape without a class.
    marks = {key: Marks() for key in listed}
    for entry in document.get("annotations", []):
        for key, known in (("image_id", listed), ("category_id", categories)):
            if str(entry[key]) not in known:
                raise InputError(
                    f"an annotation has the {key} {entry[key]}, which it does not list. Add it."
                )
        label = str(categories[str(entry["category_id"])]["name"]).strip()
        own = marks[str(entry["image_id"])]
        if shape := _shape(entry, label):
            own.add_scored(shape, confidence_of(entry))
        else:
            own.unused.append(
                f"a {label} annotation has no bbox, segmentation or single keypoint. Draw one."
            )
    return marks


def _shape(entry: Entry, label: str) -> Shape | None:
    # CVAT, which adds attributes, calls every painted mask a crowd.
    is_crowd = entry.get("iscrowd") in (1, "1") and "attributes" not in entry
    outline, keypoints = _outline(entry.get("segmentation")), entry.get("keypoints") or []
    if outline and (outline.convex_hull.area or not entry.get("bbox")):
        return Shape(label, outline, "several" if is_crowd else "one")
    if len(keypoints) == 3 and keypoints[2]:
        return Shape(label, outline_through(keypoints[:2]))
    if not any(entry.get("bbox") or []):  # Four zeros stand for no box.
        return None
    left, top, width, height = map(float, entry["bbox"])
    # A box that was dragged up or to the left has a negative size.
    box = shapely.box(left, top, left + width, top + height)
    if not box.area:
        return Shape(label, shapely.Point(left + width / 2, top + height / 2))
    return Shape(label, box, "several" if is_crowd else "one", is_box=True)


def _outline(segmentation: Any) -> shapely.Geometry | None:
    if not segmentation:
        return None
    if isinstance(segmentation, dict):
        return _traced(segmentation)
    rings = segmentation if isinstance(segmentation[0], list) else [segmentation]
    return shapely.GeometryCollection(
        [outline_through(ring) for ring in rings if np.size(ring) > 4]
    )


def _traced(encoded: Entry) -> shapely.Geometry | None:
    """The outline of a mask in run-length encoding, which goes down one column after another."""
    height, width = encoded["size"]
    counts = encoded["counts"]
    runs = np.array(_unpacked(counts) if isinstance(counts, str) else counts, np.int64)
    if runs.sum() != height * width or (runs < 0).any() or height * width > PIXEL_LIMIT:
        raise ValueError("a mask's runs do not fill its size")
    if len(runs) < 2:
        return None
    # Only the columns that the mask touches are unrolled.
    left, runs[0] = divmod(runs[0], height)
    if len(runs) % 2:
        runs[-1] %= height
    columns = np.repeat((np.arange(len(runs)) % 2).astype(np.uint8), runs).reshape(-1, height)
    contours, _ = cv2.findContours(columns, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    # A contour runs through the middles of the outermost pixels.
    parts = [outline_through(each[:, 0, ::-1] + (left + 0.5, 0.5)) for each in contours]
    return shapely.union_all(shapely.buffer(shapely.make_valid(parts), 0.5, quad_segs=1))


def _unpacked(text: str) -> list[int]:
    """Each character holds five bits of a signed number, and a sixth if more follow."""
    runs: list[int] = []
    value = bits = 0
    for code in (ord(character) - 48 for character in text):
        value, bits = value | (code & 31) << bits, bits + 5
        if not code & 32:
            value -= 1 << bits if code & 16 else 0
            # From the fourth on, a run is stored as its difference from the last of its kind.
            runs.append(value + (runs[-2] if len(runs) > 2 else 0))
            value = bits = 0
    return runs
