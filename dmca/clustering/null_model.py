"""The p-value of a block's weight, for clusters that were chosen independently of that weight.

The null hypothesis is that the block holds no more weight than its nodes' degrees explain, or that
it is no denser than the entire link. Weights are counted in units of Σw²/Σw, which allows for any
dispersion.

Hubs saturate, so degrees alone can raise a block above B_c· B_·d / B_··. But real clusters may
differ in degree too, and then the lift between degree strata is caused by the clusters. Saturation
raises only blocks next to denser ones, so the null hypothesis explains little of a peak.

All arrays have the shape of the table B. `area` is each block's fraction of the matrix's cells, and
`lift` is the result of `compute_degree_lift`.
"""

import numpy as np
from scipy.special import ndtr, rel_entr

_MIN_ODDS_RATIO = 1.1  # that is always attributed to the degrees
_MAX_PEAK_ODDS_RATIO = 2.0  # that is attributed to the degrees in a peak


def find_peak_blocks(table: np.ndarray, area: np.ndarray) -> np.ndarray:
    """Mask the blocks that are denser than the weighted mean of their row and column."""
    total, rows, columns = _compute_margins(table)
    density = np.divide(table, area, out=np.zeros_like(table), where=area > 0)
    return density * total > np.maximum(density @ columns.T, rows.T @ density)


def compute_null_weights(table: np.ndarray, lift: np.ndarray, area: np.ndarray) -> np.ndarray:
    """Return `lift` B_c· B_·d / B_··, within the bounds on the odds ratio."""
    weights = np.maximum(_solve_weights(table, 1) * lift, _solve_weights(table, _MIN_ODDS_RATIO))
    peak_weights = np.minimum(weights, _solve_weights(table, _MAX_PEAK_ODDS_RATIO))
    return np.where(find_peak_blocks(table, area), peak_weights, weights)


def find_enriched_blocks(table: np.ndarray, lift: np.ndarray, area: np.ndarray) -> np.ndarray:
    """Return a mask of the blocks whose weight exceeds both parts of the null hypothesis."""
    null_weights = np.maximum(compute_null_weights(table, lift, area), area * table.sum())
    return table > null_weights * (1 + 1e-6)


def compute_p_values(
    table: np.ndarray, lift: np.ndarray, area: np.ndarray, dispersion: np.ndarray, mask: np.ndarray
) -> np.ndarray:
    """Return a p-value for each block in `mask`.

    It is the larger of two one-sided likelihood-ratio tests, one for each part of the null.
    """
    total, rows, columns = _compute_margins(table)
    row_indices, column_indices = np.nonzero(mask)
    row, column, dispersion = rows[row_indices, 0], columns[0, column_indices], dispersion[mask]
    observed = table[mask] - dispersion / 2  # the continuity correction

    def build_two_by_two(weight: np.ndarray) -> list[np.ndarray]:
        return [weight, row - weight, column - weight, total - row - column + weight]

    by_degree, by_area = compute_null_weights(table, lift, area)[mask], area[mask] * total
    return np.maximum(
        _compute_upper_tail(build_two_by_two(observed), build_two_by_two(by_degree), dispersion),
        _compute_upper_tail([observed, total - observed], [by_area, total - by_area], dispersion),
    )


def _compute_upper_tail(
    observed: list[np.ndarray], expected: list[np.ndarray], dispersion: np.ndarray
) -> np.ndarray:
    """Return Φ(−sqrt(deviance)) where the first cell exceeds its expectation, and otherwise 1."""
    divergence = rel_entr(np.maximum(observed, 0), np.maximum(expected, 1e-300)).sum(axis=0)
    deviance = 2 * divergence / dispersion
    return np.where(observed[0] > expected[0], ndtr(-np.sqrt(np.maximum(deviance, 0))), 1.0)


def _solve_weights(table: np.ndarray, odds_ratio: float) -> np.ndarray:
    """Return the weight at which each block has `odds_ratio` against the rest, at fixed margins."""
    total, rows, columns = _compute_margins(table)
    constant, linear = odds_ratio * rows * columns, total + (odds_ratio - 1) * (rows + columns)
    return 2 * constant / (linear + np.sqrt(linear**2 - 4 * (odds_ratio - 1) * constant))


def _compute_margins(table: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    return table.sum() or 1.0, table.sum(axis=1, keepdims=True), table.sum(axis=0, keepdims=True)
