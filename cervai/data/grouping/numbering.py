"""Numbers in names that repeat without naming anyone: counters and coordinates."""

import math
from collections.abc import Iterable
from itertools import pairwise

import numpy as np
import pandas as pd

from cervai.data.grouping.clues import FEW, Clue, Kind, Place, spans

FEWEST_PIXELS = 100  # Smaller numbers may as well be patients and their cells.


def counts(ids: pd.Series, from_start: bool = True) -> bool:
    """Whether these run 1, 2, 3 or a, b, c, perhaps behind a prefix, or lie on a grid."""
    distinct = ids.drop_duplicates()
    if distinct.str[:-1].nunique() == 1 and distinct.str[-1].str.isalpha().all():
        return True
    numbered = distinct.str.extract(r"^(\D*)(\d{1,18})$")
    if numbered[1].isna().any() or numbered[0].nunique() > FEW:
        return False
    numbers = numbered[1].astype("int64").unique()
    start = 0 if from_start else numbers.min()
    return bool(numbers.max() - start <= 2 * len(numbers) or np.gcd.reduce(numbers) >= 16)


def recurs(clue: Clue) -> bool:
    """Whether these come again and again without counting, as patients do in `3_4821.png`."""
    return len(clue.ids) >= 3 * clue.count and not counts(clue.spelled, from_start=False)


def numbers_cells(clue: Clue) -> bool:
    """A field has numbered parts. A cell has none, so a number after it may be its patient's."""
    return clue.kind is Kind.FIELD and bool(clue.spelled.str.match("cell|nucleus").all())


def counts_pictures(clue: Clue, every: Iterable[Clue]) -> bool:
    """Whether `p1` and `p2` are no patients, as they come again under more ids than they are."""
    if not (clue.counter and clue.spelled.str.fullmatch(r"(?:p|sub)[_-]?\d+").all()):
        return False
    above = (c for c in every if c.kind is Kind.UNNAMED and c.depth < clue.depth and not c.counter)
    return any(c.count > max(clue.count, FEW) and spans(c.ids, clue.ids) for c in above)


def coordinates(every: Iterable[Clue]) -> list[Clue]:
    """The last two neighbours in the file names that are scattered as cells are in a field."""
    numbers = [c for c in every if c.place is Place.NAME and c.kind is Kind.UNNAMED]
    for x, y in reversed(list(pairwise(sorted(numbers, key=lambda clue: clue.depth)))):
        sparse = x.count * y.count > 10 * len(x.ids)
        alike = 1 / 2 < x.count / y.count < 2
        if sparse and alike and _scattered(x.spelled) and _scattered(y.spelled):
            # Patient numbers beside a camera's are scattered too, but over quite another range.
            narrow, wide = sorted(np.ptp(axis.spelled.astype(int)) for axis in (x, y))
            return [x, y] if wide < 4 * narrow else []
    return []


def _scattered(ids: pd.Series) -> bool:
    """Whether these spread over their range, and repeat about as often as random numbers would."""
    if not ids.str.fullmatch(r"[0-9]{1,6}").all():
        return False
    numbers = ids.astype(int) - ids.astype(int).min()
    span = int(numbers.max()) + 1
    if span < FEWEST_PIXELS or not span / 4 < numbers.mean() < 3 * span / 4:
        return False
    expected = len(ids) + span * math.expm1(-len(ids) / span)
    return bool(abs(ids.duplicated().sum() - expected) <= expected / 2 + 3 * math.sqrt(expected))
