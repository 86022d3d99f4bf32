"""LaTeX tables that fit the page, in which users' text stays text."""

import re
import textwrap
from collections.abc import Iterable, Sequence

import pandas as pd

NEEDS = "Needs \\usepackage{booktabs,graphicx}."
NEEDS_UNICODE = "Some letters need XeLaTeX or LuaLaTeX, and a font that has them."
# Characters in a line. A column of a two-column article holds about 50 in full size.
WIDTH = 66
GAP = 2  # Between columns.
NARROWEST = 8
LINES = 38  # Of a part of a long table, which must fit a page.

_GREEK = "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu".split()  # noqa: SIM905
_SYMBOLS = {"≥": "geq", "≤": "leq", "≈": "approx", "→": "to", "Δ": "Delta"}
_SYMBOLS |= {chr(0x3B1 + place): name for place, name in enumerate(_GREEK)}
_ESCAPES = str.maketrans(
    {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "`": r"\textasciigrave{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "[": "{[}",
        "*": "{*}",
        "−": "$-$",
        "…": r"\dots{}",
        **{mark: "\\" + mark for mark in "&%$#_{}"},
        **{symbol: f"$\\{name}$" for symbol, name in _SYMBOLS.items()},
    }
)
_ESTIMATE = re.compile(r"([-+]?[\d.]+) (\(.+\))")
_BEYOND_LATIN = re.compile("[^\0-\u017f\u2013\u2014\u2018\u2019\u201c\u201d]")
# Shrinks what is wider than the line, and leaves the rest as it is.
_FITTED = r"\noindent\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"


def latex_table(table: pd.DataFrame) -> str:
    """Long cells are wrapped, and a long table comes in parts, between which a page can end."""
    texts = [[" ".join(str(cell).split()) for cell in row] for row in [table, *table.to_numpy()]]
    widths = _widths(texts)
    head, *rows = ([_wrapped(*cell) for cell in zip(row, widths, strict=True)] for row in texts)
    parts: list[list[list[list[str]]]] = [[]]
    for row in rows:
        if parts[-1] and sum(map(_height, [head, *parts[-1], row])) > LINES:
            parts.append([])
        parts[-1].append(row)
    text = "\n\\medskip\n".join(_tabular(head, part) for part in parts)
    return f"% {NEEDS}{f' {NEEDS_UNICODE}' * bool(_BEYOND_LATIN.search(text))}\n{text}"


def _widths(texts: Sequence[Sequence[str]]) -> list[int]:
    """The widest columns give way first, but no number or ordinary word is broken."""
    columns = list(zip(*texts, strict=True))
    widths = [max(map(len, column)) for column in columns]
    least = [max(NARROWEST, *map(_unbroken, column)) for column in columns]
    while sum(widths) + GAP * len(widths) > WIDTH:
        loose = [place for place, width in enumerate(widths) if width > least[place]]
        if not loose:
            break
        widths[max(loose, key=lambda place: widths[place])] -= 1
    return widths


def _unbroken(text: str) -> int:
    if estimate := _ESTIMATE.fullmatch(text):
        return len(estimate[2])
    return min(WIDTH // 3, max(map(len, text.split()), default=0))


def _wrapped(text: str, width: int) -> list[str]:
    if len(text) > width and (estimate := _ESTIMATE.fullmatch(text)):
        return list(estimate.groups())
    return textwrap.wrap(text, max(1, width)) or [""]


def _height(row: Iterable[list[str]]) -> int:
    return max(map(len, row))


def _cell(lines: list[str]) -> str:
    text = r"\\".join(line.translate(_ESCAPES).replace("--", "-{}-") for line in lines)
    return (
        text if len(lines) == 1 else f"\\begin{{tabular}}[t]{{@{{}}l@{{}}}}{text}\\end{{tabular}}"
    )


def _tabular(head: list[list[str]], rows: list[list[list[str]]]) -> str:
    first, *others = (" & ".join(map(_cell, row)) + r" \\" for row in [head, *rows])
    opening = f"\\begin{{tabular}}{{@{{}}{'l' * len(head)}@{{}}}}"
    closing = [r"\bottomrule", r"\end{tabular}}\par"]
    return "\n".join([_FITTED, opening, r"\toprule", first, r"\midrule", *others, *closing, ""])
