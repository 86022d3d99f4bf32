import numpy as np
import pandas as pd
import pytest

from cervai.data.labels import severities
from cervai.evaluation.classification import Scores
from cervai.evaluation.slides import (
    SlideScores,
    cross_validated_glass,
    gains,
    missed_slides,
    set_aside,
)

CLASSES = ["NILM", "ASC-US", "LSIL", "ASC-H", "HSIL"]
ROWS = [
    ("NILM", "NILM", 0.01, ""),
    ("NILM", "NILM", 0.02, "unlike training data"),
    ("NILM", "NILM", 0.3, ""),
    ("NILM", "LSIL", 0.6, ""),
    ("ASC-US", "NILM", 0.1, ""),
    ("LSIL", "ASC-US", 0.7, ""),
    ("ASC-H", "HSIL", 0.8, ""),
    ("HSIL", "NILM", 0.4, ""),
    ("HSIL", "LSIL", 0.9, ""),
    ("HSIL", "HSIL", 0.99, ""),
]


def scores(**more):
    rows = pd.DataFrame(ROWS, columns=["label", "prediction", "p_abnormal", "review"])
    names = [f"s{number}" for number in rows.index]
    rows = rows.assign(slide=names, group=names, flagged=rows["p_abnormal"] > 0.2, p_glass=0.5)
    return Scores(
        rows.assign(**{f"p:{name}": 0.2 for name in CLASSES}, **more), CLASSES, CLASSES[1:]
    )


def test_every_cut_off_is_counted_with_an_interval():
    found = SlideScores(scores(), severities(CLASSES), 0.8).estimates()
    expected = {
        "sensitivity_ascus": 4 / 6,
        "specificity_ascus": 3 / 4,
        "sensitivity_lsil": 3 / 5,
        "specificity_lsil": 4 / 5,
        "sensitivity_hsil": 1 / 3,
        "specificity_hsil": 6 / 7,
        "referred_hsil": 2 / 3,
        "set_aside": 4 / 10,
        "cleared_share": 2 / 10,
        "cleared_sensitivity": 5 / 6,
    }
    assert {name: found[name]["value"] for name in expected} == pytest.approx(expected)
    assert all(found[name]["low"] < found[name]["high"] for name in expected)
    assert "sensitivity_hsil" not in SlideScores(scores(), severities(["mild"]), 0.8).estimates()


def test_no_threshold_parts_equal_scores():
    sick, tied = np.array([False, False, True, True]), pd.Series([0.1, 0.5, 0.5, 0.9])
    assert set_aside(np.ones((1, 4)), sick, tied, 1).tolist() == [0.25]
    assert np.isnan(set_aside(np.array([[1, 1, 0, 0]]), sick, tied, 1))


def test_missed_slides_are_named_from_the_worst():
    missed = missed_slides(scores(), severities(CLASSES))
    assert [row["slide"] for row in missed] == ["s7", "s4", "s8"]


def test_a_gain_is_measured_against_the_grade_without_that_source():
    accuracy, ranking = gains(scores(prediction_images_only="NILM", p_abnormal_images_only=0.5))
    assert (accuracy["source"], accuracy["without"]) == ("clinical columns", 0.4)
    assert accuracy["value"] == pytest.approx(0)
    assert (ranking["without"], ranking["value"]) == pytest.approx((0.5, 21 / 24 - 0.5))


def test_the_glass_gives_away_a_class_that_has_its_own_lamp():
    sick = np.arange(30) % 3 == 0
    colours = np.random.default_rng(0).normal(200, 3, (30, 3)) + np.outer(sick, [20, 0, 0])
    assert ((cross_validated_glass(colours, sick, np.arange(30)) > 0.5) == sick).all()
