import numpy as np
import pandas as pd
import pytest

from cervai.evaluation.classification import Scores, score_predictions
from cervai.evaluation.intervals import estimate, weighted_mean

CLASSES = np.array(["a", "b", "c"])


def scored(truth, guess, groups, confidence=0.8):
    chances = np.where(np.eye(3)[guess], confidence, (1 - confidence) / 2)
    rows = pd.DataFrame(chances, columns=[f"p:{name}" for name in CLASSES]).assign(
        label=CLASSES[truth], prediction=CLASSES[guess], group=groups, p_abnormal=1 - chances[:, 0]
    )
    scores = Scores(rows, CLASSES, ["b", "c"], {"a": 0, "b": 1, "c": 2})
    return score_predictions(scores, resamples=200)["classification"]


def without_interval(value):
    return {"value": pytest.approx(value), "low": None, "high": None}


def test_constant_predictions():
    found = scored(np.arange(9) % 3, [0] * 9, range(9))
    assert found["auroc"] == without_interval(0.5)
    assert found["weighted_kappa"] == without_interval(0)
    assert found["balanced_accuracy"] == without_interval(1 / 3)
    assert found["sensitivity"]["high"] == pytest.approx(1 - 0.025 ** (1 / 6))
    assert found["accuracy"]["low"] < 1 / 3 < found["accuracy"]["high"]


def test_only_shares_and_auroc_get_the_binomial_bound():
    truth = np.arange(30) % 3
    found = scored(truth, truth, range(30), confidence=1)
    assert found["accuracy"]["low"] == pytest.approx(0.025 ** (1 / 30))
    assert found["auroc"]["low"] == pytest.approx(0.025 ** (1 / 10))
    assert found["calibration_error"] == without_interval(0)
    for name in ("weighted_kappa", "macro_f1", "balanced_accuracy"):
        assert found[name] == without_interval(1)


def test_one_group_for_each_class():
    truth = np.repeat([0, 1, 2], 4)
    found = scored(truth, [0, 0, 0, 1, 1, 1, 2, 0, 2, 2, 2, 2], truth)
    for name in ("balanced_accuracy", "macro_f1", "weighted_kappa", "auroc", "specificity"):
        assert found[name]["value"] > 0
        assert found[name]["low"] is found[name]["high"] is None


def test_an_ordinary_result_has_every_interval():
    truth = np.arange(60) % 3
    found = scored(truth, np.where(np.arange(60) % 5, truth, (truth + 1) % 3), np.arange(60) // 2)
    assert all(each["low"] < each["value"] < each["high"] for each in found.values())


@pytest.mark.parametrize("seed", range(20))
def test_no_interval_is_without_width(seed):
    random = np.random.default_rng(seed)
    truth, guess = (random.integers(random.integers(1, 4), size=8) for _ in range(2))
    for each in scored(truth, guess, random.integers(4, size=8)).values():
        assert each["low"] is each["high"] is None or each["high"] - each["low"] > 1e-3


@pytest.mark.parametrize("patients", [[0, 0, 1], [0, 1, 2]])
def test_two_of_three_is_no_surer_than_the_exact_binomial_interval(patients):
    found = scored([1, 1, 1, 0, 0], [1, 0, 1, 0, 0], [*patients, 3, 4])["sensitivity"]
    assert found["low"] < 0.095 and found["high"] > 0.99


@pytest.mark.parametrize(("groups", "has_interval"), [(4, False), (5, True)])
def test_an_f1_of_few_groups_claims_no_narrower_interval_than_its_parts(groups, has_interval):
    values = np.linspace(0.9, 0.95, groups)
    found = estimate(lambda w: {"finding_f1": weighted_mean(w, values)}, np.arange(groups))
    assert (found["finding_f1"]["low"] is not None) == has_interval
