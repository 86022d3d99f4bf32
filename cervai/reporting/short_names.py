"""Users' long names, cut to fit a figure or a sentence."""

import re
from collections.abc import Sequence

LONGEST = 30


def short_names(names: Sequence[str]) -> dict[str, str]:
    """Long names lose the words that all start and end with, then their middles. All differ."""
    long = [name for name in names if len(name) > LONGEST]
    start = end = 0
    if len(long) > 1:
        start = _shared_words(long)
        end = _shared_words([name[start:][::-1] for name in long])

    def shortened(name: str) -> str:
        text = "…" * (start > 0) + name[start : len(name) - end] + "…" * (end > 0)
        half = LONGEST // 2
        return text if len(text) <= LONGEST else f"{text[: half - 1]}…{text[-half:]}"

    short = {name: shortened(name) if len(name) > LONGEST else name for name in names}
    if len(set(short.values())) == len(short):
        return short
    return {name: f"{place}. {text}" for place, (name, text) in enumerate(short.items(), start=1)}


def _shared_words(names: Sequence[str]) -> int:
    """The length of the whole words that all start with."""
    ends = [gap.end() for gap in re.finditer(r"[_/\\ ]", names[0])]
    return max((end for end in ends if len({name[:end] for name in names}) == 1), default=0)
