"""Loops on dense tiles in which NaN marks a missing cell."""

import numpy as np

from dmca.kernels.jit import compile_kernel


@compile_kernel
def subtract_product(
    values: np.ndarray, scale: float, left: np.ndarray, right: np.ndarray, out: np.ndarray
) -> None:
    """Set out = values · scale − left @ right, one row at a time, which stays in the CPU cache."""
    for row in range(len(values)):
        target, source = out[row], values[row]
        for column in range(len(target)):
            target[column] = source[column] * scale - left[row, 0] * right[0, column]
        for index in range(1, len(right)):
            for column in range(len(target)):
                target[column] -= left[row, index] * right[index, column]


@compile_kernel
def copy_observed(values: np.ndarray, out: np.ndarray) -> None:
    """Copy the flat array `values` to `out`, except where they are NaN."""
    for entry in range(len(values)):
        out[entry] = out[entry] if np.isnan(values[entry]) else values[entry]
