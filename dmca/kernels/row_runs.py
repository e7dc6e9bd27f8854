"""Products of a sparse tile and a dense factor, with one row of the tile's side in registers.

A run is a sequence of entries in one row. The loop over a run is generated for a fixed number of
columns, which takes half the time of loading and storing that row for every entry.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from dmca.kernels.instructions import broadcast_value, emit_prefetch
from dmca.kernels.jit import compile_kernel, define_intrinsic

_PREFETCH_DISTANCE = 32  # entries
_LINE_BYTES = 64


def add_runs(
    entries: tuple[np.ndarray, ...], by_column: np.ndarray, by_row: np.ndarray, transpose: bool
) -> None:
    """Compute by_row += tile @ by_column or, if `transpose`, by_column += tile' @ by_row.

    `entries` is (rows, columns, values). The width of the factors is 1 or a multiple of 16.
    """
    _add_runs((*entries, by_column, by_row), transpose)


@define_intrinsic(prefer_literal=True)
def _add_strip(_: Any, operands: Any, first_column: Any, transpose: Any, size: Any) -> Any:
    """Apply `add_runs` to `size` columns of the factors, for a tile that has an entry."""
    if not isinstance(size, types.IntegerLiteral):
        return None

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        values = cgutils.unpack_tuple(builder, args[0])
        pairs = zip(operands, values, strict=True)
        arrays = [context.make_array(kind)(context, builder, value) for kind, value in pairs]
        vector = ir.VectorType(context.get_value_type(operands[2].dtype), size.literal_value)
        emitter = _RunEmitter(builder, arrays, args[1], vector, operands[2].dtype.bitwidth // 8)
        with builder.if_else(args[2]) as branches:
            for branch, is_transposed in zip(branches, (True, False), strict=True):
                with branch:
                    emitter.emit_runs(is_transposed)

    return types.void(operands, types.intp, types.boolean, size), generate_code


class _RunEmitter:
    """Emits the LLVM instructions of `_add_strip`."""

    def __init__(
        self, builder: Any, arrays: list[Any], first_column: Any, vector: Any, item_bytes: int
    ) -> None:
        self._builder, self._first_column = builder, first_column
        self._vector, self._item_bytes = vector, item_bytes
        self._rows, self._columns, self._values, self._by_column, self._by_row = arrays
        self._width = builder.extract_value(self._by_row.shape, 1)
        self._last = builder.sub(self._values.nitems, first_column.type(1))

    def emit_runs(self, is_transposed: bool) -> None:
        builder, start = self._builder, self._builder.block
        outer, inner, step, tail, end = (builder.append_basic_block() for _ in range(5))
        builder.branch(outer)
        builder.position_at_end(outer)
        first = builder.phi(self._last.type)
        row = self._load_index(self._rows, first)
        initial = builder.load(held := self._get_row(self._by_row, row), align=self._item_bytes)
        builder.branch(inner)
        builder.position_at_end(inner)
        entry, old = builder.phi(first.type), builder.phi(self._vector)
        new = self._emit_entry(entry, old, is_transposed)
        following = builder.add(entry, entry.type(1))
        builder.cbranch(has_more := builder.icmp_signed("<", entry, self._last), step, tail)
        builder.position_at_end(step)
        is_same_row = builder.icmp_signed("==", self._load_index(self._rows, following), row)
        builder.cbranch(is_same_row, inner, tail)
        builder.position_at_end(tail)
        if not is_transposed:
            builder.store(new, held, align=self._item_bytes)
        builder.cbranch(has_more, outer, end)
        builder.position_at_end(end)
        for phi, *sources in (
            (first, (first.type(0), start), (following, tail)),
            (entry, (first, outer), (following, step)),
            (old, (initial, outer), (new, step)),
        ):
            for source in sources:
                phi.add_incoming(*source)

    def _emit_entry(self, entry: Any, held: Any, is_transposed: bool) -> Any:
        """Add the term of one entry, and return the new value of the row in registers."""
        builder, flags = self._builder, ["contract"]
        if self._vector.count > 1:
            self._emit_prefetch(builder.add(entry, entry.type(_PREFETCH_DISTANCE)))
        weight = builder.load(builder.gep(self._values.data, [entry]))
        weights = broadcast_value(builder, weight, self._vector)
        pointer = self._get_row(self._by_column, self._load_index(self._columns, entry))
        other = builder.load(pointer, align=self._item_bytes)
        source, target = (held, other) if is_transposed else (other, held)
        total = builder.fadd(target, builder.fmul(weights, source, flags=flags), flags=flags)
        if is_transposed:
            builder.store(total, pointer, align=self._item_bytes)
        return held if is_transposed else total

    def _emit_prefetch(self, entry: Any) -> None:
        builder = self._builder
        entry = builder.select(builder.icmp_signed("<", entry, self._last), entry, self._last)
        pointer = self._get_row(self._by_column, self._load_index(self._columns, entry))
        for offset in range(0, self._vector.count * self._item_bytes, _LINE_BYTES):
            emit_prefetch(builder, cgutils.pointer_add(builder, pointer, offset, cgutils.voidptr_t))

    def _load_index(self, array: Any, entry: Any) -> Any:
        builder = self._builder
        return builder.zext(builder.load(builder.gep(array.data, [entry])), entry.type)

    def _get_row(self, array: Any, index: Any) -> Any:
        builder = self._builder
        offset = builder.add(builder.mul(index, self._width), self._first_column)
        return builder.bitcast(builder.gep(array.data, [offset]), self._vector.as_pointer())


@compile_kernel
def _add_runs(operands: tuple[np.ndarray, ...], transpose: bool) -> None:
    width = operands[4].shape[1] if len(operands[2]) else 0
    for column in range(0, width, 32):
        if width - column >= 32:
            _add_strip(operands, column, transpose, 32)
        elif width - column == 16:
            _add_strip(operands, column, transpose, 16)
        else:
            _add_strip(operands, column, transpose, 1)
