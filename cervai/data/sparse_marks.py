"""Whether fields have most of their nuclei marked, and where the unmarked ones may be."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats
from scipy.spatial import KDTree

from cervai.console import say
from cervai.data.table import SampleTable
from cervai.imaging.blobs import dark_blobs
from cervai.imaging.slides import open_scan

FIELDS, WINDOW = 60, 1024  # How much is looked at.
REACH = 8  # Of a mark, in pixels of the rescaled field.
PER_FIELD = 10  # So that no inflamed field decides alone.
# Of the plain nuclei, complete marks cover about this share: some are debris, or were passed over.
COMPLETE_SHARE, SPARSE_BELOW, CHANCE = 0.7, 0.5, 0.01


@dataclass(frozen=True)
class Marking:
    """How many plain `nuclei` were seen, and how many of them are `marked`."""

    nuclei: int = 0
    marked: int = 0
    smallest: float = 0  # The sigma below which a spot is rather a leucocyte's lobe, or dust.

    @property
    def sparse(self) -> bool:
        few = self.marked < SPARSE_BELOW * self.nuclei
        return few and bool(stats.binom.cdf(self.marked, self.nuclei, COMPLETE_SHARE) < CHANCE)


def spots_of(pixels: np.ndarray, points: np.ndarray) -> pd.DataFrame:
    """The dark blobs, and whether each is `marked`.

    A `plain` nucleus lies alone in cytoplasm. A `possible` one is any but a small spot on glass.
    """
    spots = dark_blobs(pixels)
    distances, _ = KDTree(points).query(spots[["x", "y"]].to_numpy(float))
    return spots.assign(
        marked=distances < REACH,
        plain=(spots["strength"] > 0.1) & (spots["stain"] > 0.1) & (spots["clutter"] < 0.5),
        possible=(spots["stain"] > 0.05) | (spots["sigma"] > 5),
    )


def marking_of(table: SampleTable, scale: float) -> Marking:
    """From evenly spread fields, at the `scale` at which the finder sees them."""
    if table.rows.empty:
        return Marking()
    names, parts = np.unique(table.rows["image"]), []
    for name in names[np.linspace(0, len(names) - 1, min(FIELDS, len(names))).astype(int)]:
        points = table.rows.loc[table.rows["image"] == name, ["x", "y"]].to_numpy(float) * scale
        with open_scan(table.root / name) as scan:
            size = np.array(scan.scaled_size(scale))
            window = np.minimum(size, WINDOW)
            corner = np.clip(points[len(points) // 2] - window / 2, 0, size - window).astype(int)
            (left, top), (width, height) = corner.tolist(), window.tolist()
            pixels = scan.read(left, top, width, height, scale)
        parts.append(spots_of(pixels, points - corner).assign(image=name))
    spots = pd.concat(parts)
    sizes = spots["sigma"][spots["marked"]]
    smallest = float(sizes.quantile(0.25, "lower")) if len(sizes) else 0
    plain = spots[spots["plain"] & (spots["sigma"] >= smallest)]
    plain = plain.sort_values("clutter", kind="stable").groupby("image").head(PER_FIELD)
    return Marking(len(plain), int(plain["marked"].sum()), smallest)


def has_sparse_marks(table: SampleTable, zoom: float, whose: str = "these fields") -> bool:
    """Looks at the fields that count as fully marked, and says so if they are not."""
    table = table.fully_marked()
    if "sparse" in table.rows and table.rows["sparse"].any():
        say(f"  Sparse marks: the table's sparse column says so of {whose}.")
        return True
    marking = marking_of(table, zoom * table.scale)
    if marking.sparse:
        say(f"  Sparse marks: on {marking.marked} of {marking.nuclei} plain nuclei in {whose}.")
    return marking.sparse


def taken_as_sparse(
    marks: str, table: SampleTable, zoom: float, whose: str = "these fields"
) -> bool:
    """`marks` is the setting `finder.marks`."""
    return has_sparse_marks(table, zoom, whose) if marks == "auto" else marks == "sparse"


def learns_from_sparse_marks(train: SampleTable, val: SampleTable, zoom: float) -> bool:
    both = train.with_rows(pd.concat([train.rows, val.rows]))
    return has_sparse_marks(both, zoom, "training and validation fields")
