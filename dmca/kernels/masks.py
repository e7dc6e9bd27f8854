"""Replacement of a random fraction of the cells of a tile, chosen by a hash of their indices.

The hash has 32 bits, so that the loops vectorize. `bounds` has the lowest hash of a replaced cell
and the number of such hashes less 1, as uint32. NaN is never replaced.
"""

import numpy as np

from dmca.kernels.jit import compile_kernel, inline_kernel


@inline_kernel
def _mix_bits(value: int) -> np.uint32:
    """Return the finalizer of MurmurHash3."""
    x = np.uint32(value)
    x = np.uint32(np.uint32(x ^ (x >> np.uint32(16))) * np.uint32(0x85EBCA6B))
    x = np.uint32(np.uint32(x ^ (x >> np.uint32(13))) * np.uint32(0xC2B2AE35))
    return np.uint32(x ^ (x >> np.uint32(16)))


@compile_kernel
def hash_indices(indices: np.ndarray, seed: np.uint32, out: np.ndarray) -> None:
    """Add the hash of each of the int64 `indices` to the uint32 `out`."""
    for position in range(len(indices)):
        out[position] += _mix_bits(_mix_bits(np.uint32(indices[position]) + seed) ^ seed)


@compile_kernel
def replace_cells(
    values: np.ndarray,
    row_keys: np.ndarray,
    column_keys: np.ndarray,
    bounds: np.ndarray,
    fill_value: float,
    out: np.ndarray,
) -> None:
    """Copy the matrix `values` to `out`, with `fill_value` where the keys' hash is in `bounds`."""
    lowest, extent = bounds[0], bounds[1]
    for row in range(len(row_keys)):
        key = row_keys[row]
        for column in range(len(column_keys)):
            value = values[row, column]
            is_selected = np.uint32(_mix_bits(key + column_keys[column]) - lowest) <= extent
            out[row, column] = fill_value if is_selected & (value == value) else value
