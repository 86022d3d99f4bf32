"""All that is settled before training: the data, its split, and where masks come from."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from cervai.data.left_out import LeftOut
from cervai.data.splits import Split
from cervai.data.survey import Survey
from cervai.data.table import SampleTable
from cervai.errors import InputError
from cervai.inference.finding import LearnedFinder
from cervai.inference.masking import Masker
from cervai.inference.model import Model
from cervai.inference.outlining import Outliner
from cervai.pipelines.seen import Seen
from cervai.pipelines.stages import TrainVal
from cervai.training.starting import Start


@dataclass(frozen=True)
class Cohort:
    """A surveyed dataset and its split."""

    survey: Survey
    split: Split

    @property
    def table(self) -> SampleTable:
        return self.split.table

    def learning(self, fold: int) -> TrainVal:
        train, val = (self.split.part(fold, role) for role in ("train", "val"))
        return TrainVal(train, val, self.table.classes)

    def seen(self, *tables: SampleTable) -> Seen:
        return Seen.of(self.survey, pd.concat(table.rows for table in tables))

    def shares_with(self, seen: Seen) -> pd.Series:
        """Which of our rows are in a group that shows there too, by name or by picture."""
        rows, surveyed = self.table.rows, self.survey.table.rows
        shared = seen.pictures_in(self.survey) | seen.patients_in(self.survey)
        # By the dataset's own groups, and by those that an edited split has merged further.
        touched = surveyed["group"].isin(surveyed["group"][shared])[rows.index]
        return rows["group"].isin(rows["group"][touched])

    def apart_from(self, main: "Cohort", fold: int) -> "Cohort":
        """Without what that fold of the run's own dataset holds out."""
        roles = self.split.roles[0].copy()
        for role, barred in (("test", ["train", "val"]), ("val", ["train"])):
            shared = self.shares_with(main.seen(main.split.part(fold, role)))
            roles[shared & roles.isin(barred)] = ""
        if not {"train", "val"} <= set(roles):
            raise InputError(
                f"Nearly all of {self.table.root} belongs to groups that this run holds "
                "out, so too little is left to train on. Give it other cells."
            )
        return replace(self, split=replace(self.split, roles=roles.to_frame()))


@dataclass(frozen=True)
class SavedSegmenter:
    """`seen` is None where it is not known what it learned from."""

    masker: Masker
    key: str
    trained_on: str
    seen: Seen | None


@dataclass(frozen=True)
class SavedFinder:
    """At the magnification of the run's fields. The rest is as in `SavedSegmenter`."""

    finder: LearnedFinder
    key: str
    trained_on: str
    seen: Seen | None


@dataclass(frozen=True)
class SavedOutliner:
    """As a `SavedFinder`."""

    outliner: Outliner
    key: str
    trained_on: str
    seen: Seen | None


@dataclass(frozen=True)
class SavedScreener:
    """A whole model that finds and grades cells."""

    model: Model
    seen: Seen | None
    scale: float  # What brings the dataset's usual image to its pixels.


@dataclass(frozen=True)
class RunData:
    """`others` are further datasets to learn from, and `lenders` a second one
    that supplies masks. Each fold has its own view of them, without what it holds out.
    `sparse` are the folds whose training and validation fields have few of their nuclei marked.
    `start_seen` is what the model that training may `start` from learned, if that is known.
    """

    cohort: Cohort
    audit: dict[str, Any]
    others: Mapping[int, list[Cohort]]
    lenders: Mapping[int, Cohort] = field(default_factory=dict)
    saved: SavedSegmenter | None = None
    saved_finder: SavedFinder | None = None
    saved_outliner: SavedOutliner | None = None
    sparse: frozenset[int] = frozenset()
    start: Start | None = None
    start_seen: Seen | None = None

    def with_lender(self, lender: Cohort) -> "RunData":
        folds = self.cohort.split.folds
        return replace(self, lenders={fold: lender.apart_from(self.cohort, fold) for fold in folds})

    @property
    def borrowed(self) -> list[SavedFinder | SavedOutliner]:
        return [each for each in (self.saved_finder, self.saved_outliner) if each]

    @property
    def lent_table(self) -> SampleTable | None:
        return next((lender.table for lender in self.lenders.values()), None)

    @property
    def regions(self) -> int:
        """How many the masks have that a segmenter would learn from."""
        return len((self.lent_table or self.cohort.table).legend or ())

    @property
    def other_tables(self) -> list[SampleTable]:
        return [other.table for other in self.others[self.cohort.split.folds[0]]]

    @property
    def tables(self) -> list[SampleTable]:
        return [self.cohort.table, *filter(None, [self.lent_table]), *self.other_tables]

    def mask_source(self, fold: int) -> tuple[Cohort, int]:
        """The cohort, and its fold, that this fold's segmenter learns from."""
        return (self.lenders[fold], 0) if self.lenders else (self.cohort, fold)

    def learning(self, fold: int) -> TrainVal:
        rows = self.cohort.learning(fold)
        others = (other.learning(0) for other in self.others[fold])
        # Each dataset orders its classes by its own grades, and the network has one order.
        return replace(rows, others=tuple(replace(each, classes=rows.classes) for each in others))

    def seen(self, fold: int) -> Seen:
        rows = self.learning(fold)
        pairs = zip((self.cohort, *self.others[fold]), (rows, *rows.others), strict=True)
        return Seen.joined(cohort.seen(each.train, each.val) for cohort, each in pairs)

    @property
    def left_out(self) -> list[LeftOut]:
        """Those of further datasets go by their whole path."""
        own, *further = self.tables
        others = (LeftOut(str(t.root / name), why) for t in further for name, why in t.left_out)
        return [*own.left_out, *others]

    def describe(self) -> str:
        return "; ".join(table.describe() for table in (self.cohort.table, *self.other_tables))
