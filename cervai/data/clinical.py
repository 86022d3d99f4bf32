"""Clinical columns, such as age and the HPV result, as numbers for a model."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from pydantic import BaseModel

from cervai.data.numerals import read_numbers
from cervai.data.sheets import column_name

_AGE = r"(?:patient_?)?age(?:_?\(?(?:in_)?(?:years?|yrs?|y)\)?|_at_\w+)?"
# Only these are taken unasked. Any other column may hold the outcome, such as a biopsy's result.
USUAL = re.compile(
    rf"{_AGE}"
    r"|(?:hr_?|high_risk_)?hpv(?:_?(?:hr|dna|m?rna|result|status|test|positive|(?:geno)?type|\d+))*"
)
AGES = (10, 110)  # Any other is a slip, a year of birth, or a code for "unknown".
FEWEST_SLIDES = 3  # For a value of its own. A rarer one might tell who was in the data.
_MISSING = re.compile(
    r"|n/?a|n\.?d\.?|nan|<na>|nat|null|unknown|missing|pending|invalid|\?|—"
    r"|not (?:done|tested|available|known|performed)|untested"
)
_SAME = {
    "positive": re.compile(r"(?:hpv ?)?(?:pos(?:itive?)?|\+|detected)|yes|y|true"),
    "negative": re.compile(r"(?:hpv ?)?(?:neg(?:ative?)?|[-−]|not detected)|no|n|false"),
}
_AS_NUMBER = {"positive": "1", "negative": "0"}
_YEARS = re.compile(r"(?<=\d) ?(?:years?|yrs?|y)$")


def _word(value: Any) -> str:
    """One spelling for each result, and "" for none."""
    text = "" if value is None else " ".join(str(value).casefold().split())
    if _MISSING.fullmatch(text):
        return ""
    return next((word for word, same in _SAME.items() if same.fullmatch(text)), text)


def _numbers(words: Iterable[str]) -> pd.Series:
    """Positive and negative count as 1 and 0, since sheets write them either way."""
    texts = [_AS_NUMBER.get(word, _YEARS.sub("", word)) for word in words]
    values = read_numbers(pd.Series(texts, dtype="str"))[0].astype(float)
    return values.where(np.isfinite(values))


def _possible(name: str, numbers: pd.Series) -> pd.Series:
    return numbers.where(numbers.between(*AGES)) if re.fullmatch(_AGE, name) else numbers


class ClinicalColumn(BaseModel, frozen=True, allow_inf_nan=False):
    """A number, which is kept within `bounds`, or one of some `categories`."""

    name: str
    bounds: tuple[float, float] | None = None
    categories: list[str] = []

    @classmethod
    def fit(cls, name: str, values: Iterable[Any]) -> "ClinicalColumn | None":
        """None if the values do not vary."""
        words = pd.Series([word for word in map(_word, values) if word], dtype="str")
        numbers = _numbers(words)
        # A few stray notes leave a column one of numbers. A genotype's number is only a name.
        if numbers.notna().mean() > 0.8 and "type" not in name:
            low, high = _possible(name, numbers).quantile([0.01, 0.99])
            return cls(name=name, bounds=(low, high)) if low < high else None
        counts = words.value_counts()
        common = sorted(counts.index[counts >= FEWEST_SLIDES])
        return cls(name=name, categories=common) if len(common) > 1 else None

    def given(self, values: Mapping[str, Any]) -> str:
        """As a slide's `values` write this one. Empty if they lack it, or call it unknown."""
        value = {column_name(str(key)): each for key, each in values.items()}.get(self.name)
        return str(value).strip() if _word(value) else ""

    def encoded(self, values: Mapping[str, Any]) -> np.ndarray:
        """NaN where the value is not given, not understood, or far outside the bounds."""
        word = _word(self.given(values))
        if self.bounds:
            (low, high), number = self.bounds, _possible(self.name, _numbers([word]))
            near = number.between(low - (high - low), high + (high - low), inclusive="neither")
            return number.where(near).to_numpy().clip(low, high)
        found = np.array([word == category for category in self.categories], float)
        return found if found.any() else found * np.nan
