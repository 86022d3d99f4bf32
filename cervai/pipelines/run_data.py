"""All that is settled before training: the data, its split, and where masks come from."""

from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from cervai.data.left_out import LeftOut
from cervai.data.loading.cache import content_key
from cervai.data.splits import Split
from cervai.data.survey import Survey
from cervai.data.table import SampleTable
from cervai.errors import InputError
from cervai.inference.model import Model
from cervai.pipelines.seen import Seen
from cervai.pipelines.stages import TrainVal
from cervai.pipelines.variants import Variant
from cervai.store import key_of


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


@dataclass(frozen=True)
class RunData:
    """`lender` is a second dataset that supplies masks; `saved` holds a ready segmenter.

    `others` are further datasets that the classifier learns from.
    """

    cohort: Cohort
    audit: dict[str, Any]
    lender: Cohort | None = None
    saved: Model | None = None
    saved_key: str | None = None
    saved_seen: Seen | None = None
    others: tuple[Cohort, ...] = ()

    def _apart(self, other: Cohort, fold: int) -> Cohort:
        """Another dataset, without what this fold holds out."""
        roles = other.split.roles[0].copy()
        for role, barred in (("test", ["train", "val"]), ("val", ["train"])):
            shared = other.shares_with(self.cohort.seen(self.cohort.split.part(fold, role)))
            roles[shared & roles.isin(barred)] = ""
        if not {"train", "val"} <= set(roles):
            raise InputError(
                f"Nearly all of {other.table.root} belongs to groups that this run holds "
                "out, so too little is left to train on. Give it other cells."
            )
        return replace(other, split=replace(other.split, roles=roles.to_frame()))

    def mask_source(self, fold: int) -> tuple[Cohort, int]:
        """The cohort, and its fold, that this fold's segmenter learns from."""
        return (self.cohort, fold) if self.lender is None else (self._apart(self.lender, fold), 0)

    def learning(self, fold: int) -> TrainVal:
        rows = self.cohort.learning(fold)
        others = (self._apart(other, fold).learning(0) for other in self.others)
        # Each dataset orders its classes by its own grades, and the network has one order.
        return replace(rows, others=tuple(replace(each, classes=rows.classes) for each in others))

    def seen(self, fold: int) -> Seen:
        rows = self.learning(fold)
        pairs = zip((self.cohort, *self.others), (rows, *rows.others), strict=True)
        return Seen.joined(cohort.seen(each.train, each.val) for cohort, each in pairs)

    @property
    def left_out(self) -> list[LeftOut]:
        """Those of further datasets go by their whole path."""
        further = [cohort.table for cohort in (self.lender, *self.others) if cohort]
        others = (LeftOut(str(t.root / name), why) for t in further for name, why in t.left_out)
        return [*self.cohort.table.left_out, *others]

    def describe(self) -> str:
        return "; ".join(cohort.table.describe() for cohort in (self.cohort, *self.others))

    def key(self, variant: Variant) -> str:
        """Changes with anything in the data that could change this variant's result."""
        table = self.cohort.table
        own_masks = variant.segments and self.lender is None and self.saved is None
        parts: list[Any] = [content_key(table, own_masks), table.abnormal, table.grades]
        parts.append(self.cohort.split.as_rows().to_numpy().tolist())
        if variant.segments:
            parts += [self.lender and content_key(self.lender.table, masks=True), self.saved_key]
        if variant.subject == "cervigrams" and table.has_masks:
            parts.append(content_key(table.masked(), masks=True))
        return key_of([*parts, *(content_key(other.table) for other in self.others)])
