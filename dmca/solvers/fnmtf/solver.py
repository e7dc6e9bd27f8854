"""The stages of an F-NMTF fit: initialization, graph factors, updates and refinement."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from dmca.array.factor import Factor
from dmca.clustering.types import Settings, Solution
from dmca.driver.context import ConvergenceResult, FitContext
from dmca.solvers.fnmtf import contraction, initialization, leiden
from dmca.solvers.fnmtf.axes import AxisData, FNMTFParams, GraphWeights, prepare_axes
from dmca.solvers.fnmtf.distinct import fit_distinct_communities
from dmca.solvers.fnmtf.graph_factor import compute_normalized_factor, compute_published_factor
from dmca.solvers.fnmtf.matching import (
    compute_inertia,
    estimate_network_weight,
    match_clusters,
    sort_communities,
)
from dmca.solvers.fnmtf.refinement import GroupRefiner, merge_clusters, move_nodes
from dmca.solvers.fnmtf.result import build_solution
from dmca.solvers.fnmtf.updates import build_state, get_block_sums, get_labels, run_updates

_DEFAULT_ALPHA, _DEFAULT_MAX_ITER, _DEFAULT_TOL = 0.1, 100, 1e-3
_MAX_ITER_BEFORE_REFINEMENT = 3
_NEGLIGIBLE_ALPHA = 0.01
# The memory of a serial task, which moves groups or prepares the exact neighbor search.
_TASK_BYTES_PER_ENTRY, _TASK_BYTES_PER_NODE = 200, 24


class FactorizationResult(NamedTuple):
    labels: list[Factor]  # with matched clusters
    block_sums: np.ndarray  # F' X G before refinement
    convergence: ConvergenceResult
    alphas: GraphWeights
    graph_terms: list[tuple[Factor | None, float]]  # each axis's B and its weight in the loss
    embedding: dict[str, Factor] | None = None  # from which the initial labels were drawn


def fit_fnmtf(context: FitContext, settings: Settings, params: FNMTFParams) -> Solution:
    """Find the communities of the only link of `context.store`, which must have an entry.

    `settings.alpha` is the weight of each axis's graph: its network or its nearest neighbors.
    """
    _require_task_memory(context)
    resolution = 1.0 if any(settings.n_clusters.values()) else settings.resolution
    axes = prepare_axes(context, params.published, resolution)
    if solution := fit_distinct_communities(context, axes, settings, params):
        return solution
    requested = [settings.n_clusters[axis.domain] for axis in axes]
    counts = [min(k, axis.active_count) for k, axis in zip(requested, axes, strict=True) if k]
    if counts and requested[0] == requested[1]:
        counts = [min(counts)] * 2
    params = replace(params, refine=params.refine and len(set(counts)) < 2)
    factorize = _factorize_as_published if params.published else _factorize_degree_corrected
    result = context.run_stage("factorisation", factorize, context, axes, counts, settings, params)
    if params.refine:
        corrected_axes = prepare_axes(context, False, resolution) if params.published else axes
        arguments = context, corrected_axes, result, max(counts, default=0), settings
        result = context.run_stage("refinement", _refine_communities, *arguments)
    else:
        pairs = zip(axes, result.graph_terms, strict=True)
        axes = [replace(axis, graph_factor=B, alpha=alpha) for axis, (B, alpha) in pairs]
    labels = {each.domain: each for each in sort_communities(context, result.labels)}
    return replace(
        build_solution(context, axes, labels, result.convergence, result.alphas, params),
        notes=list(_iter_notes(context, result.alphas, settings)),
        warnings=list(_iter_warnings(result.labels, requested)),
        embeddings=result.embedding or {},
    )


def _require_task_memory(context: FitContext) -> None:
    (link,) = context.store.links.values()
    byte_count = _TASK_BYTES_PER_ENTRY * min(link.n_entries, contraction.MAX_IN_MEMORY_ENTRIES)
    if context.executor.cluster is not None:  # a local plan already reserves memory for each node
        byte_count += _TASK_BYTES_PER_NODE * sum(link.shape)
    context.executor.require_task_memory(byte_count, "find the communities of this link")


def _iter_notes(context: FitContext, alphas: GraphWeights, settings: Settings) -> Iterator[str]:
    for p in context.store.networks:
        if settings.alpha.get(p) is None and alphas[p] < _NEGLIGIBLE_ALPHA:
            yield (
                f"The network of {p} agrees little with the link's communities, so its weight is "
                f"only {alphas[p]:.2g}."
            )


def _iter_warnings(labels: list[Factor], requested_counts: list[int | None]) -> Iterator[str]:
    for axis_labels, k in zip(labels, requested_counts, strict=True):
        if k and axis_labels.width < k:
            yield (
                f"The data hold only {axis_labels.width} clusters of {axis_labels.domain}, fewer "
                f"than n_clusters={k}, because too few nodes have an edge."
            )
    if not any(requested_counts) and labels[0].width == (limit := leiden.MAX_COMMUNITIES):
        yield (
            f"The link has more communities than the {limit} that a model can hold, so those with "
            f"the lowest degrees were merged. The {limit // 2} with the highest remain separate."
        )


def _factorize_as_published(
    context: FitContext,
    axes: list[AxisData],
    counts: list[int],
    settings: Settings,
    params: FNMTFParams,
) -> FactorizationResult:
    alphas = {a.domain: _use_default(settings.alpha.get(a.domain), _DEFAULT_ALPHA) for a in axes}
    if not counts:  # the paper takes k from another method
        corrected_axes = prepare_axes(context, False, axes[0].resolution)
        labels = _initialize_labels(context, corrected_axes, [], settings).labels
        counts = [each.width for each in labels]
    get_embedding = cache(partial(initialization.embed_link, context, max(counts), settings.seed))
    constant, graph_axes, labels = axes[0].link.matrix.norm ** 2, [], []
    for axis, k in zip(axes, counts, strict=True):
        axis = replace(axis, alpha=alphas[axis.domain])
        arguments = context, axis, k, get_embedding, params, settings.seed
        B, squared_norm = context.run_stage("graph", compute_published_factor, *arguments)
        constant += axis.alpha * (axis.active_count + squared_norm)
        graph_axes.append(replace(axis, graph_factor=B))
        labels.append(initialization.initialize_axis(context, axis, k, settings))
    max_iter, tol = settings.max_iter or _DEFAULT_MAX_ITER, _use_default(settings.tol, 0.0)
    return _minimize_loss(context, graph_axes, labels, alphas, max_iter, tol, constant)


def _factorize_degree_corrected(
    context: FitContext,
    axes: list[AxisData],
    counts: list[int],
    settings: Settings,
    params: FNMTFParams,
) -> FactorizationResult:
    labels, embedding = _initialize_labels(context, axes, counts, settings)
    block_sums = get_block_sums(context.run_stage("totals", build_state, context, axes, labels))
    matched = match_clusters(context, labels, block_sums)
    alphas = context.run_stage("weights", _choose_alphas, context, axes, *matched, settings)
    inertia, graph_axes = compute_inertia(block_sums), []
    for axis, axis_labels in zip(axes, labels, strict=True):
        # With this scale, a graph at α = 1 separates the clusters as strongly as the link does.
        axis = replace(axis, alpha=alphas[axis.domain] * inertia / axis.active_count)
        arguments = context, axis, axis_labels.width, embedding[axis.domain], params, settings.seed
        B = context.run_stage("graph", compute_normalized_factor, *arguments)
        graph_axes.append(replace(axis, graph_factor=B))
    max_iter, tol = _get_stop_criteria(settings)
    max_iter = min(max_iter, _MAX_ITER_BEFORE_REFINEMENT) if params.refine else max_iter
    result = _minimize_loss(context, graph_axes, labels, alphas, max_iter, tol)
    return result._replace(embedding=embedding)


def _initialize_labels(
    context: FitContext, axes: list[AxisData], counts: list[int], settings: Settings
) -> initialization.CoclusterInitialization:
    run_stage = partial(context.run_stage, "start")
    if counts:
        return run_stage(initialization.initialize_fixed_count, context, axes, counts, settings)
    return run_stage(initialization.initialize_free_count, context, axes, settings.seed)


def _minimize_loss(
    context: FitContext,
    axes: list[AxisData],
    labels: list[Factor],
    alphas: GraphWeights,
    max_iter: int,
    tol: float,
    constant: float = 0.0,
) -> FactorizationResult:
    state = context.run_stage("totals", build_state, context, axes, labels)
    state, convergence = run_updates(context, axes, state, max_iter, tol, constant)
    labels, block_sums = match_clusters(context, get_labels(state), get_block_sums(state))
    graph_terms = [(axis.graph_factor, axis.alpha) for axis in axes]
    return FactorizationResult(labels, block_sums, convergence, alphas, graph_terms)


def _refine_communities(
    context: FitContext,
    axes: list[AxisData],
    result: FactorizationResult,
    k: int,
    settings: Settings,
) -> FactorizationResult:
    """Maximize the modularity. Neighbor graphs are derived from the link, so they have no term."""
    labels, history = result.labels, result.convergence.history
    alphas = context.run_stage(
        "weights", _choose_alphas, context, axes, labels, result.block_sums, settings
    )
    weights = {p: alphas[p] for p in context.store.networks if alphas[p]}
    max_iter, tol = _get_stop_criteria(settings)
    refiner = GroupRefiner(context, axes, weights, k, settings.seed)
    edge_count = sum(context.store.networks[p].n_entries // 2 for p in weights)
    if axes[0].link.matrix.n_entries + edge_count <= contraction.MAX_IN_MEMORY_ENTRIES:
        labels, stop_reason = refiner.refine_in_memory(labels, max_iter, tol)
    else:
        state, sweeps = move_nodes(context, axes, labels, weights, max_iter, tol)
        labels = (
            get_labels(state)
            if k
            else merge_clusters(context, state, 0, settings.seed, axes[0].resolution)
        )
        labels, rounds = refiner.refine_in_batches(labels, max_iter)
        history, stop_reason = history + sweeps.history, sweeps.stop_reason
        if rounds is not None and rounds.stop_reason == "max_iter":
            stop_reason = "max_iter"
    convergence = ConvergenceResult(history, stop_reason)
    return result._replace(labels=labels, convergence=convergence, alphas=alphas, graph_terms=[])


def _choose_alphas(
    context: FitContext,
    axes: list[AxisData],
    labels: list[Factor],
    block_sums: np.ndarray,
    settings: Settings,
) -> GraphWeights:
    """Return the user's α, or else a network's estimated weight or the default for neighbors."""
    alphas = {}
    for axis, axis_labels in zip(axes, labels, strict=True):
        alpha = settings.alpha.get(axis.domain)
        if alpha is None and axis.network is not None:
            arguments = axis.network, axis_labels, axis.link, block_sums
            alpha = estimate_network_weight(context, *arguments)
        alphas[axis.domain] = _use_default(alpha, _DEFAULT_ALPHA)
    return alphas


def _get_stop_criteria(settings: Settings) -> tuple[int, float]:
    """Return `max_iter` and `tol`."""
    return settings.max_iter or _DEFAULT_MAX_ITER, _use_default(settings.tol, _DEFAULT_TOL)


def _use_default(value: float | None, default: float) -> float:
    return default if value is None else value
