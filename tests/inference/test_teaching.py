import numpy as np

from cervai.inference.teaching import groups_apart, next_cells


def pool(cells=3000, groups=30):
    """Abnormal along the first feature, of which the model's own scores know little."""
    random = np.random.default_rng(0)
    embeddings = random.normal(size=(cells, 8)).astype(np.float16)
    scores = 1 / (1 + np.exp(-0.3 * embeddings[:, 0] - 0.3 * random.normal(size=cells)))
    return embeddings, scores, np.array([f"s{i % groups}" for i in range(cells)])


def answered(embeddings, scores, groups, rounds, count):
    labelled, asked = {}, []
    for _ in range(rounds):
        asked += next_cells(embeddings, scores, groups, labelled, (), count, 0)
        labelled = {place: bool(embeddings[place, 0] > 1) for place, _ in asked}
    return asked


def test_the_queue_learns_where_the_boundary_is():
    embeddings, scores, groups = pool()
    late = [
        place for place, apart in answered(embeddings, scores, groups, 8, 20)[-40:] if not apart
    ]
    assert np.abs(embeddings[late, 0] - 1).mean() < 0.3


def test_cells_kept_apart_share_no_group_with_those_learned_from():
    embeddings, scores, groups = pool()
    asked = answered(embeddings, scores, groups, 50, 1)
    apart, taught = ({groups[p] for p, kept in asked if kept == side} for side in (True, False))
    assert sum(kept for _, kept in asked) == 10
    assert not apart & taught


def test_later_slides_move_no_group():
    names = [f"s{i}" for i in range(60)]
    assert (groups_apart(names, 1)[:30] == groups_apart(names[:30], 1)).all()
    assert groups_apart(names[:2], 1).sum() == 1
    assert not groups_apart(names[:1], 1).any()


def test_every_cell_is_asked_once_but_none_that_was_seen_or_has_no_embedding():
    embeddings, scores, groups = pool(30, 3)
    embeddings[4] = np.nan
    asked = next_cells(embeddings, scores, groups, {0: True, 4: False}, [1], 100, 0)
    assert sorted(place for place, _ in asked) == [2, 3, *range(5, 30)]
    assert next_cells(embeddings[:0], scores[:0], groups[:0], {}, (), 5, 0) == []


def test_it_looks_for_the_side_that_the_labels_lack():
    embeddings, scores, groups = pool()
    means = []
    for sick in (True, False):
        asked = next_cells(embeddings, scores, groups, dict.fromkeys(range(30), sick), (), 200, 0)
        means.append(np.mean([scores[place] for place, apart in asked if not apart]))
    assert means[0] < scores.mean() - 0.02 < scores.mean() + 0.02 < means[1]
