import numpy as np
import pandas as pd
import pytest
import shapely

from cervai.evaluation.outlines import match_outlines, score_outlines


def test_one_found_outline_serves_one_cell():
    truth = np.array(
        [shapely.box(0, 0, 10, 10), shapely.box(1, 0, 11, 10), shapely.box(50, 0, 60, 9)]
    )
    found = np.array([shapely.box(90, 0, 99, 9), shapely.box(1, 0, 11, 10), shapely.Polygon()])
    assert np.array(match_outlines(truth, found)).tolist() == [[1], [1]]
    assert np.array(match_outlines(truth, found[:0])).size == 0


def test_a_missed_cell_lowers_the_share_but_not_the_dice():
    rows = pd.DataFrame(
        {
            "dice_cell": [0.9, 0.8, 0.7, 0],
            "dice_nucleus": [1, 0.5, 0, np.nan],
            "group": list("abab"),
        }
    )
    values = [score["value"] for score in score_outlines(rows).values()]
    assert values == pytest.approx([0.5, 0.85, 0.75])
