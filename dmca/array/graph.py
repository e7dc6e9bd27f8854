"""The dask graph of one pass: fused tasks on a grid of row and column ranges, and their sums."""

import uuid
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import accumulate
from operator import getitem
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from dask.task_spec import DataNode, Task, TaskRef
from dask.typing import Key

from dmca.array.block_pass import BlockPass, PassInput
from dmca.array.calls import create_value_key
from dmca.array.factor import get_chunk_keys
from dmca.array.task import PassSpec, RowWindow, TaskRange, concatenate_aligned, run_blocks
from dmca.resources.reduction import (
    TaskGraph,
    Tree,
    iter_leaves,
    map_leaves,
    pack_list,
    split_into_tree,
)
from dmca.resources.runtime import run_task
from dmca.resources.scheduler import Scheduler
from dmca.storage.matrix import MemoryRowBlock, RowBlock
from dmca.storage.matrix_sum import SumRowBlock

_MAX_INLINE_BYTES = 100_000  # a larger constant is a node of its own, which a worker fetches once
SMALL_RESULT_BYTES = 2**20  # moves between workers in about the time of scheduling a task


class LazyChunks(NamedTuple):
    """The keys of the chunks of a dask array that is not computed yet."""

    name: str
    keys: list[Key]
    row_ranges: list[slice]
    row_shape: tuple[int, ...]
    dtype: str


def create_chunks(
    role: str, row_ranges: list[slice], row_shape: tuple[int, ...], dtype: str
) -> LazyChunks:
    name = f"dmca-{role}-{uuid.uuid4().hex}"
    keys = get_chunk_keys(name, len(row_ranges), 1 + len(row_shape))
    return LazyChunks(name, keys, row_ranges, row_shape, dtype)


class PassGraph:
    """The tasks of a pass, and the keys of its results.

    Parameters
    ----------
    name : str
        Prefix of all keys, which the dashboard shows.
    block_pass, spec
        What the pass reads, and what its tasks share.
    depth : int
        Each subtree at this depth of the binary tree of blocks is a row of the task grid.
    scheduler : Scheduler
        Where the graph will run.
    max_concurrency : int
        The number of fused tasks that may run at once in a process.

    Attributes
    ----------
    graph : TaskGraph
    summary_key : key or None
        The sum of the summaries, if there is a block function. It has the form of a chunk's key.
    outputs : list of LazyChunks or None
        For each output; None if it is written to a target or discarded.
    transpose_products : list of LazyChunks
    """

    def __init__(
        self,
        name: str,
        block_pass: BlockPass,
        spec: PassSpec,
        depth: int,
        scheduler: Scheduler,
        max_concurrency: int,
    ) -> None:
        self.graph = TaskGraph(name)
        self._pass, self._spec, self._scheduler = block_pass, spec, scheduler
        self._max_concurrency = max_concurrency
        self._spec_argument = self._add_constant(spec, block_pass.constant_bytes)
        self._broadcast_inputs: dict[int, Any] = {}
        self._input_chunks: dict[str, tuple[list[int], list[TaskRef]]] = {}
        tree = split_into_tree(len(block_pass.blocks), depth)
        grid = [self._add_fused_tasks(tree, depth, columns) for columns in block_pass.column_ranges]
        # Rows of the grid come first, so that a worker keeps the same rows in every pass.
        self.graph.placement_order = [
            task.key for row in zip(*map(iter_leaves, grid), strict=True) for task in row
        ]
        row_ranges = [self._get_range(indices, depth, None).rows for indices in iter_leaves(tree)]
        returned = [
            index
            for index, (output, target) in enumerate(zip(spec.outputs, spec.targets, strict=True))
            if output.keep and target is None
        ]
        # A small output joins the totals and becomes one chunk, which saves a task for each range.
        max_row_bytes = SMALL_RESULT_BYTES / row_ranges[-1].stop if depth else 0
        self._merged = [i for i in returned if spec.outputs[i].row_bytes <= max_row_bytes]
        row_bytes = sum(spec.outputs[i].row_bytes for i in returned if i not in self._merged)
        chunk_bytes = row_bytes * (row_ranges[-1].stop - row_ranges[-1].start)
        totals = [self._add_totals(tasks, chunk_bytes) for tasks in grid]
        self.outputs = [
            self._add_output(index, grid[0], row_ranges, totals[0]) if index in returned else None
            for index in range(len(spec.outputs))
        ]
        self.summary_key = None
        if spec.block_function is not None:
            self.summary_key = create_value_key("dmca-sum")
            self.graph.add_task("", getitem, totals[0], 0, key=self.summary_key)
        self.transpose_products = [
            self._add_transpose_product(index, totals)
            for index in range(len(spec.transpose_products))
        ]

    def _get_range(self, indices: range, depth: int, columns: slice | None) -> TaskRange:
        return TaskRange(self._pass.blocks[indices.start : indices.stop], depth, columns)

    def _add_fused_tasks(self, tree: Tree, depth: int, columns: slice | None) -> Tree:
        def add_task(indices: range) -> TaskRef:
            task_range = self._get_range(indices, depth, columns)
            inputs = [self._resolve_input(each, task_range.rows) for each in self._pass.inputs]
            return self.graph.add_task(
                "",
                run_task,
                self._spec.run_id,
                self._max_concurrency,
                run_blocks,
                self._spec_argument,
                task_range,
                pack_list(map(self._resolve_row_blocks, indices)),
                pack_list(inputs),
            )

        return map_leaves(add_task, tree)

    def _resolve_row_blocks(self, index: int) -> Task:
        row_blocks = {}
        for key, matrix in self._pass.matrices.items():
            row_block = matrix.row_blocks[self._pass.domain][index]
            row_blocks[key] = self._share_row_block(row_block)
        return Task(None, _build_dict, tuple(row_blocks), *row_blocks.values())

    def _share_row_block(self, row_block: RowBlock) -> Any:
        """Return a task argument through which tiles in memory reach the workers only once."""
        if isinstance(row_block, SumRowBlock):
            terms = pack_list(map(self._share_row_block, row_block.terms))
            return Task(None, SumRowBlock, row_block.transforms, terms)
        is_in_memory = isinstance(row_block, MemoryRowBlock)
        return self._scheduler.share_data(row_block) if is_in_memory else row_block

    def _resolve_input(self, pass_input: PassInput, rows: slice) -> Any:
        """Return the task argument that gives access to `rows`, or to all rows, of an input."""
        array, is_broadcast = pass_input
        if not isinstance(array, da.Array | np.ndarray):
            return array  # tasks read a stored array themselves
        if is_broadcast:
            if id(array) not in self._broadcast_inputs:
                self._broadcast_inputs[id(array)] = self._add_broadcast(array)
            return self._broadcast_inputs[id(array)]
        if isinstance(array, np.ndarray):
            return RowWindow([rows.start], array[rows])
        starts, chunks = self._add_chunks(array)
        overlap = slice(bisect_right(starts, rows.start) - 1, bisect_left(starts, rows.stop))
        return Task(None, RowWindow, starts[overlap], *chunks[overlap])

    def _add_broadcast(self, array: da.Array | np.ndarray) -> Any:
        if isinstance(array, np.ndarray):
            return self._add_constant(array, array.nbytes)
        _, chunks = self._add_chunks(array)
        if len(chunks) == 1:
            return chunks[0]
        return self.graph.add_task("concatenate", concatenate_aligned, *chunks)

    def _add_chunks(self, array: da.Array) -> tuple[list[int], list[TaskRef]]:
        """Return the first row and the reference of each chunk. All tasks share these lists."""
        if array.name not in self._input_chunks:
            layer = array.dask.layers[array.name].mapping
            self.graph.tasks.update(layer)
            starts = list(accumulate(array.chunks[0][:-1], initial=0))
            self._input_chunks[array.name] = starts, [TaskRef(key) for key in layer]
        return self._input_chunks[array.name]

    def _add_constant(self, value: Any, byte_count: int) -> Any:
        if byte_count <= _MAX_INLINE_BYTES:
            return DataNode(None, value)
        return self.graph.add_data(value)

    def _add_totals(self, tree: Tree, chunk_bytes: int) -> Task | TaskRef:
        """Add the tasks that sum the summaries and the partial sums of the fused tasks.

        Each task costs the scheduler about a millisecond, so small results are not selected by
        tasks of their own, and many are added at once. Large ones are added in pairs, in parallel.
        A fused task also returns `chunk_bytes` that are not part of its totals.
        """

        def select_totals(task: TaskRef) -> Task | TaskRef:
            if chunk_bytes <= SMALL_RESULT_BYTES:
                return Task(None, _select_totals, task, self._merged)
            return self.graph.add_task("select", _select_totals, task, self._merged)

        sum_bytes = sum(each.row_count * each.row_bytes for each in self._spec.transpose_products)
        levels = self._scheduler.reduction_levels if sum_bytes <= SMALL_RESULT_BYTES else 1
        # If the task of the summary is the only user of the total, it also adds it.
        inline_levels = 0 if self._spec.transpose_products or self._merged else levels
        return self.graph.inline_sum(map_leaves(select_totals, tree), inline_levels, levels)

    def _add_output(
        self, index: int, tree: Tree, row_ranges: list[slice], total: Task | TaskRef
    ) -> LazyChunks:
        output = self._spec.outputs[index]
        if index in self._merged:
            all_rows = [slice(0, row_ranges[-1].stop)]
            chunks = create_chunks("factor", all_rows, output.row_shape, output.dtype)
            self.graph.add_task("", _concatenate_output, total, index, key=chunks.keys[0])
            return chunks
        chunks = create_chunks("factor", row_ranges, output.row_shape, output.dtype)
        for key, task in zip(chunks.keys, iter_leaves(tree), strict=True):
            self.graph.add_task("select", getitem, task, 1 + index, key=key)
        return chunks

    def _add_transpose_product(self, index: int, totals: list[Task | TaskRef]) -> LazyChunks:
        product = self._spec.transpose_products[index]
        all_rows = slice(0, product.row_count)
        row_ranges = [columns or all_rows for columns in self._pass.column_ranges]
        chunks = create_chunks("product", row_ranges, product.row_shape, product.operator.dtype)
        for key, total in zip(chunks.keys, totals, strict=True):
            self.graph.add_task("select", getitem, total, 1 + index, key=key)
        return chunks


def _select_totals(result: tuple[Any, ...], merged: list[int]) -> tuple[Any, ...]:
    """Return the totals of `run_blocks`, and then a list of one chunk for each merged output."""
    return *result[0], {index: [result[1 + index]] for index in merged}


def _concatenate_output(totals: tuple[Any, ...], index: int) -> np.ndarray:
    return concatenate_aligned(*totals[-1][index])


def _build_dict(keys: Sequence[str], *values: Any) -> dict[str, Any]:
    return dict(zip(keys, values, strict=True))
