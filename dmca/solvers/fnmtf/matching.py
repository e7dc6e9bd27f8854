"""Common indices for row and column clusters, and the agreement of a network with them."""

import numpy as np

from dmca.array.factor import Factor
from dmca.array.operator import MatrixOperator
from dmca.clustering.block_sums import compute_block_sums, compute_expected_weights
from dmca.clustering.labels import count_cluster_sizes, relabel_clusters
from dmca.clustering.summaries import Minimum
from dmca.driver.context import FitContext

_MAX_FRACTION = 0.999  # of the weight within communities, so that the odds are finite


def sum_weights(context: FitContext, operator: MatrixOperator, labels: list[Factor]) -> np.ndarray:
    """Return H_p' W H_q from the entries of W. `labels` has a factor for each of its domains."""
    (sums,) = compute_block_sums(context, (operator, {each.domain: each for each in labels}))
    return sums.weights[:-1, :-1].copy(order="K")


def compute_inertia(block_sums: np.ndarray) -> float:
    """Return Pearson's χ² over the total weight: the clusters' mean squared χ² distance."""
    expected = compute_expected_weights(block_sums)
    residuals = block_sums - expected
    return float(np.sum(residuals[expected > 0] ** 2 / expected[expected > 0]) / block_sums.sum())


def match_clusters(
    context: FitContext, labels: list[Factor], block_sums: np.ndarray
) -> tuple[list[Factor], np.ndarray]:
    """Permute the clusters and `block_sums` so that the diagonal has the highest modularity.

    If one axis has more clusters, its unmatched ones come last.
    """
    from scipy.optimize import linear_sum_assignment

    residuals = block_sums - compute_expected_weights(block_sums)
    matching = linear_sum_assignment(residuals, maximize=True)
    orders = [
        np.concatenate([matched, np.setdiff1d(np.arange(k), matched)])
        for matched, k in zip(matching, block_sums.shape, strict=True)
    ]
    return _reorder_clusters(context, labels, orders), block_sums[np.ix_(*orders)]


def sort_communities(context: FitContext, labels: list[Factor]) -> list[Factor]:
    """Return `labels` in the order of `find_community_order`."""
    order = find_community_order(context, labels)
    return _reorder_clusters(context, labels, [order[: each.width] for each in labels])


def find_community_order(context: FitContext, labels: list[Factor]) -> np.ndarray:
    """Order the matched clusters, then the others, by descending size and then by first node."""
    k, matched_count = max(each.width for each in labels), min(each.width for each in labels)
    offsets = 0, context.sizes[labels[0].domain]
    (row_sizes, first_rows), (column_sizes, first_columns) = (
        context.map_blocks(each.domain, _describe_clusters_block, each, k, offset)
        for each, offset in zip(labels, offsets, strict=True)
    )
    first_nodes = np.minimum(first_rows.value, first_columns.value)
    return np.lexsort((first_nodes, -(row_sizes + column_sizes), np.arange(k) >= matched_count))


def estimate_network_weight(
    context: FitContext,
    network: MatrixOperator,
    labels: Factor,
    link: MatrixOperator,
    link_sums: np.ndarray,
) -> float:
    """Return the network's evidence for `labels` relative to the link's, in [0, 1].

    In a planted partition model, each edge contributes the log odds ratio of lying within a
    community. `link_sums` holds the link's block sums, for matched clusters.
    """
    network_sums = sum_weights(context, network, [labels])
    evidence = network.matrix.n_entries * compute_log_odds_ratio(network_sums)
    if evidence <= 0:
        return 0.0
    return evidence / max(link.matrix.n_entries * compute_log_odds_ratio(link_sums), evidence)


def compute_log_odds_ratio(block_sums: np.ndarray) -> float:
    """Compare the observed and the expected fraction of the weight on the diagonal."""
    if not block_sums.any():
        return 0.0
    observed, expected = np.trace(block_sums), np.trace(compute_expected_weights(block_sums))
    fractions = np.array([observed, expected]) / block_sums.sum()
    negative_logits = np.log(1 / fractions.clip(1 - _MAX_FRACTION, _MAX_FRACTION) - 1)
    return float(negative_logits[1] - negative_logits[0])


def _reorder_clusters(
    context: FitContext, labels: list[Factor], orders: list[np.ndarray]
) -> list[Factor]:
    pairs = zip(labels, orders, strict=True)
    return [relabel_clusters(context, each, np.argsort(order)) for each, order in pairs]


def _describe_clusters_block(
    nodes: slice, labels: np.ndarray, k: int, offset: int
) -> tuple[np.ndarray, Minimum]:
    """Return the size of each cluster, and the index of its first node plus `offset`."""
    first_nodes = np.full(k + 1, np.iinfo(np.int64).max)
    np.minimum.at(first_nodes, labels, np.arange(nodes.start, nodes.stop) + offset)
    return count_cluster_sizes(labels, k), Minimum(first_nodes[:-1])
