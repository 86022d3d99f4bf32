import numpy as np
import pytest

from cervai import load
from cervai.imaging.morphometry import as_columns, measure
from cervai.inference.review import CLOSE, UNLIKE, Reviewer, margins
from tests.helpers import cell


@pytest.mark.parametrize("seed", range(3))
def test_few_familiar_rows_are_marked_and_all_that_leave_their_subspace(seed):
    random = np.random.default_rng(seed)
    basis = random.normal(size=(8, 100))
    train, val, test = (
        random.normal(size=(n, 8)) @ basis + 0.1 * random.normal(size=(n, 100))
        for n in (600, 200, 2000)
    )
    reviewer = Reviewer.fit(train, val, random.random(200))
    margin, flat = random.random(2000), np.zeros(2000, bool)
    reasons = np.array(reviewer.reasons(test, margin, flat))
    assert 0.01 < (reasons != "").mean() < 0.1
    assert margin[reasons == CLOSE].max() < margin[reasons == ""].min()
    assert set(reviewer.reasons(0.3 * random.normal(size=(2000, 100)), margin, flat)) == {UNLIKE}


def test_doubt_among_abnormal_classes_is_no_close_call():
    probabilities = np.array([[0.0, 0.5, 0.5], [0.45, 0.3, 0.25]])
    assert margins(probabilities, np.array([False, True, True])) == pytest.approx([1, 0.1])
    assert margins(probabilities, np.zeros(3, bool)) == pytest.approx([0, 0.15])


def test_a_saved_model_marks_blanks_and_strangers(all_runs):
    blanks = [np.full((90, 90, 3), level, np.uint8) for level in (0, 228, 255)]
    stripes = np.zeros((96, 96, 3), np.uint8)
    stripes[np.arange(96) % 24 < 12, :, 0] = 255
    model = load(all_runs / "baseline")
    assert set(model.predict([*blanks, stripes])["review"]) == {UNLIKE}
    assert (model.predict([cell(seed)[0] for seed in range(40)])["review"] == UNLIKE).mean() < 0.4


def test_measurements_are_reported_in_pixels_and_microns():
    image, mask = cell(0)
    columns = as_columns(measure(image, mask)[None], microns=0.5)
    assert (
        columns["nucleus_area"]
        == (mask == 2).sum()
        == pytest.approx(4 * columns["nucleus_area_um2"][0], abs=0.3)
    )
    assert columns["nucleus_share"] == pytest.approx((mask == 2).sum() / (mask > 0).sum(), abs=1e-4)
