"""Whether the runs bear a claim out."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from cervai.evaluation.paired import Difference, holm
from reproduce.results import Result, Results, unpaired
from reproduce.table import Claim

LEVEL = 0.05
LOWER_IS_BETTER = ("fid", "kid")
SUPPORTED, CONTRADICTED, NO_DIFFERENCE = "supported", "contradicted", "no detectable difference"
UNDEFINED, NOT_RUN = "undefined", "not run"


def verdict(metric: str, difference: float, p_holm: float) -> str:
    if np.isnan(p_holm):
        return UNDEFINED
    if p_holm >= LEVEL:
        return NO_DIFFERENCE
    return SUPPORTED if (difference < 0) == (metric in LOWER_IS_BETTER) else CONTRADICTED


def overall(verdicts: Sequence[str]) -> str:
    """One verdict if the comparisons agree, and otherwise their count."""
    counts = Counter(verdicts)
    if len(counts) == 1:
        return verdicts[0]
    order = (SUPPORTED, CONTRADICTED, NO_DIFFERENCE, UNDEFINED, NOT_RUN)
    parts = [f"{name} in {counts[name]}" for name in order if counts[name]]
    return f"of {len(verdicts)} comparisons: {', '.join(parts)}"


def _difference(
    results: Mapping[str, Results], first: str, second: str | float, metric: str, paired: bool
) -> Difference | None:
    def result(name: str) -> Result | None:
        return results[name].get(metric) if name in results else None

    one = result(first)
    if not isinstance(second, str):
        return one.minus(second, metric) if one else None
    if not (one and (other := result(second))):
        return None
    if paired:
        return one.minus(other, metric)
    return unpaired(one.minus(0.0, metric), other.minus(0.0, metric))


def judge(claim: Claim, results: Mapping[str, Results]) -> pd.DataFrame:
    """A row for each comparison, with Holm's correction over those that could be made."""
    rows = []
    for (first, second), metric in product(claim.pairs, claim.metrics):
        row: dict[str, Any] = {"first": first, "second": second, "metric": metric}
        if gap := _difference(results, first, second, metric, claim.paired):
            low, high = gap.value - gap.margin, gap.value + gap.margin
            row |= {"difference": gap.value, "low": low, "high": high, "p": gap.p}
        rows.append(row | {"ran": gap is not None})
    numbers = ["difference", "low", "high", "p"]
    table = pd.DataFrame(rows, columns=["first", "second", "metric", *numbers, "ran"])
    table["p_holm"] = holm(table["p"].to_numpy(float))
    verdicts = list(map(verdict, table["metric"], table["difference"], table["p_holm"]))
    table["verdict"] = np.where(table.pop("ran"), verdicts, NOT_RUN)
    return table
