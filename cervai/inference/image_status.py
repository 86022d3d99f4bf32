"""What the cells of one field or slide file come to: its row of `images.csv`."""

import math
from typing import Any

import numpy as np
import pandas as pd

from cervai.evaluation.decision import ABNORMAL_FROM
from cervai.imaging.slides import Scan
from cervai.inference.abstention import DISPUTED, SHIFTED, UNLIKE

SUMMARY = ("cells", "score", "abnormal", "flagged", "review", "status")
CLEAR = "no abnormal cell found"
FEWEST_CELLS = (10, 5000)
Record = dict[str, Any]


def fewest_cells(scan: Scan, scale: float = 1) -> int:
    """For a negative: one a megapixel, from a field's few up to Bethesda's least for a slide."""
    return int(np.clip(math.prod(scan.scaled_size(scale)) / 10**6, *FEWEST_CELLS))


def summary_of(cells: pd.DataFrame, fewest: int) -> Record:
    """The row of `images.csv`. Without cells there is no score, least of all a normal one."""
    abnormal, doubted = cells["p_abnormal"] >= ABNORMAL_FROM, cells["review"] != ""
    flagged = cells["flagged"]
    if (abnormal & ~cells["review"].isin([UNLIKE, SHIFTED])).any():
        status = "abnormal cells"
    elif flagged.any() or doubted.mean() > 0.5 or (cells["review"] == DISPUTED).any():
        status = "review"
    else:
        status = CLEAR if (~doubted).sum() >= fewest else "inadequate"
    counts = (len(cells), cells["p_abnormal"].max(), abnormal.sum(), flagged.sum(), doubted.sum())
    return dict(zip(SUMMARY, (*counts, status), strict=True))
