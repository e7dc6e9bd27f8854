"""The fused task of a pass: read tiles, multiply, call the block function, and reduce."""

import heapq
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import repeat
from math import prod
from typing import Any, NamedTuple

import numpy as np

from dmca.array.factor import OutputSpec
from dmca.array.tile_products import add_product, allocate_aligned, to_kernel_layout
from dmca.array.tile_reader import OperatorSpec, TileReader
from dmca.resources.reduction import add_summaries
from dmca.resources.runtime import get_tile_cache
from dmca.storage.matrix import RowBlock
from dmca.storage.scratch_array import ScratchArray


@dataclass(frozen=True)
class BlockOperand:
    """The block's rows of the task's input number `input_index`."""

    input_index: int


@dataclass(frozen=True)
class ValueOperand:
    """The task's complete input number `input_index`."""

    input_index: int


@dataclass(frozen=True, eq=False)
class RowProduct:
    """The block's rows of W H, where H is the input number `input_index`."""

    operator: OperatorSpec
    input_index: int
    width: int
    is_one_hot: bool
    is_vector: bool


@dataclass(frozen=True)
class TileIterator:
    """The block's tiles, each with the matching rows of the inputs `input_indices`."""

    operator: OperatorSpec
    input_indices: tuple[int, ...]


@dataclass(frozen=True)
class TransposeProduct:
    """W' H for a domain without row blocks, as a sum over the blocks of H.

    Each subtree at `depth` of the binary tree of blocks, and each leaf above that depth,
    accumulates a partial sum of its own.
    `source` is the index of an output of the pass, or an input.
    """

    operator: OperatorSpec
    source: int | BlockOperand
    is_one_hot: bool
    row_count: int
    row_shape: tuple[int, ...]
    depth: int

    @property
    def row_bytes(self) -> int:
        return prod(self.row_shape) * self.operator.itemsize


@dataclass(frozen=True)
class PassSpec:
    """What all tasks of one pass have in common."""

    run_id: str
    pass_index: int
    domain: str
    block_function: Callable[..., Any] | None
    operands: tuple[Any, ...]
    row_products: list[RowProduct]
    outputs: list[OutputSpec]
    targets: list[ScratchArray | np.ndarray | None]  # by output; with None, tasks return chunks
    transpose_products: list[TransposeProduct]
    batch_size: int  # blocks that share each read of a factor in scratch
    cache_bytes: int
    memory_limit: int  # of the process


class TaskRange(NamedTuple):
    """A task's part of the matrices: the `blocks` of a subtree at `depth`, and its `columns`."""

    blocks: Sequence[slice]
    depth: int
    columns: slice | None = None

    @property
    def rows(self) -> slice:
        return slice(self.blocks[0].start, self.blocks[-1].stop)


class RowWindow:
    """Consecutive chunks of an array, indexed by ranges of rows of the whole array."""

    def __init__(self, starts: Sequence[int], *chunks: np.ndarray) -> None:
        self._starts, self._chunks = starts, chunks

    def __getitem__(self, rows: slice) -> np.ndarray:
        first, last = (bisect_right(self._starts, row) - 1 for row in (rows.start, rows.stop - 1))
        parts = [
            self._chunks[index][max(rows.start - start, 0) : rows.stop - start]
            for index, start in enumerate(self._starts[first : last + 1], first)
        ]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)


def map_nested(function: Callable[[Any], Any], value: Any) -> Any:
    """Apply `function` to the leaves of nested lists, tuples and dicts."""
    if type(value) in (list, tuple):
        return type(value)(map_nested(function, part) for part in value)
    if type(value) is dict:
        return {key: map_nested(function, part) for key, part in value.items()}
    return function(value)


def concatenate_aligned(*chunks: np.ndarray) -> np.ndarray:
    shape = (sum(map(len, chunks)), *chunks[0].shape[1:])
    return np.concatenate(chunks, out=allocate_aligned(shape, chunks[0].dtype))


def run_blocks(
    spec: PassSpec,
    task_range: TaskRange,
    row_blocks: Sequence[Mapping[str, RowBlock]],
    inputs: Sequence[Any],
) -> tuple[Any, ...]:
    """Process the blocks of `task_range`, whose tiles are in `row_blocks` by matrix key.

    Returns
    -------
    tuple
        First the totals, which are added across tasks: the sum of the blocks' summaries, and a
        partial sum for each transpose product. Then a chunk for each output, or None if it is
        written to a target or discarded.
    """
    task = _FusedTask(spec, task_range, inputs)
    prepared = task.iter_prepared_blocks(row_blocks)
    summary, sums = task.reduce_subtree(prepared, len(task_range.blocks), task_range.depth, {})
    partial_sums = [
        sums[index].reshape(-1, *product.row_shape)
        for index, product in enumerate(spec.transpose_products)
    ]
    return (summary, *partial_sums), *task.chunks


type _PreparedBlock = tuple[TileReader, dict[RowProduct, np.ndarray]]
type _PartialSums = dict[int, np.ndarray]  # by index of the transpose product


class _FusedTask:
    def __init__(self, spec: PassSpec, task_range: TaskRange, inputs: Sequence[Any]) -> None:
        self._spec, self._range, self._inputs = spec, task_range, inputs
        row_count = task_range.rows.stop - task_range.rows.start
        self.chunks = [
            allocate_aligned((row_count, *output.row_shape), output.dtype)
            if output.keep and target is None
            else None
            for output, target in zip(spec.outputs, spec.targets, strict=True)
        ]
        self._in_memory_factors = {
            product: to_kernel_layout(rows, product.is_one_hot, product.operator.dtype)
            for product in spec.row_products
            if isinstance(rows := inputs[product.input_index], np.ndarray)
        }

    def iter_prepared_blocks(
        self, row_blocks: Sequence[Mapping[str, RowBlock]]
    ) -> Iterator[_PreparedBlock]:
        """Yield each block's tile reader and its rows of every W H."""
        spec, cache = self._spec, get_tile_cache(self._spec.run_id)
        if row_blocks[0]:
            cache.start_pass(spec.pass_index, spec.cache_bytes, spec.memory_limit)
        blocks = list(zip(self._range.blocks, row_blocks, strict=True))
        for first in range(0, len(blocks), spec.batch_size):
            batch: list[_PreparedBlock] = [
                (TileReader(spec.domain, nodes, sources, cache, self._range.columns), {})
                for nodes, sources in blocks[first : first + spec.batch_size]
            ]
            for product in spec.row_products:
                self._multiply_batch(product, batch)
            while batch:
                yield batch.pop(0)

    def reduce_subtree(
        self, prepared: Iterator[_PreparedBlock], block_count: int, depth: int, sums: _PartialSums
    ) -> tuple[Any, _PartialSums]:
        """Add along the fixed binary tree, so that rounding does not depend on the task sizes."""
        new_sums = {
            index: self._allocate_sum(product)
            for index, product in enumerate(self._spec.transpose_products)
            if product.depth == depth or (product.depth > depth and block_count == 1)
        }
        sums = sums | new_sums
        if block_count == 1:
            return self._process_block(*next(prepared), sums), new_sums
        half = block_count // 2
        first, totals = self.reduce_subtree(prepared, half, depth + 1, sums)
        second, addends = self.reduce_subtree(prepared, block_count - half, depth + 1, sums)
        for index, total in totals.items():
            total += addends[index]
        return add_summaries(first, second), totals | new_sums

    def _allocate_sum(self, product: TransposeProduct) -> np.ndarray:
        columns = self._range.columns or slice(0, product.row_count)
        shape = columns.stop - columns.start, *(product.row_shape or (1,))
        return allocate_aligned(shape, product.operator.dtype)

    def _multiply_batch(self, product: RowProduct, batch: list[_PreparedBlock]) -> None:
        """Multiply a batch of blocks in column order, so that each part of H is read once."""
        streams, dtype = [], product.operator.dtype
        for reader, results in batch:
            shape = reader.nodes.stop - reader.nodes.start, product.width
            results[product] = allocate_aligned(shape, dtype)
            streams.append(zip(reader.read_tiles(product.operator), repeat(results[product])))
        columns, rows = slice(0, 0), np.empty(0)
        for tile, out in heapq.merge(*streams, key=lambda pair: pair[0].start):
            if columns != (columns := slice(tile.start, tile.stop)):
                if product in self._in_memory_factors:
                    rows = self._in_memory_factors[product][columns]
                else:
                    rows = self._inputs[product.input_index][columns]
                    rows = to_kernel_layout(rows, product.is_one_hot, dtype)
            add_product(tile, rows, out)

    def _process_block(
        self, reader: TileReader, products: dict[RowProduct, np.ndarray], sums: _PartialSums
    ) -> Any:
        """Call the block function, store its outputs, add to `sums` and return its summary."""
        spec, nodes, blocks, summary = self._spec, reader.nodes, list[np.ndarray](), None
        if spec.block_function is not None:
            operands = map_nested(
                lambda part: self._resolve_operand(part, reader, products), spec.operands
            )
            result = spec.block_function(nodes, *operands)
            *blocks, summary = result if spec.outputs else (result,)
            blocks = self._store_outputs(nodes, blocks)
        offset = 0 if self._range.columns is None else self._range.columns.start
        for index, product in enumerate(spec.transpose_products):
            source = product.source
            rows = (
                blocks[source]
                if isinstance(source, int)
                else self._resolve_operand(source, reader, {})
            )
            rows = to_kernel_layout(rows, product.is_one_hot, product.operator.dtype)
            for tile in reader.read_tiles(product.operator):
                out = sums[index][tile.start - offset : tile.stop - offset]
                add_product(tile, rows, out, transpose=True)
        return summary

    def _store_outputs(self, nodes: slice, blocks: Sequence[np.ndarray]) -> list[np.ndarray]:
        spec, start = self._spec, nodes.start - self._range.rows.start
        pairs = zip(blocks, spec.outputs, strict=True)
        blocks = [_validate_block(block, output, nodes) for block, output in pairs]
        for block, target, chunk in zip(blocks, spec.targets, self.chunks, strict=True):
            if target is not None:
                target[nodes] = block
            elif chunk is not None:
                chunk[start : start + len(block)] = block
        return blocks

    def _resolve_operand(
        self, operand: Any, reader: TileReader, products: dict[RowProduct, np.ndarray]
    ) -> Any:
        if isinstance(operand, BlockOperand):
            return self._inputs[operand.input_index][reader.nodes]
        if isinstance(operand, ValueOperand):
            return self._inputs[operand.input_index]
        if isinstance(operand, RowProduct):
            return products[operand][:, 0] if operand.is_vector else products[operand]
        if isinstance(operand, TileIterator):
            arrays = [self._inputs[index] for index in operand.input_indices]
            return (
                (tile, *(array[tile.start : tile.stop] for array in arrays))
                for tile in reader.read_tiles(operand.operator)
            )
        return operand


def _validate_block(block: np.ndarray, output: OutputSpec, nodes: slice) -> np.ndarray:
    """Cast a block to `output.dtype` and check it, since kernels do not check their bounds."""
    block = np.asarray(block, output.dtype)
    if block.shape != (nodes.stop - nodes.start, *output.row_shape):
        raise ValueError(f"A block function returned the shape {block.shape} for {output}.")
    if output.clusters is not None and block.max() >= output.clusters:
        raise ValueError(f"A block function returned the label {block.max()} for {output}.")
    return block
