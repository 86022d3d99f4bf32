"""Numbers as spreadsheets write them, with either mark for decimals or thousands."""

import re

import pandas as pd

_EITHER = r"[1-9]\d?[.,]\d{3}"  # With three digits in front, thousands would lie in no image.
_SPACES = r"(?<=\d)[\s'\u2019](?=\d{3})"


def read_numbers(cells: pd.Series) -> tuple[pd.Series, pd.Series]:
    """The values, NaN for no number, and which cells could be either decimals or thousands.

    Those such as `1.340` are judged by the decimal mark of the others.
    """
    cells = cells.str.normalize("NFKC").str.replace(re.compile(_SPACES), "", regex=True)
    either = cells.str.fullmatch(_EITHER)
    last_mark = cells.str.extract(r"([.,])[^.,]*$")[0]
    shown = set(last_mark[~either].dropna())
    decimal_comma = last_mark == ","
    if len(shown) == 1:
        decimal_comma = decimal_comma.mask(either, shown == {","})
    plain = cells.str.replace(re.compile(r",(?=\d{3})"), "", regex=True)
    european = cells.str.replace(re.compile(r"\.(?=\d{3})"), "", regex=True).str.replace(",", ".")
    values = pd.to_numeric(plain.mask(decimal_comma, european), errors="coerce")
    return values, either & (len(shown) != 1)
