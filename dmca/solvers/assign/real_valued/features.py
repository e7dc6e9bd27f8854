"""Which features of real-valued links follow the clusters of the samples."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import betainc

from dmca.array.factor import Factor, OutputSpec
from dmca.clustering.residual_sums import ClusterSums
from dmca.clustering.residuals import ResidualMatrix, get_observed_counts
from dmca.driver.context import FitContext

_FALSE_DISCOVERY_RATE = 0.05
_THRESHOLDS = _FALSE_DISCOVERY_RATE * 2 ** (-np.arange(120) / 4)  # the candidates, decreasing


def select_features(
    context: FitContext, links: Sequence[tuple[ResidualMatrix, ClusterSums]], min_count: int
) -> Factor | None:
    """Return a mask of the features whose mean differs between the clusters of some link.

    Each feature gets an F-test, and Benjamini and Hochberg's rule sets the threshold. The result
    is None if fewer than `min_count` features pass.
    """
    q = links[0][0].column_domain
    operands = [
        (
            *cluster_sums,
            matrix.columns.squares,
            get_observed_counts(context, matrix.operator.matrix, q),
            (matrix.rows.intercept_norm**2, matrix.rows.design.width),
        )
        for matrix, cluster_sums in links
    ]
    p_values, counts = context.map_blocks(q, _test_block, operands, outputs=[OutputSpec()])
    is_controlled = _THRESHOLDS * context.sizes[q] <= _FALSE_DISCOVERY_RATE * counts
    if not is_controlled.any() or counts[index := is_controlled.argmax()] < min_count:
        return None
    outputs = [OutputSpec()]
    return context.map_blocks(q, _apply_threshold, p_values, _THRESHOLDS[index], outputs=outputs)[0]


def _test_block(nodes: slice, links: list[tuple[Any, ...]]) -> tuple[np.ndarray, np.ndarray]:
    """Return Bonferroni p-values over the links, and their count under each threshold."""
    p_values = np.ones(nodes.stop - nodes.start, np.float32)
    for sums, whitening, squares, observed_counts, (row_count, design_width) in links:
        if contrast_count := whitening.shape[1]:
            counts = np.clip(observed_counts, 1, row_count)
            explained = np.square(sums @ whitening).sum(axis=1) * row_count / counts
            unexplained = 1 - explained / np.where(squares > 0, squares, np.inf)
            freedom = np.maximum(counts - design_width - contrast_count, 1)
            tails = betainc(freedom / 2, contrast_count / 2, unexplained.clip(0, 1))
            p_values = np.minimum(p_values, len(links) * tails, dtype=np.float32)
    return p_values, np.searchsorted(np.sort(p_values), _THRESHOLDS, side="right")


def _apply_threshold(
    nodes: slice, p_values: np.ndarray, threshold: float
) -> tuple[np.ndarray, None]:
    return p_values <= threshold, None
