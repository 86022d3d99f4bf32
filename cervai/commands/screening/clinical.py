"""A sheet with a row of clinical values for each slide."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import pandas as pd

from cervai.console import say
from cervai.data.grouping.clues import same_id
from cervai.data.listing import is_image
from cervai.data.sheets import NoHeaderError, read_sheet
from cervai.data.slides.sheet import naming_columns
from cervai.errors import InputError, listing
from cervai.inference.model import Model

Clinical = dict[str, str] | None


@dataclass(frozen=True)
class ClinicalSheet:
    """`tables` has its values under each column that may name the slides. The best fit counts."""

    path: Path
    tables: list[pd.DataFrame]

    @classmethod
    def read(cls, path: Path, model: Model) -> "ClinicalSheet":
        if not (wanted := model.slide_grader.clinical if model.slide_grader else []):
            raise InputError("This model learned from no clinical column. Leave --clinical out.")
        sheet = _with_any(path, wanted)
        if not (names := naming_columns(sheet)):
            raise InputError(f"{path} has no column that names the slide. Head one `slide`.")
        values = sheet.filter(wanted)
        return cls(path, [values.set_axis(sheet[name])[sheet[name].ne("").array] for name in names])

    def by_slide(self, slides: Iterable[str]) -> dict[str, Clinical]:
        """A row may leave out a slide's folder and suffix, unless it then fits another too."""
        spellings = {slide: _spellings(slide) for slide in slides}
        owners = Counter(name for names in spellings.values() for name in names)
        owner = {n: slide for slide, names in spellings.items() for n in names if owners[n] == 1}
        named = (table.assign(_slide=table.index.map(same_id).map(owner)) for table in self.tables)
        rows = max(named, key=lambda table: table["_slide"].nunique())
        if len(unused := rows.index[rows["_slide"].isna()].unique()):
            say(f"These rows of {self.path} fit no slide, or several:{listing(unused)}")
        # A sheet with several rows for a slide may fill a column on only one of them.
        groups = rows.where(rows != "").groupby("_slide")
        if len(torn := groups.nunique().max(axis=1).loc[lambda count: count > 1]):
            raise InputError(
                f"{self.path} has differing rows for one slide. Keep one:{listing(torn.index)}"
            )
        found: Any = groups.first().fillna("").to_dict("index")
        return {slide: found.get(slide) for slide in spellings}


def _with_any(path: Path, columns: list[str]) -> pd.DataFrame:
    for name in columns:
        with suppress(NoHeaderError):
            return read_sheet(path, [name], filled=False)
    raise InputError(f"{path} has none of the columns {', '.join(columns)}. Add them.")


def _spellings(slide: str) -> list[str]:
    path = PurePosixPath(slide)
    bare = path.stem.removesuffix(".ome") if is_image(path) else path.name
    return list(dict.fromkeys(map(same_id, [slide, str(path.parent / bare), path.name, bare])))
