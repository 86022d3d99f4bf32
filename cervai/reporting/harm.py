"""Mistakes in the order of the harm that they could do."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from statistics import median
from typing import Any

import pandas as pd

from cervai.data.labels import severities
from cervai.data.table import SampleTable

Rank = tuple[float, ...]
MISSED, UNDERGRADED, FALSE_ALARM, OTHER = 3, 2, 1, 0


@dataclass(frozen=True)
class Harm:
    abnormal: Collection[str] = ()
    grades: Mapping[str, int] = field(default_factory=dict)

    @classmethod
    def of(cls, table: SampleTable) -> "Harm":
        """A normal class needs no rank, so its name may be anything, such as `Endocervical`."""
        abnormal = table.abnormal or ()
        return cls(abnormal, table.grades or severities(abnormal))

    @cached_property
    def high_grade(self) -> float:
        """The middle abnormal grade, in Bethesda ASC-H. A call from there up is acted on anyway."""
        return median(self.grades.get(name, 0) for name in self.abnormal)

    def rank(self, row: Mapping[Any, Any]) -> Rank:
        """By kind, then the worse grade, then unnoticed before noticed, then confidence."""
        sick, called = (row[name] in self.abnormal for name in ("label", "prediction"))
        truth, guess = (self.grades.get(row[name], 0) for name in ("label", "prediction"))
        if sick != called:
            kind = MISSED if sick else FALSE_ALARM
        else:
            kind = UNDERGRADED if sick and guess < min(truth, self.high_grade) else OTHER
        unnoticed = not (row.get("flagged") is True or row["review"])
        return kind, max(truth, guess), unnoticed, row[f"p:{row['prediction']}"]

    def mistakes(self, predictions: pd.DataFrame) -> list[tuple[Any, Rank, str]]:
        """Each wrong row's index, rank and caption, from the worst."""
        wrong = predictions[predictions["label"] != predictions["prediction"]]
        ranked = [(index, self.rank(row), row) for index, row in wrong.to_dict("index").items()]
        ranked.sort(key=lambda each: each[1], reverse=True)
        return [(index, rank, _caption(row, rank[0] == MISSED)) for index, rank, row in ranked]


def _caption(row: Mapping[Any, Any], missed: bool) -> str:
    text = f"{row['label']}, called {row['prediction']} ({row['p:' + row['prediction']]:.2f})"
    signs = {"flagged": missed and row.get("flagged") is True, "in doubt": row["review"]}
    return "Missed: " * missed + ", ".join([text, *filter(signs.get, signs)])
