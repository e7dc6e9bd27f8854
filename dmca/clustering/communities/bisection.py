"""Divides communities along the second singular vectors of their internal entries."""

import numpy as np
from scipy import sparse

from dmca.clustering import constants
from dmca.clustering.communities.bipartite_graph import BipartiteGraph, Labels, Shard
from dmca.clustering.communities.criteria import compute_division_terms


def bisect_communities(
    graph: BipartiteGraph, shard: Shard, labels: Labels, is_selected: np.ndarray, seed: np.uint64
) -> np.ndarray:
    """Return the columns that leave a selected community whose bisection gains more than noise's.

    The selected communities are dealt to the shards, and this call takes those of `shard`.
    """
    is_selected = is_selected & (np.cumsum(is_selected) % shard.shard_count == shard.rank)
    k, (W, nodes) = len(is_selected), graph.select_communities(labels, is_selected)
    labels = [each[indices].astype(np.intp) for each, indices in zip(labels, nodes, strict=True)]
    start = np.random.default_rng(seed).standard_normal(graph.W.shape[1])[nodes[1]]
    parts = _find_bisections(W, labels, k, start)
    halves = [each + k * part for each, part in zip(labels, parts, strict=True)]
    weights = [W @ (parts[1] == part).astype(np.float32) for part in (0, 1)]
    cells = np.reshape([np.bincount(halves[0], each, 2 * k) for each in weights], (2, 2, k))
    sizes = np.reshape([np.bincount(each, minlength=2 * k) for each in halves], (2, 2, k))
    information, cost = compute_division_terms(cells / graph.dispersion, sizes)
    is_divided = information > constants.NOISE_GAIN_RATIO * cost
    is_divided &= sizes.sum(axis=0).min(axis=0) >= constants.MIN_COMMUNITY_SIZE
    return nodes[1][parts[1] & is_divided[labels[1]]]


def _find_bisections(
    W: sparse.csr_array, labels: Labels, k: int, start: np.ndarray
) -> list[np.ndarray]:
    """Return each node's part, from the second singular vectors of the diagonal blocks of `W`.

    One power iteration serves all blocks. For a centred vector with two values, Σ x³ / 2 Σ x² is
    their midpoint, however unequal the parts are.
    """
    sides, vectors = [W, W.T], [np.empty(0), start]
    degrees = [side @ np.ones(side.shape[1], np.float32) for side in sides]

    def average(side: int, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        sums = (np.bincount(labels[side], each, k) for each in (weights * values, weights))
        return (next(sums) / np.maximum(next(sums), 1e-300))[labels[side]]

    volumes = np.maximum(np.bincount(labels[0], degrees[0], k), 1e-30)
    scales = [1 / (d + average(side, d, np.ones(len(d))) + 1e-30) for side, d in enumerate(degrees)]
    for _ in range(constants.BISECTION_STEPS):
        for side, other in (0, 1), (1, 0):
            means = np.bincount(labels[other], degrees[other] * vectors[other], k) / volumes
            centered = (vectors[other] - means[labels[other]]).astype(np.float32)
            vectors[side] = sides[side] @ centered * scales[side]
    return [x > average(side, x, x**2) / 2 for side, x in enumerate(vectors)]
