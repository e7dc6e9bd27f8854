"""Dense initial factors for the multiplicative updates, under which a zero entry stays zero."""

import numpy as np

from dmca.array.factor import Factor, OutputSpec
from dmca.clustering.labels import compute_cluster_sizes
from dmca.driver.context import FitContext
from dmca.kernels.random import derive_seed, draw_uniform

_SMOOTHING = 0.2  # the fraction of a row's maximum that is added to each of its entries


def draw_random_factor(
    context: FitContext, domain: str, cluster_count: int, seed: int, dtype: str
) -> Factor:
    """Draw an n x k factor from U(0, sqrt(3 / n)), so that its columns have about unit norm."""
    operands = derive_seed(seed, "random factor", domain), np.sqrt(3 / context.sizes[domain])
    output = OutputSpec(dtype, cluster_count)
    return context.map_blocks(domain, _draw_block, *operands, output, outputs=[output])[0]


def smooth_factor(context: FitContext, factor: Factor, dtype: str) -> Factor:
    """Return a dense copy of `factor` in which a hard assignment has no zeros.

    Labels become columns of unit norm, and each row then gains `_SMOOTHING` times its maximum.
    So does a dense factor with at most one non-zero entry per row. Any other factor is unchanged.
    """
    domain, outputs = factor.domain, [OutputSpec(dtype, factor.width)]
    if factor.clusters is not None:
        values = (np.maximum(compute_cluster_sizes(context, factor), 1) ** -0.5).astype(dtype)
        return context.map_blocks(domain, _expand_labels, factor, values, outputs=outputs)[0]
    is_hard = factor.width > 1 and context.map_blocks(domain, _count_soft_rows, factor) == 0
    smoothing = _SMOOTHING * is_hard
    return context.map_blocks(domain, _smooth_block, factor, smoothing, dtype, outputs=outputs)[0]


def _draw_block(
    nodes: slice, seed: np.uint64, upper_bound: float, output: OutputSpec
) -> tuple[np.ndarray, None]:
    draws = draw_uniform(seed, nodes.start, nodes.stop, *output.row_shape)
    return np.multiply(draws, upper_bound, dtype=output.dtype), None


def _expand_labels(nodes: slice, labels: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, None]:
    """Return the smoothed row of each label; `values` holds the entry of each cluster."""
    rows = np.diag(values) + _SMOOTHING * values[:, None]
    unassigned_row = _SMOOTHING * values  # last, so that the label -1 selects it
    return np.vstack([rows, unassigned_row])[labels], None


def _count_soft_rows(nodes: slice, H: np.ndarray) -> int:
    return int(np.sum(np.count_nonzero(H, axis=1) > 1))


def _smooth_block(
    nodes: slice, H: np.ndarray, smoothing: float, dtype: str
) -> tuple[np.ndarray, None]:
    return (H + smoothing * H.max(axis=1, keepdims=True)).astype(dtype, order="C"), None
