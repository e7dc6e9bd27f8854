"""The alignment matrix S between the clusters of two domains."""

import numpy as np

from dmca.clustering.block_sums import compute_expected_weights

_MIN_RELATIVE_EXCESS = 0.1
_MIN_Z_SCORE = 3.0
_MIN_RELATIVE_MEAN = 0.2  # of the largest absolute mean of the same features


def compute_alignment(
    table: np.ndarray, row_sizes: np.ndarray, column_sizes: np.ndarray, eta: float | None = None
) -> np.ndarray:
    """Return S = (H_p' W H_q − η/2)₊ for unit columns in H, from the table B of one-hot factors.

    If `eta` is None, an entry is kept only if its block clearly exceeds the expectations both from
    the margins and from the link's mean density. By the margins alone, two clusters that are
    aligned with nothing would be the strongest pair.
    """
    cell_counts = np.outer(row_sizes, column_sizes).astype(np.float64)
    strength = table / np.sqrt(np.maximum(cell_counts, 1))
    if eta is not None:
        return np.maximum(strength - eta / 2, 0)
    total, max_weights = table.sum(), np.minimum.outer(table.sum(axis=1), table.sum(axis=0))
    by_margins = _compute_threshold(compute_expected_weights(table), max_weights)
    by_density = _compute_threshold(cell_counts * total / max(cell_counts.sum(), 1), total)
    return np.where(table > np.maximum(by_margins, by_density), strength, 0.0)


def compute_signed_alignment(
    table: np.ndarray,
    sample_sizes: np.ndarray,
    feature_sizes: np.ndarray,
    noise: float,
    eta: float | None = None,
) -> np.ndarray:
    """Return |S| for the block sums of residuals whose standard deviation is `noise`.

    If `eta` is None, an entry is kept only if its block stands out from the noise, and its mean is
    not negligible beside that of the same features in another cluster.
    """
    strength = compute_alignment(np.abs(table), sample_sizes, feature_sizes, eta or 0.0)
    if eta is not None:
        return strength
    means = np.abs(table) / np.maximum(sample_sizes, 1)[:, None]
    is_large = means >= _MIN_RELATIVE_MEAN * means.max(axis=0)
    return np.where(is_large & (strength > _MIN_Z_SCORE * noise) & (noise > 0), strength, 0.0)


def _compute_threshold(expected: np.ndarray, maximum: np.ndarray | float) -> np.ndarray:
    """Return `expected` plus an excess, which shrinks as it approaches the possible `maximum`."""
    return expected + _MIN_RELATIVE_EXCESS * np.clip(maximum - expected, 0.01 * expected, expected)
