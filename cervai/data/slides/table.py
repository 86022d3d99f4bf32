"""A dataset of slides, as a table of their images."""

from dataclasses import dataclass, replace

import pandas as pd

from cervai.data.splits import Split
from cervai.data.table import EXTRA, SampleTable


@dataclass(frozen=True)
class SlideTable(SampleTable):
    """Each row is a field or a slide file. It has its `slide`, whose diagnosis is the `label`.

    `marks` are the cells that someone marked in those images. The survey adds the colour of the
    `glass_*`, the `microns` that a file states, and `partial` where a slide lost an image.
    """

    marks: SampleTable | None = None

    @property
    def slides(self) -> pd.DataFrame:
        """Each slide's first row."""
        return self.rows.drop_duplicates("slide")

    @property
    def further_columns(self) -> list[str]:
        return [name.removeprefix(EXTRA) for name in self.rows if name.startswith(EXTRA)]

    def describe(self) -> str:
        slides = replace(self.by_slide(), unit="slides").describe()
        images = len(self.rows)
        return slides if images == len(self.slides) else f"{slides}, in {images:,} images"

    def by_slide(self) -> SampleTable:
        shared = {name: value for name, value in vars(self).items() if name != "marks"}
        return SampleTable(**shared | {"rows": self.slides})

    def split_like(self, by_slide: Split) -> Split:
        """Every image in the role of its slide."""
        roles = by_slide.roles.set_axis(self.slides["slide"]).loc[self.rows["slide"]]
        return replace(by_slide, table=self, roles=roles.set_axis(self.rows.index))


def further_values(rows: pd.DataFrame) -> dict[str, str]:
    """Of one slide's rows. A sheet may fill a column on only one of them."""
    extras = rows.loc[:, rows.columns.str.startswith(EXTRA)].fillna("")
    return {
        str(name).removeprefix(EXTRA): next(filter(None, cells), "")
        for name, cells in extras.items()
    }
