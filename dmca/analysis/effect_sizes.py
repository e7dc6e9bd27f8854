"""The effect sizes of a real-valued link, which has no fold."""

from collections.abc import Mapping

import numpy as np

from dmca._types import DomainPair
from dmca.array.factor import Factor
from dmca.array.operator import MatrixOperator
from dmca.clustering.block_sums import compute_block_sums
from dmca.clustering.missing import MarkObserved
from dmca.clustering.residual_sums import compute_noise_level
from dmca.clustering.residuals import build_residual_matrix
from dmca.driver.context import FitContext


def compute_mean_residuals(
    context: FitContext,
    link: DomainPair,
    block_sums: np.ndarray,
    labels: Mapping[str, Factor],
    cluster_sizes: Mapping[str, np.ndarray],
    scaling: str,
) -> np.ndarray:
    """Return each block's mean residual, in standard deviations of the link's residuals.

    `block_sums` is the table of a fit with `scaling`. Missing cells are left out.
    """
    matrix = context.store.matrices[link]
    deviation = compute_noise_level(context, build_residual_matrix(context, link, scaling))
    cell_counts = np.outer(*(cluster_sizes[domain] for domain in link))
    if matrix.has_missing:
        is_observed = MatrixOperator(matrix, (MarkObserved(),))
        counts = compute_block_sums(context, (is_observed, dict(labels)))[0].weights
        cell_counts = counts[:-1, :-1]
        deviation *= np.sqrt(np.prod(matrix.shape, dtype=float) / counts.sum())
    return block_sums / np.maximum(cell_counts, 1) / (deviation or 1.0)
