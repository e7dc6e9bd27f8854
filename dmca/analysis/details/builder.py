"""Adds the embedding, the probabilities and the hierarchy of every domain to a solution."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from dmca.analysis.details.hierarchy import build_coarse_levels, build_hierarchy
from dmca.analysis.details.probabilities import (
    compute_top_probabilities,
    embed_profiles,
    estimate_posteriors,
    fit_embedding_posterior,
)
from dmca.analysis.network_sums import sum_networks
from dmca.array.factor import Factor, OutputSpec
from dmca.clustering.block_sums import compute_expected_weights, orient_table
from dmca.clustering.constraints import copy_rows
from dmca.clustering.labels import compute_cluster_sizes
from dmca.clustering.rows import encode_directions, normalize_rows
from dmca.clustering.types import ClusterDetails, Solution
from dmca.driver.context import FitContext


def add_details(
    context: FitContext, solution: Solution, representatives: Mapping[str, np.ndarray], seed: int
) -> Solution:
    """Return `solution` with `details` in place of `embeddings`.

    A domain that the solver did not embed gets its memberships or else its profiles as the
    embedding. Both are functions of the clusters, so they cannot show finer ones. A node that has
    taken the label of its entry in `representatives` also takes its embedding and probabilities.
    """
    if solution.details and not representatives:
        return replace(
            solution, details={p: _add_coarse_levels(solution, p) for p in solution.labels}
        )
    context = sum_networks(context, solution.network_terms)
    sizes = {p: compute_cluster_sizes(context, labels) for p, labels in solution.labels.items()}
    solver_rows, details = (solution.memberships or {}) | solution.embeddings, {}
    if solver_rows.keys() == sizes.keys() and not _has_only_counts(context):
        posteriors = {
            p: fit_embedding_posterior(context, solution.labels[p], sizes[p], rows, seed)
            for p, rows in solver_rows.items()
        }
    else:
        posteriors = estimate_posteriors(context, solution, sizes, seed)
    for p, posterior in posteriors.items():
        labels, can_split = solution.labels[p], p in solution.embeddings
        if p in solver_rows:
            embedding = _encode_embedding(context, solver_rows[p])
        else:
            embedding = embed_profiles(context, p, posterior)
        factors = [embedding, *compute_top_probabilities(context, labels, posterior)]
        if (sources := representatives.get(p)) is not None:
            # A representative that has one of its own no longer has the label that it passed on.
            sources = np.where(sources[sources] == sources, sources, np.arange(len(sources)))
            factors = [copy_rows(context, sources, factor) for factor in factors]
        hierarchy = build_hierarchy(context, labels, sizes[p], factors[0], seed, can_split)
        details[p] = ClusterDetails(factors[0], factors[1], factors[2], *hierarchy)
    return replace(solution, embeddings={}, details=details)


def _add_coarse_levels(solution: Solution, p: str) -> ClusterDetails:
    """Group the distinct communities of one link by their rows of its table."""
    ((pair, table),) = solution.tables.items()
    residuals = orient_table(table - compute_expected_weights(table), pair, p)
    levels = build_coarse_levels(normalize_rows(residuals))
    return replace(solution.details[p], levels=levels, label_level=levels.shape[1] - 1)


def _has_only_counts(context: FitContext) -> bool:
    matrices = context.store.matrices.values()
    is_plain = all(each.values == "counts" and not each.has_missing for each in matrices)
    return is_plain and not context.store.covariates


def _encode_embedding(context: FitContext, rows: Factor) -> Factor:
    outputs = [OutputSpec("int8", rows.width, is_final=True)]
    return context.map_blocks(rows.domain, _encode_block, rows, outputs=outputs)[0]


def _encode_block(nodes: slice, rows: np.ndarray) -> tuple[np.ndarray, None]:
    return encode_directions(rows), None
