"""Residuals, matrix weights, principal components, a mixture for each domain, and block sums."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dmca._types import DomainPair
from dmca.array.factor import Factor
from dmca.clustering.alignment import compute_alignment, compute_signed_alignment
from dmca.clustering.block_sums import compute_block_sums, orient_table
from dmca.clustering.labels import (
    compute_cluster_sizes,
    describe_empty_clusters,
    fill_empty_clusters,
)
from dmca.clustering.principal_components import compute_principal_components
from dmca.clustering.residual_sums import (
    ClusterSums,
    compute_block_table,
    compute_cluster_sums,
    compute_noise_level,
)
from dmca.clustering.residuals import ResidualMatrix, build_residual_matrix
from dmca.clustering.types import Settings, Solution
from dmca.driver.context import ConvergenceResult, FitContext
from dmca.kernels.random import derive_seed
from dmca.solvers.assign.real_valued.domains import DomainClusterer, DomainResult
from dmca.solvers.assign.real_valued.features import select_features
from dmca.solvers.assign.real_valued.selection import MixtureOptions
from dmca.solvers.assign.real_valued.weights import (
    MIN_RELEVANCE,
    MatrixWeight,
    choose_matrix_weights,
)

_WIDTHS = (16, 64)  # for automatic k; the second is tried if the first is saturated
_MIN_OVERSAMPLING, _WIDTH_MULTIPLE = 4, 16
_FEATURE_RESTARTS = 3
_MAX_FEW_SAMPLES = 200

type _Matrices = Mapping[DomainPair, ResidualMatrix]


class Clustering(NamedTuple):
    """The clusters of all domains, from the components of one width."""

    domains: dict[str, DomainResult]
    cluster_sums: dict[DomainPair, ClusterSums]  # of the real-valued matrices
    convergence: ConvergenceResult  # of the components that took the most steps
    warnings: list[str]


def needs_real_valued_fit(context: FitContext) -> bool:
    """Return whether the data have a real-valued matrix or covariates."""
    store = context.store
    return bool(store.covariates) or any(m.values == "real" for m in store.matrices.values())


def fit_real_valued(context: FitContext, settings: Settings) -> Solution:
    """Fit one-hot factors to the residuals of all matrices."""
    matrices = {
        pair: build_residual_matrix(context, pair, settings.scaling)
        for pair in context.store.matrices
    }
    weights = choose_matrix_weights(context, matrices, settings.alpha, settings.seed)
    min_width = max(k or 1 for k in settings.n_clusters.values()) + _MIN_OVERSAMPLING
    min_width = -(-min_width // _WIDTH_MULTIPLE) * _WIDTH_MULTIPLE
    for width in sorted({max(width, min_width) for width in _WIDTHS}):
        operands = context, matrices, weights, settings, width
        clustering = context.run_stage("clustering", _cluster_domains, *operands)
        if not (saturated := _find_saturated_domains(clustering, matrices, width)):
            break
    solution = _build_solution(context, matrices, clustering, settings)
    return replace(
        solution,
        weights={pair: weight.relevance for pair, weight in weights.items()},
        notes=_describe_fit(context, matrices, weights, clustering, saturated),
    )


def fit_few_samples(
    context: FitContext, settings: Settings, counts: Mapping[str, int]
) -> Solution | None:
    """Return the mixture's clusters of full tables of counts, if the block model has found none.

    A few samples save too little information to pay for the labels of many features. The result is
    None for other data, or if the mixture finds no clusters of the samples either.
    """
    links = context.store.links
    samples = {min(link, key=context.sizes.__getitem__) for link in links}
    is_full = all(matrix.density > 0.5 for matrix in links.values())
    if (
        not is_full
        or not samples
        or any(
            settings.n_clusters[p] or counts[p] > 1 or context.sizes[p] > _MAX_FEW_SAMPLES
            for p in samples
        )
    ):
        return None
    solution = fit_real_valued(context, settings)
    return solution if any(solution.labels[p].width > 1 for p in samples) else None


def _is_feature_domain(matrices: _Matrices, p: str) -> bool:
    """Return whether `p` occurs only as the features of real-valued links."""
    return all(m.is_real and m.row_domain != p for pair, m in matrices.items() if p in pair)


def _cluster_domains(
    context: FitContext,
    matrices: _Matrices,
    weights: Mapping[DomainPair, MatrixWeight],
    settings: Settings,
    width: int,
) -> Clustering:
    weighted = {pair: matrix for pair, matrix in matrices.items() if weights[pair].relevance}
    factors, components = {pair: weights[pair].factor for pair in weighted}, {}
    for p in dict.fromkeys(matrix.row_domain for matrix in weighted.values()):
        row_matrices = [matrix for matrix in weighted.values() if matrix.row_domain == p]
        components[p] = compute_principal_components(
            context,
            row_matrices,
            factors,
            width,
            settings.seed,
            max_iter=settings.max_iter,
            tol=settings.tol,
        )
    clusterer = DomainClusterer(context, weighted, weights, components)
    convergence = max((each.convergence for each in components.values()), key=lambda c: c.n_iter)
    clustering = Clustering({}, {}, convergence, [])
    for p in sorted(context.sizes, key=lambda p: (_is_feature_domain(weighted, p), p)):
        operands = clusterer, clustering, settings, p, width
        result = context.run_stage("domain", _cluster_domain, *operands)
        clustering.domains[p] = result = _fill_empty_clusters(context, result, clustering.warnings)
        for pair, matrix in matrices.items():
            if matrix.is_real and matrix.row_domain == p:
                clustering.cluster_sums[pair] = compute_cluster_sums(context, matrix, result.labels)
    return clustering


def _cluster_domain(
    clusterer: DomainClusterer, clustering: Clustering, settings: Settings, p: str, width: int
) -> DomainResult:
    """Cluster `p`. Features that follow no cluster of the samples are left out."""
    k, max_count, mask, init = settings.n_clusters[p], width + width // 4, None, settings.init
    n_init = settings.n_init
    if _is_feature_domain(clusterer.matrices, p):
        n_init = n_init or _FEATURE_RESTARTS
        links = [
            (m, clustering.cluster_sums[pair])
            for pair, m in clusterer.matrices.items()
            if p in pair
        ]
        mask = select_features(clusterer.context, links, k or 1)
        max_count = 1 if mask is None else max_count
    init, start = (init, None) if isinstance(init, str) else ("labels", init[p])
    seed = derive_seed(settings.seed, "mixture", p)
    options = MixtureOptions(k, max_count, settings.resolution, init, n_init, seed)
    return clusterer.cluster_domain(p, options, start, mask)


def _fill_empty_clusters(
    context: FitContext, result: DomainResult, warnings: list[str]
) -> DomainResult:
    if result.sizes.all():
        return result
    labels = fill_empty_clusters(context, result.labels, result.confidence, result.sizes)
    warnings.append(describe_empty_clusters(labels.domain, result.sizes))
    return result._replace(labels=labels, sizes=compute_cluster_sizes(context, labels))


def _find_saturated_domains(clustering: Clustering, matrices: _Matrices, width: int) -> list[str]:
    """Return the row domains whose chosen k leaves too few components to be trusted."""
    return [
        p
        for p in dict.fromkeys(matrix.row_domain for matrix in matrices.values())
        if (result := clustering.domains[p]).diagnostics
        and len(result.sizes) + _MIN_OVERSAMPLING > width
    ]


def _build_solution(
    context: FitContext, matrices: _Matrices, clustering: Clustering, settings: Settings
) -> Solution:
    results, alignments, directions = clustering.domains, {}, {}
    labels = {p: results[p].labels for p in context.sizes}
    tables = context.run_stage("tables", _compute_tables, context, matrices, clustering, labels)
    for (p, q), table in tables.items():
        matrix, sizes = matrices[p, q], (results[p].sizes, results[q].sizes)
        if matrix.is_real:
            directions[p, q] = np.where(table < 0, -1, 1).astype(np.int8)
        if p != q and matrix.is_real:
            alignments[p, q] = _align_real_link(context, matrix, table, results, settings.eta[p, q])
        elif p != q:
            alignments[p, q] = compute_alignment(table, *sizes, settings.eta[p, q])
    selections = {p: results[p].diagnostics for p in labels if results[p].diagnostics}
    return Solution(
        labels=labels,
        confidence={p: results[p].confidence for p in labels},
        transforms={pair: matrix.scaling for pair, matrix in matrices.items()},
        tables=tables,
        alignments=alignments,
        n_iter=clustering.convergence.n_iter,
        history=clustering.convergence.history,
        stop_reason=clustering.convergence.stop_reason,
        chosen={"n_clusters": selections} if selections else {},
        warnings=clustering.warnings,
        classifiers={p: results[p].classifier for p in labels},
        embeddings={p: results[p].embedding for p in labels},
        directions=directions,
    )


def _compute_tables(
    context: FitContext, matrices: _Matrices, clustering: Clustering, labels: dict[str, Factor]
) -> dict[DomainPair, np.ndarray]:
    """Return the block sums of the residuals of a real-valued matrix, and of scaled counts."""
    return {
        pair: compute_block_table(
            context, m, clustering.cluster_sums[pair], labels[m.column_domain]
        )
        if m.is_real
        else compute_block_sums(context, (m.operator, labels))[0].weights[:-1, :-1]
        for pair, m in matrices.items()
    }


def _align_real_link(
    context: FitContext,
    matrix: ResidualMatrix,
    table: np.ndarray,
    results: Mapping[str, DomainResult],
    eta: float | None,
) -> np.ndarray:
    p, q, pair = matrix.row_domain, matrix.column_domain, matrix.pair
    noise = compute_noise_level(context, matrix)
    operands = orient_table(table, pair, p), results[p].sizes, results[q].sizes, noise, eta
    return orient_table(compute_signed_alignment(*operands), pair, p)


def _describe_fit(
    context: FitContext,
    matrices: _Matrices,
    weights: Mapping[DomainPair, MatrixWeight],
    clustering: Clustering,
    saturated_domains: list[str],
) -> list[str]:
    notes = []
    for pair, matrix in matrices.items():
        name = matrix.operator.matrix.display_name
        if matrix.is_real and matrix.row_domain != pair[0]:
            notes.append(f"In {name}, the nodes of {pair[0]!r} are taken as the features.")
        if weights[pair].relevance == MIN_RELEVANCE:
            notes.append(f"T{name[1:]} is no more correlated than noise, so it has a low weight.")
    for p, result in clustering.domains.items():
        k, outside_count = len(result.sizes), context.sizes[p] - result.sizes.sum()
        if result.diagnostics and k == 1:
            notes.append(f"No structure was found in {p!r}, so it has one cluster.")
        if p in saturated_domains:
            notes.append(
                f"There may be more than {k} clusters in {p!r}. Give a number to go further."
            )
        if outside_count and _is_feature_domain(matrices, p):
            notes.append(
                f"{outside_count:,} of the {context.sizes[p]:,} nodes of {p!r} follow no cluster "
                "of the samples, so they are in no cluster."
            )
    return notes
