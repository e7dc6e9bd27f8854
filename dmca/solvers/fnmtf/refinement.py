"""Maximization of Barber's modularity, by moves of single nodes and of groups of nodes.

Moves of single nodes are passes. Moves of groups are serial tasks, whose per-node inputs and
outputs are joint arrays that stay on the workers (see `contraction`). `k` is the number of
communities, or 0 if it is free.
"""

from dataclasses import dataclass, replace
from operator import is_none, itemgetter

import numpy as np

from dmca.array.factor import Factor, OutputSpec, PersistedValue
from dmca.clustering.labels import compute_cluster_sizes, map_labels, relabel_clusters
from dmca.driver.context import ConvergenceResult, FitContext, IterationStats
from dmca.kernels.leiden import LeidenGraph, compute_quality, run_leiden_iteration
from dmca.kernels.random import derive_seed, draw_uniform
from dmca.metrics import table_modularity
from dmca.solvers.fnmtf import contraction
from dmca.solvers.fnmtf.axes import AxisData, GraphWeights, get_degrees
from dmca.solvers.fnmtf.leiden import maximize_modularity
from dmca.solvers.fnmtf.leiden_graph import (
    build_cluster_graph,
    build_node_graph,
    scale_expected_weights,
)
from dmca.solvers.fnmtf.matching import sum_weights
from dmca.solvers.fnmtf.updates import (
    AxisState,
    CoclusterState,
    assign_axis,
    build_state,
    compute_moved_fraction,
    get_block_sums,
    get_labels,
    sum_features,
    sum_masses,
)

_ITERATIONS_PER_BATCH = 2
# Small subcommunities move more freely, but the graph of all of them must fit in memory.
_RESOLUTION_SCALE = 128
_MIN_SUBCOMMUNITY_ENTRIES = 16  # approximately
_MIN_ROUND_GAIN = 0.003  # of modularity, per fraction of the link's weight

type _RoundState = tuple[list[Factor], float]  # the labels and their modularity


def merge_clusters(
    context: FitContext, state: CoclusterState, k: int, seed: int, resolution: float = 1.0
) -> list[Factor]:
    """Merge complete row and column clusters into communities."""
    block_sums = get_block_sums(state)
    label_maps = context.executor.call_function(_group_clusters, block_sums, k, seed, resolution)
    pairs = zip(get_labels(state), label_maps, strict=True)
    return [relabel_clusters(context, labels, label_map) for labels, label_map in pairs]


def move_nodes(
    context: FitContext,
    axes: list[AxisData],
    labels: list[Factor],
    weights: GraphWeights,
    max_iter: int,
    tol: float,
) -> tuple[CoclusterState, ConvergenceResult]:
    """Alternate  row i → argmax_t (X G)_it / w − γ r_i C_t / w²  and the same for the columns.

    r_i is the row's degree, C_t the degree of the columns of community t, and w the total weight.
    """
    total, resolution = axes[0].link.matrix.total, axes[0].resolution
    axes = [
        replace(axis, graph_factor=_compute_network_gains(context, axis, axis_labels, weights))
        for axis, axis_labels in zip(axes, labels, strict=True)
    ]

    def run_sweep(axis: AxisData, state: AxisState, other_state: AxisState) -> AxisState:
        identity = np.eye(state.labels.width)
        expected = resolution * other_state.sums["mass"].T / total**2
        coefficients = {"link": identity / total, "mass": -expected}
        coefficients |= {} if axis.graph_factor is None else {"graph": identity}
        return assign_axis(context, axis, state.labels, other_state.labels, coefficients)

    def run_iteration(state: CoclusterState, _: int) -> tuple[CoclusterState, IterationStats]:
        rows = run_sweep(axes[0], *state)
        state = rows, run_sweep(axes[1], state[1], rows)
        modularity = _compute_table_quality(get_block_sums(state), resolution)
        return state, IterationStats(compute_moved_fraction(axes, state), modularity)

    state = context.run_stage("totals", build_state, context, axes, labels)
    return context.iterate("modularity", run_iteration, state, max_iter=max_iter, tol=tol)


@dataclass(frozen=True)
class GroupRefiner:
    """Runs the Leiden algorithm on the link and on the networks that have `weights`."""

    context: FitContext
    axes: list[AxisData]
    weights: GraphWeights
    k: int
    seed: int

    def refine_in_memory(
        self, labels: list[Factor], max_iter: int, tol: float
    ) -> tuple[list[Factor], str]:
        """Return the labels and the stop reason for a small link, where each node is a vertex."""
        executor = self.context.executor
        joint_labels = executor.persist_call(np.concatenate, labels)
        is_selected = np.ones(labels[0].width, bool)
        vertices = executor.persist_call(_index_members, joint_labels, is_selected)
        result = self._partition_vertices(vertices, joint_labels, max_iter, tol)
        return self._distribute_result(result), executor.call_function(itemgetter(1), result)

    def refine_in_batches(
        self, labels: list[Factor], max_iter: int
    ) -> tuple[list[Factor], ConvergenceResult | None]:
        """For a large link: split batches of communities into subcommunities, and regroup those.

        If a trial on one typical community gains nothing, no round runs and the result is None.
        """
        run_stage = self.context.run_stage
        if not run_stage("trial", self._has_substructure, labels):
            return labels if self.k else self._separate_components(labels), None
        state = labels, run_stage("modularity", self._compute_modularity, labels)
        (labels, _), result = self.context.iterate(
            "groups", self._run_round, state, max_iter=max_iter, tol=_MIN_ROUND_GAIN
        )
        return labels, result

    def _run_round(self, state: _RoundState, iteration: int) -> tuple[_RoundState, IterationStats]:
        """Keep the regrouped labels only if they raise the modularity and preserve a fixed k."""
        (labels, modularity), persist_call = state, self.context.executor.persist_call
        seed = derive_seed(self.seed, "batches", iteration)
        batches = _assign_batches(self._estimate_entry_counts(labels), seed)
        resolution = _choose_resolution(self.axes[0].link.matrix.n_entries)
        joint_labels = persist_call(np.concatenate, labels)
        splits = [
            self._split_communities(joint_labels, batches == batch, resolution, seed)
            for batch in range(batches.max() + 1)
        ]
        subcommunities = persist_call(_combine_splits, joint_labels, batches, splits)
        del splits
        labels = self._regroup_subcommunities(subcommunities, joint_labels) or labels
        gain = (new_modularity := self._compute_modularity(labels)) - modularity
        if gain <= 0 or (self.k and not all(map(self._has_k_clusters, labels))):
            return state, IterationStats(0.0)
        return (labels, new_modularity), IterationStats(gain)

    def _has_substructure(self, labels: list[Factor]) -> bool:
        """Return whether splitting the community of weighted median size gains enough."""
        counts, executor = self._estimate_entry_counts(labels), self.context.executor
        order = np.argsort(counts, kind="stable")
        median = order[np.searchsorted(counts[order].cumsum(), counts.sum() / 2)]
        if counts[median] > contraction.MAX_IN_MEMORY_ENTRIES:
            return False
        joint_labels = executor.persist_call(np.concatenate, labels)
        is_selected, seed = np.arange(len(counts)) == median, derive_seed(self.seed, "trial")
        split = self._split_communities(joint_labels, is_selected, 1, seed)
        gain = executor.call_function(itemgetter(1), split)
        return bool(gain > _MIN_ROUND_GAIN * counts[median] / counts.sum())

    def _separate_components(self, labels: list[Factor]) -> list[Factor]:
        """Regroup with a subcommunity for each connected component that lies in one community."""
        executor = self.context.executor
        joint_labels = executor.persist_call(np.concatenate, labels)
        roots = contraction.find_components(self.context, self.axes[0].link)
        subcommunities = executor.persist_call(
            _split_off_components, joint_labels, roots, labels[0].width
        )
        if executor.call_function(is_none, subcommunities):
            return labels
        return self._regroup_subcommunities(subcommunities, joint_labels) or labels

    def _split_communities(
        self,
        joint_labels: PersistedValue,
        is_selected: np.ndarray,
        resolution: float,
        seed: np.uint64,
    ) -> PersistedValue:
        """Return the result of `_split_graph` for the members of the selected communities."""
        persist_call = self.context.executor.persist_call
        vertices = persist_call(_index_members, joint_labels, is_selected)
        graph = build_node_graph(self.context, self.axes, self.weights, vertices)
        return persist_call(_split_graph, graph, vertices, joint_labels, resolution, seed)

    def _regroup_subcommunities(
        self, subcommunities: PersistedValue, joint_labels: PersistedValue
    ) -> list[Factor] | None:
        """Return the best communities of `subcommunities`, or None if they exceed the limit."""
        executor = self.context.executor
        vertices = executor.persist_call(_compact_labels, subcommunities)
        if executor.call_function(np.max, vertices) >= 2 * contraction.MAX_IN_MEMORY_ENTRIES:
            return None
        return self._distribute_result(self._partition_vertices(vertices, joint_labels))

    def _partition_vertices(
        self,
        vertices: PersistedValue,
        joint_labels: PersistedValue,
        max_iter: int = 0,
        tol: float = 0.0,
    ) -> PersistedValue:
        """Return the result of `_partition_graph` for the graph of `vertices`."""
        graph = build_node_graph(self.context, self.axes, self.weights, vertices)
        arguments = graph, vertices, joint_labels, self.k, self.seed, max_iter, tol
        return self.context.executor.persist_call(_partition_graph, *arguments)

    def _distribute_result(self, result: PersistedValue) -> list[Factor]:
        """Return the labels in a result of `_partition_graph` as factors."""
        executor, domains = self.context.executor, [axis.domain for axis in self.axes]
        joint_labels = executor.persist_call(itemgetter(0), result)
        count = int(executor.call_function(np.max, joint_labels)) + 1
        return contraction.distribute_labels(self.context, domains, joint_labels, count)

    def _estimate_entry_counts(self, labels: list[Factor]) -> np.ndarray:
        """Estimate the number of entries of each community from its fraction of the weight."""
        matrix = self.axes[0].link.matrix
        masses = [sum_masses(self.context, *pair) for pair in zip(self.axes, labels, strict=True)]
        return np.mean(masses, axis=0) * matrix.n_entries / matrix.total

    def _compute_modularity(self, labels: list[Factor]) -> float:
        block_sums = sum_weights(self.context, self.axes[0].link, labels)
        return _compute_table_quality(block_sums, self.axes[0].resolution)

    def _has_k_clusters(self, labels: Factor) -> bool:
        return np.count_nonzero(compute_cluster_sizes(self.context, labels)) == self.k


def _compute_table_quality(block_sums: np.ndarray, resolution: float) -> float:
    """Return the modularity whose expected weights are multiplied by `resolution`."""
    coverage = float(np.trace(block_sums) / block_sums.sum())
    return resolution * table_modularity(block_sums) + (1 - resolution) * coverage


def _group_clusters(
    block_sums: np.ndarray, k: int, seed: int, resolution: float
) -> list[np.ndarray]:
    """Return the community of each row cluster and of each column cluster."""
    singletons = np.arange(sum(block_sums.shape), dtype=np.int32)
    graph = build_cluster_graph(block_sums, resolution)
    labels, _ = maximize_modularity(graph, singletons, k, seed)
    return np.split(labels, [len(block_sums)])


def _compute_network_gains(
    context: FitContext, axis: AxisData, labels: Factor, weights: GraphWeights
) -> Factor | None:
    """Return each node's gain in the network's modularity term for each community.

    The gains are fixed during the sweeps, since simultaneous moves of neighbors would oscillate.
    """
    if axis.network is None or axis.domain not in weights:
        return None
    total, degrees = axis.network.matrix.total, get_degrees(axis.network, axis.domain)
    fractions = sum_features(context, labels, {"degrees": degrees})["degrees"].T / total
    scale = weights[axis.domain] / total
    operands = (
        axis.network @ labels,
        degrees,
        (axis.resolution * fractions).astype(np.float32),
        scale,
    )
    outputs = [OutputSpec("float32", labels.width)]
    return context.map_blocks(axis.domain, _compute_gains_block, *operands, outputs=outputs)[0]


def _compute_gains_block(
    nodes: slice, AF: np.ndarray, degrees: np.ndarray, fractions: np.ndarray, scale: float
) -> tuple[np.ndarray, None]:
    return (AF - degrees.astype(np.float32)[:, None] * fractions) * scale, None


def _choose_resolution(entry_count: int) -> float:
    """Return the factor on the expected weights at which communities are split."""
    memory_bound = (_RESOLUTION_SCALE * contraction.MAX_IN_MEMORY_ENTRIES / entry_count) ** 2
    return max(min(memory_bound, entry_count / _MIN_SUBCOMMUNITY_ENTRIES**2), 1)


def _assign_batches(entry_counts: np.ndarray, seed: np.uint64) -> np.ndarray:
    """Pack the communities into batches in random order; -1 if a community exceeds a batch."""
    batches, batch, batch_entries = np.full(len(entry_counts), -1), 0, 0.0
    for community in np.argsort(draw_uniform(seed, 0, len(batches), 1)[:, 0], kind="stable"):
        if (count := entry_counts[community]) <= contraction.MAX_IN_MEMORY_ENTRIES:
            if batch_entries + count > contraction.MAX_IN_MEMORY_ENTRIES:
                batch, batch_entries = batch + 1, 0.0
            batches[community], batch_entries = batch, batch_entries + count
    return batches


def _mask_members(labels: np.ndarray, is_selected: np.ndarray) -> np.ndarray:
    return np.append(is_selected, False)[labels]


def _index_mask(mask: np.ndarray) -> np.ndarray:
    """Return consecutive indices from 0 where `mask` is true, and -1 elsewhere."""
    return np.where(mask, np.cumsum(mask, dtype=np.int32) - 1, -1)


def _index_members(labels: np.ndarray, is_selected: np.ndarray) -> np.ndarray:
    """Return a vertex for each member of a selected community, and -1 for the other nodes."""
    return _index_mask(_mask_members(labels, is_selected))


def _compact_labels(labels: np.ndarray) -> np.ndarray:
    """Return `labels` without unused values, in the same order; -1 is preserved."""
    return map_labels(labels, _index_mask(np.bincount(labels + 1)[1:] > 0))


def _get_vertex_labels(graph: LeidenGraph, vertices: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return the label of the last node of each vertex."""
    vertex_labels = np.empty(len(graph.masses) + 1, np.int32)
    vertex_labels[vertices] = labels
    return vertex_labels[:-1]


def _partition_graph(
    graph: LeidenGraph,
    vertices: np.ndarray,
    labels: np.ndarray,
    k: int,
    seed: int,
    max_iter: int,
    tol: float,
) -> tuple[np.ndarray, str]:
    """Return the new joint labels and the stop reason of `maximize_modularity`."""
    initial_labels = _get_vertex_labels(graph, vertices, labels)
    communities, stop_reason = maximize_modularity(graph, initial_labels, k, seed, max_iter, tol)
    return map_labels(vertices, communities), stop_reason


def _split_graph(
    graph: LeidenGraph, vertices: np.ndarray, labels: np.ndarray, resolution: float, seed: np.uint64
) -> tuple[np.ndarray, float]:
    """Return each vertex's subcommunity and the gain, with expected weights times `resolution`."""
    graph = scale_expected_weights(graph, resolution)
    result = initial_labels = _get_vertex_labels(graph, vertices, labels)
    for iteration in range(_ITERATIONS_PER_BATCH):
        result = run_leiden_iteration(graph, result, 0, derive_seed(seed, iteration))
    return result, compute_quality(graph, result) - compute_quality(graph, initial_labels)


def _combine_splits(
    labels: np.ndarray, batches: np.ndarray, splits: list[tuple[np.ndarray, float]]
) -> np.ndarray:
    """Return a joint array of subcommunities. A community that is in no batch is not split."""
    subcommunities = labels.copy()
    for batch, (split, _) in enumerate(splits):
        subcommunities[_mask_members(labels, batches == batch)] = subcommunities.max() + 1 + split
    return subcommunities


def _split_off_components(labels: np.ndarray, roots: np.ndarray, k: int) -> np.ndarray | None:
    """Give each component within one community a new label; None if there is no such component."""
    is_divided = np.zeros(len(labels), bool)
    is_divided[roots[labels != labels[roots]]] = True
    is_unchanged = is_divided[roots] | (labels < 0)
    return None if is_unchanged.all() else np.where(is_unchanged, labels, k + roots)
