"""Merging groups that turn out to belong together."""

import re
from pathlib import PurePosixPath

import pandas as pd
from scipy.cluster.hierarchy import DisjointSet

from cervai.data.options import DataOptions
from cervai.data.table import SampleTable
from cervai.errors import InputError, listing


def join_groups(groups: pd.Series, links: pd.Series) -> pd.Series:
    """Merge the groups whose rows share a value of `links`, under the first of their names."""
    sets = DisjointSet(groups)
    for group, anchor in zip(groups, groups.groupby(links).transform("first"), strict=True):
        sets.merge(group, anchor)
    return groups.groupby(groups.map(sets.__getitem__)).transform("min")


def with_groups(table: SampleTable, options: DataOptions) -> SampleTable:
    if options.group_column and table.name != "Manifest":
        raise InputError("data.group_column needs a manifest. For folders, use data.group_pattern.")
    if options.group_pattern:
        table = grouped_by_pattern(table, options.group_pattern)
    ungrouped = table.rows.drop_duplicates("image")["group"].is_unique
    if ungrouped and table.name in ("Manifest", "Class folders", "QuPath marks"):
        return table.with_note(
            "Each image is its own group. If several come from one patient or slide, the split "
            "can leak: give a group column or --data.group_pattern."
        )
    return table


def grouped_by_pattern(table: SampleTable, expression: str) -> SampleTable:
    pattern = re.compile(expression)
    found = [pattern.search(PurePosixPath(image).name) for image in table.rows["image"]]
    groups = [(match[min(1, pattern.groups)] or "").casefold() if match else "" for match in found]
    if missed := [image for image, g in zip(table.rows["image"], groups, strict=True) if not g]:
        raise InputError(
            f"data.group_pattern {pattern.pattern} finds no group in these file names. "
            f"Change the pattern or the names:{listing(missed)}"
        )
    return table.with_rows(table.rows.assign(group=groups))
