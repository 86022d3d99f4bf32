"""Which labelled cells are learned from, and which measure the gain."""

from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from cervai.commands.trial import Trial
from cervai.console import say
from cervai.data.splits import Split, crossings, hold_out, share_held
from cervai.data.table import SampleTable
from cervai.errors import InputError, listing
from cervai.pipelines.rounds import roles_in_fold, split_file_of

TEST_PARTS = 4
FEWEST = 5  # Of normal cells and of abnormal ones, to learn from or to measure on.


@dataclass(frozen=True)
class Roles:
    """`chosen` says that a person picked the test cells, and no lot did."""

    split: Split
    chosen: bool


def kinds_of(table: SampleTable) -> pd.Series:
    """Normal and abnormal or, where there is no such choice, the classes."""
    labels = table.rows["label"]
    if not table.abnormal:
        return labels
    return labels.isin(table.abnormal).map({True: "abnormal", False: "normal"})


def are_enough(kinds: pd.Series) -> bool:
    return (kinds.value_counts() >= FEWEST).sum() >= 2


def counted(table: SampleTable) -> str:
    """Such as `12 normal and 0 abnormal`."""
    counts = kinds_of(table).value_counts()
    names = ["normal", "abnormal"] if table.abnormal else table.classes
    return " and ".join(f"{counts.get(name, 0):,} {name}" for name in names)


def roles_of(trial: Trial, given: Path | None, seed: int) -> Roles:
    table, rows = trial.table, trial.table.rows
    random = rows.get("kept_apart", pd.Series(True, rows.index))
    own, fold = split_file_of(trial.model.folder)
    continues = trial.known.any() and not given and "role" not in rows
    if continues and share_held(table, own, "test") == 1:
        table, tested = _listed(table, own, fold)
        if are_enough(kinds_of(table)[tested]):
            say(f"  The test rows of {own} stay fixed.")
        else:  # Or no number of further labels could ever show a gain.
            say(f"  The test rows of {own} are too few, so others join them.")
            tested |= _drawn(replace(trial, table=table), seed)
    elif given:
        table, tested = _listed(table, given, None)
    elif "role" in rows and (tested := rows["role"] == "test").any():
        if crossed := crossings(rows.assign(role=tested.map({True: "test", False: "train"}))):
            raise InputError(
                "The given split leaks: these groups lie on both sides. Move each to one side, or "
                f"add --data.given_split ignore:{listing(crossed)}"
            )
    else:
        tested = _drawn(trial, seed)
    if (leaked := tested & trial.known).any():
        raise InputError(
            "The model learned from the groups of these test images. Test on others:"
            f"{listing(rows['image'][leaked].drop_duplicates())}"
        )
    apart = table.rows["group"].isin(table.rows["group"][tested])
    roles = pd.Series("train", rows.index).mask(apart, "").mask(tested, "test")
    split = Split(table, roles.to_frame(0), given=bool(given))
    _require_enough(split)
    return Roles(split, chosen=not random[tested].all())


def _listed(table: SampleTable, path: Path, fold: int | None) -> tuple[SampleTable, pd.Series]:
    table, roles = roles_in_fold(table, path, fold)
    return table, roles == "test"


def _drawn(trial: Trial, seed: int) -> pd.Series:
    """The cells that the teaching queue kept apart, or else some of the groups new to the model."""
    rows, kinds = trial.table.rows, kinds_of(trial.table)
    if trial.known.all():
        raise InputError(
            f"The model learned from every group in {trial.table.root}, so no gain could be "
            "measured. Label cells of other slides or, if these only share ids with the model's, "
            "add --patients other."
        )
    random = rows.get("kept_apart", False) & ~trial.known
    apart = rows["group"].isin(rows["group"][random])
    if apart.any() and are_enough(kinds[~apart]):
        return random if are_enough(kinds[random]) else apart
    new = rows[~trial.known].assign(label=kinds)
    if new["group"].nunique() == 1:
        return ~trial.known
    return pd.Series(rows.index.isin(new.index[hold_out(new, seed, TEST_PARTS)]), rows.index)


def _require_enough(split: Split) -> None:
    learning, test = (split.part(0, role) for role in ("train", "test"))
    if split.table.rows["group"].nunique() < 2:
        raise InputError(
            "The labels are too few: all come from one slide or patient, and the gain must be "
            "measured on another. Label cells of at least two."
        )
    if test.rows.empty:
        raise InputError("The split has no test rows. Give it some, or leave out --split.")
    if not are_enough(kinds_of(learning)):
        raise InputError(
            f"The labels are too few. Beside the slides that measure the gain, {counted(learning)} "
            f"cells are left to learn from. Label more, until two kinds have {FEWEST} each."
        )
