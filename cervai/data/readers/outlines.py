"""Fields with an outline for each cell, and no classes. Outlines may overlap.

A row is a cell: `x` and `y` are on its nucleus, and `outline` and `nucleus` are polygons or None.
`composite` marks the fields that were put together from others, and are only to be trained on.
"""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path, PurePosixPath

import pandas as pd
import shapely

from cervai.data import demo
from cervai.data.annotations import instances
from cervai.data.annotations.drawings import Drawing
from cervai.data.annotations.exports import frame_of
from cervai.data.annotations.nuclei import is_nucleus
from cervai.data.annotations.shapes import CELL, Shape
from cervai.data.annotations.sidecars import marks_inventory
from cervai.data.grouping.overlaps import overlapping_fields
from cervai.data.groups import join_groups, with_groups
from cervai.data.inventory import Inventory
from cervai.data.left_out import LeftOut
from cervai.data.options import DataOptions
from cervai.data.pairing import pair
from cervai.data.readers import annotated, exported, with_folder_roles
from cervai.data.readers.accounting import with_rest
from cervai.data.readers.common import COLUMN_SETTINGS, Source, refuse_settings
from cervai.data.table import SAMPLE_LIMIT, SampleTable
from cervai.errors import InputError, listing

NAME = "Outlined fields"
COMPOSITES = "synthetic"
LAYOUTS = (
    "Give fields in images/, with a label image or a folder of masks for each in cells/, or "
    "fields with QuPath, COCO, YOLO or labelme polygons (docs/outlines.md)."
)
_UNUSED = (*COLUMN_SETTINGS, "labels", "abnormal", "grades", "masks", "mask_values")
_KINDS = ("cells", "nuclei")
_WIDEST = 1024  # Half the width of the widest shape that can be one cell.

Fields = dict[str, list[Shape]]


def read_outlines(root: Path, options: DataOptions) -> SampleTable:
    if not root.is_dir():
        raise InputError(f"There is no folder {root.absolute()}. {LAYOUTS}")
    refuse_settings(options, _UNUSED, "does nothing for outlines. Leave it out")
    inventory = Inventory.of(root)
    marks = marks_inventory(options.marks) if options.marks else None
    source, left_out = Source(root, inventory.files, options), list[LeftOut]()
    drawn, partly, drawings = _from_polygons(source, marks, left_out)
    painted = _from_masks(source, left_out)
    if both := sorted(drawn.keys() & painted.keys()):
        raise InputError(f"These fields have both masks and polygons. Keep one:{listing(both)}")
    rows = _rows(drawn | painted, left_out)
    if rows.empty or rows["outline"].isna().all():
        raise InputError(f"{root} holds no outlined cell. {LAYOUTS}{listing(left_out)}")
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


def _from_masks(source: Source, left_out: list[LeftOut]) -> Fields:
    beside = _beside_fields(source)
    own = {mask for masks in beside.values() for mask in masks}
    fields = [str(image) for image in source.images if image not in own]
    partners, _, unused = pair(fields, [mask for mask in source.masks if mask not in own])
    left_out += unused
    found: Fields = {}
    owners: dict[PurePosixPath, str] = {}
    for name in fields:
        path = PurePosixPath(name)
        cells, nuclei = (beside[path.parent.parent, kind, path.stem] for kind in _KINDS)
        if not cells and partners[name]:
            cells = [PurePosixPath(partners[name])]
        if not cells:
            continue
        if (other := owners.setdefault(cells[0], name)) != name:
            raise InputError(f"{other} and {name} would share the mask {cells[0]}. Keep one.")
        source.take(NAME, [*cells, *nuclei])
        try:
            size = frame_of(source.root / name).inverse.size
        except InputError as error:
            left_out.append(LeftOut(name, str(error)))
            continue
        shapes = (_read(source.root, masks, path.stem, size, left_out) for masks in (cells, nuclei))
        found[name] = instances.paired(*shapes)
    return found


def _read(
    root: Path,
    masks: list[PurePosixPath],
    field: str,
    size: tuple[int, int],
    left_out: list[LeftOut],
) -> list[shapely.Geometry]:
    """A mask in the field's own folder is one object. Any other may hold many."""
    shapes = []
    for mask in masks:
        is_one = mask.parent.name == field and mask.parent.parent.name.lower() in _KINDS
        if not is_one and len(masks) > 1:
            raise InputError(
                f"{root / mask} holds all the shapes of its field, and so further masks would "
                f"count them twice. Keep either it or the others:{listing(map(str, masks))}"
            )
        found = (instances.one_cell if is_one else instances.instances)(root / mask, size)
        if not found:
            left_out.append(LeftOut(str(mask), "this mask is empty. Remove it."))
        shapes += found
    return shapes


def _beside_fields(source: Source) -> dict[tuple[PurePosixPath, str, str], list[PurePosixPath]]:
    """The files in `cells` and `nuclei` beside `images`, by that place, kind and field."""
    homes = {each.parent.parent for each in source.images if each.parent.name.lower() == "images"}
    beside = defaultdict(list)
    for file in sorted([*source.images, *source.masks]):
        for folder, field in ((file.parent, file.stem), (file.parent.parent, file.parent.name)):
            if folder.name.lower() in _KINDS and folder.parent in homes:
                named = field != file.stem and file.stem.lower().startswith("nuc")
                kind = "nuclei" if named else folder.name.lower()
                beside[folder.parent, kind, field].append(file)
    return beside


def _is_outline(shape: Shape) -> bool:
    """A nucleus alone, a box and a point only mark a cell."""
    only_nucleus = shape.nucleus is None and is_nucleus(shape.label)
    area = shape.geometry.area
    is_box = shape.is_box or area > 0.999 * shape.geometry.envelope.area
    return bool(area) and not (only_nucleus or is_box)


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
            outline = shape.geometry if _is_outline(shape) else None
            nucleus = shape.nucleus if shape.nucleus and shape.nucleus.area else None
            rows.append((name, CELL, name, x, y, outline, nucleus))
        if bare := sum(not _is_outline(shape) for shape in shapes):
            why = f"{bare:,} cells have only a point, a box or a nucleus, so only the finder learns"
            left_out.append(LeftOut(name, f"{why} from them. Outline them."))
    return pd.DataFrame(rows, columns=["image", "label", "group", "x", "y", "outline", "nucleus"])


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
