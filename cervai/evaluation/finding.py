"""Pairing found cells with marked ones."""

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components, min_weight_full_bipartite_matching
from scipy.spatial import KDTree

# The solver's time grows with the square of its points, so it gets about this many at once.
_BATCH = 1000


def match_points(
    truth: np.ndarray, found: np.ndarray, radius: float
) -> tuple[np.ndarray, np.ndarray]:
    """Indices into `truth` (ascending) and into `found` of one-to-one pairs within the radius.

    There are as many pairs as can be made, and among such matchings their total distance is least.
    """
    trees = [KDTree(np.asarray(points, float).reshape(-1, 2)) for points in (truth, found)]
    near = trees[0].sparse_distance_matrix(trees[1], radius, output_type="ndarray")
    if not len(near):
        return np.empty(0, int), np.empty(0, int)
    count = len(truth) + len(found)
    links = csr_array((np.ones(len(near)), (near["i"], near["j"] + len(truth))), (count, count))
    _, clusters = connected_components(links, directed=False)
    batches = (np.cumsum(np.bincount(clusters)) // _BATCH)[clusters[near["i"]]]
    order = np.argsort(batches, kind="stable")
    parts = np.split(near[order], np.flatnonzero(np.diff(batches[order])) + 1)
    pairs = np.concatenate([_best_pairs(part) for part in parts])
    truth_indices, found_indices = pairs[pairs[:, 0].argsort()].T
    return truth_indices, found_indices


def _best_pairs(near: np.ndarray) -> np.ndarray:
    marked, rows = np.unique(near["i"], return_inverse=True)
    candidates, columns = np.unique(near["j"], return_inverse=True)
    # Costs lie within 1 to 2, since a sparse matrix would take a cost of 0 for no link.
    costs = 1 + near["v"] / (near["v"].max() or 1)
    # Each marked point may take a stand-in, at a price that no saving in distance repays.
    each = np.arange(len(marked))
    graph = csr_array(
        (
            np.append(costs, np.full(len(marked), len(marked) + 2)),
            (np.append(rows, each), np.append(columns, each + len(candidates))),
        )
    )
    rows, columns = min_weight_full_bipartite_matching(graph)
    real = columns < len(candidates)
    return np.column_stack([marked[rows[real]], candidates[columns[real]]])
