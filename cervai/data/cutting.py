"""`cervai cut`: the marked parts of slides, as fields and a manifest that any pipeline reads."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np
import pandas as pd
from PIL import Image

from cervai.data.annotations.formats import format_of
from cervai.data.annotations.marks import MarkedCells, marked_cells, passed_over
from cervai.data.annotations.sidecars import Sidecars, find_sidecars, marks_inventory
from cervai.data.groups import NOT_GROUPED, with_groups
from cervai.data.inputs import pictures_in, require_exists
from cervai.data.inventory import Inventory
from cervai.data.left_out import LeftOut, write_errors
from cervai.data.options import DataOptions
from cervai.data.readers import annotated
from cervai.data.readers.common import COLUMN_SETTINGS, refuse_settings
from cervai.data.table import SampleTable
from cervai.errors import InputError, listing
from cervai.files import write_csv
from cervai.imaging.slides import Scan, open_scan, scenes_of
from cervai.outputs import remove, staged

FIELD = 1024
MICRONS_PER_INCH = 25_400
COLUMNS = ["image", "label", "group", "x", "y", "extracted"]
BY_SLIDE = (
    "The samples are grouped by slide. If several slides come from one patient, give "
    "--data.group_pattern, or add a patient column to the manifest."
)
NOT_FOR_CUTTING = ("labels", "abnormal", "grades", "given_split", "masks", "mask_values")


@dataclass(frozen=True)
class Cut:
    """`rows` is the manifest. `microns` a pixel are `data.microns`, or else the first slide's."""

    rows: pd.DataFrame
    microns: float | None
    notes: tuple[str, ...]
    left_out: list[LeftOut]


@dataclass(frozen=True)
class _Scene:
    slide: str
    index: int
    microns: float | None
    cells: MarkedCells


def cut_slides(path: Path, options: DataOptions, out: Path) -> Cut:
    refuse_settings(options, NOT_FOR_CUTTING, "does nothing in `cut`. Give it when you train")
    refuse_settings(options, COLUMN_SETTINGS, "needs a manifest, and `cut` reads none")
    root, sidecars, left_out = _find_marked(path, options.marks)
    scenes, unconfirmed = _read_scenes(root, sidecars, options.crop, left_out)
    scenes = _comparable(scenes, left_out)
    _require_some(scenes, path, left_out)
    table = _grouped(root, scenes, options)
    groups = dict(zip(table.rows["image"], table.rows["group"], strict=True))
    microns, parts = options.microns or scenes[0].microns, []
    with staged(out, path) as work:
        for scene in scenes:
            try:
                parts.append(_cut(root, scene, microns, work).assign(group=groups[scene.slide]))
            except InputError as error:
                left_out.append(LeftOut(scene.slide, str(error)))
        _require_some(parts, path, left_out)
        rows = pd.concat(parts).drop_duplicates(["image", "x", "y"])
        write_csv(work / "manifest.csv", rows[COLUMNS])
        write_errors(work, left_out)
    # Each image of that table is a whole slide, whose fields stay together.
    notes = tuple(BY_SLIDE if note == NOT_GROUPED else note for note in table.notes)
    notes += (passed_over(unconfirmed),) if unconfirmed else ()
    if partly := sorted(set(rows["image"][rows["partly"]])):
        notes += (annotated.partly_labelled(partly),)
    return Cut(rows[COLUMNS], microns, notes, left_out)


def _require_some(found: list[_Scene] | list[pd.DataFrame], path: Path, why: list[LeftOut]) -> None:
    if not found:
        raise InputError(f"There is no labelled cell to cut from {path}:{listing(why)}")


def _find_marked(path: Path, marks: Path | None) -> tuple[Path, Sidecars, list[LeftOut]]:
    """The slides' folder, their marks, and the slides and annotations that lack a partner."""
    require_exists(path)
    left_out: list[LeftOut]
    if path.is_file():  # Its neighbours were not given, and matter only if they are its marks.
        names = sorted(file.name for file in path.parent.iterdir() if file.is_file())
        given = Inventory(path.parent, list(map(PurePosixPath, names)), [])
        slides, left_out = [PurePosixPath(path.name)], []
    else:
        given = Inventory.of(path)
        slides, left_out = pictures_in(given)
    folder = marks_inventory(marks) if marks else given
    sidecars = find_sidecars(slides, folder.root, folder.files)
    for inventory in {each.root.resolve(): each for each in (folder, given)}.values():
        files = [file for file in inventory.files if format_of(inventory.root / file)]
        if path.is_file():
            files = [
                file for file in files if file.name.startswith(path.stem) and not sidecars.files
            ]
        unreachable = [] if inventory is given else inventory.unreachable
        left_out += Inventory(inventory.root, files, unreachable).rest(sidecars.paths())
    marked = {name for name, _ in sidecars.files}
    unmarked = "no GeoJSON file is named after it. Put one beside it, or give --data.marks."
    left_out += [LeftOut(str(slide), unmarked) for slide in slides if str(slide) not in marked]
    return given.root, sidecars, left_out + sidecars.ambiguous


def _read_scenes(
    root: Path, sidecars: Sidecars, crop: int, left_out: list[LeftOut]
) -> tuple[list[_Scene], int]:
    """The scenes with labelled cells, and the number of detections that no one confirmed."""
    scenes, unconfirmed = [], 0
    for (slide, index), files in sorted(sidecars.files.items()):
        try:
            stated = scenes_of(root / slide)
            if index >= len(stated):
                raise InputError(f"it has no scene {index + 1}, which {files[0].name} marks.")
            cells = marked_cells(root / slide, files, crop, index)
        except InputError as error:
            left_out.append(LeftOut(slide, str(error)))
            continue
        unconfirmed += cells.unconfirmed
        left_out += [LeftOut(slide, f"in {cells.file.name}, {why}") for why in cells.unused]
        if cells.rows.empty:
            left_out.append(LeftOut(slide, cells.why_empty))
        else:
            scenes.append(_Scene(slide, index, stated[index], cells))
    return scenes, unconfirmed


def _comparable(scenes: list[_Scene], left_out: list[LeftOut]) -> list[_Scene]:
    """Those that state their microns, or all if none does."""
    known = [scene for scene in scenes if scene.microns]
    if not known:
        return scenes
    error = (
        "it does not state its microns per pixel, so it cannot be brought to the others' "
        "magnification. Cut it apart from them."
    )
    left_out += [LeftOut(scene.slide, error) for scene in scenes if not scene.microns]
    return known


def _grouped(root: Path, scenes: list[_Scene], options: DataOptions) -> SampleTable:
    parts = [scene.cells.rows.assign(image=scene.slide, group=scene.slide) for scene in scenes]
    return with_groups(
        SampleTable(annotated.NAME, root, pd.concat(parts, ignore_index=True)), options
    )


def _cut(root: Path, scene: _Scene, microns: float | None, out: Path) -> pd.DataFrame:
    """Save a scene's fields, all of them or none, and give their rows."""
    stem = f"{scene.slide}/scene{scene.index + 1}_" if scene.index else f"{scene.slide}/"
    scale = scene.microns / microns if scene.microns and microns else 1
    stated = {"dpi": (MICRONS_PER_INCH / microns,) * 2} if microns else {}
    parts: dict[str, pd.DataFrame] = {}
    try:
        with open_scan(root / scene.slide, scene.index) as scan:
            for corner, pixels, rows in _fields(scan, scale, scene.cells):
                image = f"{stem}{corner}.png"
                (out / scene.slide).mkdir(parents=True, exist_ok=True)
                Image.fromarray(pixels).save(out / image, "PNG", **stated)
                parts[image] = rows.assign(image=image)
    except InputError:
        for image in parts:
            remove(out / image)
        raise
    return pd.concat(parts.values())


def _fields(
    scan: Scan, scale: float, cells: MarkedCells
) -> Iterator[tuple[str, np.ndarray, pd.DataFrame]]:
    """Each square of a grid that holds marks: its corner, its pixels, and its marks."""
    points, size = cells.rows[["x", "y"]].to_numpy(int), np.array(scan.scaled_size(scale))
    if ((points < 0) | (points > scan.size)).any():
        raise InputError(f"{cells.file.name} marks cells outside it. Check the files' names.")
    points = np.minimum(points * scale, size - 1).astype(int)
    unfinished = set(map(tuple, (cells.unlabelled * scale // FIELD * FIELD).tolist()))
    placed = cells.rows.assign(x=points[:, 0] % FIELD, y=points[:, 1] % FIELD)
    for (left, top), rows in placed.groupby(list(points.T // FIELD * FIELD)):
        width, height = np.minimum(size - (left, top), FIELD).tolist()
        partly = (left, top) in unfinished
        rows = rows.assign(partly=partly, extracted=rows["extracted"] | partly)
        yield f"{left}_{top}", scan.read(int(left), int(top), width, height, scale), rows
