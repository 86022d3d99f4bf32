import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

from cervai.evaluation.intervals import weighted_mean
from cervai.evaluation.paired import Difference, delong, holm, paired_differences


def textbook_delong(sick, first, second):
    """DeLong, DeLong and Clarke-Pearson (1988), pair by pair."""
    wins = np.array([(np.sign(s[sick][:, None] - s[~sick]) + 1) / 2 for s in (first, second)])
    covariance = np.cov(wins.mean(axis=2)) / sick.sum() + np.cov(wins.mean(axis=1)) / (~sick).sum()
    return np.sqrt([1, -1] @ covariance @ [1, -1])


@pytest.mark.parametrize("seed", range(5))
def test_delong_matches_the_textbook(seed):
    random = np.random.default_rng(seed)
    sick = random.random(120) < 0.4
    first, second = (sick + random.normal(size=120) + random.normal(size=(2, 120))).round(1)
    found = delong(sick, first, second, np.arange(120))
    assert found.value == pytest.approx(roc_auc_score(sick, first) - roc_auc_score(sick, second))
    assert found.standard_error == pytest.approx(textbook_delong(sick, first, second))
    # Copies within a group add no evidence.
    tripled = delong(*(np.tile(x, 3) for x in (sick, first, second, np.arange(120))))
    assert tripled.standard_error == pytest.approx(found.standard_error)


def test_equal_models_on_correlated_cells_differ_one_time_in_twenty():
    random = np.random.default_rng(0)
    groups = np.repeat(np.arange(60), 5)
    alarms = []
    for _ in range(600):
        sick = (random.random(60) < 0.5)[groups] ^ (random.random(300) < 0.1)
        scores = sick + random.normal(size=(2, 60))[:, groups] + 0.4 * random.normal(size=(2, 300))
        alarms.append([delong(sick, *scores, g).p < 0.05 for g in (groups, np.arange(300))])
    grouped, naive = np.mean(alarms, axis=0)
    assert 0.025 < grouped < 0.075 < 0.2 < naive


def test_a_paired_difference_matches_the_t_test():
    first, second = np.random.default_rng(0).normal([[0.3], [0]], size=(2, 80))
    means = (lambda w, x=x: {"mean": weighted_mean(w, x)} for x in (first, second))
    found = paired_differences(*means, np.arange(80), ["mean"])["mean"]
    interval = stats.ttest_rel(first, second).confidence_interval()
    assert found.value == pytest.approx((interval.low + interval.high) / 2)
    assert found.margin == pytest.approx((interval.high - interval.low) / 2, rel=0.05)


def test_holm():
    adjusted = holm(np.array([0.01, 0.04, np.nan, 0.03, 0.005]))
    assert adjusted == pytest.approx([0.03, 0.06, np.nan, 0.06, 0.02], nan_ok=True)


def test_luck_of_the_seed_is_not_a_difference():
    pooled = Difference(0.03, 0.005, groups=100)
    assert pooled.with_repeats(np.array([0.029, 0.03, 0.031])).p < 0.001
    assert pooled.with_repeats(np.array([-0.01, 0.03, 0.07])).p > 0.2


@pytest.mark.parametrize(("gap", "p"), [(0, 1), (0.25, 2**-9)])
def test_a_difference_that_every_group_shares_has_no_interval(gap, p):
    scores = np.random.default_rng(0).random(10) / 2
    means = (lambda w, x=x: {"mean": weighted_mean(w, x)} for x in (scores + gap, scores))
    found = paired_differences(*means, np.arange(10), ["mean"])["mean"]
    assert (found.value, found.p) == pytest.approx((gap, p))
    assert np.isnan(found.interval).all()


def test_two_abnormal_groups_cannot_prove_a_perfect_auroc_better_than_a_constant():
    sick = np.arange(100) < 2
    found = delong(sick, sick * 1.0, np.full(100, 0.3), np.arange(100))
    assert (found.value, found.p) == pytest.approx((0.5, 0.5))
    assert np.isnan(found.interval).all()


def test_an_interval_stays_within_what_is_possible():
    assert Difference(0.2, 0.3, groups=2).interval == (-1, 1)
