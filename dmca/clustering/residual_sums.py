"""Sums of a residual matrix over the clusters of its samples, and over blocks."""

from math import prod
from typing import NamedTuple

import numpy as np

from dmca.array.factor import Factor
from dmca.clustering.block_sums import orient_table, sum_features_by_cluster
from dmca.clustering.design import compute_inverse_root
from dmca.clustering.residuals import ResidualMatrix, multiply_transposed
from dmca.driver.context import FitContext


class ClusterSums(NamedTuple):
    """The sums of each column of a residual matrix over the clusters of its rows."""

    sums: Factor  # R' H
    whitening: np.ndarray  # T, for which (I − Q Q') H T has orthonormal columns


def compute_cluster_sums(
    context: FitContext, matrix: ResidualMatrix, labels: Factor
) -> ClusterSums:
    """Compute the sums in one read of the matrix."""
    sums, adjusted = multiply_transposed(context, matrix, labels)
    gram = context.map_blocks(labels.domain, _sum_gram, adjusted)
    return ClusterSums(sums, compute_inverse_root(gram, 1e-3))


def compute_block_table(
    context: FitContext, matrix: ResidualMatrix, cluster_sums: ClusterSums, labels: Factor
) -> np.ndarray:
    """Return H_p' R H_q for the `labels` of the columns, oriented as `matrix.pair`."""
    table = context.map_blocks(
        labels.domain, _sum_by_label, cluster_sums.sums, labels, labels.width
    )
    return orient_table(table, matrix.pair, labels.domain)


def compute_noise_level(context: FitContext, matrix: ResidualMatrix) -> float:
    """Return the root mean square of all cells of R."""
    squares = context.map_blocks(matrix.column_domain, _sum_block, matrix.columns.squares)
    return float(np.sqrt(squares / prod(matrix.operator.matrix.shape)))


def _sum_block(nodes: slice, values: np.ndarray) -> float:
    return float(values.sum(dtype=np.float64))


def _sum_gram(nodes: slice, block: np.ndarray) -> np.ndarray:
    return block.T.astype(np.float64) @ block


def _sum_by_label(nodes: slice, sums: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    return sum_features_by_cluster({0: sums}, labels, count)[0]
