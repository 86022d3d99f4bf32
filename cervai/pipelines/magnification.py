"""The factor that brings a dataset to another's magnification: by microns, or by its nuclei."""

import numpy as np
import pandas as pd

from cervai.console import say
from cervai.data.table import SampleTable
from cervai.data.windows import nucleus_size
from cervai.errors import InputError
from cervai.imaging.blobs import SIZE_WINDOW, spot_size
from cervai.imaging.slides import open_scan
from cervai.inference.finding import Cell
from cervai.inference.model import Model
from cervai.inference.optics import SCALES, Optics
from cervai.inference.outlining import Outliner
from cervai.inference.scale_estimates import batch_scale

# Between laboratories, nuclei differ by this factor at one magnification.
ALIKE = 1.2
FIELDS, PER_FIELD = 12, 3  # How many marked cells are measured.
SPOTS, SPOT_SCALE = 20, 0.75  # For nuclei of 6 to 50 px.
STARTS, ROUNDS, SETTLED = (0.5, 2), 6, 1.04
GIVE_MICRONS = "Give --data.microns to both runs."


def stated_scale(table: SampleTable, microns: float | None) -> float | None:
    return Optics(trained=microns).scale(table.microns) if microns and table.microns else None


def _by_nuclei(own: float, size: float) -> float:
    say(f"  Without microns, nuclei give the scale: {own:.0f} px across here, against {size:.0f}.")
    return 1 if 1 / ALIKE < size / own < ALIKE else float(f"{size / own:.2g}")


def drawn_scale(table: SampleTable, size: float | None) -> float | None:
    """From outlined nuclei, to where normal ones are `size` across."""
    own = nucleus_size(table.rows)
    return _by_nuclei(own, size) if own and size else None


def estimated_scale(table: SampleTable, model: Model) -> float | None:
    """To a saved model's: from outlined nuclei or else from the pixels, if the model can tell."""
    outliner = model.outliner if "nucleus" in table.rows else None
    if outliner and (scale := drawn_scale(table, outliner.nucleus_size)):
        return scale
    if not model.info.ruler:
        return None
    sources = [(table.root / name, 0) for name in np.unique(table.rows["image"])]
    return batch_scale(model, sources).factor


def marked_size(table: SampleTable) -> float | None:
    """The median diameter of the dark spots under some marks of normal cells, in pixels."""
    rows, sizes = table.rows[~table.rows["label"].isin(table.abnormal or ())], []
    for name in (names := rows["image"].unique())[:: max(1, len(names) // FIELDS)]:
        with open_scan(table.root / name) as scan:
            for point in rows.loc[rows["image"] == name, ["x", "y"]].to_numpy()[:SPOTS]:
                left, top = (point * SPOT_SCALE - SIZE_WINDOW // 2).round().astype(int).tolist()
                sizes.append(spot_size(scan.read(left, top, SIZE_WINDOW, SIZE_WINDOW, SPOT_SCALE)))
    known = [size for size in sizes if size]
    return round(float(np.median(known)) * 8**0.5 / SPOT_SCALE, 1) if known else None


def measured_scale(outliner: Outliner, table: SampleTable) -> float:
    """From marked normal cells, whose nuclei the outliner measures."""
    rows = table.rows[~table.rows["label"].isin(table.abnormal or ())]
    if not (size := outliner.nucleus_size) or "x" not in rows or rows.empty:
        raise InputError(
            "the magnification is unknown, and only a segmenter of nuclei can measure it, at "
            f"marked normal cells. {GIVE_MICRONS}"
        )
    names = rows["image"].unique()
    rows = rows[rows["image"].isin(names[:: max(1, len(names) // FIELDS)][:FIELDS])]
    sample = table.with_rows(rows.sample(frac=1, random_state=0).groupby("image").head(PER_FIELD))
    # A segmenter sees something at any scale. Only the right one is reached from both sides.
    low, high = (_settled(outliner, size, sample, start) for start in STARTS)
    if not 1 / ALIKE < low / high < ALIKE:
        raise InputError(
            f"the magnification is unknown, and its nuclei measure no one size. {GIVE_MICRONS}"
        )
    return _by_nuclei(size / np.sqrt(low * high), size)


def _settled(outliner: Outliner, size: float, table: SampleTable, scale: float) -> float:
    """The scale at which it finds nuclei of that size. NaN if there is none."""
    for _ in range(ROUNDS):
        earlier, scale = scale, size / _measured(outliner, table, scale)
        if not SCALES[0] <= scale <= SCALES[1]:
            break
        if 1 / SETTLED < scale / earlier < SETTLED:
            return scale
    return np.nan


def _measured(outliner: Outliner, table: SampleTable, scale: float) -> float:
    """The nuclei's median diameter, in the files' pixels."""
    areas = []
    for name, marks in table.rows.groupby("image"):
        cells = [Cell(x, y) for x, y in (marks[["x", "y"]].to_numpy() * scale).astype(int).tolist()]
        with open_scan(table.root / str(name)) as scan:
            areas += [each["nucleus_area"] for each in outliner.describe(scan, scale, cells, None)]
    return float(2 * np.sqrt(pd.Series(areas).median() / np.pi))
