"""All that is settled before training: the data, its split, and where masks come from."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from cervai.data.cache import content_key
from cervai.data.splits import Split
from cervai.data.survey import Survey
from cervai.data.table import SampleTable
from cervai.errors import InputError
from cervai.imaging import signatures
from cervai.inference.model import Model
from cervai.pipeline.stages import Learning
from cervai.pipeline.variants import Variant
from cervai.store import key_of


@dataclass(frozen=True)
class Cohort:
    """A surveyed dataset and its split."""

    survey: Survey
    split: Split

    @property
    def table(self) -> SampleTable:
        return self.split.table

    def learning(self, fold: int) -> Learning:
        train, val = (self.split.part(fold, role) for role in ("train", "val"))
        return Learning(train, val, self.table.classes)

    def signatures(self, *tables: SampleTable) -> np.ndarray:
        """One for each file, however many cells it holds."""
        files = pd.concat(table.rows for table in tables).drop_duplicates("digest")
        return self.survey.signatures[files.index]

    def shares_with(self, other: "Cohort", table: SampleTable) -> pd.Series:
        """Which of our rows are in a group that also shows in `table`, by name or by picture."""
        rows = self.table.rows
        copied = signatures.any_match(self.survey.signatures[rows.index], other.signatures(table))
        named = rows["given_group"].str.casefold().isin(table.rows["given_group"].str.casefold())
        return rows["group"].isin(rows["group"][copied | named])


@dataclass(frozen=True)
class Study:
    """`lender` is a second dataset that supplies masks; `saved` holds a ready segmenter.

    `others` are further datasets that the classifier learns from.
    """

    cohort: Cohort
    audit: dict[str, Any]
    lender: Cohort | None = None
    saved: Model | None = None
    saved_key: str | None = None
    others: tuple[Cohort, ...] = ()

    def _apart(self, other: Cohort, fold: int) -> Cohort:
        """Another dataset, without what this fold holds out."""
        roles = other.split.roles[0].copy()
        for role, barred in (("test", ["train", "val"]), ("val", ["train"])):
            shared = other.shares_with(self.cohort, self.cohort.split.part(fold, role))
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

    def learning(self, fold: int) -> Learning:
        rows = self.cohort.learning(fold)
        others = (self._apart(other, fold).learning(0) for other in self.others)
        # Each dataset orders its classes by its own grades, and the network has one order.
        return replace(rows, others=tuple(replace(each, classes=rows.classes) for each in others))

    def seen(self, fold: int) -> np.ndarray:
        rows = self.learning(fold)
        pairs = zip((self.cohort, *self.others), (rows, *rows.others), strict=True)
        return np.vstack([cohort.signatures(each.train, each.val) for cohort, each in pairs])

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
