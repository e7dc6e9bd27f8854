"""Initial labels: random as published, from the user, or from the link's singular vectors."""

from typing import NamedTuple

import numpy as np

from dmca.array.factor import Factor, OutputSpec
from dmca.array.operator import MatrixOperator
from dmca.clustering.anchors import cluster_rows
from dmca.clustering.constants import EMBEDDING_STEPS
from dmca.clustering.embedding import compute_embedding
from dmca.clustering.initialization import choose_embedding_width
from dmca.clustering.labels import count_cluster_sizes
from dmca.clustering.preprocessing import build_transformed_graph
from dmca.clustering.types import Settings
from dmca.driver.context import FitContext
from dmca.kernels.random import derive_seed, draw_uniform
from dmca.solvers.fnmtf import contraction
from dmca.solvers.fnmtf.axes import AxisData, choose_scaling
from dmca.solvers.fnmtf.leiden import fill_empty_labels
from dmca.solvers.fnmtf.refinement import merge_clusters
from dmca.solvers.fnmtf.updates import (
    CoclusterState,
    build_state,
    get_labels,
    run_updates,
    sum_masses,
)

# The numbers of clusters that are merged if k is free.
_MIN_CLUSTERS, _INITIAL_CLUSTERS, _MAX_CLUSTERS = 24, 48, 192
_SPARSE_DEGREE = 8  # below this many entries per node, refinement gains more than more vectors do
_SATURATION_FRACTION = 0.75  # if more of the clusters survive merging, their number is doubled
_MIN_RELATIVE_MASS = 0.25  # of the mean mass before merging; a smaller community is not counted
_TRIAL_EMBEDDING_STEPS = 4  # on a large link
_MAX_TRIAL_MOVED_FRACTION = 0.3  # if the first update moves this many nodes, the trial is rejected
_UPDATE_MAX_ITER, _UPDATE_TOLERANCE = 3, 0.05


class CoclusterInitialization(NamedTuple):
    labels: list[Factor]
    embedding: dict[str, Factor]


def embed_link(
    context: FitContext, k: int, seed: int, max_iter: int = EMBEDDING_STEPS
) -> dict[str, Factor]:
    """Return unit rows of slightly more than `k` singular vectors of the degree-scaled link."""
    ((pair, matrix),) = context.store.links.items()
    graph = build_transformed_graph(context, {pair: choose_scaling(MatrixOperator(matrix))})
    weights, width = {pair: 1.0}, choose_embedding_width(graph, k)
    return compute_embedding(
        context, graph, weights, width, seed, leading_count=max(k - 1, 1), max_iter=max_iter
    ).rows


def initialize_axis(context: FitContext, axis: AxisData, k: int, settings: Settings) -> Factor:
    """Return the user's labels of `axis` if there are any, and otherwise random ones."""
    labels = None if isinstance(settings.init, str) else settings.init[axis.domain]
    return _complete_labels(context, axis, labels, k, settings.seed)


def initialize_fixed_count(
    context: FitContext, axes: list[AxisData], counts: list[int], settings: Settings
) -> CoclusterInitialization:
    """Return the user's labels or spectral ones, with `counts` row and column clusters.

    Equal counts are reached by merging a quarter more clusters, since k-means may split one
    cluster and join two others, which moves of single nodes cannot undo.
    """
    k, seed = max(counts), settings.seed
    if not isinstance(settings.init, str):
        pairs = zip(axes, counts, strict=True)
        labels = [initialize_axis(context, axis, count, settings) for axis, count in pairs]
        return CoclusterInitialization(labels, embed_link(context, k, seed))
    if counts[0] != counts[1]:
        state, embedding = _cluster_embedding(context, axes, k, counts, seed)
        return CoclusterInitialization(get_labels(state), embedding)
    state, embedding = _cluster_embedding(context, axes, k, [k + k // 4 + 1] * 2, seed)
    return CoclusterInitialization(merge_clusters(context, state, k, seed), embedding)


def initialize_free_count(
    context: FitContext, axes: list[AxisData], seed: int
) -> CoclusterInitialization:
    """Merge many spectral clusters by modularity; double their number while most survive."""
    entry_count = axes[0].link.matrix.n_entries
    count, max_count = _INITIAL_CLUSTERS, _MAX_CLUSTERS
    if entry_count < _SPARSE_DEGREE * sum(axis.active_count for axis in axes):
        batch_count = 2 * entry_count // contraction.MAX_IN_MEMORY_ENTRIES
        # With this many, a community fits in one batch of the refinement.
        count = max_count = min(max(_MIN_CLUSTERS, batch_count), max_count)
    while True:
        state, embedding = _cluster_embedding(context, axes, count, [count] * 2, seed)
        labels = merge_clusters(context, state, 0, seed, axes[0].resolution)
        masses = sum_masses(context, axes[0], labels[0])
        survivor_count = np.sum(masses > _MIN_RELATIVE_MASS * masses.sum() / count)
        if survivor_count <= _SATURATION_FRACTION * count or 2 * count > max_count:
            return CoclusterInitialization(labels, embedding)
        count *= 2


def _cluster_embedding(
    context: FitContext, axes: list[AxisData], k: int, counts: list[int], seed: int
) -> tuple[CoclusterState, dict[str, Factor]]:
    """Run k-means and a few updates. A large link first tries an embedding of few steps."""

    def run_attempt(max_iter: int) -> tuple[CoclusterState, dict[str, Factor], float]:
        embedding = context.run_stage("vectors", embed_link, context, k, seed, max_iter)
        pairs = zip(axes, counts, strict=True)
        capped = {axis.domain: min(count, axis.active_count) for axis, count in pairs}
        clusters = context.run_stage("k-means", cluster_rows, context, embedding, capped, seed)
        labels = [
            _complete_labels(context, a, clusters[a.domain][0], capped[a.domain], seed)
            for a in axes
        ]
        state = build_state(context, axes, labels)
        state, result = run_updates(context, axes, state, _UPDATE_MAX_ITER, _UPDATE_TOLERANCE)
        return state, embedding, result.history[0]["change"]

    if axes[0].link.matrix.n_entries > contraction.MAX_IN_MEMORY_ENTRIES:
        state, embedding, change = context.run_stage("trial", run_attempt, _TRIAL_EMBEDDING_STEPS)
        if change < _MAX_TRIAL_MOVED_FRACTION:
            return state, embedding
    return context.run_stage("clusters", run_attempt, EMBEDDING_STEPS)[:2]


def _complete_labels(
    context: FitContext, axis: AxisData, labels: Factor | None, k: int, seed: int
) -> Factor:
    """Give random labels to active nodes without one, and then a member to each empty cluster."""
    operands = labels, axis.is_active, k, derive_seed(seed, "start", axis.domain)
    completed, sizes = context.map_blocks(
        axis.domain, _complete_labels_block, *operands, outputs=[OutputSpec("int32", clusters=k)]
    )
    if sizes.all():
        return completed
    filled = context.executor.persist_call(fill_empty_labels, completed, k)
    return contraction.distribute_labels(context, [axis.domain], filled, k)[0]


def _complete_labels_block(
    nodes: slice, labels: np.ndarray | None, is_active: np.ndarray, k: int, seed: np.uint64
) -> tuple[np.ndarray, np.ndarray]:
    result = (draw_uniform(seed, nodes.start, nodes.stop, 1)[:, 0] * k).astype(np.int32)
    if labels is not None:
        result = np.where(labels < 0, result, labels.clip(max=k - 1))
    result = np.where(is_active, result, -1)
    return result, count_cluster_sizes(result, k)
