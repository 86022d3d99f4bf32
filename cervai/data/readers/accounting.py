"""What no reader took from a dataset's folders: named in `left_out`, or refused."""

from collections.abc import Iterable, Sequence
from pathlib import PurePosixPath

from cervai.data.annotations.formats import GEOJSON, format_of
from cervai.data.inventory import Inventory
from cervai.data.left_out import LeftOut
from cervai.data.listing import is_image
from cervai.data.readers import annotated, manifest
from cervai.data.readers.common import Source
from cervai.data.table import EXTRA, SampleTable
from cervai.errors import InputError


def _why_unused(table: SampleTable) -> str:
    if table.name == manifest.NAME:
        return "the manifest does not list it. Give it a row, or move it away."
    if "outline" in table.rows:
        return (
            "it is no field with outlines, nor the mask of one. Name them alike, or move it away."
        )
    if annotated.is_own(table):
        return (
            "no annotation file names it, or is named after it. Export its marks, or move it away."
        )
    return f"it is no sample of {table.name}. Move it away."


def with_rest(
    table: SampleTable, inventories: Sequence[Inventory], taken: Iterable[str]
) -> SampleTable:
    """Leave out, by name, each file that is neither in the table nor `taken`.

    The folders may lie within each other. A file is named once, as the first of them names it.
    """
    used = {*taken, *table.rows["image"], *table.rows.get("mask", ())} - {""}
    reason = _why_unused(table)
    for inventory in inventories:
        known = used | {entry.image for entry in table.left_out}
        if inventory.root == table.root:
            table = table.leaving_out(inventory.rest(known, reason))
        else:
            root, folder = table.root.absolute(), inventory.root.absolute()
            rest = inventory.rest((str(root / name) for name in known), reason)
            table = table.leaving_out(LeftOut(str(folder / name), error) for name, error in rest)
    return table


def with_named_files(table: SampleTable, source: Source, folder: PurePosixPath) -> SampleTable:
    """Files in a manifest's further columns are its author's own business, and get a note."""
    files = set(map(str, source.files))
    for column in (name for name in table.rows if name.startswith(EXTRA)):
        names = (name.replace("\\", "/") for name in set(table.rows[column]) if "." in name)
        named = files.intersection(str(folder / name) for name in names)
        if named := named - set(table.rows["image"]):
            source.take(table.name, named)
            table = table.with_note(
                f"{len(named):,} files in the column {column.removeprefix(EXTRA)} are not used."
            )
    return table


def refuse_other_formats(source: Source, otherwise: str) -> None:
    """Annotations that are not used may hold the real labels."""
    for file in source.files:
        if not is_image(file) and (kind := format_of(source.root / file)) and kind is not GEOJSON:
            raise InputError(f"{source.root / file}: {kind.advice} {otherwise}")
