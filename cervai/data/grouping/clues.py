"""What a clue is, and when two ids are one."""

import math
import re
import unicodedata
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

import pandas as pd

FEW = 4  # So few values may as well be hospitals, stains or study arms as patients.
# A reader's column for the class as the dataset spells it, which `data.labels` may since rename.
OWN_LABEL = "own_label"
_RUNS = re.compile(r"\d+|[^\W\d_]+")


class Kind(Enum):
    """What a clue's ids name, from the surest to the least sure."""

    PATIENT = auto()
    GIVEN = auto()  # By the user or the dataset's reader.
    COPY = auto()
    GROUP = auto()  # The column of that name, which may also mean a study arm.
    UNNAMED = auto()
    CASE = auto()
    SLIDE = auto()
    FIELD = auto()
    BATCH = auto()
    UNCLEAR = auto()


class Place(Enum):
    COLUMN = auto()
    FOLDER = auto()
    NAME = auto()


@dataclass(frozen=True, eq=False)
class Clue:
    """`spelled` holds an id for each row that has one. `key` names it in `data.group_ignore`.

    `phrase` follows "grouped by", and holds no id. A `counter` numbers things from the start.
    Ids that are `exact` have one spelling each. `depth` is the ids' place in the paths.
    """

    key: str
    phrase: str
    kind: Kind
    place: Place
    spelled: pd.Series
    counter: bool = False
    exact: bool = False
    depth: float = math.inf

    @cached_property
    def ids(self) -> pd.Series:
        return self.spelled if self.exact else same_ids(self.spelled)

    @cached_property
    def count(self) -> int:
        return self.ids.nunique()

    def __str__(self) -> str:
        return f"{self.phrase} ({', '.join(self.spelled.drop_duplicates().head(3))})"


def same_id(text: str) -> str:
    """Equal across letter case, accents, spaces, punctuation, leading zeros and Excel's `7.0`."""
    text = text.strip().casefold()
    if not text.isascii():
        letters = unicodedata.normalize("NFKD", text)
        text = "".join(c for c in letters if not unicodedata.combining(c))
    text = re.sub(r"^(\d+)[.,]0$", r"\1", text)
    text = re.sub(r"^(?:patient|pat|pt)(?=[\W_]*\d)", "p", text)
    # The mark after each number keeps 1-12 apart from 11-2.
    runs = (run.lstrip("0") + "." if run.isdigit() else run for run in _RUNS.findall(text))
    return "".join(runs) or text


def same_ids(names: pd.Series) -> pd.Series:
    return names.map({name: same_id(name) for name in names.unique()})


def spans(one: pd.Series, other: pd.Series) -> bool:
    """Whether most rows have a value of `one` that goes with several values of `other`."""
    both = pd.concat({"one": one, "other": other}, axis=1, join="inner")
    return bool((both.groupby("one")["other"].transform("nunique") > 1).mean() > 0.5)
