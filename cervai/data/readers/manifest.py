"""A user's table: `image, label`, and optionally `group, mask, x, y, role`."""

import posixpath
from dataclasses import replace
from pathlib import Path, PurePosixPath

import pandas as pd

from cervai.data import sheets
from cervai.data.annotations.confirmation import refuse_predictions
from cervai.data.grouping.clues import OWN_LABEL, Kind, same_ids
from cervai.data.grouping.columns import kinds_of, require_ids
from cervai.data.options import DataOptions
from cervai.data.readers.common import Source
from cervai.data.table import EXTRA, SampleTable, identity_columns
from cervai.errors import InputError, listing

NAME = "Manifest"
REQUIRED = ("image", "label")


def read_file(path: Path, options: DataOptions) -> SampleTable:
    sheet = sheets.read_samples(path, options, REQUIRED)
    refuse_predictions(path, sheet, options)
    rows = sheet.filter(["image", "label", "mask", "x", "y"])
    if "x" in rows:
        rows = rows.assign(**sheets.marking_flags(sheet))
    if options.given_split == "keep":
        for name in sheet.columns.intersection(["role", "split"]):
            rows["role"] = sheets.roles(path, sheet[name])
    extras = sheet.drop(columns=[*rows, "role", "split"], errors="ignore")
    require_ids(path, extras, options)
    ids = [same_ids(extras[n]) for n, k in kinds_of(extras, options).items() if k != Kind.UNCLEAR]
    rows = rows[~pd.concat([rows, *ids], axis=1).duplicated()]
    repeats = len(sheet) - len(rows)
    notes = (f"{repeats:,} repeated rows are counted once.",) if repeats else ()
    twice = rows[rows.duplicated(identity_columns(rows), keep=False)]
    if len(twice):
        lines = (f"row {row}: {image}" for row, image in twice["image"].items())
        raise InputError(f"{path} describes an image in two ways. Keep one row:{listing(lines)}")
    rows = rows.assign(group=rows["image"], **{OWN_LABEL: rows["label"]})
    return SampleTable(NAME, path.parent, rows.join(extras.add_prefix(EXTRA)), notes=notes)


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
    return replace(table, root=source.root, rows=rows.assign(group=rows["image"]))
