"""Finds the communities of a sample, and accepts them if they are distinct and explain it.

The labels stay on the workers. This process decides on the next step from vectors of length k.
"""

from operator import itemgetter
from typing import NamedTuple

import numpy as np

from dmca.array.calls import LazyCall
from dmca.clustering import constants
from dmca.clustering.communities.bipartite_graph import BipartiteGraph, LabelMoments, Labels
from dmca.clustering.communities.bisection import bisect_communities
from dmca.clustering.communities.criteria import are_acceptable, find_merges
from dmca.clustering.communities.sharded_graph import LazyValue, ShardedGraph
from dmca.kernels.random import derive_seed


class Communities(NamedTuple):
    """The labels of the rows and of the columns, and the weights between the communities."""

    labels: list[LazyValue]
    table: np.ndarray


def detect_communities(graph: ShardedGraph, seed: int) -> Communities | None:
    """Return the communities of `graph`, or None unless they are distinct and explain it.

    Label propagation can divide one community and join two others. Merges and bisections repair
    that, until neither applies. A node without an entry has an arbitrary label.
    """
    if not graph.entry_count:
        return None
    labels, k = _pool_small_communities(graph, _propagate_labels(graph))
    is_untested = np.ones(k, bool)  # by a bisection
    for index in range(constants.REPAIR_ROUNDS):
        if (k := len(is_untested)) > constants.MAX_CLUSTERS:
            return None
        moments: LazyValue = graph.compute_moments(labels, k, 0)
        merges = graph.create_call(find_merges, labels, moments)
        label_map, (moments, *labels) = graph.compute_call(merges, [moments, *labels])
        if label_map is None:
            return None
        if label_map.max() + 1 < k:
            columns: LazyValue = LazyCall(np.take, label_map, labels[1])
            is_untested = np.bincount(label_map, is_untested) > 0
        else:
            bisection_seed = derive_seed(seed, "bisections", index)
            columns, is_untested = _divide_communities(graph, labels, is_untested, bisection_seed)
            if not is_untested.any():
                return _accept_communities(graph, labels, k, moments) if k > 1 else None
        labels = graph.move_nodes(columns)
    return None


def _propagate_labels(graph: ShardedGraph) -> list[LazyValue]:
    """Start with one label for each column, and move the nodes until few change."""
    columns: LazyValue = graph.create_call(_create_column_labels)
    for _ in range(constants.PROPAGATION_ROUNDS):
        labels = graph.move_nodes(columns)
        change, labels = graph.compute_call(LazyCall(_compute_change, columns, labels[1]), labels)
        if change <= constants.PROPAGATION_TOLERANCE:
            break
        columns = labels[1]
    return labels


def _create_column_labels(graph: BipartiteGraph) -> np.ndarray:
    return np.arange(graph.W.shape[1], dtype=np.int32)


def _compute_change(old_labels: np.ndarray, labels: np.ndarray) -> float:
    return float(np.mean(old_labels != labels))


def _pool_small_communities(
    graph: ShardedGraph, labels: list[LazyValue]
) -> tuple[list[LazyValue], int]:
    """Return consecutive labels, of which the last is for all tiny communities, and their count."""
    label_map = graph.create_call(_number_large_communities, labels)
    max_label, [pooling] = graph.compute_call(LazyCall(np.max, label_map), [label_map])
    return [LazyCall(np.take, pooling, each) for each in labels], int(max_label) + 1


def _number_large_communities(graph: BipartiteGraph, labels: Labels) -> np.ndarray:
    sizes = graph.count_members(labels, len(labels[1])).sum(axis=0)
    is_large = sizes >= constants.MIN_COMMUNITY_SIZE
    return np.where(is_large, np.cumsum(is_large) - 1, is_large.sum()).astype(np.int32)


def _divide_communities(
    graph: ShardedGraph, labels: list[LazyValue], is_selected: np.ndarray, seed: np.uint64
) -> tuple[LazyValue, np.ndarray]:
    """Return the columns' labels after bisections, and a mask of the communities that are parts."""
    moved_columns = graph.map_shards(bisect_communities, labels, is_selected, seed)
    result = LazyCall(_label_parts, labels[1], moved_columns, len(is_selected))
    is_part, [division] = graph.compute_call(LazyCall(itemgetter(1), result), [result])
    return LazyCall(itemgetter(0), division), is_part


def _label_parts(
    labels: np.ndarray, moved_columns: list[np.ndarray], k: int
) -> tuple[np.ndarray, np.ndarray]:
    moved, labels = np.concatenate(moved_columns), labels.copy()
    divided, ranks = np.unique(labels[moved], return_inverse=True)
    labels[moved] = k + ranks
    return labels, np.append(np.isin(np.arange(k), divided), np.ones(len(divided), bool))


def _accept_communities(
    graph: ShardedGraph, labels: list[LazyValue], k: int, row_moments: LazyValue
) -> Communities | None:
    moments = [row_moments, graph.compute_moments(labels, k, 1)]
    table, _ = graph.compute_call(graph.create_call(_get_accepted_table, labels, moments))
    return None if table is None else Communities(labels, table)


def _get_accepted_table(
    graph: BipartiteGraph, labels: Labels, moments: list[LabelMoments]
) -> np.ndarray | None:
    return moments[0].table if are_acceptable(graph, labels, moments) else None
