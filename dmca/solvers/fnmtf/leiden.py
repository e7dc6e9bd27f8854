"""Restarts of the Leiden algorithm on an in-memory graph, with a fixed or a free k.

If `k` is positive, there are exactly `k` communities, each with a row and a column. If it is 0,
their number is free.
"""

import numpy as np

from dmca.clustering.constants import MAX_CLUSTERS
from dmca.clustering.labels import count_cluster_sizes
from dmca.kernels.leiden import (
    COLUMN_COUNT,
    COLUMN_DEGREE,
    ROW_COUNT,
    ROW_DEGREE,
    LeidenGraph,
    compute_quality,
    run_leiden_iteration,
)
from dmca.kernels.random import derive_seed, draw_uniform

MAX_COMMUNITIES = MAX_CLUSTERS
_EDGE_VISITS = 2**22  # of all iterations together, which determines their number
_MIN_ITERATIONS, _MAX_ITERATIONS = 4, 400
_RESTART_GAIN = 1e-5  # an iteration that gains no more modularity is followed by a restart


def maximize_modularity(
    graph: LeidenGraph,
    initial_labels: np.ndarray,
    k: int,
    seed: int,
    max_iter: int = 0,
    tol: float = 0.0,
) -> tuple[np.ndarray, str]:
    """Return the best community of each vertex over several restarts, and the stop reason.

    The best restart then continues while an iteration gains more modularity than `tol`. The stop
    reason is "max_iter" if it still does after `max_iter` further iterations.
    """
    best, gain = _run_restarts(graph, initial_labels, k, seed)
    for iteration in range(max_iter):
        if gain <= tol:
            break
        labels = run_leiden_iteration(graph, best, k, derive_seed(seed, "further moves", iteration))
        if (gain := compute_quality(graph, labels) - compute_quality(graph, best)) > tol:
            best = labels
    stop_reason = "converged" if gain <= tol else "max_iter"
    return best if k else _merge_invalid_communities(graph, best, seed), stop_reason


def fill_empty_labels(labels: np.ndarray, k: int) -> np.ndarray:
    """Move one node into each empty cluster. The first member of a cluster is never moved."""
    empty = np.flatnonzero(count_cluster_sizes(labels, k) == 0)
    if not len(empty):
        return labels
    is_movable = labels >= 0
    is_movable[np.unique(labels, return_index=True)[1]] = False
    moved = np.flatnonzero(is_movable)[: len(empty)]
    labels = labels.copy()
    labels[moved] = empty[: len(moved)]
    return labels


def _run_restarts(
    graph: LeidenGraph, initial_labels: np.ndarray, k: int, seed: int
) -> tuple[np.ndarray, float]:
    """Return the best labels within a fixed number of iterations, and their last gain."""
    count = np.clip(_EDGE_VISITS // max(len(graph.targets), 1), _MIN_ITERATIONS, _MAX_ITERATIONS)
    seeds = [derive_seed(seed, "moves", iteration) for iteration in range(count)]
    labels = _set_community_count(graph, initial_labels, k)
    best, max_quality, last_gain = _iterate_to_convergence(graph, labels, k, seeds)
    restart = 0
    while seeds:
        restart += 1
        labels = _perturb_labels(best, restart, derive_seed(seed, "restart", restart))
        if k:  # an iteration with a free k finds the groups of which the k communities consist
            labels = run_leiden_iteration(graph, labels, 0, seeds.pop())
            labels = _set_community_count(graph, labels, k)
        labels, quality, gain = _iterate_to_convergence(graph, labels, k, seeds)
        if quality > max_quality + 1e-12:
            best, max_quality, last_gain = labels, quality, gain
    return best, last_gain


def _iterate_to_convergence(
    graph: LeidenGraph, labels: np.ndarray, k: int, seeds: list[np.uint64]
) -> tuple[np.ndarray, float, float]:
    """Return the labels, their quality and the last gain. Each iteration pops one of `seeds`."""
    quality, gain = compute_quality(graph, labels), np.inf
    while seeds and gain > _RESTART_GAIN:
        labels = run_leiden_iteration(graph, labels, k, seeds.pop())
        gain = compute_quality(graph, labels) - quality
        quality += gain
    return labels, quality, gain


def _perturb_labels(labels: np.ndarray, restart: int, seed: np.uint64) -> np.ndarray:
    """Make singletons of all vertices, of half of them, or of 30% of the communities and 10%."""
    n = len(labels)
    uniforms = draw_uniform(seed, 0, n, 2)
    if restart % 4 == 1:
        is_singleton = np.ones(n, bool)
    elif restart % 2:
        is_singleton = uniforms[:, 0] < 0.5
    else:
        is_singleton = (uniforms[labels, 1] < 0.3) | (uniforms[:, 0] < 0.1)
    labels = np.where(is_singleton, np.arange(n) + n, labels)
    return np.unique(labels, return_inverse=True)[1].astype(np.int32)


def _set_community_count(graph: LeidenGraph, labels: np.ndarray, k: int) -> np.ndarray:
    """Merge the communities into the `k` of highest rank, by an alternating round robin."""
    if not k:
        return labels
    cycles, positions = np.divmod(_rank_communities(graph, labels)[0], k)
    labels = np.where(cycles % 2, k - 1 - positions, positions).astype(np.int32)[labels]
    for column in ROW_COUNT, COLUMN_COUNT:
        members = np.flatnonzero(graph.masses[:, column])
        labels[members] = fill_empty_labels(labels[members], k)
    return labels


def _merge_invalid_communities(graph: LeidenGraph, labels: np.ndarray, seed: int) -> np.ndarray:
    """Merge communities beyond `MAX_COMMUNITIES`, or without rows or columns, into valid ones.

    They go round robin to the lower-ranked half. A community with only rows or only columns adds
    nothing to Barber's modularity. A high resolution leaves many of them, whose vertices then move
    to their best valid community.
    """
    ranks, valid_count = _rank_communities(graph, labels)
    k = min(max(valid_count, 1), MAX_COMMUNITIES)
    round_robin_labels = k - 1 - (ranks - k) % (k - k // 2)
    merged = np.where(ranks < k, ranks, round_robin_labels).astype(np.int32)[labels]
    if k == valid_count and (ranks[labels] >= k).any():
        return run_leiden_iteration(graph, merged, k, derive_seed(seed, "invalid communities"))
    return merged


def _rank_communities(graph: LeidenGraph, labels: np.ndarray) -> tuple[np.ndarray, int]:
    """Return the ranks by descending degree, and how many communities have rows and columns.

    The other communities rank last.
    """
    rows, columns = (np.bincount(labels, graph.masses[:, c]) for c in (ROW_DEGREE, COLUMN_DEGREE))
    degrees = (rows + columns) * (rows > 0) * (columns > 0)
    return np.argsort(np.argsort(-degrees, kind="stable")), int(np.count_nonzero(degrees))
