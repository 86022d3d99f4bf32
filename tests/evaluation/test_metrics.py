import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import softmax
from sklearn import metrics as reference
from torchmetrics.functional.classification import binary_calibration_error
from torchmetrics.image.fid import _compute_fid
from torchmetrics.image.kid import poly_mmd

from cervai.evaluation import calibration, generation
from cervai.evaluation.classification import Scores, score_predictions
from cervai.evaluation.decision import decide
from cervai.evaluation.segmentation import score_mask
from tests.helpers import cell

CLASSES = ["a", "b", "c", "d"]
ABNORMAL = ["c", "d"]
GRADES = {"a": 0, "b": 0, "c": 1, "d": 2}


def predictions(labels, probabilities, groups):
    return pd.DataFrame(
        {
            "group": groups,
            "label": np.take(CLASSES, labels),
            "prediction": np.take(CLASSES, decide(probabilities, np.isin(CLASSES, ABNORMAL))),
            "p_abnormal": probabilities[:, 2:].sum(axis=1).round(2),  # Rounded, to have ties.
            **{f"p:{name}": probabilities[:, index] for index, name in enumerate(CLASSES)},
        }
    )


def slides(random, groups, cells):
    """Cells of one slide share their class and most of their error."""
    group = np.repeat(np.arange(groups), cells)
    labels = random.integers(4, size=groups)[group]
    noise = random.normal(size=(groups, 4))[group] + 0.6 * random.normal(size=(len(group), 4))
    return predictions(labels, softmax(1.6 * np.eye(4)[labels] + noise, axis=1), group)


def values(table, weights=None):
    weights = np.ones(len(table)) if weights is None else weights
    return {k: v[0] for k, v in Scores(table, CLASSES, ABNORMAL, GRADES)(weights[None]).items()}


@pytest.mark.parametrize("seed", range(4))
def test_scores_match_scikit_learn_and_torchmetrics(seed):
    random = np.random.default_rng(seed)
    table = slides(random, 60, 3).assign(flagged=lambda rows: rows["p_abnormal"] > 0.2)
    weights = random.integers(3, size=len(table))
    found, table = values(table, weights.astype(float)), table.loc[table.index.repeat(weights)]
    truth, guess = table["label"], table["prediction"]
    sick, called = truth.isin(ABNORMAL), table.filter(regex="^p:").iloc[:, 2:].sum(axis=1) >= 0.5
    per_class = reference.precision_recall_fscore_support(truth, guess)
    expected = {
        "accuracy": reference.accuracy_score(truth, guess),
        "balanced_accuracy": reference.balanced_accuracy_score(truth, guess),
        "weighted_kappa": reference.cohen_kappa_score(
            truth.map(GRADES), guess.map(GRADES), weights="quadratic"
        ),
        "auroc": reference.roc_auc_score(sick, table["p_abnormal"]),
        "binary_accuracy": reference.accuracy_score(sick, called),
        "calibration_error": binary_calibration_error(
            torch.tensor([row[f"p:{row['prediction']}"] for _, row in table.iterrows()]),
            torch.tensor((truth == guess).to_numpy(int)),
            n_bins=10,
        ).item(),
    }
    for prefix, decided in (("", called), ("flagged_", table["flagged"])):
        precision, recall, *_ = reference.precision_recall_fscore_support(sick, decided)
        names = (prefix + name for name in ("npv", "ppv", "specificity", "sensitivity"))
        expected |= zip(names, [*precision, *recall], strict=True)
    for metric, scores in zip(("precision", "recall", "f1"), per_class, strict=False):
        expected[f"macro_{metric}"] = scores.mean()
        expected |= {f"{metric}:{name}": s for name, s in zip(CLASSES, scores, strict=True)}
    assert found == pytest.approx(expected, abs=1e-6)


def test_intervals_cover_95_percent_with_correlated_cells_where_naive_ones_fail():
    random = np.random.default_rng(0)
    truth = values(slides(random, 40_000, 5))
    names = ["accuracy", "macro_f1", "sensitivity", "auroc", "weighted_kappa"]

    def covered(table):
        found = score_predictions(Scores(table, CLASSES, ABNORMAL, GRADES), 400)["classification"]
        return [found[name]["low"] <= truth[name] <= found[name]["high"] for name in names]

    studies = [slides(random, 60, 5) for _ in range(1000)]
    grouped = np.mean([covered(table) for table in studies], axis=0)
    naive = np.mean([covered(table.assign(group=table.index)) for table in studies[:100]], axis=0)
    assert ((grouped > 0.92) & (grouped < 0.98)).all(), grouped
    assert (naive < 0.88).all(), naive


def test_what_cannot_be_computed_is_undefined_and_a_perfect_score_is_not_certain():
    table = predictions([0] * 10, np.tile([0.9, 0.1, 0, 0], (10, 1)), range(10))
    found = score_predictions(Scores(table, CLASSES, ABNORMAL, GRADES))
    overall = found["classification"]
    for name in ("sensitivity", "ppv", "auroc", "weighted_kappa"):
        assert overall[name] == {"value": None, "low": None, "high": None}
    assert found["per_class"]["c"]["f1"]["value"] is None
    assert overall["accuracy"] == pytest.approx({"value": 1, "low": 0.6915, "high": 1}, abs=1e-4)


def test_mask_scores_match_scikit_learn():
    truth = cell(0)[1]
    guess = np.roll(truth, (4, -6), (0, 1))
    whole, nucleus = ((truth.ravel() > level, guess.ravel() > level) for level in (0, 1))
    assert score_mask(truth, guess) == pytest.approx(
        {
            "dice_cell": reference.f1_score(*whole),
            "dice_nucleus": reference.f1_score(*nucleus),
            "iou_cell": reference.jaccard_score(*whole),
            "pixel_accuracy": reference.accuracy_score(*whole),
            "pixel_precision": reference.precision_score(*whole),
            "pixel_recall": reference.recall_score(*whole),
        }
    )
    assert np.isnan(score_mask(truth, 0 * guess)["pixel_precision"])


def test_temperature_and_share_recover_the_truth():
    random = np.random.default_rng(0)
    logits = 2 * random.normal(size=(4000, 4))
    labels = (logits + random.gumbel(size=logits.shape)).argmax(axis=1)
    good, useless = softmax(3 * logits, axis=1), softmax(random.normal(size=(4000, 4)), axis=1)
    assert calibration.fit_temperature(good, labels) == pytest.approx(3, rel=0.06)
    assert calibration.fit_share(good, useless, labels) <= 0.1
    assert calibration.fit_share(useless, good, labels) == 0.8


@pytest.mark.parametrize("wanted", [0.7, 0.9, 0.95, 1])
def test_the_threshold_reaches_the_wanted_sensitivity_and_no_more(wanted):
    random = np.random.default_rng(0)
    scores, sick = random.random(200), np.arange(200) < 100
    assert (scores[sick] >= calibration.fit_threshold(scores, sick, wanted)).mean() == wanted
    assert calibration.fit_threshold(scores, sick & False, wanted) is None
    assert calibration.fit_threshold(np.where(sick, 0.99, 0.9), sick, wanted) == 0.5


def test_fid_and_kid_match_torchmetrics_and_copies_are_noticed():
    random = np.random.default_rng(0)
    train, val, drawn = random.normal(size=(3, 200, 16)) * np.reshape([1, 1, 1.3], (3, 1, 1))
    one, other = torch.tensor(val), torch.tensor(drawn)
    fid = _compute_fid(one.mean(0), one.T.cov(), other.mean(0), other.T.cov())
    assert generation.frechet_distance(val, drawn) == pytest.approx(fid.item())
    assert generation.kernel_distance(val, drawn) == pytest.approx(poly_mmd(one, other).item())
    assert generation.nearness_to_training(train, val, drawn) > 1
    assert generation.nearness_to_training(train, val, train + 0.01 * drawn) < 0.05
