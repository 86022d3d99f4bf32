"""Scores of outlines that may overlap, as in the ISBI challenges."""

import numpy as np
import pandas as pd
import shapely
from scipy.optimize import linear_sum_assignment

from cervai.evaluation.intervals import Estimate, estimate, weighted_mean

GOOD_DICE = 0.7


def dice_of(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Of polygons, pair by pair. NaN where one is None."""
    shared = shapely.area(shapely.intersection(first, second))
    return 2 * shared / (shapely.area(first) + shapely.area(second))


def match_outlines(truth: np.ndarray, found: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Indices of one-to-one pairs: as many good ones as can be made, and then the closest."""
    dice = np.zeros((len(truth), len(found)))
    near = shapely.STRtree(found).query(truth, "intersects")
    dice[tuple(near)] = dice_of(truth[near[0]], found[near[1]])
    rows, columns = linear_sum_assignment(dice + len(truth) * (dice > GOOD_DICE), maximize=True)
    touching = dice[rows, columns] > 0
    return rows[touching], columns[touching]


def outline_values(table: pd.DataFrame) -> dict[str, np.ndarray]:
    """What each score averages, from a row for each true cell. An unfound one's `dice_cell` is 0.

    It is NaN where only the nucleus can be compared. `dice_nucleus` is NaN for an unfound one.
    """
    dice, nuclei = (table[name].to_numpy(float) for name in ("dice_cell", "dice_nucleus"))
    good, is_cell = dice > GOOD_DICE, ~np.isnan(dice)
    columns = {} if is_cell.all() else {"dice_nucleus": nuclei}
    if is_cell.any():
        columns |= {
            "outlined_share": np.where(is_cell, good, np.nan),
            "outlined_dice": np.where(good, dice, np.nan),
            "outlined_nucleus_dice": np.where(good, nuclei, np.nan),
        }
    return columns


def score_outlines(table: pd.DataFrame) -> dict[str, Estimate]:
    columns = outline_values(table)
    return estimate(
        lambda weights: {name: weighted_mean(weights, v) for name, v in columns.items()},
        table["group"].to_numpy(),
    )
