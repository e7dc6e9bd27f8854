"""The block sums B = H_p' W H_q of one-hot factors, and their expectation from the degrees."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from dmca._types import DomainPair
from dmca.array.factor import Factor, OutputSpec
from dmca.array.operator import MatrixOperator, Tile
from dmca.clustering.summaries import Minimum
from dmca.driver.context import FitContext
from dmca.kernels.block_sums import add_dense_block_sums, add_sparse_block_sums, sum_rows_by_label

_STRATUM_COUNT = 32
# Coarse strata of noisy degrees underestimate the effect of degree; this exponent compensates.
_LIFT_EXPONENT = 1.25

# A block's tiles with the labels of their columns, the labels of its rows, and the table's shape.
type _LabelledTiles = tuple[Iterable[tuple[Tile, np.ndarray]], np.ndarray, tuple[int, int]]


class BlockSums(NamedTuple):
    """Σw and Σw² for each pair of clusters. The last row and column are for the label -1."""

    weights: np.ndarray
    squares: np.ndarray

    @property
    def dispersion(self) -> float:
        """Σw² / Σw, the weight that counts as one observation."""
        return float(self.squares.sum() / self.weights.sum()) if self.weights.any() else 1.0


class DegreeHistogram(NamedTuple):
    """The degrees of each cluster's nodes in one matrix. The last row is for the label -1."""

    sizes: np.ndarray  # the number of nodes with a positive degree
    fractions: np.ndarray  # of the cluster's weight, in each degree stratum


def orient_table(table: np.ndarray, pair: DomainPair, domain: str) -> np.ndarray:
    """Return the table of `pair` with the clusters of `domain` as rows. It is its own inverse."""
    return table if pair[0] == domain else table.T


def compute_expected_weights(table: np.ndarray) -> np.ndarray:
    """Return B_c· B_·d / B_··, the expectation of the table B given its margins."""
    return np.outer(table.sum(axis=1), table.sum(axis=0)) / (table.sum() or 1.0)


def sum_features_by_cluster[Key](
    features: Mapping[Key, np.ndarray], labels: np.ndarray, cluster_count: int
) -> dict[Key, np.ndarray]:
    """Return H' X in float64 for each feature X (n x width, or n) and the one-hot H of `labels`.

    With a block of W H_q as the feature, this is that block's part of H_p' W H_q.
    """
    labels = _to_kernel_array(labels, np.int32)
    return {
        key: sum_rows_by_label(_to_kernel_array(X.reshape(len(labels), -1)), labels, cluster_count)
        for key, X in features.items()
    }


def compute_block_sums(
    context: FitContext, *requests: tuple[MatrixOperator, Mapping[str, Factor]]
) -> list[BlockSums]:
    """Return the block sums of each (operator, labels by domain), in one pass over the entries.

    All operators must be transforms of the same matrix. No n x k product is formed.
    """
    major = requests[0][0].get_stored_orientation()[0]
    operands = [select_labelled_tiles(*request) for request in requests]
    tables = context.map_blocks(major, sum_block_entries, operands)
    return [orient_block_sums(table, requests[0][0]) for table in tables]


def select_labelled_tiles(operator: MatrixOperator, labels: Mapping[str, Factor]) -> tuple:
    """Return the operands of one request of `sum_block_entries`."""
    major, minor = (labels[domain] for domain in operator.get_stored_orientation())
    return operator.select_tiles(minor), major, (major.width + 1, minor.width + 1)


def orient_block_sums(table: np.ndarray, operator: MatrixOperator) -> BlockSums:
    """Return a total of `sum_block_entries`, with the axes of `operator.domains`."""
    is_in_order = operator.get_stored_orientation() == operator.domains
    return BlockSums(*table.transpose((2, 0, 1) if is_in_order else (2, 1, 0)))


def assign_degree_strata(context: FitContext, degrees: Factor) -> Factor:
    """Bin the nodes by log degree, from three standard deviations below the mean to the maximum."""
    moments, negated_maximum = context.map_blocks(degrees.domain, _summarize_log_degrees, degrees)
    _, mean, mean_square = moments / max(moments[0], 1)
    lower = mean - 3 * np.sqrt(max(mean_square - mean**2, 1e-6))
    upper = max(mean, -negated_maximum.value)
    edges = np.exp(np.linspace(lower, upper, _STRATUM_COUNT + 1)[1:-1])
    outputs = [OutputSpec("int32", clusters=_STRATUM_COUNT)]
    return context.map_blocks(degrees.domain, _bin_degrees, degrees, edges, outputs=outputs)[0]


def compute_degree_histogram(
    context: FitContext, labels: Factor, degrees: Factor, strata: Factor
) -> DegreeHistogram:
    """Return the distribution of each cluster's weight over the `strata` of its `degrees`."""
    sizes, weights = context.map_blocks(
        labels.domain, _sum_degrees_by_stratum, labels, degrees, strata, labels.width + 1
    )
    return DegreeHistogram(sizes, weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-300))


def compute_degree_lift(
    stratum_sums: BlockSums, rows: DegreeHistogram, columns: DegreeHistogram
) -> np.ndarray:
    """Return the ratio of each block's weight to B_c· B_·d / B_·· that degree alone predicts.

    It is the mean of that ratio over pairs of strata, weighted by the two clusters' histograms.
    """
    table = stratum_sums.weights[:-1, :-1]
    expected = compute_expected_weights(table)
    ratios = np.divide(table, expected, out=np.ones_like(table), where=expected > 0)
    return (rows.fractions @ ratios @ columns.fractions.T) ** _LIFT_EXPONENT


def _to_kernel_array(array: np.ndarray, dtype: type | None = None) -> np.ndarray:
    """Return `array` as contiguous and writable, since other layouts recompile a kernel."""
    return np.require(array, dtype, ["C", "W"])


def sum_block_entries(nodes: slice, requests: list[_LabelledTiles]) -> tuple[np.ndarray, ...]:
    """Return a block's table of sums and sums of squares for each request."""
    tables = []
    for tiles, major_labels, shape in requests:
        tables.append(table := np.zeros((*shape, 2)))
        for tile, minor_labels in tiles:
            labels = (
                _to_kernel_array(major_labels, np.int32),
                _to_kernel_array(minor_labels, np.int32),
            )
            if tile.major is None:
                add_dense_block_sums(tile.values, *labels, table)
            else:
                add_sparse_block_sums(tile.major, tile.minor, tile.values, *labels, table)
    return tuple(tables)


def _summarize_log_degrees(nodes: slice, degrees: np.ndarray) -> tuple[np.ndarray, Minimum]:
    """Return the count, sum and sum of squares of the log degrees, and their negated maximum."""
    log_degrees = np.log(degrees[degrees > 0], dtype=np.float64)
    moments = np.array([len(log_degrees), log_degrees.sum(), np.square(log_degrees).sum()])
    return moments, Minimum(-log_degrees.max(initial=-np.inf))


def _bin_degrees(nodes: slice, degrees: np.ndarray, edges: np.ndarray) -> tuple[np.ndarray, None]:
    return np.searchsorted(edges, degrees), None


def _sum_degrees_by_stratum(
    nodes: slice, labels: np.ndarray, degrees: np.ndarray, strata: np.ndarray, row_count: int
) -> tuple[np.ndarray, np.ndarray]:
    rows, degrees = labels % row_count, degrees.astype(np.float64)
    weights = np.bincount(rows * _STRATUM_COUNT + strata, degrees, row_count * _STRATUM_COUNT)
    return np.bincount(rows, degrees > 0, row_count), weights.reshape(row_count, _STRATUM_COUNT)
