"""The split: made once, by group, before anything learns."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import GroupKFold, StratifiedGroupKFold

from cervai.data import sheets
from cervai.data.grouping.choice import FEWEST_GROUPS
from cervai.data.groups import join_groups
from cervai.data.table import SampleTable, identity_columns
from cervai.errors import InputError, listing
from cervai.files import read_result_csv

ROLES = ("train", "val", "test")
NOTICEABLE = 0.03  # Between a share that was asked for and the one that came out.


@dataclass(frozen=True)
class Shares:
    """Each role is one of a whole number of parts: by default a fifth, then a fifth of the rest."""

    test: float = 0.2
    val: float = 0.16

    def parts(self, role: str) -> int:
        return max(2, round(1 / self.test if role == "test" else (1 - self.test) / self.val))


USUAL = Shares()


@dataclass(frozen=True)
class Split:
    """`roles` has the table's index and a column for each fold. "" leaves a row out.

    `carved` names the roles that were taken from the training rows.
    """

    table: SampleTable
    roles: pd.DataFrame
    given: bool = False
    carved: tuple[str, ...] = ()

    @property
    def folds(self) -> list[int]:
        return [int(fold) for fold in self.roles.columns]

    def part(self, fold: int, role: str) -> SampleTable:
        return self.table.part(self.table.rows[self.roles[fold] == role])

    @property
    def unit(self) -> str:
        """What the shares count."""
        return "slides" if self.table.unit == "slides" else "samples"

    def share(self, role: str) -> float:
        """As it came out, over all folds."""
        roles = self.roles
        if self.unit == "slides":
            roles = roles[~self.table.rows["slide"].duplicated()]
        return float((roles == role).to_numpy().sum() / (roles != "").to_numpy().sum())

    def as_rows(self) -> pd.DataFrame:
        """The contents of `split.csv`."""
        rows = pd.concat(self.table.rows.assign(fold=f, role=self.roles[f]) for f in self.folds)
        columns = ["image", "group", "label", "fold", "role", *self.table.identity[1:]]
        columns += ["slide"] * ("slide" in rows)
        return rows.loc[rows["role"] != "", columns]


def unmet_shares(split: Split, asked: Shares) -> Iterator[str]:
    """A line for each role that was drawn, and whose share is noticeably another."""
    drawn = {*split.carved, *["test"] * (not split.given and len(split.folds) == 1)}
    for role, name in (("test", "test"), ("val", "validation")):
        real, share = split.share(role), getattr(asked, role)
        if role in drawn and abs(real - share) > NOTICEABLE:
            yield (
                f"The {name} set has {real:.0%} of the {split.unit}, though {role}_share is "
                f"{share:g}: whole groups are dealt into equal parts, and it takes one."
            )


def thin_classes(rows: pd.DataFrame) -> list[str]:
    counts = rows.groupby("label")["group"].nunique()
    return list(counts.index[counts < FEWEST_GROUPS])


def _about_groups(table: SampleTable) -> str:
    if not table.grouping:
        return ""
    return (
        f" The samples are grouped by {table.grouping}. If that does not tell who they came from, "
        "set it aside with --data.group_ignore (docs/groups.md)."
    )


def crossings(rows: pd.DataFrame) -> list[str]:
    """A line for each group that has rows in more than one role."""
    sides = rows.sort_values("picture", key=lambda p: ~p.duplicated(keep=False), kind="stable")
    sides = sides.drop_duplicates(["group", "role"])
    return [
        f"group {group}: " + ", ".join(members["image"] + " (" + members["role"] + ")")
        for group, members in sides[sides.duplicated("group", keep=False)].groupby("group")
    ]


def make_split(table: SampleTable, folds: int = 1, seed: int = 0, shares: Shares = USUAL) -> Split:
    """One held-out share, or `folds` that test every row once. A given split is kept."""
    rows = table.rows
    if "role" in rows:
        if folds > 1:
            raise InputError(
                "This dataset comes with its own split, so --folds cannot apply. "
                "Add --data.given_split ignore to pool and split it afresh."
            )
        return _completed(Split(table, pd.DataFrame({0: rows["role"]}), given=True), seed, shares)
    if thin := thin_classes(rows):
        raise InputError(
            f"These classes have under {FEWEST_GROUPS} groups, too few to train, validate and "
            f"test on different ones: {', '.join(thin)}. Add data, or merge or drop them with "
            f"--data.labels '{{NAME: drop}}'.{_about_groups(table)}"
        )
    if folds > rows["group"].nunique():
        raise InputError(f"There are only {rows['group'].nunique()} groups. Use fewer --folds.")
    tests = (
        list(_partitions(rows, folds, seed))
        if folds > 1
        else [hold_out(rows, seed, shares.parts("test"))]
    )
    roles = {fold: np.where(test, "test", "train") for fold, test in enumerate(tests)}
    return _completed(Split(table, pd.DataFrame(roles, index=rows.index)), seed, shares)


def _partitions(rows: pd.DataFrame, parts: int, seed: int) -> Iterator[np.ndarray]:
    stratify = rows["label"].value_counts().max() >= parts
    splitter = (StratifiedGroupKFold if stratify else GroupKFold)(
        parts, shuffle=True, random_state=seed
    )
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # About rare classes.
        splits = list(splitter.split(rows, rows["label"], rows["group"]))
    for _, held in splits:
        yield np.isin(np.arange(len(rows)), held)


def hold_out(rows: pd.DataFrame, seed: int, parts: int) -> np.ndarray:
    """The first part that leaves every class behind and, if any does, holds every class."""
    parts = min(parts, rows["group"].nunique())
    if parts < 2:
        return np.zeros(len(rows), bool)
    labels = rows["label"]
    return max(
        _partitions(rows, parts, seed),
        key=lambda held: (labels[~held].nunique(), labels[held].nunique()),
    )


def _completed(split: Split, seed: int, shares: Shares) -> Split:
    """Refuse leaks, take any missing role from the training rows, and refuse gaps."""
    rows, roles = split.table.rows, split.roles.copy()
    carved = set()
    for fold in split.folds:
        if crossed := crossings(rows.assign(role=roles[fold])[roles[fold] != ""]):
            raise InputError(
                "The given split leaks: these groups, or copies of one image, lie on both sides. "
                "Move each to one side, or split afresh (--data.given_split ignore, and no "
                f"--split).{_about_groups(split.table)}{listing(crossed)}"
            )
        for role in ("test", "val"):
            if not (roles[fold] == role).any():
                carved.add(role)
                training = rows[roles[fold] == "train"]
                roles.loc[training.index[hold_out(training, seed, shares.parts(role))], fold] = role
        unseen = set(rows["label"]) - set(rows["label"][roles[fold] == "train"])
        lacking = [f"{role} rows" for role in ROLES if not (roles[fold] == role).any()]
        if lacking := lacking or [f"training rows of {name}" for name in sorted(unseen)]:
            raise InputError(
                f"Fold {fold} of the split has no {' or '.join(lacking)}. "
                "Add groups, or merge or drop rare classes with --data.labels."
            )
    return Split(split.table, roles, split.given, tuple(sorted(carved)))


def _listed(table: SampleTable, path: Path) -> pd.DataFrame:
    """A split's lines, each with the place of its `row` in the dataset, or -1."""
    sheet = sheets.with_places(path, sheets.read_sheet(path, [*table.identity, "role"]))
    sheet["role"] = sheets.roles(path, sheet["role"])
    sheet["fold"] = sheets.whole_numbers(path, sheet["fold"]) if "fold" in sheet else 0
    places = pd.MultiIndex.from_frame(table.rows[table.identity])
    sheet["row"] = places.get_indexer(pd.MultiIndex.from_frame(sheet[table.identity]))
    return sheet


def share_held(table: SampleTable, path: Path, role: str) -> float:
    """Of that role's rows in a run's `split.csv`, the share that the dataset has."""
    if not path.is_file() or identity_columns(read_result_csv(path)) != table.identity:
        return 0
    sheet = _listed(table, path)
    return float((sheet["row"] >= 0)[sheet["role"] == role].mean())


def earlier_roles(table: SampleTable, path: Path) -> tuple[SampleTable, pd.DataFrame]:
    """With the groups that a `split.csv` joins. The rows that it does not list have NaN.

    Of a dataset that has changed since, only the test rows must still be there.
    """
    sheet = _listed(table, path).drop(columns="label", errors="ignore")
    return _roles_in(table, path, sheet[(sheet["row"] >= 0) | (sheet["role"] == "test")])


def read_split(table: SampleTable, path: Path, seed: int = 0, shares: Shares = USUAL) -> Split:
    """A `split.csv`, perhaps edited. Its groups can join the dataset's, but never part them."""
    table, roles = _roles_in(table, path, _listed(table, path))
    why = "that the split does not list are left out. To learn from them, add --new_rows learn"
    return _given(table, path, roles.fillna(""), why, seed, shares)


def extended_split(table: SampleTable, path: Path, seed: int = 0, shares: Shares = USUAL) -> Split:
    """A `split.csv` that the dataset has outgrown. Its test rows stay the only ones.

    A new row takes the role of its group. New groups are shared between training and validation.
    """
    table, roles = earlier_roles(table, path)
    rows = table.rows
    for fold in roles:
        listed = roles[fold].replace("", np.nan)
        inherited = listed.groupby(rows["group"]).transform("first")
        new = rows[inherited.isna()]
        if new["group"].nunique() >= shares.parts("val"):
            inherited[new.index[hold_out(new, seed, shares.parts("val"))]] = "val"
        roles[fold] = roles[fold].fillna(inherited.fillna("train").replace("test", ""))
    why = "are left out, as they are new in groups that are tested"
    return _given(table, path, roles, why, seed, shares)


def _roles_in(
    table: SampleTable, path: Path, sheet: pd.DataFrame
) -> tuple[SampleTable, pd.DataFrame]:
    _refuse(path, sheet, sheet["row"] < 0, f"are not in {table.root}. Remove or correct them")
    sheet = sheet.drop_duplicates(["row", "fold", "role"])
    _refuse(path, sheet, sheet.duplicated(["row", "fold"]), "have two roles in a fold. Keep one")
    known = table.rows.iloc[sheet["row"]].set_axis(sheet.index)
    if "label" in sheet:
        differs = sheet["label"].str.casefold() != known["label"].str.casefold()
        _refuse(path, sheet, differs, "have another label in the dataset. Remove that column")
    rows = table.rows.copy()
    if "group" in sheet:
        named = sheet[sheet["group"] != ""].groupby("row")["group"].first()
        links = ("named " + named).set_axis(rows.index[named.index]).reindex(rows.index)
        rows["group"] = join_groups(rows["group"], links.fillna("own " + rows["group"]))
    roles = sheet.pivot(index="row", columns="fold", values="role").fillna("")
    return table.with_rows(rows), roles.set_axis(rows.index[roles.index]).reindex(rows.index)


def _given(
    table: SampleTable, path: Path, roles: pd.DataFrame, why: str, seed: int, shares: Shares
) -> Split:
    """Without the rows that have no role. `why` ends the note on them."""
    used = (roles != "").any(axis=1)
    rows = table.rows[used]
    if not used.all():
        table = table.with_note(f"{(~used).sum():,} samples {why}.")
    split = _completed(Split(table.with_rows(rows), roles[used], given=True), seed, shares)
    if len(twice := rows["image"][(split.roles == "test").sum(axis=1) > 1]):
        raise InputError(f"{path} tests these in several folds. Keep one each:{listing(twice)}")
    return split


def _refuse(path: Path, sheet: pd.DataFrame, bad: pd.Series, complaint: str) -> None:
    if bad.any():
        lines = (f"row {row}: {image}" for row, image in sheet["image"][bad].items())
        raise InputError(f"{path}: these images {complaint}:{listing(lines)}")
