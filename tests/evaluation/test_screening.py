import numpy as np
import pandas as pd
import pytest

from cervai.evaluation import cervigrams
from cervai.evaluation.screening import best_threshold, chain_curve, match_cells, score_cells


def test_the_chain_counts_misses_and_false_finds():
    marks = pd.DataFrame(
        {"x": [0, 100, 200, 300], "y": 0, "label": ["HSIL", "HSIL", "HSIL", "NILM"]}
    )
    cells = pd.DataFrame(
        {
            "x": [3, 9, 114, 216, 300],
            "y": 0,
            "prediction": "",
            "p_abnormal": [0.9, 0.9, 0.1, 0.9, 0.2],
        }
    )
    found = score_cells(match_cells(marks, cells, 15).assign(group="a"), ["HSIL"])
    assert {name: score["value"] for name, score in found.items()} == pytest.approx(
        {
            "finding_precision": 3 / 5,
            "finding_recall": 3 / 4,
            "finding_f1": 6 / 9,
            "abnormal_found": 2 / 3,
            "chain_sensitivity": 1 / 3,
            "chain_specificity": 1,
            "chain_precision": 1 / 3,
            "chain_sensitivity_at_90": 1 / 3,
        }
    )
    nothing = score_cells(match_cells(marks, cells[:0], 15).assign(group="a"), ["HSIL"])
    assert (nothing["chain_sensitivity"]["value"], nothing["finding_precision"]["value"]) == (
        0,
        None,
    )


def test_the_chains_curve_never_catches_a_cell_that_was_not_found():
    normal = [np.nan, *np.linspace(0.05, 0.85, 9)]  # The second highest is 0.75.
    rows = pd.DataFrame(
        {
            "label": ["NILM"] * 10 + ["HSIL"] * 4 + [None],
            "p_abnormal": [*normal, np.nan, 0.7, 0.8, 0.95, 0.99],
            "group": "a",
        }
    )
    rows["found_x"] = rows["p_abnormal"]
    assert score_cells(rows, ["HSIL"])["chain_sensitivity_at_90"]["value"] == 2 / 4
    curve = pd.DataFrame(chain_curve(rows, ["HSIL"])).set_index("threshold")
    assert curve.loc[[0, 0.5, 0.9]].to_numpy().tolist() == [[0.75, 0.1], [0.75, 0.6], [0.25, 1]]


def test_the_finders_threshold_has_the_best_f1():
    finds, confidences = np.outer(range(5), [100, 0]), np.array([0.2, 0.9, 0.6, 0.1, 0.7])
    assert best_threshold([(finds[1:3] + 2, finds, confidences)], radius=5) == (0.6, 0.8)


def test_a_case_is_the_mean_of_its_images_and_abnormal_if_one_is():
    images = pd.DataFrame(
        {
            "image": list("abcd"),
            "case": list("xxxy"),
            "group": "g",
            "label": ["low", "low", "high", "low"],
            "p_abnormal": [0.2, 0.7, 0.9, 0.4],
        }
    )
    images["p:high"], images["p:low"] = images["p_abnormal"], 1 - images["p_abnormal"]
    cases = cervigrams.by_case(images, ["low", "high"], ["high"])
    assert list(cases["label"]) == list(cases["prediction"]) == ["high", "low"]
    assert list(cases["p_abnormal"]) == pytest.approx([0.6, 0.4])


def test_lesion_pixels_are_scored_by_image():
    pairs = [([1, 1, 0, 0], [1, 0, 1, 0]), ([0, 0, 0, 0], [0, 0, 0, 0])]
    counts = pd.DataFrame(cervigrams.count_pixels(*map(np.array, pair)) for pair in pairs)
    found = cervigrams.score_lesions(counts.assign(group=["a", "b"]))
    assert [score["value"] for score in found.values()] == [0.5, 0.75, 0.75, 0.5]
