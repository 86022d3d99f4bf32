"""Inputs that were given but not used. Every command lists them in `errors.csv`."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from cervai.files import write_csv

ERRORS = "errors.csv"


class LeftOut(NamedTuple):
    """`image` names the file, of whatever kind. `error` gives the cause and the remedy."""

    image: str
    error: str

    def __str__(self) -> str:
        return f"{self.image}: {self.error}"


def write_errors(folder: Path, left_out: Sequence[LeftOut]) -> None:
    if left_out:
        write_csv(folder / ERRORS, pd.DataFrame(left_out))
