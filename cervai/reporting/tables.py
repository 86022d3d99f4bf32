"""Tables for a paper, in which users' text stays text."""

import re
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from cervai.files import write_text
from cervai.reporting.latex import latex_table


def markdown_text(text: object) -> str:
    # An underscore inside a word is already plain text.
    return re.sub(
        r"[\\`*\[\]<>|&$~]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(str(text).split())
    )


def markdown_table(table: pd.DataFrame) -> str:
    def line(cells: Iterable[object]) -> str:
        return f"| {' | '.join(map(markdown_text, cells))} |\n"

    return "".join(map(line, [table.columns, ["---"] * table.shape[1], *table.to_numpy()]))


def write_for_papers(stem: Path, table: pd.DataFrame, note: str) -> None:
    write_text(stem.with_suffix(".md"), f"{markdown_table(table)}\n{markdown_text(note)}\n")
    write_text(stem.with_suffix(".tex"), f"% {' '.join(note.split())}\n{latex_table(table)}")
