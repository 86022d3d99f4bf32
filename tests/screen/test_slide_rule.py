import numpy as np
import pandas as pd
import pytest

from cervai.inference import slide_rule
from cervai.inference.abstention import GUESSED, SHIFTED
from cervai.inference.slide_rule import fit_discount, grade_by_cells
from tests.screen.fakes import INFO, cells_of


def false_alarms(count, seed=0):
    """Normal cells, of which one in twenty is called LSIL and one in 300 surely so."""
    logits = np.random.default_rng(seed).normal(-3.3, 2, count)
    return cells_of(1 / (1 + np.exp(-logits)), "LSIL")


def test_a_slide_repeated_keeps_its_result_and_a_larger_one_scores_no_higher():
    for count in (7, 333):
        cells = false_alarms(count)
        once, often = (grade_by_cells(pd.concat([cells] * n), INFO) for n in (1, 10))
        assert often.probabilities == pytest.approx(once.probabilities)
        assert (often.prediction, often.review) == (once.prediction, once.review)
    small = np.mean([grade_by_cells(false_alarms(500, n), INFO).p_abnormal for n in range(30)])
    large = grade_by_cells(false_alarms(50_000), INFO)
    assert large.prediction == "NILM"
    assert large.p_abnormal == pytest.approx(small, abs=0.04)


@pytest.mark.parametrize(
    ("p_abnormal", "review"), [(0.97, slide_rule.FEW_HIGH_GRADE), (0.6, slide_rule.FEW_ABNORMAL)]
)
def test_three_high_grade_cells_among_50000_are_never_plainly_negative(p_abnormal, review):
    clear = cells_of([0.01] * 50_000)
    assert not grade_by_cells(clear, INFO).flagged
    grade = grade_by_cells(pd.concat([clear, cells_of([p_abnormal] * 3, "HSIL")]), INFO)
    assert (grade.flagged, grade.review) == (True, review)


@pytest.mark.parametrize(("high", "prediction"), [(1, "LSIL"), (8, "HSIL")])
def test_the_grade_is_the_worst_class_that_is_common_among_the_top_cells(high, prediction):
    parts = [
        cells_of([0.02] * 980),
        cells_of([0.99] * (20 - high), "LSIL"),
        cells_of([0.99] * high),
    ]
    grade = grade_by_cells(pd.concat(parts), INFO)
    assert (grade.prediction, grade.review) == (prediction, "")
    assert grade.p_abnormal == pytest.approx(11 / 12)
    assert grade.probabilities.sum() == pytest.approx(1)
    assert list(np.flatnonzero(grade.weights)) == list(range(980, 1000))


def test_unfamiliar_cells_and_no_cells_need_a_person():
    for p_abnormal in (0.01, 0.99):
        cells = cells_of([p_abnormal] * 9).assign(review=SHIFTED)
        assert grade_by_cells(cells, INFO).review == slide_rule.UNFAMILIAR
    empty = grade_by_cells(cells_of([]), INFO)
    assert (empty.prediction, empty.flagged) == ("", True)


def test_the_discount_is_fitted_so_that_normal_slides_lie_well_below_the_boundary():
    noisy = cells_of([0.02] * 950 + [0.92] * 50)
    assert grade_by_cells(noisy, INFO).prediction == "HSIL"
    info = INFO.model_copy(update={"discount": fit_discount(noisy["p_abnormal"].to_numpy())})
    grade = grade_by_cells(noisy, info)
    assert grade.p_abnormal == pytest.approx(0.25, abs=0.01)
    assert grade.review == slide_rule.FEW_HIGH_GRADE
    assert grade_by_cells(cells_of([0.99] * 50), info).prediction == "HSIL"
    assert [fit_discount(np.full(*cells)) for cells in ((0, 0), (9, 0.1), (9, 1))] == [9, 9, 99]


def test_one_field_of_uncertain_scale_keeps_its_slide_from_being_set_aside():
    cells = cells_of([0.01] * 100)
    assert not grade_by_cells(cells, INFO).flagged
    cells.loc[:9, "review"] = GUESSED
    assert grade_by_cells(cells, INFO).flagged
