"""The default solver: scaling, matrix weights, numbers of clusters, search and alignment."""

from dataclasses import replace
from typing import Any

import numpy as np

from dmca.array.factor import Factor, OutputSpec
from dmca.clustering import constants
from dmca.clustering.alignment import compute_alignment
from dmca.clustering.block_model import Partition, build_partition
from dmca.clustering.classification import compute_confidence
from dmca.clustering.completion import compute_sweep_confidence, propagate_labels
from dmca.clustering.labels import describe_empty_clusters, fill_empty_clusters
from dmca.clustering.preprocessing import ScaledGraph, Weights, build_scaled_graph
from dmca.clustering.types import Classifier, Settings, Solution
from dmca.driver.context import FitContext
from dmca.solvers.assign.communities import CommunitySolver
from dmca.solvers.assign.isolated_subgraphs import remove_isolated_subgraphs
from dmca.solvers.assign.matrix_weights import choose_weights
from dmca.solvers.assign.n_clusters import choose_cluster_counts
from dmca.solvers.assign.real_valued.solver import (
    fit_few_samples,
    fit_real_valued,
    needs_real_valued_fit,
)
from dmca.solvers.assign.search import SearchResult, search_partition


def fit_assign(context: FitContext, settings: Settings) -> Solution:
    """Fit one-hot factors; docs/methods/mca.md describes each step."""
    if needs_real_valued_fit(context):
        return fit_real_valued(context, settings)
    counts = {p: count for p, count in settings.n_clusters.items() if count is not None}
    communities, seed = CommunitySolver(context, settings), settings.seed
    if solution := communities.replace_embedding(max([constants.FIRST_WIDTH, *counts.values()])):
        return solution
    full_graph = graph = build_scaled_graph(context, settings.scaling)
    detectors: dict[str, Classifier] = {}
    if isinstance(settings.init, str):
        max_count = max(counts.values(), default=constants.MAX_SUBGRAPH_CLUSTERS)
        graph, detectors = remove_isolated_subgraphs(context, full_graph, max_count, seed)
    specified = {(p, p): alpha for p, alpha in settings.alpha.items() if alpha is not None}
    weights, norms, weight_diagnostics, notes = choose_weights(context, graph, specified, seed)
    graph = replace(graph, norms=norms)
    diagnostics: dict[str, Any] = {"weights": weight_diagnostics}
    result = None
    if len(counts) < len(settings.n_clusters):
        selection = context.run_stage(
            "choose k", choose_cluster_counts, context, graph, weights, settings, communities
        )
        if isinstance(selection, Solution):
            return selection
        counts, diagnostics["n_clusters"] = selection.counts, selection.diagnostics
        if fallback := fit_few_samples(context, settings, counts):
            return fallback
        notes = notes + selection.notes
        if settings.init == "spectral" and settings.n_init is None:
            result = selection.result
    result = result or context.run_stage(
        "search", search_partition, context, graph, counts, weights, settings
    )
    solution = _build_solution(context, full_graph, result, weights.matrices, settings)
    return replace(
        solution,
        chosen=diagnostics | result.diagnostics,
        notes=notes,
        subgraph_detectors=detectors,
        subgraph_classifiers={p: solution.subgraph_classifiers[p] for p in detectors},
    )


def _build_solution(
    context: FitContext,
    graph: ScaledGraph,
    result: SearchResult,
    weights: Weights,
    settings: Settings,
) -> Solution:
    partition, confidence, warnings, propagation_classifiers = context.run_stage(
        "completion", _complete_partition, context, graph, result, weights, settings.needs_details
    )
    alignments = {
        (p, q): compute_alignment(table, partition.sizes[p], partition.sizes[q], settings.eta[p, q])
        for (p, q), table in partition.tables.items()
        if p != q
    }
    return Solution(
        labels={p: factor.drop_products() for p, factor in partition.labels.items()},
        confidence=confidence,
        transforms=graph.transforms,
        tables=partition.tables,
        alignments=alignments,
        n_iter=result.convergence.n_iter,
        history=result.convergence.history,
        stop_reason=result.convergence.stop_reason,
        weights=dict(weights),
        warnings=warnings,
        classifiers=result.classifiers,
        subgraph_classifiers=propagation_classifiers,
        embeddings=result.embeddings or {},
    )


def _complete_partition(
    context: FitContext,
    graph: ScaledGraph,
    result: SearchResult,
    weights: Weights,
    needs_confidence: bool,
) -> tuple[Partition, dict[str, Factor], list[str], dict[str, Classifier]]:
    """Label the nodes that the search excluded, and fill empty clusters.

    Return the partition, the confidence, warnings, and the classifiers of the excluded nodes.
    """
    partition, propagation_classifiers = propagate_labels(context, graph, result.partition)
    labels, confidence, warnings = dict(partition.labels), {}, []
    for p in reversed(graph.domains):
        sizes, classifier = partition.sizes[p], result.classifiers.get(p)
        if sizes.all() and not needs_confidence:
            continue
        has_propagated_labels = sizes.sum() > result.partition.sizes[p].sum()
        if classifier is None or not sizes.all() or has_propagated_labels:
            confidence[p] = compute_sweep_confidence(context, graph, partition, weights, p)
        if not sizes.all():
            labels[p] = fill_empty_clusters(context, labels[p], confidence[p], sizes)
            warnings.append(describe_empty_clusters(p, sizes))
        if classifier is not None:
            degrees = {pair: graph.degrees[pair][p] for pair in graph.get_incident_pairs(p)}
            factor = compute_confidence(context, labels[p], classifier, graph.operators, degrees)
            if p in confidence:
                operands = result.partition.labels[p], factor, confidence[p]
                factor, _ = context.map_blocks(
                    p, _merge_confidence, *operands, outputs=[OutputSpec()]
                )
            confidence[p] = factor
    partition = build_partition(context, graph, labels) if warnings else partition
    return partition, confidence, warnings, propagation_classifiers


def _merge_confidence(
    nodes: slice,
    search_labels: np.ndarray,
    classifier_confidence: np.ndarray,
    sweep_confidence: np.ndarray,
) -> tuple[np.ndarray, None]:
    return np.where(search_labels >= 0, classifier_confidence, sweep_confidence), None
