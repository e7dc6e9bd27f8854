"""Loops over the labels of each row's neighbours, in a CSR matrix `(offsets, indices, weights)`.

`sums` is scratch with a zero for each label, and `visited` has room for the longest row. All
labels are non-negative int32, which index through uint32 so that no wrap-around is compiled.
"""

import numpy as np

from dmca.kernels.jit import compile_kernel

# Moments are integer multiples of this unit, so their sums do not depend on the order of addition.
MOMENT_UNIT = 2.0**-24
_LOW_BITS = 2**32 - 1


@compile_kernel
def choose_neighbor_labels(
    offsets: np.ndarray,
    indices: np.ndarray,
    weights: np.ndarray,
    labels: np.ndarray,
    degrees: np.ndarray,
    sums: np.ndarray,
    visited: np.ndarray,
    out: np.ndarray,
) -> None:
    """Set `out[i]` to the label t of a neighbour with the highest (W H)_it − d_i `sums[t, 1]`.

    `sums[:, 0]` is the scratch. A row without entries gets the label 0. The best score is not
    negative, so its bits order it, and are packed with the label for a maximum without branches.
    """
    for row in range(len(out)):
        start, count = np.uint64(offsets[row]), np.uint64(offsets[row + 1] - offsets[row])
        for position in range(count):
            label = np.uint32(labels[np.uint32(indices[start + position])])
            visited[position] = label
            sums[label, 0] += weights[start + position]
        best, degree = np.int64(-(2**63)), degrees[row]
        for position in range(count):
            label = np.uint32(visited[position])
            bits = np.float32(sums[label, 0] - degree * sums[label, 1]).view(np.int32)
            sums[label, 0] = 0
            best = max(best, (np.int64(bits) << 32) | np.int64(label))
        out[row] = best & _LOW_BITS


@compile_kernel
def add_label_moments(
    offsets: np.ndarray,
    indices: np.ndarray,
    weights: np.ndarray,
    labels: np.ndarray,
    row_labels: np.ndarray,
    degrees: np.ndarray,
    sums: np.ndarray,
    visited: np.ndarray,
    tables: np.ndarray,
    internal_degrees: np.ndarray,
) -> None:
    """Add each row's sums over its entries, and over its pairs of entries, to k x (k + 1) tables.

    `tables[c, t, 0]` gets the weights w from the rows with label c to the label t.
    `tables[c, t, 1]` gets w w' / degree for each pair in one row that both lead to t, and the
    last column gets that for all pairs. They are int64, in `MOMENT_UNIT`. `internal_degrees` gets
    each row's weight to its own label.
    """
    scale = np.float32(1 / MOMENT_UNIT)
    for row in range(len(row_labels)):
        start, count = np.uint64(offsets[row]), np.uint64(offsets[row + 1] - offsets[row])
        own, inverse = np.uint32(row_labels[row]), scale / degrees[row]
        total = pairs = np.float32(0)
        for position in range(count):
            label = np.uint32(labels[np.uint32(indices[start + position])])
            visited[position], weight = label, weights[start + position]
            tables[own, label, 0] += np.int64(weight * scale)
            tables[own, label, 1] += np.int64(weight * sums[label] * inverse)
            sums[label] += weight
            pairs += weight * total
            total += weight
        internal_degrees[row] = sums[own]
        for position in range(count):
            sums[np.uint32(visited[position])] = 0
        if count:
            tables[own, len(sums), 1] += np.int64(pairs * inverse)


@compile_kernel
def select_internal_entries(
    offsets: np.ndarray,
    indices: np.ndarray,
    weights: np.ndarray,
    labels: np.ndarray,
    rows: np.ndarray,
    row_labels: np.ndarray,
    out_offsets: np.ndarray,
    out_indices: np.ndarray,
    out_weights: np.ndarray,
) -> None:
    """Write the CSR matrix of the `rows`, with the entries whose column has their label."""
    count = np.uint64(0)
    for position, row in enumerate(rows):
        for entry in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
            out_indices[count], out_weights[count] = indices[entry], weights[entry]
            count += np.uint64(labels[np.uint32(indices[entry])] == row_labels[row])
        out_offsets[position + 1] = count
