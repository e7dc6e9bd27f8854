"""Sums by cluster and by pair of clusters, and the argmax of each row of scores.

Entry e of a sparse tile has the indices (`major[e]`, `minor[e]`) and the weight `values[e]`. An
`entries` parameter is that triple, and a pair of arrays has one for each of the two axes.
"""

import numpy as np

from dmca.kernels.jit import compile_kernel

type TileEntries = tuple[np.ndarray, np.ndarray, np.ndarray]
type ArrayPair = tuple[np.ndarray, np.ndarray]

_LOW_BITS = 2**31 - 1


def find_best_columns(scores: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return the first argmax of each row of `scores + offsets`, of shapes (n, k) and (k,).

    Both are float32. A score and its column are packed into one order-preserving integer, whose
    maximum vectorizes.
    """
    labels = np.empty(len(scores), np.int32)
    _find_best_columns(scores, offsets, labels)
    return labels


@compile_kernel
def _find_best_columns(scores: np.ndarray, offsets: np.ndarray, labels: np.ndarray) -> None:
    for row in range(len(scores)):
        best, row_scores = np.int64(-(2**63)), scores[row]
        for column in range(len(offsets)):
            bits = np.float32(row_scores[column] + offsets[column]).view(np.int32)
            ordered = np.int64(bits ^ ((bits >> 31) & _LOW_BITS))
            best = max(best, (ordered << 32) | (_LOW_BITS - column))
        labels[row] = _LOW_BITS - (best & _LOW_BITS)


def sum_rows_by_label(rows: np.ndarray, labels: np.ndarray, cluster_count: int) -> np.ndarray:
    """Return H' `rows` in float64, for the one-hot H of `labels`. Label -1 is skipped."""
    sums = np.zeros((cluster_count, rows.shape[1]))
    _add_rows_to_labels(rows, labels, sums)
    return sums


@compile_kernel
def _add_rows_to_labels(rows: np.ndarray, labels: np.ndarray, sums: np.ndarray) -> None:
    for row in range(len(rows)):
        if labels[row] >= 0:
            target, source = sums[labels[row]], rows[row]
            for column in range(len(source)):
                target[column] += source[column]


@compile_kernel
def add_sparse_block_sums(
    major: np.ndarray,
    minor: np.ndarray,
    values: np.ndarray,
    major_labels: np.ndarray,
    minor_labels: np.ndarray,
    out: np.ndarray,
) -> None:
    """Add each value and its square to `out[major label, minor label]`, of shape (k, l, 2).

    Label -1 selects the last index of its axis.
    """
    for entry in range(len(values)):
        first, second = major_labels[major[entry]], minor_labels[minor[entry]]
        value = np.float64(values[entry])
        out[first, second, 0] += value
        out[first, second, 1] += value * value


def add_dense_block_sums(
    values: np.ndarray, major_labels: np.ndarray, minor_labels: np.ndarray, out: np.ndarray
) -> None:
    """Apply `add_sparse_block_sums` to every cell of a dense tile.

    Rows of one label are added in vectorized loops before their sums are scattered.
    """
    order, sums = np.argsort(major_labels, kind="stable"), np.zeros((2, values.shape[1]))
    _add_sorted_rows(values, order, major_labels, minor_labels, sums, out)


@compile_kernel
def _add_sorted_rows(
    values: np.ndarray,
    order: np.ndarray,
    major_labels: np.ndarray,
    minor_labels: np.ndarray,
    sums: np.ndarray,
    out: np.ndarray,
) -> None:
    weights, squares = sums[0], sums[1]
    for position, row in enumerate(order):
        source, label = values[row], major_labels[row]
        for column in range(len(source)):
            value = np.float64(source[column])
            weights[column] += value
            squares[column] += value * value
        if position + 1 == len(order) or major_labels[order[position + 1]] != label:
            for column in range(len(source)):
                out[label, minor_labels[column], 0] += weights[column]
                out[label, minor_labels[column], 1] += squares[column]
                weights[column] = squares[column] = 0


@compile_kernel
def add_intra_cluster_weights(
    entries: TileEntries, labels: ArrayPair, block_sums: np.ndarray, node_weights: ArrayPair
) -> None:
    """Add each value to `block_sums`, and to both nodes' `node_weights` if their labels are equal.

    Entries of a node with label -1 are skipped.
    """
    major, minor, values = entries
    for entry in range(len(values)):
        first, second = labels[0][major[entry]], labels[1][minor[entry]]
        if first >= 0 and second >= 0:
            block_sums[first, second] += values[entry]
            weight = values[entry] * (first == second)
            node_weights[0][major[entry]] += weight
            node_weights[1][minor[entry]] += weight


@compile_kernel
def relabel_entries(entries: TileEntries, labels: ArrayPair) -> TileEntries:
    """Return the entries with `labels` as indices, without zeros and those with a label of -1."""
    major, minor, values = entries
    first, second = np.empty(len(values), np.int32), np.empty(len(values), np.int32)
    weights, count = np.empty(len(values)), 0
    for entry in range(len(values)):
        first[count], second[count] = labels[0][major[entry]], labels[1][minor[entry]]
        weights[count] = values[entry]
        count += (first[count] >= 0) & (second[count] >= 0) & (values[entry] != 0)
    return first[:count].copy(), second[:count].copy(), weights[:count].copy()
