"""The information lost by merging two clusters, in nats.

The merge entropy of the weights a and b is (a + b) log(a + b) − a log a − b log b. It is 0 if
either weight is 0, so those terms are skipped. A k x k table of pairs uses its upper triangle only.
"""

import numpy as np

from dmca.kernels.jit import compile_kernel, inline_kernel


@inline_kernel
def _compute_x_log_x(x: float) -> float:
    return x * np.log(x)


def add_merge_entropies(out: np.ndarray, weights: np.ndarray, scale: float) -> None:
    """Add `scale` times the merge entropy of `weights[a]` and `weights[b]` to `out[a, b]`."""
    indices, terms = np.empty(len(weights), np.int64), np.empty(len(weights))
    _add_pair_entropies(out, weights, scale, indices, terms)


@compile_kernel
def _add_pair_entropies(
    out: np.ndarray, weights: np.ndarray, scale: float, indices: np.ndarray, terms: np.ndarray
) -> None:
    count = 0
    for b in range(len(weights)):
        if weights[b] > 0:
            indices[count], terms[count] = b, _compute_x_log_x(weights[b])
            count += 1
    for i in range(count):
        a = indices[i]
        for j in range(i + 1, count):
            entropy = _compute_x_log_x(weights[a] + weights[indices[j]]) - terms[i] - terms[j]
            out[a, indices[j]] += scale * entropy


def compute_merge_entropies(table: np.ndarray, row: int, active_rows: np.ndarray) -> np.ndarray:
    """Return the merge entropy of `row` with each of `active_rows`, summed over the columns.

    The result has an element for every row of `table`, which is 0 for an inactive row.
    """
    sums = np.zeros(len(table))
    _sum_merge_entropies(table, row, active_rows, sums)
    return sums


@compile_kernel
def _sum_merge_entropies(
    table: np.ndarray, row: int, active_rows: np.ndarray, sums: np.ndarray
) -> None:
    for column in range(table.shape[1]):
        a = table[row, column]
        if a > 0:
            term = _compute_x_log_x(a)
            for other_row in active_rows:
                b = table[other_row, column]
                if b > 0:
                    sums[other_row] += _compute_x_log_x(a + b) - term - _compute_x_log_x(b)


@compile_kernel
def find_cheapest_pair(
    losses: np.ndarray, savings: np.ndarray, offset: float, active_clusters: np.ndarray
) -> tuple[int, int]:
    """Return the pair of the sorted `active_clusters` that minimizes loss / (saving + `offset`)."""
    min_cost, target, source = np.inf, active_clusters[0], active_clusters[1]
    for i in range(len(active_clusters)):
        a = active_clusters[i]
        for b in active_clusters[i + 1 :]:
            cost = losses[a, b] / (savings[a, b] + offset)
            if cost < min_cost:
                min_cost, target, source = cost, a, b
    return target, source
