"""A user's table: `image, label`, and optionally `group, mask, x, y, role`."""

import posixpath
from dataclasses import replace
from pathlib import Path, PurePosixPath

import pandas as pd

from cervai.data import sheets
from cervai.data.groups import join_groups
from cervai.data.options import DataOptions
from cervai.data.readers.common import Source
from cervai.data.table import EXTRA, SampleTable, identity_columns
from cervai.errors import InputError, listing

NAME = "Manifest"
REQUIRED = ("image", "label")
# Widest first: a patient has several slides, and a slide several fields.
GROUP_COLUMNS = [
    name + ending
    for name in ("group", "patient", "subject", "case", "slide")
    for ending in ("", "_id", "id", "_no", "_number")
]


def read_file(path: Path, options: DataOptions) -> SampleTable:
    sheet = sheets.read_samples(path, options, REQUIRED)
    rows = sheet.filter(["image", "label", "mask", "x", "y"]).assign(group=sheet["image"])
    if "extracted" in sheet and "x" in rows:
        rows["extracted"] = sheet["extracted"].str.lower() == "true"
    notes = []
    if column := _group_column(path, sheet, options):
        sheets.require_filled(path, sheet, [column])
        # "P1" and "p1" are one patient; merging wrongly would be harmless, splitting would leak.
        rows["group"] = sheet[column].groupby(sheet[column].str.casefold()).transform("first")
        if column != "group":
            notes.append(f"Groups come from the column {column}.")
    if column == "group" and options.group_column is None:
        # "Group" may mean a study arm or a batch, so it must not part a patient.
        for name in (name for name in sheet if name.startswith(("patient", "subject"))):
            if name in GROUP_COLUMNS:
                people = sheet[name].str.casefold().where(sheet[name] != "", sheet["image"])
                rows["group"] = join_groups(rows["group"], people)
    if options.given_split == "keep":
        for name in sheet.columns.intersection(["role", "split"]):
            rows["role"] = sheets.roles(path, sheet[name])
    rows = rows.drop_duplicates()
    if repeats := len(sheet) - len(rows):
        notes.append(f"{repeats:,} repeated rows are counted once.")
    twice = rows[rows.duplicated(identity_columns(rows), keep=False)]
    if len(twice):
        lines = (f"row {row}: {image}" for row, image in twice["image"].items())
        raise InputError(f"{path} describes an image in two ways. Keep one row:{listing(lines)}")
    extras = sheet.drop(columns=[*rows, *GROUP_COLUMNS, column, "role", "split"], errors="ignore")
    rows = rows.join(extras.add_prefix(EXTRA))
    return SampleTable(NAME, path.parent, rows, notes=tuple(notes))


def _group_column(path: Path, sheet: pd.DataFrame, options: DataOptions) -> str | None:
    if options.group_column is None:
        return next((name for name in GROUP_COLUMNS if name in sheet), None)
    name = sheets.column_name(options.group_column)
    if name not in sheet:
        raise InputError(f"{path} has no filled column {name}. It has: {', '.join(sheet.columns)}.")
    return name


def candidates(source: Source) -> list[PurePosixPath]:
    """Tables named `manifest`, or of any name in a folder that holds all the images."""
    wrapper = PurePosixPath(posixpath.commonpath([str(p.parent) for p in source.images] or [""]))
    return [
        path
        for path in source.files
        if path.suffix.lower() in sheets.SHEET_SUFFIXES
        and (path.stem.lower() == "manifest" or wrapper.is_relative_to(path.parent))
    ]


def read(source: Source) -> SampleTable | None:
    found = {}
    for path in candidates(source):
        try:
            found[path] = read_file(source.root / path, source.options)
        except sheets.NoHeaderError:
            if path.stem.lower() == "manifest":
                raise
    if len(found) > 1:
        raise InputError(f"{source.root} holds several manifests. Give one:{listing(found)}")
    if not found:
        return None
    [(path, table)] = found.items()
    rows = table.rows.copy()
    for name in rows.columns.intersection(["image", "mask"]):
        rows[name] = [entry and str(path.parent / PurePosixPath(entry)) for entry in rows[name]]
    table = replace(table, root=source.root, rows=rows)
    if unlisted := set(map(str, source.images)) - {*rows["image"], *rows.get("mask", ())}:
        return table.with_note(
            f"{len(unlisted):,} images that {path} does not list are left out, "
            f"such as {min(unlisted)}."
        )
    return table
