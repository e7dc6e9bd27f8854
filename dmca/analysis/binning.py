"""A matrix of any size as a small image, with its nodes sorted by cluster."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from dmca._types import DomainPair
from dmca.array.factor import Factor, OutputSpec
from dmca.array.operator import MatrixOperator, TiledMatrix
from dmca.clustering.block_sums import (
    BlockSums,
    compute_block_sums,
    orient_table,
    sum_features_by_cluster,
)
from dmca.clustering.labels import count_cluster_sizes
from dmca.clustering.missing import impute_missing_counts
from dmca.clustering.preprocessing import fit_log_transform
from dmca.clustering.residuals import build_residual_matrix
from dmca.clustering.types import Solution
from dmca.driver.context import FitContext

_MIN_BINS, _MAX_BINS = 100, 360
_ENTRIES_PER_PIXEL = 4
_MAX_NAMED_NODES = 32
_UNSATURATED_FRACTION = 0.85  # of the total weight, which lies below a colour scale's maximum


class BinnedAxis(NamedTuple):
    """The nodes that have an entry in a matrix, sorted by cluster into bins of equal size.

    Attributes
    ----------
    cluster_order : ndarray of shape (k,)
        The clusters in the order of the axis.
    group_sizes : ndarray of shape (k + 1,)
        The node count of each cluster in that order, and then of the nodes in no cluster.
    node_names : list of str
        The names along the axis if it has at most 32 named nodes, and otherwise empty.
    """

    cluster_order: np.ndarray
    group_sizes: np.ndarray
    node_names: list[str]

    @property
    def node_count(self) -> int:
        return int(self.group_sizes.sum())


class BinnedMatrix(NamedTuple):
    """The mean scaled weight of each pair of bins, relative to that of the complete matrix.

    If `is_signed`, it is the mean residual of a real-valued link, or the mean weight of a
    real-valued network, over the root mean square of all cells.
    """

    domains: DomainPair
    densities: np.ndarray
    axes: dict[str, BinnedAxis]
    is_signed: bool = False

    def compute_saturation(self) -> float:
        """Return the magnitude at which a colour scale should end."""
        magnitudes = np.abs(self.densities) + np.finfo(float).tiny
        saturation = np.quantile(
            magnitudes, _UNSATURATED_FRACTION, weights=magnitudes, method="inverted_cdf"
        )
        return float(saturation if self.is_signed else max(saturation, 2.0))


def get_signed_alignments(solution: Solution) -> dict[DomainPair, np.ndarray]:
    """Return each link's alignment, with the signs of its directions if it is real-valued."""
    return {pair: S * solution.directions.get(pair, 1) for pair, S in solution.alignments.items()}


def order_clusters(
    cluster_counts: Mapping[str, int], alignments: Mapping[DomainPair, np.ndarray]
) -> dict[str, np.ndarray]:
    """Return a permutation of each domain's clusters, such that associations form a diagonal.

    In each connected set of domains, the domain with the smallest k keeps its order. The others
    are ordered by their alignment with an ordered neighbour, breadth first.
    """
    orders: dict[str, np.ndarray] = {}
    oriented = {(q, p): S.T for (p, q), S in alignments.items()} | dict(alignments)
    for root in sorted(cluster_counts, key=cluster_counts.__getitem__):
        if root in orders:
            continue
        orders[root], queue = np.arange(cluster_counts[root]), [root]
        for p in queue:
            for q in (q for link in alignments if p in link for q in link):
                if q not in orders:
                    orders[q] = _order_columns(oriented[p, q], orders[p])
                    queue.append(q)
    return orders


def bin_matrix(
    context: FitContext,
    domains: DomainPair,
    labels: Mapping[str, Factor],
    cluster_orders: Mapping[str, np.ndarray],
    sum_counts: Callable[[MatrixOperator, dict[str, Factor]], BlockSums] | None = None,
) -> BinnedMatrix:
    """Bin the matrix whose rows and columns are `domains`, in one pass if it holds counts.

    `sum_counts(operator, bins)` replaces that pass, so that a caller can add its work to it.
    """
    matrices = context.store.matrices
    matrix = matrices.get(domains) or matrices[domains[::-1]]
    max_bins = int(np.clip(np.sqrt(matrix.n_entries / _ENTRIES_PER_PIXEL), _MIN_BINS, _MAX_BINS))
    bins, axes, bin_sizes = {}, {}, {}
    for domain in dict.fromkeys(domains):
        degrees = Factor(domain, matrix.degrees[domain])
        bins[domain], axes[domain] = _bin_nodes(
            context, labels[domain], degrees, cluster_orders[domain], max_bins
        )
        bin_count, node_count = bins[domain].width, axes[domain].node_count
        bin_sizes[domain] = np.diff(np.ceil(np.arange(bin_count + 1) * node_count / bin_count))
    cell_counts = np.outer(*(bin_sizes[domain] for domain in matrix.domains))
    if is_signed := matrix.values == "real":
        sums, sum_of_squares = _sum_real_values(context, matrix, bins)
        unit = np.sqrt(sum_of_squares / cell_counts.sum()) or 1.0
    else:
        operator = MatrixOperator(matrix).with_transforms(fit_log_transform(matrix))
        request = impute_missing_counts(context, operator), bins
        block_sums = sum_counts(*request) if sum_counts else compute_block_sums(context, request)[0]
        sums = block_sums.weights[:-1, :-1]
        unit = sums.sum() / cell_counts.sum()
    means = sums / cell_counts / unit
    return BinnedMatrix(domains, means if matrix.domains == domains else means.T, axes, is_signed)


def _sum_bins(context: FitContext, operator: MatrixOperator, bins: dict[str, Factor]) -> np.ndarray:
    return compute_block_sums(context, (operator, bins))[0].weights[:-1, :-1]


def _sum_real_values(
    context: FitContext, matrix: TiledMatrix, bins: dict[str, Factor]
) -> tuple[np.ndarray, float]:
    """Return the sums by pair of bins and the sum of squares, of residuals if it is a link."""
    if len(bins) == 1:
        return _sum_bins(context, MatrixOperator(matrix), bins), matrix.norm**2
    residuals = build_residual_matrix(context, matrix.domains, "auto")
    columns = residuals.columns
    # R = W − Q B', so the projection needs only the sums of Q and B over each bin.
    Q, B, squares = (
        context.map_blocks(X.domain, _sum_block, X, bins[X.domain], bins[X.domain].width)
        for X in (residuals.rows.design, columns.corrections, columns.squares)
    )
    projection = orient_table(Q @ B.T, matrix.domains, residuals.row_domain)
    return _sum_bins(context, residuals.operator, bins) - projection, float(squares.sum())


def _sum_block(nodes: slice, values: np.ndarray, bins: np.ndarray, bin_count: int) -> np.ndarray:
    return sum_features_by_cluster({0: values}, bins, bin_count)[0]


def _order_columns(S: np.ndarray, row_order: np.ndarray) -> np.ndarray:
    """Sort columns by the rank of the row that holds their maximum, with zero columns last."""
    maxima = S.max(axis=0)
    ranks = np.where(maxima > 0, np.argsort(row_order)[S.argmax(axis=0)], len(S))
    return np.lexsort((-maxima, ranks))


def _bin_nodes(
    context: FitContext, labels: Factor, degrees: Factor, cluster_order: np.ndarray, max_bins: int
) -> tuple[Factor, BinnedAxis]:
    """Return each node's bin, or -1 if its degree is 0, by a counting sort over the blocks."""
    domain = labels.domain
    operands = labels, degrees, np.append(np.argsort(cluster_order), len(cluster_order))
    block_counts = np.array(context.map_blocks(domain, _count_groups, *operands))
    group_sizes = block_counts.sum(axis=0)
    offsets = np.cumsum(group_sizes) - group_sizes + np.cumsum(block_counts, axis=0) - block_counts
    node_count = int(group_sizes.sum())
    bin_count, block_size = min(max_bins, node_count), context.executor.blocks[domain][0].stop
    bins, ranked_nodes = context.map_blocks(
        domain,
        _assign_bins,
        *operands,
        offsets,
        block_size,
        node_count,
        bin_count,
        outputs=[OutputSpec("int32", clusters=bin_count)],
    )
    names = context.store.names[domain]
    named_nodes = [] if names.has_default_names else [node for _, node in sorted(ranked_nodes)]
    return bins, BinnedAxis(cluster_order, group_sizes, names.take_names(named_nodes).tolist())


def _count_groups(
    nodes: slice, labels: np.ndarray, degrees: np.ndarray, label_groups: np.ndarray
) -> list[np.ndarray]:
    return [count_cluster_sizes(label_groups[labels[degrees > 0]], len(label_groups))]


def _assign_bins(
    nodes: slice,
    labels: np.ndarray,
    degrees: np.ndarray,
    label_groups: np.ndarray,
    offsets: np.ndarray,
    block_size: int,
    node_count: int,
    bin_count: int,
) -> tuple[np.ndarray, list[tuple[int, int]]]:
    """Return a block's bins and, if the axis is short enough for names, its (rank, node) pairs.

    `offsets[b, g]` is the rank along the axis of the first node of group g in block b.
    """
    members = np.flatnonzero(degrees > 0)
    groups = label_groups[labels[members]]
    order = np.argsort(groups, kind="stable")
    members, groups = members[order], groups[order]
    ranks_in_group = np.arange(len(groups)) - np.searchsorted(groups, groups)
    ranks = offsets[nodes.start // block_size, groups] + ranks_in_group
    bins = np.full(len(labels), -1, np.int32)
    bins[members] = ranks * bin_count // node_count
    if node_count > _MAX_NAMED_NODES:
        return bins, []
    return bins, list(zip(ranks.tolist(), (members + nodes.start).tolist(), strict=True))
