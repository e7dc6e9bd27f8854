"""Clustering of the rows of an embedding, through the anchor graph of a sample.

Anchors are the centers of a very fine k-means. With T the affinities of the points to their nearest
anchors, T' T is a graph on the anchors that follows the shape of the data (Liu, He and Chang 2010).
It costs time linear in the sample, where a graph of nearest neighbours costs quadratic time.

The graph is divided into k parts or into its own communities. Linear discriminant analysis turns
that partition into a rule for all rows. One task does all of this.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.cluster.hierarchy import fcluster, linkage

from dmca.array.executor import Call
from dmca.array.factor import Factor
from dmca.clustering import constants
from dmca.clustering.assignment import LinearRule
from dmca.clustering.kmeans import (
    build_nearest_center_rule,
    compute_centers,
    find_most_similar,
    fit_kmeans,
    get_kmeans_sample_size,
    run_lloyd,
)
from dmca.clustering.rows import normalize_rows
from dmca.clustering.sampling import (
    RowSample,
    draw_leverage_sample,
    draw_uniform_sample,
    fit_on_samples,
    label_rows,
)
from dmca.driver.context import FitContext
from dmca.kernels.leiden import NETWORK_DEGREES, LeidenGraph, compute_quality, run_leiden_iteration
from dmca.kernels.random import derive_seed

_MAX_EXTRA_ANCHORS = 2**10  # beyond the number of clusters, since their graph is a dense matrix


class AnchorGraph(NamedTuple):
    """The anchors of a sample of n points."""

    anchors: np.ndarray  # m x width, with unit rows
    affinities: sparse.csr_array  # T, n x m, whose rows sum to 1
    adjacency: np.ndarray  # T' T


def cluster_rows(
    context: FitContext,
    rows: Mapping[str, Factor],
    counts: Mapping[str, int | None],
    seed: int,
    resolution: float = 1.0,
    is_rough: bool = False,
) -> dict[str, tuple[Factor, LinearRule]]:
    """Return the labels of each domain p in `counts`, and the rule that assigned them.

    There are `counts[p]` clusters or, if that is None, the anchor graph's communities at
    `resolution`. Rows of zeros get the label -1. If `is_rough`, given counts are fitted with a
    smaller sample and fewer anchors, which suffices for labels that sweeps will refine.
    """
    divisor = constants.ROUGH_DIVISOR if is_rough else 1
    fits: list[tuple[RowSample, Call]] = []
    for p, count in counts.items():
        key = derive_seed(seed, "anchors", p)
        if count is None:
            sample = draw_leverage_sample(context, rows[p], constants.SAMPLE_SIZE, key)
            fits.append((sample, (fit_communities, resolution, key)))
        else:
            size = max(constants.SAMPLE_SIZE // divisor, constants.SAMPLE_SIZE_PER_CLUSTER * count)
            call = fit_partition, count, key, constants.ANCHOR_COUNT // divisor
            fits.append((draw_uniform_sample(context, rows[p], size, key), call))
    return {
        p: (label_rows(context, rows[p], rule, counts[p] or len(rule.intercepts)), rule)
        for p, rule in zip(counts, fit_on_samples(context, fits), strict=True)
    }


def fit_partition(
    points: np.ndarray,
    cluster_count: int,
    seed: np.uint64,
    min_anchors: int = constants.ANCHOR_COUNT,
) -> LinearRule:
    """Diffuse the points over the anchor graph, and group them by Ward's method and k-means."""
    anchor_count = max(min_anchors, constants.ANCHORS_PER_CLUSTER * cluster_count)
    anchor_count = min(anchor_count, cluster_count + _MAX_EXTRA_ANCHORS)
    neighbor_count = min(anchor_count, len(points)) // (2 * cluster_count)  # half a mean cluster
    graph = build_anchor_graph(points, anchor_count, neighbor_count, seed)
    if len(graph.anchors) <= cluster_count:
        return fit_discriminant(points, graph.affinities.argmax(axis=1))
    diffused_anchors = _diffuse_anchors(graph)
    diffused = normalize_rows(graph.affinities @ diffused_anchors)
    parts = fcluster(linkage(diffused_anchors, "ward"), cluster_count, "maxclust") - 1
    centers, _ = compute_centers(diffused_anchors, parts)
    return fit_discriminant(points, run_lloyd(diffused, centers))


def fit_communities(points: np.ndarray, resolution: float, seed: np.uint64) -> LinearRule:
    """Give each point the Leiden community to whose anchors it has the highest affinity."""
    graph = build_anchor_graph(points, constants.ANCHOR_COUNT, constants.ANCHOR_NEIGHBORS, seed)
    communities = _run_leiden(graph.adjacency, resolution * constants.MODULARITY_RESOLUTION, seed)
    votes = graph.affinities @ np.eye(communities.max() + 1, dtype=np.float32)[communities]
    labels = votes.argmax(axis=1)
    sizes = np.bincount(labels)
    is_kept = sizes[labels] >= min(constants.MIN_COMMUNITY_SIZE, np.median(sizes[labels]))
    return fit_discriminant(points[is_kept], labels[is_kept])


def build_anchor_graph(
    points: np.ndarray, anchor_count: int, neighbor_count: int, seed: np.uint64
) -> AnchorGraph:
    """Connect each point to its `neighbor_count` nearest of at most `anchor_count` anchors.

    Each principal component is first multiplied by a power of its variance. That discounts the
    trailing ones gradually, so the result depends little on the width of the embedding.
    """
    points = _weight_components(points)
    subsample = points[: get_kmeans_sample_size(anchor_count // 3)]
    anchors = normalize_rows(fit_kmeans(subsample, anchor_count, seed, constants.ANCHOR_STEPS))
    neighbor_count = int(np.clip(neighbor_count, 1, min(constants.ANCHOR_NEIGHBORS, len(anchors))))
    indices, cosines = find_most_similar(points, anchors, neighbor_count)
    distances = np.maximum(1 - cosines, 0)
    # A point of a distinct cluster has almost no affinity to the far anchors of other clusters.
    bandwidth = np.median(distances[:, -1]) + 1e-6
    weights = np.exp((distances[:, :1] - distances) / bandwidth)
    weights /= weights.sum(axis=1, keepdims=True)
    offsets = np.arange(len(points) + 1) * neighbor_count
    T = sparse.csr_array((weights.ravel(), indices.ravel(), offsets), (len(points), len(anchors)))
    return AnchorGraph(anchors, T, (T.T @ T).toarray())


def fit_discriminant(points: np.ndarray, labels: np.ndarray) -> LinearRule:
    """Alternate linear discriminant analysis and relabelling, while no cluster becomes empty.

    All steps share one scatter matrix. scikit-learn's `LinearDiscriminantAnalysis` computes a
    covariance for each class, and takes 9 to 15 times the CPU time (benchmarks/library_steps.py).
    """
    scatter, width = (points.T @ points).astype(np.float64), points.shape[1]
    rule = build_nearest_center_rule(compute_centers(points, labels)[0])
    for _ in range(constants.DISCRIMINANT_STEPS):
        centers, sizes = compute_centers(points, labels)
        covariance = (scatter - (centers.T * sizes) @ centers) / len(points)
        isotropic = max(np.trace(covariance) / width, 1e-5) * np.eye(width)
        covariance += constants.SHRINKAGE * (isotropic - covariance)
        coefficients = np.linalg.solve(covariance, centers.T)
        intercepts = np.log(sizes) - 0.5 * np.einsum("ij,ji->i", centers, coefficients)
        candidate = LinearRule(
            np.ascontiguousarray(coefficients, np.float32), intercepts.astype(np.float32)
        )
        old_labels, labels = labels, candidate(points)
        if len(np.unique(labels)) < len(sizes):
            break
        rule = candidate
        if np.mean(old_labels != labels) <= constants.KMEANS_TOLERANCE:
            break
    return rule


def _weight_components(points: np.ndarray) -> np.ndarray:
    centered = points - points.mean(axis=0)
    variances, axes = np.linalg.eigh((centered.T @ centered).astype(np.float64) / len(points))
    scales = np.maximum(variances, 0) ** constants.COMPONENT_POWER
    return normalize_rows(centered @ (axes * scales).astype(np.float32))


def _diffuse_anchors(graph: AnchorGraph) -> np.ndarray:
    """Return the unit rows of Z = a P Z + (1 − a) anchors, for the random walk P on the graph."""
    degrees = np.maximum(graph.adjacency.sum(axis=1, keepdims=True), 1e-30)
    system = np.eye(len(degrees)) - constants.ANCHOR_DAMPING * graph.adjacency / degrees
    return normalize_rows(np.linalg.solve(system.astype(np.float32), graph.anchors))


def _run_leiden(adjacency: np.ndarray, resolution: float, seed: np.uint64) -> np.ndarray:
    """Return the communities of the highest modularity over several restarts."""
    total = adjacency.sum(dtype=np.float64)
    edges = adjacency - np.diag(adjacency.diagonal())
    edges = sparse.csr_array(
        edges * (edges > constants.MIN_ANCHOR_EDGE * total / len(edges)) / total
    )
    masses = np.zeros((len(adjacency), NETWORK_DEGREES + 1))
    masses[:, NETWORK_DEGREES] = adjacency.sum(axis=1) / total * np.sqrt(resolution)
    graph = LeidenGraph(edges.indptr, edges.indices, edges.data, masses)

    def run_restart(restart: int) -> np.ndarray:
        labels = np.arange(len(adjacency), dtype=np.int32)
        for iteration in range(constants.LEIDEN_ITERATIONS):
            labels = run_leiden_iteration(graph, labels, 0, derive_seed(seed, restart, iteration))
        return labels

    restarts = map(run_restart, range(constants.LEIDEN_RESTARTS))
    return max(restarts, key=lambda labels: compute_quality(graph, labels))
