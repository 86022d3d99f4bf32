"""Decisions in an image's GeoJSON, as if they had been made in QuPath."""

import json
import shutil
import uuid
from collections.abc import Container, Iterator
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from cervai.data.annotations.detections import SUFFIX
from cervai.files import flush_to_disk, read_json, replacing, write_json
from cervai.fingerprint import sha256_of
from cervai.imaging.reading import orientation_of
from cervai.inference.catalogue import Catalogue, Picture
from cervai.inference.decisions import NOT_A_CELL, Decision, Point, places_among
from cervai.inference.screened import ImageRecord, Screened
from cervai.store import key_of

_IDS = uuid.uuid5(uuid.NAMESPACE_OID, "cervai added cell")


def free_name(out: Path, image: str, own: Container[str | None]) -> str:
    """The first name for an image's GeoJSON that is unused, or has one of our `own` checksums."""
    names = (image + (f".screened{n}" if n > 1 else "") + SUFFIX for n in count(1))
    return next(name for name in names if not (out / name).exists() or sha256_of(out / name) in own)


def _note_path(results: Screened, image: str) -> Path:
    return results.image_path(image).with_suffix(".reviewed")


def _note(results: Screened, image: str) -> dict[str, Any]:
    path = _note_path(results, image)
    return read_json(path) if path.exists() else {}


def reviewed_checksums(results: Screened, image: str) -> list[str]:
    """Of its GeoJSON, as it was last written with decisions."""
    return _note(results, image).get("sha256", [])


def write_marks(catalogue: Catalogue, picture: Picture, cells: dict[Point, Decision]) -> None:
    results = catalogue.results
    record, note = results.image(picture.name), _note(results, picture.name)
    # Whoever is screening it anew will come here afterwards.
    if not (record and record.geojson) or results.work_path(picture.name).exists():
        return
    actions = sorted([*point, cell.action] for point, cell in cells.items())
    state = key_of([record.stamp, record.date, actions])
    if note.get("state") == state or not picture.path.exists():
        return
    original = _original(catalogue, picture, record)
    fresh = original.with_suffix(".next")
    _write(fresh, original, _lines(catalogue, picture, original, cells))
    checksum = sha256_of(fresh)
    earlier = reviewed_checksums(results, picture.name)
    path = results.out / free_name(results.out, picture.name, {record.geojson_sha256, *earlier})
    # Noted first, or after a kill the new file would pass for a person's own.
    write_json(_note_path(results, picture.name), {"sha256": [*earlier, checksum]})
    path.parent.mkdir(parents=True, exist_ok=True)
    fresh.replace(path)
    write_json(_note_path(results, picture.name), {"sha256": [checksum], "state": state})


def _original(catalogue: Catalogue, picture: Picture, record: ImageRecord) -> Path:
    """A copy of what `screen` wrote. Changing its lines is far faster than making them again."""
    results, scheme = catalogue.results, catalogue.scheme
    path = results.image_path(picture.name).with_suffix(f".{record.geojson_sha256}.original")
    if path.exists():
        return path
    written = results.out / str(record.geojson)
    if written.exists() and sha256_of(written) == record.geojson_sha256:
        with replacing(path) as scratch:
            shutil.copyfile(written, scratch)
        return path
    from cervai.commands.screening.geojson import write_cells  # It imports torch.

    found = results.cells(picture.name, embeddings=False)
    assert found is not None
    write_cells(path, picture.path, found.rows, (scheme.crop or 0) / picture.scale, scheme.colours)
    return path


def _write(path: Path, original: Path, features: Iterator[bytes]) -> None:
    with original.open("rb") as old, path.open("wb") as file:
        file.write(old.readline().rstrip())
        for index, feature in enumerate(features):
            file.write((b",\n" if index else b"\n") + feature)
        file.write(b"\n]}\n")
    flush_to_disk(path)


def _lines(
    catalogue: Catalogue, picture: Picture, original: Path, cells: dict[Point, Decision]
) -> Iterator[bytes]:
    """The original has a line for each row of the image's table, after its first."""
    found, colours = catalogue.places(picture.name), catalogue.scheme.colours
    keys = [(picture.name, *point) for point in cells]
    places = places_among(found, keys).tolist()
    by_row = dict(zip(places, cells.values(), strict=True))
    with original.open("rb") as file:
        file.readline()
        for row, line in zip(range(len(found)), file, strict=False):
            feature, cell = line.rstrip(b",\n"), by_row.get(row)
            if cell is None:
                yield feature
            elif cell.answer != NOT_A_CELL:
                yield _decided(json.loads(feature), cell, colours)
    added = [point for point, row in zip(cells, places, strict=True) if row < 0]
    if added := sorted(point for point in added if cells[point].label):
        stored = orientation_of(picture.path).to_stored(np.array(added, float)).tolist()
        for point, place in zip(added, stored, strict=True):
            yield _decided(_point(place), cells[point], colours)


def _point(place: list[float]) -> dict[str, Any]:
    return {
        "type": "Feature",
        "id": str(uuid.uuid5(_IDS, str(place))),
        "geometry": {"type": "Point", "coordinates": place},
        "properties": {"objectType": "annotation", "metadata": {}},
    }


def _decided(feature: dict[str, Any], cell: Decision, colours: dict[str, Any]) -> bytes:
    """A lock is what confirms a cell, so one that is unsure stays the model's own."""
    properties = feature["properties"]
    said = {"answer": cell.answer, "decided by": cell.who, "decided at": cell.when}
    properties["metadata"] |= {f"cervai {name}": value for name, value in said.items()}
    if cell.label:
        properties["isLocked"] = True
        if cell.label in colours:
            properties["classification"] = {"name": cell.label, "color": colours[cell.label]}
    return json.dumps(feature, separators=(",", ":")).encode()
