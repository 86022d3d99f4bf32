"""What a file in `claims` declares: a table's rows, and the claims that they test."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Row:
    """One run. `size` names its entry in the file of sizes, to which `settings` are added.

    `work` is the function that makes it, unless that entry names another.
    `after` is an earlier row whose stages it shares, and for which it would otherwise sit idle.
    """

    name: str
    dataset: str
    size: str
    pipeline: str = "baseline"
    settings: Mapping[str, Any] = field(default_factory=dict)
    work: str = "pipeline.train"
    arguments: Mapping[str, Any] = field(default_factory=dict)
    masks_from: str | None = None
    after: str | None = None

    @property
    def datasets(self) -> list[str]:
        return [self.dataset, *filter(None, [self.masks_from])]


@dataclass(frozen=True)
class Claim:
    """That the first row of each pair beats the second, in each of the `metrics`.

    A number in the second's place is a level to beat. Rows that are not `paired` have different
    test samples.
    """

    name: str
    statement: str
    pairs: Sequence[tuple[str, str | float]]
    metrics: Sequence[str]
    paired: bool = True


@dataclass(frozen=True)
class Table:
    title: str
    rows: Sequence[Row]
    metrics: Sequence[str]
    claims: Sequence[Claim]
    note: str
