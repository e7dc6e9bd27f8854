"""The Leiden algorithm (Traag, Waltman and van Eck 2019) for Barber's modularity, in memory.

A vertex is a group of rows and columns of a link. Adding a vertex v to a community t gains the
weight of the edges between them, minus the expected weight

    r_v C_t + c_v R_t + Σ_p d_vp D_tp

where r and c are the row and column degrees as fractions of the link's weight, d_p is the scaled
degree in network p, and capital letters are sums over t. A `community_count` of 0 means that the
number of communities is free.
"""

from typing import NamedTuple

import numpy as np

from dmca.kernels.block_sums import sum_rows_by_label
from dmca.kernels.jit import compile_kernel, inline_kernel

# The columns of `LeidenGraph.masses`. Those from NETWORK_DEGREES on are optional.
ROW_COUNT, COLUMN_COUNT, ROW_DEGREE, COLUMN_DEGREE, NETWORK_DEGREES = range(5)
_MIN_GAIN = 1e-14  # a smaller gain is a rounding error


class LeidenGraph(NamedTuple):
    """A symmetric CSR matrix without self-loops, and the additive attributes of each vertex."""

    offsets: np.ndarray
    targets: np.ndarray
    weights: np.ndarray
    masses: np.ndarray


@inline_kernel
def _add_mass(totals: np.ndarray, label: int, masses: np.ndarray, vertex: int, sign: float) -> None:
    for column in range(masses.shape[1]):
        totals[label, column] += sign * masses[vertex, column]


@inline_kernel
def _get_expected_weight(totals: np.ndarray, label: int, masses: np.ndarray, vertex: int) -> float:
    expected = masses[vertex, ROW_DEGREE] * totals[label, COLUMN_DEGREE]
    expected += masses[vertex, COLUMN_DEGREE] * totals[label, ROW_DEGREE]
    for column in range(NETWORK_DEGREES, masses.shape[1]):
        expected += masses[vertex, column] * totals[label, column]
    return expected


@inline_kernel
def _find_min_degree_label(totals: np.ndarray) -> int:
    best, min_degree = 0, np.inf
    for label in range(len(totals)):
        degree = totals[label, ROW_DEGREE] + totals[label, COLUMN_DEGREE]
        if degree < min_degree:
            best, min_degree = label, degree
    return best


@inline_kernel
def _add_edge_weights(
    graph: LeidenGraph,
    vertex: int,
    labels: np.ndarray,
    label_weights: np.ndarray,
    visited: np.ndarray,
    visited_count: int,
) -> int:
    """Add the edges of `vertex` to `label_weights`, and append each new label to `visited`."""
    for edge in range(graph.offsets[vertex], graph.offsets[vertex + 1]):
        label = labels[graph.targets[edge]]
        if label_weights[label] == 0:
            visited[visited_count] = label
            visited_count += 1
        label_weights[label] += graph.weights[edge]
    return visited_count


def _move_vertices(graph: LeidenGraph, labels: np.ndarray, queue: np.ndarray, k: int) -> None:
    """Run the local moving phase. If k > 0, each of k communities keeps a row and a column."""
    n = len(labels)
    totals = sum_rows_by_label(graph.masses, labels, k or n + 1)
    # Besides its neighbors' communities, a vertex may join the top of this stack: an empty
    # community or, if k > 0, the one with the lowest degree.
    stack, top = np.arange(n, -1, -1), 0 if k else n - 1 - int(labels.max())
    buffers = np.zeros(len(totals)), np.empty(len(totals), np.int32), np.ones(n, bool)
    _process_queue(graph, labels, queue, k, totals, stack, top, *buffers)


@compile_kernel
def _process_queue(
    graph: LeidenGraph,
    labels: np.ndarray,
    queue: np.ndarray,
    k: int,
    totals: np.ndarray,
    stack: np.ndarray,
    top: int,
    label_weights: np.ndarray,
    visited: np.ndarray,
    is_queued: np.ndarray,
) -> None:
    n, masses = len(labels), graph.masses
    head, queue_length = 0, n
    if k:
        stack[top] = _find_min_degree_label(totals)
    while queue_length:
        vertex = np.int64(queue[head])
        head, queue_length, is_queued[vertex] = (head + 1) % n, queue_length - 1, False
        old = np.int64(labels[vertex])
        remaining_rows = totals[old, ROW_COUNT] - masses[vertex, ROW_COUNT]
        if k and min(remaining_rows, totals[old, COLUMN_COUNT] - masses[vertex, COLUMN_COUNT]) < 1:
            continue
        _add_mass(totals, old, masses, vertex, -1.0)
        count = _add_edge_weights(graph, vertex, labels, label_weights, visited, np.int64(0))
        best, max_gain = old, label_weights[old] - _get_expected_weight(totals, old, masses, vertex)
        for index in range(count + 1):
            label = np.int64(visited[index]) if index < count else stack[top]
            gain = label_weights[label] - _get_expected_weight(totals, label, masses, vertex)
            if gain > max_gain + _MIN_GAIN:
                best, max_gain = label, gain
            label_weights[label] = 0
        _add_mass(totals, best, masses, vertex, 1.0)
        if best == old:
            continue
        labels[vertex] = best
        if k and best == stack[top]:
            stack[top] = _find_min_degree_label(totals)
        elif best == stack[top]:
            top -= 1
        if not k and totals[old, ROW_COUNT] + totals[old, COLUMN_COUNT] == 0 and top < n:
            top += 1
            stack[top] = old
        for edge in range(graph.offsets[vertex], graph.offsets[vertex + 1]):
            neighbor = graph.targets[edge]
            if not is_queued[neighbor] and labels[neighbor] != best:
                queue[(head + queue_length) % n], is_queued[neighbor] = neighbor, True
                queue_length += 1


def _refine_partition(graph: LeidenGraph, labels: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Return connected groups within each community; each singleton joins its best group."""
    n = len(labels)
    groups, buffers = np.arange(n, dtype=np.int32), (np.zeros(n), np.empty(n, np.int32))
    _merge_singletons(graph, labels, order, groups, graph.masses.copy(), np.ones(n, bool), *buffers)
    return groups


@compile_kernel
def _merge_singletons(
    graph: LeidenGraph,
    labels: np.ndarray,
    order: np.ndarray,
    groups: np.ndarray,
    totals: np.ndarray,
    is_singleton: np.ndarray,
    group_weights: np.ndarray,
    visited: np.ndarray,
) -> None:
    for position in range(len(order)):
        vertex = np.int64(order[position])
        if not is_singleton[vertex]:
            continue
        best, max_gain = vertex, 0.0
        count = _add_edge_weights(graph, vertex, groups, group_weights, visited, np.int64(0))
        for index in range(count):
            group = np.int64(visited[index])
            gain = group_weights[group] - _get_expected_weight(totals, group, graph.masses, vertex)
            if gain > max_gain and labels[group] == labels[vertex]:
                best, max_gain = group, gain
            group_weights[group] = 0
        if best != vertex:
            groups[vertex], is_singleton[best] = best, False
            _add_mass(totals, best, graph.masses, vertex, 1.0)


def _factorize_labels(labels: np.ndarray) -> int:
    """Overwrite `labels` with ids from 0 in order of first appearance, and return their count."""
    return _assign_ids(labels, np.full(labels.max() + 1, -1, np.int32))


@compile_kernel
def _assign_ids(labels: np.ndarray, ids: np.ndarray) -> int:
    count = 0
    for vertex in range(len(labels)):
        if ids[labels[vertex]] < 0:
            ids[labels[vertex]] = count
            count += 1
        labels[vertex] = ids[labels[vertex]]
    return count


def _aggregate_graph(graph: LeidenGraph, groups: np.ndarray, group_count: int) -> LeidenGraph:
    """Return the graph with one vertex for each group."""
    offsets = np.zeros(group_count + 1, np.int32)
    targets, weights = np.empty_like(graph.targets), np.empty_like(graph.weights)
    masses = sum_rows_by_label(graph.masses, groups, group_count)
    lists = np.full(group_count, -1, np.int32), np.empty(len(groups), np.int32)
    buffers = np.zeros(group_count), np.empty(group_count, np.int32)
    _sum_group_edges(
        graph, groups, LeidenGraph(offsets, targets, weights, masses), *lists, *buffers
    )
    return LeidenGraph(offsets, targets[: offsets[-1]], weights[: offsets[-1]], masses)


@compile_kernel
def _sum_group_edges(
    graph: LeidenGraph,
    groups: np.ndarray,
    out: LeidenGraph,
    heads: np.ndarray,
    successors: np.ndarray,
    group_weights: np.ndarray,
    visited: np.ndarray,
) -> None:
    for vertex in range(len(groups)):  # a linked list of each group's vertices
        successors[vertex], heads[groups[vertex]] = heads[groups[vertex]], vertex
    end = 0
    for group in range(len(heads)):
        member, count = np.int64(heads[group]), np.int64(0)
        while member >= 0:
            count = _add_edge_weights(graph, member, groups, group_weights, visited, count)
            member = np.int64(successors[member])
        for index in range(count):
            neighbor = visited[index]
            if neighbor != group:
                out.targets[end], out.weights[end] = neighbor, group_weights[neighbor]
                end += 1
            group_weights[neighbor] = 0
        out.offsets[group + 1] = end


@compile_kernel
def _shuffle_indices(order: np.ndarray, state: np.ndarray) -> np.ndarray:
    """Shuffle in place, with Knuth's 64-bit linear congruential generator in `state[0]`."""
    for index in range(1, len(order)):
        state[0] = state[0] * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
        other = ((state[0] >> np.uint64(32)) * np.uint64(index + 1)) >> np.uint64(32)
        order[index], order[other] = order[other], order[index]
    return order


def run_leiden_iteration(
    graph: LeidenGraph, initial_labels: np.ndarray, community_count: int, seed: np.uint64
) -> np.ndarray:
    """Return the labels after local moving, refinement and aggregation at every level."""
    labels, state = initial_labels.copy(), np.full(1, seed, np.uint64)
    aggregates = np.arange(len(labels), dtype=np.int32)  # each input vertex in the current graph

    def draw_permutation() -> np.ndarray:
        return _shuffle_indices(np.arange(len(labels), dtype=np.int32), state)

    while True:
        _factorize_labels(labels)
        _move_vertices(graph, labels, draw_permutation(), community_count)
        groups = _refine_partition(graph, labels, draw_permutation())
        group_count = _factorize_labels(groups)
        if group_count == len(labels):
            return labels[aggregates]
        group_labels = np.empty(group_count, np.int32)
        group_labels[groups] = labels
        graph = _aggregate_graph(graph, groups, group_count)
        labels, aggregates = group_labels, groups[aggregates]


def compute_quality(graph: LeidenGraph, labels: np.ndarray) -> float:
    """Return the modularity of `labels`, minus the constant weight within single vertices."""
    totals = sum_rows_by_label(graph.masses, labels, int(labels.max()) + 1)
    return _sum_excess_weights(graph, labels, totals) / 2


@compile_kernel
def _sum_excess_weights(graph: LeidenGraph, labels: np.ndarray, totals: np.ndarray) -> float:
    quality = 0.0
    for vertex in range(len(labels)):
        for edge in range(graph.offsets[vertex], graph.offsets[vertex + 1]):
            if labels[graph.targets[edge]] == labels[vertex]:
                quality += graph.weights[edge]
    for label in range(len(totals)):
        quality -= _get_expected_weight(totals, label, totals, label)
    return quality
