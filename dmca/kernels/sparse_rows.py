"""Scores from profiles W H, which are dense arrays that hold mostly zeros if clusters are many.

All arrays of numbers are C-ordered float32 unless stated. The width of `coefficients` is a multiple
of `VECTOR_WIDTH`, and `nonzero` is uint32 scratch for two rows.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from dmca.kernels.instructions import broadcast_value
from dmca.kernels.jit import compile_kernel, define_intrinsic, inline_kernel

VECTOR_WIDTH = 32
_MIN_SCORE = -12  # relative to the best; a lower one adds nothing to a float16 probability
_VECTOR = ir.VectorType(ir.FloatType(), VECTOR_WIDTH)


def _get_pointer(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [index])


@define_intrinsic
def _sum_vectors(_: Any, operands: Any, count: Any, start: Any, width: Any) -> Any:
    """Set one vector of `out`, from `start`, to that of intercepts + profile @ coefficients.

    `operands` is (profile, nonzero, coefficients, intercepts, out). The sum stays in registers.
    """

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        arrays = cgutils.unpack_tuple(builder, args[0])

        def get_element(array: int, index: Any) -> Any:
            return _get_pointer(context, builder, operands[array], arrays[array], index)

        def get_vector(array: int, index: Any) -> Any:
            return builder.bitcast(get_element(array, index), _VECTOR.as_pointer())

        total = cgutils.alloca_once_value(builder, builder.load(get_vector(3, args[2]), align=4))
        with cgutils.for_range(builder, args[1]) as loop:
            column = builder.zext(builder.load(get_element(1, loop.index)), args[2].type)
            weight = broadcast_value(builder, builder.load(get_element(0, column)), _VECTOR)
            row = get_vector(2, builder.add(builder.mul(column, args[3]), args[2]))
            term = builder.fmul(weight, builder.load(row, align=4), flags=["contract"])
            builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)
        builder.store(builder.load(total), get_vector(4, args[2]), align=4)

    return types.void(operands, types.intp, types.intp, types.intp), generate_code


@define_intrinsic
def _compare_vector(_: Any, array: Any, start: Any, threshold: Any) -> Any:
    """Return the integer whose bit i is set if array[start + i] > threshold."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = _get_pointer(context, builder, array, args[0], args[1])
        vector = builder.load(builder.bitcast(pointer, _VECTOR.as_pointer()), align=4)
        bits = builder.fcmp_ordered(">", vector, broadcast_value(builder, args[2], _VECTOR))
        return builder.zext(builder.bitcast(bits, ir.IntType(VECTOR_WIDTH)), ir.IntType(64))

    return types.int64(array, types.intp, types.float32), generate_code


@define_intrinsic
def _find_lowest_bit(_: Any, bits: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], cgutils.true_bit)

    return types.int64(types.int64), generate_code


@inline_kernel
def _list_above(values: np.ndarray, length: int, threshold: float, indices: np.ndarray) -> int:
    """Write the indices of the first `length` values that exceed `threshold`; return the count."""
    count, stop = 0, length - length % VECTOR_WIDTH
    for start in range(0, stop, VECTOR_WIDTH):
        bits = _compare_vector(values, start, threshold)
        while bits:
            indices[np.uint64(count)] = start + _find_lowest_bit(bits)
            count, bits = count + 1, bits & (bits - 1)
    for index in range(stop, length):
        indices[np.uint64(count)] = index
        count += values[np.uint64(index)] > threshold
    return count


@inline_kernel
def _multiply_profile(operands: tuple[np.ndarray, ...]) -> int:
    """Apply `_sum_vectors` to all of `out`, and return the number of indices in `nonzero`."""
    profile, nonzero, coefficients = operands[:3]
    count = _list_above(profile, len(profile), np.float32(0), nonzero)
    for start in range(0, coefficients.shape[1], VECTOR_WIDTH):
        _sum_vectors(operands, count, start, coefficients.shape[1])
    return count


@compile_kernel
def rank_profile_scores(
    profiles: np.ndarray,
    coefficients: np.ndarray,
    intercepts: np.ndarray,
    nonzero: np.ndarray,
    scores: np.ndarray,
    top_clusters: np.ndarray,
    top_scores: np.ndarray,
    extras: np.ndarray,
    normalizers: np.ndarray,
    table: np.ndarray,
) -> None:
    """Rank the first k columns of profiles @ coefficients + intercepts, in the scratch `scores`.

    The int16 `top_clusters` and `top_scores`, which must start at −∞, get each row's best ones in
    descending order. `extras` gets the further columns, and `normalizers` Σ exp(score − best).
    The profile is added to the row of the float64 k x k `table` for the best cluster.
    """
    k, last = len(table), top_scores.shape[1] - 1
    for row in range(len(profiles)):
        profile, clusters, top = profiles[row], top_clusters[row], top_scores[row]
        count = _multiply_profile((profile, nonzero, coefficients, intercepts, scores))
        # The neighbours' clusters usually include the best ones, so they give a high threshold.
        for index in range(count):
            _insert_score(scores, nonzero[index], clusters, top)
        for index in range(count):
            nonzero[k + index] = nonzero[index]
        for index in range(_list_above(scores, k, top[last], nonzero)):
            if profile[nonzero[index]] <= 0:
                _insert_score(scores, nonzero[index], clusters, top)
        for index in range(count):
            table[clusters[0], nonzero[k + index]] += profile[nonzero[k + index]]
        normalizers[row] = 1
        if last and top[1] - top[0] > _MIN_SCORE:
            normalizers[row] = 0
            for index in range(_list_above(scores, k, np.float32(top[0] + _MIN_SCORE), nonzero)):
                normalizers[row] += np.exp(scores[nonzero[index]] - top[0])
        for index in range(extras.shape[1]):
            extras[row, index] = scores[np.uint64(k + index)]


@inline_kernel
def _insert_score(scores: np.ndarray, cluster: int, clusters: np.ndarray, top: np.ndarray) -> None:
    """Insert a cluster and its score into the descending list `top`, if it is high enough."""
    rank, score = len(top) - 1, scores[cluster]
    if score > top[rank]:
        while rank and score > top[rank - 1]:
            top[rank], clusters[rank] = top[rank - 1], clusters[rank - 1]
            rank -= 1
        top[rank], clusters[rank] = score, cluster
