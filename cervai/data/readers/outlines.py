"""Fields with an outline for each cell, and no classes. Outlines may overlap.

A row is a cell: `x` and `y` are on its nucleus, and `outline` and `nucleus` are polygons or None.
`abnormal` is true where its label says so. `composite` marks the fields that were put together
from others, and are only to be trained on.
"""

import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath

import pandas as pd
import shapely

from cervai.data import demo
from cervai.data.annotations import instances
from cervai.data.annotations.drawings import Drawing
from cervai.data.annotations.exports import frame_of
from cervai.data.annotations.nuclei import class_in, is_nucleus
from cervai.data.annotations.shapes import CELL, Shape
from cervai.data.annotations.sidecars import marks_inventory
from cervai.data.grouping.overlaps import overlapping_fields
from cervai.data.groups import join_groups, with_groups
from cervai.data.inventory import Inventory
from cervai.data.labels import bethesda_rank, is_known_class
from cervai.data.left_out import LeftOut
from cervai.data.options import DataOptions
from cervai.data.pairing import pair
from cervai.data.readers import annotated, exported, read_table, single_cells, with_folder_roles
from cervai.data.readers.accounting import with_rest
from cervai.data.readers.common import COLUMN_SETTINGS, Source, refuse_settings
from cervai.data.table import SAMPLE_LIMIT, SampleTable
from cervai.errors import InputError, listing

NAME = "Outlined fields"
COMPOSITES = "synthetic"
LAYOUTS = (
    "Give fields in images/, with their masks in cells/ or nuclei/, fields with QuPath, COCO, YOLO "
    "or labelme polygons, or cropped cells with masks (docs/outlines.md)."
)
_OF_CLASSES = ("labels", "abnormal", "grades")
_OF_CROPS = (*COLUMN_SETTINGS, "masks", "mask_values")
_MASK_ENDING = re.compile(r"(?i)[_ .-]((cp_)?masks?|seg|labels?|gt|cells?|nuc(lei|leus)?)$")
_KINDS = ("cells", "nuclei")
_WIDEST = 1024  # Half the width of the widest shape that can be one cell.

Fields = dict[str, list[Shape]]
# By field and kind: each mask, and whether it is one object.
Masks = list[tuple[PurePosixPath, bool]]
Beside = dict[tuple[PurePosixPath, str], Masks]


def read_any(root: Path, options: DataOptions) -> SampleTable:
    """A dataset with classes, or else one of outlines."""
    try:
        table = read_table(root, options)
    except InputError:
        if _has_mask_folders(root, options):
            return read_outlines(root, options)
        with suppress(InputError):
            return read_outlines(root, options)
        raise
    # The folders of fields and of their masks can pass for classes.
    mixed = table.rows["image"].str.contains(f"(?i)(?:^|/)(?:{'|'.join(_KINDS)})/").any()
    return read_outlines(root, options) if mixed and _has_mask_folders(root, options) else table


def _has_mask_folders(root: Path, options: DataOptions) -> bool:
    return root.is_dir() and bool(_beside_fields(Source(root, Inventory.of(root).files, options)))


def read_outlines(root: Path, options: DataOptions) -> SampleTable:
    if not root.exists():
        raise InputError(f"There is no folder or file {root.absolute()}. {LAYOUTS}")
    refuse_settings(options, _OF_CLASSES, "does nothing for outlines. Leave it out")
    if not root.is_dir():
        if crops := single_cells.masked_crops(root, options):
            return _from_crops(crops, options)
        raise InputError(f"{root} is no manifest of cropped cells with masks. {LAYOUTS}")
    inventory = Inventory.of(root)
    source, left_out = Source(root, inventory.files, options), list[LeftOut]()
    beside = _beside_fields(source)
    has_masks = source.masks or options.masks or source.with_suffix(".dat", ".csv", ".xlsx")
    if has_masks and not beside and (crops := single_cells.masked_crops(root, options)):
        return _from_crops(crops, options)
    refuse_settings(options, _OF_CROPS, "is for cropped cells with masks. Leave it out")
    marks = marks_inventory(options.marks) if options.marks else None
    drawn, partly, drawings = _from_polygons(source, marks, left_out)
    painted = _from_masks(source, beside, left_out)
    if both := sorted(drawn.keys() & painted.keys()):
        raise InputError(f"These fields have both masks and polygons. Keep one:{listing(both)}")
    rows = _rows(drawn | painted, left_out)
    if rows[["outline", "nucleus"]].isna().all(axis=None):
        raise InputError(f"{root} holds no outlined cell or nucleus. {LAYOUTS}{listing(left_out)}")
    if len(rows) > SAMPLE_LIMIT:
        raise InputError(f"{root} has over {SAMPLE_LIMIT:,} cells. Use a part of it.")
    rows["extracted"] = rows["image"].isin(partly)
    table = SampleTable(NAME, root, rows, abnormal=(), crop=options.crop, unit="cells")
    table = table.with_note(annotated.partly_labelled(partly)) if partly else table
    table = with_rest(
        table.leaving_out(left_out), [inventory, *filter(None, [marks])], source.taken[NAME]
    )
    table = _with_roles_and_groups(table, drawings, options)
    if demo.holds(table):
        table = replace(table, name="Synthetic demo", synthetic=True)
    return table.with_rows(table.rows.sort_values(table.identity, ignore_index=True))


def _from_crops(table: SampleTable, options: DataOptions) -> SampleTable:
    """With the groups and roles that it has. The survey names the images that cannot be read."""
    cells = dict(single_cells.cells_in(table))
    drawn = {
        name: (*map(int, each.mark), each.geometry, each.nucleus) for name, each in cells.items()
    }
    rows = table.rows.drop(columns=["mask", "mask_turned"], errors="ignore")
    rows[["x", "y", "outline", "nucleus"]] = pd.DataFrame(
        [drawn.get(name, (0, 0, None, None)) for name in rows["image"]], rows.index
    )
    abnormal = rows["label"].isin(table.abnormal or ())
    rows = rows.assign(label=CELL, abnormal=abnormal, extracted=False, composite=False)
    plain = SampleTable(table.name, table.root, rows, (), crop=options.crop, unit="cells")
    kept = ("synthetic", "notes", "grouping", "left_out", "sheet")
    return replace(plain, **{name: getattr(table, name) for name in kept})


def _from_polygons(
    source: Source, marks: Inventory | None, left_out: list[LeftOut]
) -> tuple[Fields, list[str], list[Drawing]]:
    """With the fields that hold further cells, which no one drew."""
    found = annotated.gather(source, marks, _WIDEST)
    left_out += found.left_out
    source.take(NAME, found.files)
    fields = {name: cells.shapes for name, cells in found.labelled.items()}
    partly = [
        name
        for name, cells in found.labelled.items()
        if len(cells.unlabelled) or cells.rows["extracted"].any()
    ]
    return fields, partly, found.placed.drawings


def _from_masks(source: Source, beside: Beside, left_out: list[LeftOut]) -> Fields:
    own = {mask for masks in beside.values() for mask, _ in masks}
    fields = [str(image) for image in source.images if image not in own]
    partners, _, unused = pair(fields, [mask for mask in source.masks if mask not in own])
    left_out += unused
    found: Fields = {}
    owners: dict[PurePosixPath, str] = {}
    for name in fields:
        cells, nuclei = (beside.get((_bare(PurePosixPath(name)), kind), []) for kind in _KINDS)
        if not cells and partners[name]:
            cells = [(PurePosixPath(partners[name]), False)]
        if not (files := [mask for mask, _ in (*cells, *nuclei)]):
            continue
        if (other := owners.setdefault(files[0], name)) != name:
            raise InputError(f"{other} and {name} would share the mask {files[0]}. Keep one.")
        source.take(NAME, files)
        try:
            size = frame_of(source.root / name).inverse.size
        except InputError as error:
            left_out.append(LeftOut(name, str(error)))
            continue
        shapes = (_read(source.root, masks, size, left_out) for masks in (cells, nuclei))
        found[name] = instances.paired(*shapes)
    return found


def _read(
    root: Path, masks: Masks, size: tuple[int, int], left_out: list[LeftOut]
) -> list[shapely.Geometry]:
    shapes = []
    for mask, is_one in masks:
        if not is_one and len(masks) > 1:
            raise InputError(
                f"{root / mask} holds all the shapes of its field, and so further masks would "
                "count them twice. Keep either it or the others:"
                f"{listing(str(each) for each, _ in masks)}"
            )
        found = (instances.one_cell if is_one else instances.instances)(root / mask, size)
        if not found:
            left_out.append(LeftOut(str(mask), "this mask is empty. Remove it."))
        shapes += found
    return shapes


def _bare(path: PurePosixPath) -> PurePosixPath:
    return path.with_name(path.stem)


def _beside_fields(source: Source) -> Beside:
    """The files in `cells` and `nuclei`, which have the subfolders of `images` beside them.

    A mask in a folder of its field's name is one object. One of that name may hold many.
    """
    fields = {}
    for image in map(_bare, source.images):
        for place, folder in enumerate(image.parts[:-1]):
            if folder.lower() == "images":
                fields[image.parts[:place], image.parts[place + 1 :]] = image
    beside = defaultdict(list)
    for file in sorted([*source.images, *source.masks]):
        for place, folder in enumerate(file.parts[:-1]):
            if (kind := folder.lower()) not in _KINDS:
                continue
            home, below = file.parts[:place], file.parts[place + 1 : -1]
            names = (file.stem, _MASK_ENDING.sub("", file.stem))
            whole = (fields.get((home, (*below, name))) for name in names)
            if field := next(filter(None, whole), None):
                ending = file.stem.removeprefix(field.name)[1:].lower()
                beside[field, "nuclei" if ending.startswith("nuc") else kind].append((file, False))
            elif field := fields.get((home, below)):
                is_nucleus = file.stem.lower().startswith("nuc")
                beside[field, "nuclei" if is_nucleus else kind].append((file, True))
    return dict(beside)


def _drawn(shape: Shape) -> list[shapely.Geometry | None]:
    """Its outline and its nucleus. A box and a point only mark a cell."""
    area = shape.geometry.area
    is_box = shape.is_box or area > 0.999 * shape.geometry.envelope.area
    own = shape.geometry if area and not is_box else None
    if shape.nucleus is None and is_nucleus(shape.label):
        return [None, own]
    return [own, shape.nucleus if shape.nucleus and shape.nucleus.area else None]


def _is_abnormal(label: str) -> bool:
    return is_known_class(name := class_in(label)) and bethesda_rank(name) != 0


def _rows(fields: Fields, left_out: list[LeftOut]) -> pd.DataFrame:
    rows = []
    for name, shapes in fields.items():
        places = set()
        for shape in shapes:
            x, y = map(int, shape.mark)
            if (x, y) in places:
                left_out.append(LeftOut(name, f"two cells lie at ({x}, {y}). Keep one."))
                continue
            places.add((x, y))
            rows.append((name, CELL, name, x, y, *_drawn(shape), _is_abnormal(shape.label)))
        if bare := sum(not any(_drawn(shape)) for shape in shapes):
            why = f"{bare:,} cells have only a point or a box, so only the finder learns"
            left_out.append(LeftOut(name, f"{why} from them. Outline them."))
    columns = ["image", "label", "group", "x", "y", "outline", "nucleus", "abnormal"]
    return pd.DataFrame(rows, columns=columns)


def _with_roles_and_groups(
    table: SampleTable, drawings: list[Drawing], options: DataOptions
) -> SampleTable:
    rows = table.rows
    composite = rows["image"].str.lower().str.contains(f"(?:^|/){COMPOSITES}/")
    real = table.with_rows(rows[~composite])
    if real.rows.empty:
        raise InputError(f"{table.root} holds only synthetic fields. Add real ones to score on.")
    if options.given_split == "keep":
        real = exported.with_roles(real, drawings)
    real = _with_overlaps(with_groups(with_folder_roles(real, options), options))
    given = {"role": "train"} if "role" in real.rows else {}
    added = rows[composite].assign(group=COMPOSITES, composite=True, **given)
    return real.with_rows(pd.concat([real.rows.assign(composite=False), added]))


def _with_overlaps(table: SampleTable) -> SampleTable:
    rows = table.rows.copy()
    pairs = overlapping_fields(table.root, rows)
    for first, second in pairs:
        rows["group"] = join_groups(rows["group"], rows["image"].replace(second, first))
    if not pairs:
        return table
    return table.with_rows(rows).with_note(
        f"Fields that overlap, such as {' and '.join(pairs[0])}, are one group."
    )
