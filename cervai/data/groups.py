"""Groups: every clue to who a sample came from, joined in one place."""

import re
from collections.abc import Iterator, Sequence, Set
from dataclasses import replace
from pathlib import PurePosixPath

import pandas as pd

from cervai.data.grouping.choice import Choice, choose, joined
from cervai.data.grouping.clues import OWN_LABEL, Clue, Kind, Place, same_ids
from cervai.data.grouping.columns import column_clues
from cervai.data.grouping.paths import path_clues
from cervai.data.options import DataOptions
from cervai.data.sheets import column_name
from cervai.data.table import EXTRA, SampleTable
from cervai.errors import InputError, listing

# Each row's best id, which still tells its patient once the group has a batch's name.
KNOWN_AS = "known_as"
NOT_GROUPED = (
    "The samples are not grouped, as nothing tells who they came from. If several come from one "
    "patient or slide, the split can leak: give a patient column or --data.group_pattern."
)
# An unnamed part of the file names that joins fewer of its samples may repeat by chance.
SLIVER = 0.2
ID_COLUMNS = ["group", "given_group", KNOWN_AS]


def join_groups(groups: pd.Series, links: pd.Series) -> pd.Series:
    """Merge the groups whose rows share a value of `links`, under the first of their names."""
    numbers, names = pd.factorize(groups, sort=True)
    merged = joined(pd.Series(numbers), links.reset_index(drop=True))
    first = pd.Series(numbers).groupby(merged).transform("min")
    return pd.Series(names[first], index=groups.index, name=groups.name)


def ids_of(rows: pd.DataFrame) -> set[str]:
    """All that the rows' patients or slides are known as, in one spelling."""
    return set(pd.concat(same_ids(ids) for _, ids in rows.filter(ID_COLUMNS).items()))


def is_among(rows: pd.DataFrame, ids: Set[str]) -> pd.Series:
    """Which of `rows` have one of another dataset's ids."""
    return rows.filter(ID_COLUMNS).apply(same_ids).isin(ids).any(axis=1)


def with_groups(table: SampleTable, options: DataOptions) -> SampleTable:
    """Fill `group` and `grouping`. The groups of a reader that knows them are never parted."""
    rows = table.rows.reset_index(drop=True)
    found = list(_clues(rows, table.grouping, options))
    choice = choose(rows, _without_ignored(found, options.group_ignore))
    used = [
        EXTRA + clue.key
        for clue in found
        if clue.place is Place.COLUMN and clue.kind is not Kind.UNCLEAR
    ]
    rows = rows.drop(columns=[OWN_LABEL, *used], errors="ignore").assign(group=_names(choice))
    if choice.taken:
        best = _spelled_once(choice.taken[0]).reindex(rows.index).fillna(rows["group"])
        if (best != rows["group"]).any():
            rows[KNOWN_AS] = best
    grouping = " and ".join(dict.fromkeys(clue.phrase for clue in _deciding(choice))) or None
    if grouping and (placed := _placed(choice)).mean() <= 0.5:
        table = table.with_note(
            f"Only {placed.sum():,} of {len(rows):,} samples are kept together, by {grouping}."
        )
        grouping = None
    if grouping is None:
        table = table.with_note(NOT_GROUPED)
    elif grouping not in (table.grouping, "the column group"):
        table = table.with_note(f"The samples are grouped by {grouping}.")
    for clue in choice.passed_over:
        table = table.with_note(f"Grouping by {clue.phrase} would leave no split.")
    return replace(table, rows=rows.set_axis(table.rows.index), grouping=grouping)


def _clues(rows: pd.DataFrame, known: str | None, options: DataOptions) -> Iterator[Clue]:
    extras = rows.loc[:, rows.columns.str.startswith(EXTRA)].fillna("")
    yield from column_clues(extras.rename(columns=lambda name: name.removeprefix(EXTRA)), options)
    if options.group_pattern:
        yield _pattern_clue(rows["image"], options.group_pattern)
    if known:
        yield Clue("", known, Kind.GIVEN, Place.COLUMN, rows["group"], exact=True)
        return
    numbers, images = pd.factorize(rows["image"])
    image_of = pd.Series(numbers)
    for clue in path_clues(pd.Series(images), {*rows["label"], *rows.get(OWN_LABEL, ())}):
        yield replace(clue, spelled=image_of.map(clue.spelled).dropna())


def _pattern_clue(images: pd.Series, expression: str) -> Clue:
    pattern = re.compile(expression)

    def group(image: str) -> str:
        match = pattern.search(PurePosixPath(image).name) or pattern.search(image)
        return (match[min(1, pattern.groups)] or "").casefold() if match else ""

    ids = images.map(group)
    if len(missed := images[ids == ""].unique()):
        raise InputError(
            f"data.group_pattern {expression} finds no group in these file names. "
            f"Change the pattern or the names:{listing(missed)}"
        )
    return Clue("", "a pattern in the file names", Kind.GIVEN, Place.COLUMN, ids)


def _without_ignored(clues: Sequence[Clue], names: Sequence[str]) -> list[Clue]:
    ignored = set(map(column_name, names))
    keyed = {clue.key: clue for clue in clues if clue.key}
    if unknown := sorted(ignored - {*keyed, "paths"}):
        known = listing((f"{key}: {clue}" for key, clue in keyed.items()), most=30)
        raise InputError(
            f"data.group_ignore names {unknown[0]}, which is no clue in this dataset. "
            f"Its clues are:{known or ' none.'}"
        )
    if "paths" in ignored:
        clues = [c for c in clues if c.place is Place.COLUMN or c.kind is Kind.COPY]
    return [clue for clue in clues if clue.key not in ignored]


def _spelled_once(clue: Clue) -> pd.Series:
    return clue.spelled.groupby(clue.ids).transform("first")


def _deciding(choice: Choice) -> list[Clue]:
    """The one clue that alone makes these groups, or else all that help to."""
    final = choice.groups.nunique()
    groups = single = pd.Series(pd.factorize(choice.rows["image"])[0])
    helping = []
    for clue in choice.taken:
        if len(clue.ids) == len(single) and joined(single, clue.ids).nunique() == final:
            return [clue]
        merged = joined(groups, clue.ids)
        if merged.nunique() < groups.nunique():
            helping.append(clue)
        groups = merged
    return helping


def _placed(choice: Choice) -> pd.Series:
    """The rows of which something tells where they came from."""
    placed = choice.rows["image"].groupby(choice.groups).transform("nunique") > 1
    for clue in choice.taken:
        guessed = clue.place is Place.NAME and clue.kind in (Kind.UNNAMED, Kind.FIELD, Kind.BATCH)
        if not guessed or placed[clue.spelled.index].mean() >= SLIVER:
            placed[clue.spelled.index] = True
    return placed


def _names(choice: Choice) -> pd.Series:
    """After the patient where one is known, so that the name is the same in another dataset."""
    patients = [c for c in choice.taken if c.kind is Kind.PATIENT and c.place is Place.COLUMN]
    groups = choice.groups
    columns = [c for c in choice.taken if c.place is Place.COLUMN and c.count == groups.nunique()]
    names = pd.Series(index=groups.index, dtype="str")
    for clue in dict.fromkeys([*patients, *columns, *_deciding(choice), *choice.taken]):
        names = names.fillna(groups.map(_first_names(_spelled_once(clue), groups)))
        if names.notna().all():
            return names
    return names.fillna(groups.map(_first_names(choice.rows["image"], groups)))


def _first_names(names: pd.Series, groups: pd.Series) -> pd.Series:
    return names.sort_values().groupby(groups).first()
