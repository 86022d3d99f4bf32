"""Finding files whose names a table spells in another Unicode form or letter case."""

import unicodedata
from collections import defaultdict
from contextlib import suppress
from functools import cache
from pathlib import Path

import pandas as pd


def folded(name: object) -> str:
    """Equal whatever the letter case, and however the accents are encoded."""
    return unicodedata.normalize("NFC", str(name).casefold())


def as_on_disk(folder: Path, names: pd.Series) -> pd.Series:
    """Each name as the disk spells it. One that fits no file, or several, stays as it is."""

    @cache
    def entries(parent: str) -> dict[str, list[str]]:
        found = defaultdict(list)
        with suppress(OSError, ValueError):  # The file is reported when it is opened.
            for entry in (folder / parent).iterdir():
                found[folded(entry.name)].append(entry.name)
        return found

    def spelled(parent: str, name: str) -> str:
        fitting = entries(parent).get(folded(name), [])
        if len(fitting) > 1:
            composed = unicodedata.normalize("NFC", name)
            fitting = [e for e in fitting if unicodedata.normalize("NFC", e) == composed]
        return fitting[0] if len(fitting) == 1 else name

    @cache
    def located(path: str) -> str:
        parent, slash, name = path.rpartition("/")
        parent = (located(parent) if parent else "") + slash
        return parent + spelled(parent, name)

    return names.map(located)
