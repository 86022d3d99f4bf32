"""A sheet with a row of clinical values for each slide."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from cervai.data.listing import is_image
from cervai.data.sheets import read_sheet
from cervai.data.spelling import folded
from cervai.errors import InputError, listing
from cervai.inference.model import Model

Clinical = dict[str, str] | None


@dataclass(frozen=True)
class ClinicalSheet:
    rows: dict[str, dict[str, str]]

    @classmethod
    def read(cls, path: Path, model: Model) -> "ClinicalSheet":
        if not (wanted := model.slide_grader.clinical if model.slide_grader else []):
            raise InputError("This model learned from no clinical column. Leave --clinical out.")
        sheet = read_sheet(path, ["slide"])
        if not (columns := [name for name in wanted if name in sheet]):
            raise InputError(f"{path} has none of the columns {', '.join(wanted)}. Add them.")
        sheet = sheet[columns].assign(slide=sheet["slide"].map(_spelled)).drop_duplicates()
        if len(repeated := sheet["slide"][sheet["slide"].duplicated()]):
            raise InputError(
                f"{path} has differing rows for one slide. Keep one:{listing(repeated)}"
            )
        return cls(sheet.set_index("slide").to_dict("index"))

    def by_slide(self, slides: Iterable[str]) -> dict[str, Clinical]:
        """A row may leave out a slide's folder and suffix, unless it then fits another too."""
        spellings = {slide: _spellings(slide) for slide in slides}
        owners = Counter(name for names in spellings.values() for name in names)
        return {
            slide: next((self.rows[n] for n in names if n in self.rows and owners[n] == 1), None)
            for slide, names in spellings.items()
        }


def _spelled(name: str) -> str:
    return folded(name).replace("\\", "/")


def _spellings(slide: str) -> list[str]:
    """From the fullest on."""
    path = PurePosixPath(_spelled(slide))
    bare = path.stem.removesuffix(".ome") if is_image(path) else path.name
    return list(dict.fromkeys([str(path), str(path.parent / bare), path.name, bare]))
