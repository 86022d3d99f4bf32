"""The patient within a longer id, which also tells a visit, a slide or a picture."""

import re
from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from cervai.data.grouping.clues import FEW, Clue, Kind, same_ids
from cervai.data.grouping.numbering import counts
from cervai.data.grouping.words import DATE, YEAR

_MONTH = re.compile(
    "jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|"
    "sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?"
)
_WORD = re.compile(r"(?<![^\W_])([^\W\d_]{2,})\d*(?![^\W_])")
_DATED = re.compile(rf"^(?:{DATE})[ _.-]+|[ _.-]+(?:{DATE})$")
_YEAR_FIRST = re.compile(rf"^{YEAR}(?:[ _.-]\d\d)?[ _.-]+(?=[^\W_]{{3}})")
_YEAR_LAST = re.compile(rf"[ _.-]+{YEAR}(?:[ _.-]\d\d)?$")
# A folder's name up to its first long number, which within it may not be a year.
_CODE = re.compile(r"^(.*?(?<!\d)(?:^|(?!20[0-3]\d\D))\d{3,})[a-z]?(?:[\W_].*)?$")


def first_word(name: str) -> str:
    """Smith in `Smith (2021)` and `Mar 2021 Smith`, but May in `May 2021`."""
    return min(_WORD.findall(name), key=lambda word: bool(_MONTH.fullmatch(word)), default="")


def _undated(names: pd.Series) -> pd.Series:
    """Without a date or a year at either end. Among 2047 and 3110, 2021 is a patient's number."""
    names = names.str.replace(_DATED, "", regex=True)
    for year, number in ((_YEAR_FIRST, r"^(\d{4,})[ _.-]"), (_YEAR_LAST, r"[ _.-](\d{4,})$")):
        shorter, numbers = names.str.replace(year, "", regex=True), names.str.extract(number)[0]
        all_years = (numbers.isna() | (shorter != names)).all()
        if all_years and numbers.nunique() <= max(FEW, shorter.nunique()):
            names = shorter
    return names


def folder_starts(clue: Clue) -> Iterator[Clue]:
    """Folders such as `A7731_1`, `A7731b` and `A7731_2024` are one patient's."""
    if clue.kind is not Kind.UNNAMED:
        return
    names = pd.Series(clue.spelled.unique(), index=clue.spelled.unique())
    starts = _undated(names).str.replace(_CODE, r"\1", regex=True)
    starts = starts.str.replace(r"[ _.-]+(?:[a-z]?\d{1,2}|[a-z])$", "", regex=True)
    first_parts = starts.str.replace(r"[\W_].*", "", regex=True)
    starts = starts.mask(same_ids(first_parts).isin(clue.ids), first_parts)
    if 1 < starts.nunique() < clue.count:
        yield replace(
            clue,
            key=f"{clue.key}_start",
            phrase="the start of the folder names",
            spelled=clue.spelled.map(starts),
            counter=counts(starts),
        )
    words = replace(clue, phrase="a word in the folder names")
    yield from _shared_words(words, clue.spelled.map(names.map(first_word)), "word")


def name_starts(clue: Clue) -> Iterator[Clue]:
    """Files such as `anna1` and `anna2` are one patient's."""
    if clue.kind is Kind.UNNAMED:
        numbered = re.compile(rf"^([^\W\d_]+)(?:\d{{1,4}}|{DATE})$")
        yield from _shared_words(clue, clue.spelled.str.extract(numbered)[0].fillna(""), "start")


def _shared_words(clue: Clue, words: pd.Series, key: str) -> Iterator[Clue]:
    """Words are people where there are many, most ids have one, and some ids share theirs."""
    words = words[words != ""]
    if FEW < words.nunique() < clue.ids[words.index].nunique() and len(words) > len(clue.ids) / 2:
        yield replace(clue, key=f"{clue.key}_{key}", spelled=words, counter=False)
