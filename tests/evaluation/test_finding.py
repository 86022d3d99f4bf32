import numpy as np
import pytest
from scipy.spatial.distance import cdist

from cervai.evaluation import finding
from cervai.evaluation.finding import match_points


def best(distances, radius, used=()):
    """The most pairs and then the least distance, negated, of every possible matching."""
    if not len(distances):
        return 0, 0
    options = [best(distances[1:], radius, used)]
    for column in set(np.flatnonzero(distances[0] <= radius)) - set(used):
        pairs, total = best(distances[1:], radius, (*used, column))
        options.append((pairs + 1, total - distances[0, column]))
    return max(options)


@pytest.mark.parametrize("batch", [2, 1000])
def test_matching_equals_brute_force(monkeypatch, batch):
    monkeypatch.setattr(finding, "_BATCH", batch)
    random = np.random.default_rng(0)
    for _ in range(100):
        truth, found = (random.integers(0, 10, (random.integers(7), 2)) for _ in range(2))
        radius, distances = random.integers(6), cdist(truth, found)
        rows, columns = match_points(truth, found, radius)
        assert len(set(rows)) == len(set(columns)) == len(rows)
        assert (len(rows), -distances[rows, columns].sum()) == pytest.approx(
            best(distances, radius)
        )


def test_more_pairs_beat_closer_pairs():
    truth = np.column_stack([np.arange(50) * 10, np.zeros(50)])
    rows, columns = match_points(truth, truth + np.array([10, 0]), 10)
    assert rows.tolist() == columns.tolist() == list(range(50))


def test_a_slide_of_points():
    random = np.random.default_rng(0)
    truth = random.uniform(0, 30_000, (100_000, 2))
    found = truth[::-1] + random.uniform(-5, 5, truth.shape)
    rows, columns = match_points(truth, found, 15)
    assert len(rows) == len(set(columns)) == 100_000
    assert np.linalg.norm(truth[rows] - found[columns], axis=1).max() <= 15
