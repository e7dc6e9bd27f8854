"""Initial labels: from the spectral embedding, at random, or from the user's factors."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from dmca.array.factor import Factor, OutputSpec
from dmca.clustering import constants
from dmca.clustering.anchors import cluster_rows
from dmca.clustering.embedding import Embedding, compute_embedding
from dmca.clustering.preprocessing import ScaledGraph, Weights
from dmca.driver.context import FitContext
from dmca.kernels.random import derive_seed, draw_uniform

type Labels = dict[str, Factor]

_WIDTH_MULTIPLE = 16  # products are fastest at these widths


def initialize_spectral_labels(
    context: FitContext, graph: ScaledGraph, counts: Mapping[str, int], weights: Weights, seed: int
) -> Labels:
    """Embed all domains, and cluster the rows of each domain p into `counts[p]` clusters."""

    def cluster_domains() -> Labels:
        rows = embed_for_counts(context, graph, counts, weights, seed).rows
        results = cluster_rows(context, rows, {p: counts[p] for p in rows}, seed)
        return {p: labels for p, (labels, _) in results.items()}

    return context.run_stage("start", cluster_domains)


def embed_for_counts(
    context: FitContext,
    graph: ScaledGraph,
    counts: Mapping[str, int],
    weights: Weights,
    seed: int,
    min_width: int = 0,
    **stopping_criteria: Any,
) -> Embedding:
    """Return an embedding that is wide enough for `counts[p]` clusters in each domain p.

    `stopping_criteria` are the `max_iter` and `tol` of `compute_embedding`.
    """
    weighted_graph = graph.drop_zero_weight_matrices(weights)
    k = max(counts[p] for p in weighted_graph.domains)
    width = choose_embedding_width(weighted_graph, k, min_width)
    return compute_embedding(
        context, graph, weights, width, seed, leading_count=max(k - 1, 1), **stopping_criteria
    )


def choose_embedding_width(graph: ScaledGraph, cluster_count: int, min_width: int = 0) -> int:
    """Return the number of columns of an embedding, including its constant column."""
    links = [(p, q) for p, q in graph.operators if p != q] or graph.operators
    max_rank = max(min(graph.active_counts[p] for p in pair) for pair in links)
    width = ((cluster_count + constants.OVERSAMPLING) // _WIDTH_MULTIPLE + 1) * _WIDTH_MULTIPLE
    return min(max(width, min_width), max(cluster_count, max_rank // constants.RANK_PER_VECTOR) + 1)


def initialize_random_labels(
    context: FitContext, graph: ScaledGraph, counts: Mapping[str, int], seed: int
) -> Labels:
    """Return uniformly random labels. Nodes without an edge get -1."""
    labels = {}
    for p in graph.domains:
        operands = graph.get_degrees(p), counts[p], derive_seed(seed, "random start", p)
        outputs = [OutputSpec("int32", clusters=counts[p])]
        labels[p], _ = context.map_blocks(p, _draw_labels, *operands, outputs=outputs)
    return labels


def initialize_labels_from_factors(
    context: FitContext, graph: ScaledGraph, factors: Mapping[str, Factor]
) -> Labels:
    """Return the column of each row's largest entry. Zero rows and nodes without an edge get -1."""
    labels = {}
    for p in graph.domains:
        operands = graph.get_degrees(p), factors[p]
        outputs = [OutputSpec("int32", clusters=factors[p].width)]
        labels[p], _ = context.map_blocks(p, _convert_to_labels, *operands, outputs=outputs)
    return labels


def _draw_labels(
    nodes: slice, degrees: list[np.ndarray], cluster_count: int, seed: np.uint64
) -> tuple[np.ndarray, None]:
    values = draw_uniform(seed, nodes.start, nodes.stop, 1)[:, 0].astype(np.float64)
    return np.where(sum(degrees) > 0, (values * cluster_count).astype(np.int32), -1), None


def _convert_to_labels(
    nodes: slice, degrees: list[np.ndarray], block: np.ndarray
) -> tuple[np.ndarray, None]:
    labels = block if block.ndim == 1 else np.where(block.any(axis=1), block.argmax(axis=1), -1)
    return np.where(sum(degrees) > 0, labels, -1), None
