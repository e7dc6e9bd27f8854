"""Products of a tile and a dense or one-hot factor.

Entry e of a sparse tile is `values[e]` at (`rows[e]`, `columns[e]`). Swap the two index arrays for
the transpose. Row j of a one-hot H is 1 in the column `labels[j]`, or zero if that label is -1.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from dmca.kernels.instructions import broadcast_value, emit_prefetch
from dmca.kernels.jit import compile_kernel, define_intrinsic, inline_kernel
from dmca.kernels.row_runs import add_runs

type _Operands = tuple[np.ndarray, ...]  # rows, columns, values, factor and out

_PREFETCH_DISTANCE = 32  # entries


@define_intrinsic(prefer_literal=True)
def _add_vector(_: Any, out: Any, to: Any, factor: Any, start: Any, weight: Any, width: Any) -> Any:
    """Compute out.flat[to:][:width] += weight * factor.flat[start:][:width] as one SIMD vector.

    LLVM's loop vectorizer would leave most of a factor's short row to its scalar remainder loop.
    """
    if not isinstance(width, types.IntegerLiteral):
        return None

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        vector = ir.VectorType(context.get_value_type(out.dtype), width.literal_value)
        align = out.dtype.bitwidth // 8

        def get_pointer(index: int) -> Any:
            data = context.make_array(signature.args[index])(context, builder, args[index]).data
            return builder.bitcast(builder.gep(data, [args[index + 1]]), vector.as_pointer())

        scale = broadcast_value(builder, args[4], vector)
        term = builder.fmul(scale, builder.load(get_pointer(2), align=align))
        target = get_pointer(0)
        builder.store(builder.fadd(builder.load(target, align=align), term), target, align=align)

    return types.void(out, types.intp, factor, types.intp, out.dtype, width), generate_code


@define_intrinsic
def _prefetch_element(_: Any, array: Any, index: Any) -> Any:
    """Start loading array.flat[index] into the CPU cache."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        data = context.make_array(array)(context, builder, args[0]).data
        emit_prefetch(builder, builder.gep(data, [args[1]]))

    return types.void(array, types.intp), generate_code


def add_dense(
    entries: tuple[np.ndarray, ...], factor: np.ndarray, out: np.ndarray, transpose: bool
) -> None:
    """Add tile @ factor, or tile' @ factor, to `out`, for `entries` = (rows, columns, values).

    `factor` and `out` are C-ordered, and have one width and dtype.
    """
    rows, columns, values = entries
    if out.shape[1] == 1 or out.shape[1] % 16 == 0:
        add_runs(entries, *((out, factor) if transpose else (factor, out)), transpose)
    else:
        _add_entries((*((columns, rows) if transpose else (rows, columns)), values, factor, out))


@inline_kernel
def _add_entry(operands: _Operands, entry: int) -> None:
    """Add one entry's term. Rows are prefetched, since they span more than the L1 and L2 caches."""
    rows, columns, values, factor, out = operands
    width, current = out.shape[1], np.uint64(entry)
    ahead = np.uint64(min(entry + _PREFETCH_DISTANCE, len(values) - 1))
    next_target, next_source = rows[ahead] * width, columns[ahead] * width
    target, source = rows[current] * width, columns[current] * width
    weight = values[current]
    for line in range(width >> 4):
        _prefetch_element(factor, next_source + 16 * line)
        _prefetch_element(out, next_target + 16 * line)
        _add_vector(out, target + 16 * line, factor, source + 16 * line, weight, 16)
    start = width & -16
    if width & 15:
        _prefetch_element(factor, next_source + start)
        _prefetch_element(out, next_target + start)
    if width & 8:
        _add_vector(out, target + start, factor, source + start, weight, 8)
    if width & 4:
        start = width & -8
        _add_vector(out, target + start, factor, source + start, weight, 4)
    if width & 2:
        start = width & -4
        _add_vector(out, target + start, factor, source + start, weight, 2)
    if width & 1:
        start = width - 1
        _add_vector(out, target + start, factor, source + start, weight, 1)


@compile_kernel
def _add_entries(operands: _Operands) -> None:
    """Interleave the tile's halves, since consecutive entries often share a row of `out`."""
    count = len(operands[2])
    half = (count + 1) // 2
    for entry in range(half):
        _add_entry(operands, entry)
        if entry + half < count:
            _add_entry(operands, entry + half)


@compile_kernel
def add_one_hot(
    rows: np.ndarray, columns: np.ndarray, values: np.ndarray, labels: np.ndarray, out: np.ndarray
) -> None:
    """Compute out += tile @ H for a sparse tile. The rows of a transposed one need the prefetch."""
    for entry in range(len(values)):
        ahead = np.uint64(min(entry + _PREFETCH_DISTANCE, len(values) - 1))
        _prefetch_element(out, rows[ahead] * out.shape[1] + labels[columns[ahead]])
        label = labels[columns[entry]]
        if label >= 0:
            out[rows[entry], np.uint32(label)] += values[entry]


@compile_kernel
def add_columns_by_label(values: np.ndarray, labels: np.ndarray, out: np.ndarray) -> None:
    """Compute out += values @ H. Eight rows are interleaved, so that their sums are independent."""
    row_count, column_count = values.shape
    sums = np.empty((out.shape[1], 8), out.dtype)
    for first in range(0, row_count, 8):
        count = min(8, row_count - first)
        sums[:] = 0
        for column in range(column_count):
            if labels[column] >= 0:
                label = np.uint32(labels[column])
                for row in range(8):
                    sums[label, row] += values[np.uint32(first + min(row, count - 1)), column]
        for row in range(count):
            for cluster in range(out.shape[1]):
                out[first + row, cluster] += sums[cluster, row]


@compile_kernel
def add_rows_by_label(values: np.ndarray, labels: np.ndarray, out: np.ndarray) -> None:
    """Compute out += values' @ H."""
    sums = np.zeros((out.shape[1], values.shape[1]), out.dtype)
    for row in range(len(values)):
        if labels[row] >= 0:
            target, source = sums[labels[row]], values[row]
            for column in range(len(source)):
                target[column] += source[column]
    for column in range(len(out)):
        for cluster in range(out.shape[1]):
            out[column, cluster] += sums[cluster, column]
