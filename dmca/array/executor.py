"""Single-task calls, lazy dask arrays, and the transfer of factors into and out of a run."""

from collections.abc import Callable, Sequence
from typing import Any

import dask.array as da
import numpy as np
from dask.task_spec import DataNode, TaskRef
from dask.typing import Key

from dmca._types import split_range
from dmca.array.block_pass import BlockPass
from dmca.array.calls import CallGraph, LazyCall, add_size_task
from dmca.array.factor import (
    Factor,
    Lineage,
    OutputSpec,
    PersistedValue,
    get_chunk_keys,
    get_output_spec,
)
from dmca.array.graph import LazyChunks, create_chunks
from dmca.array.pass_runner import PassRunner, copy_block
from dmca.array.spilling import SMALL_FACTOR_BYTES
from dmca.array.tile_products import allocate_aligned
from dmca.resources.reduction import TaskGraph
from dmca.resources.scheduler import Call
from dmca.storage.arrays import StoredArray


class BlockExecutor(PassRunner):
    """A `PassRunner` with the operations that read or create complete factors."""

    def take_rows(self, factor: Factor, indices: np.ndarray) -> np.ndarray:
        """Return the rows `indices` of a factor; only those rows reach the client."""
        order = np.argsort(indices, kind="stable")
        parts = self.map_blocks(factor.domain, _take_block, factor, np.asarray(indices)[order])
        rows = np.empty((len(order), *factor.array.shape[1:]), factor.array.dtype)
        rows[order] = np.concatenate(parts)
        return rows

    def call_function[Result](self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Return the result of one `LazyCall`, which runs on a worker if there is a cluster."""
        return self.call_functions([(function, *arguments)])[0]

    def call_functions(self, calls: Sequence[Call], task_bytes: int = 1) -> list[Any]:
        """Make several calls as `call_function` does, at once if there is `task_bytes` for each."""
        limit = min(self.task_plan.plan_pass(task_bytes).max_concurrency, len(calls))
        return self.run_calls([LazyCall(*call) for call in calls], (), limit)[0] if calls else []

    def persist_call(self, function: Callable[..., Any], *arguments: Any) -> PersistedValue:
        """Call a function as `call_function` does, and keep its result on the worker."""
        return self.run_calls((), [LazyCall(function, *arguments)])[1][0]

    def run_calls(
        self,
        computed: Sequence[LazyCall],
        persisted: Sequence[LazyCall] = (),
        max_concurrency: int = 1,
        distribute: bool = False,
    ) -> tuple[list[Any], list[PersistedValue]]:
        """Return the results of `computed`, and keep those of `persisted` on the workers.

        At most `max_concurrency` tasks run at once in a process. With `distribute`, the calls in
        `persisted` are dealt to the workers; otherwise they run where their arguments are.
        """
        calls = CallGraph(self.task_name, self.scheduler.run_id, max_concurrency)
        keys, value_keys = (list(map(calls.add_call, each)) for each in (computed, persisted))
        size_keys = [add_size_task(calls.graph, key) for key in value_keys]
        calls.graph.placement_order = [*value_keys] if distribute else []
        results, nodes = self.scheduler.run_graph(
            calls.graph, [*keys, *size_keys], [*value_keys], max_concurrency
        )
        lineage, sizes = self._extend_lineage(calls.inputs), results[len(keys) :]
        values = zip(value_keys, sizes, strict=True)
        return results[: len(keys)], [self._wrap_value(*each, nodes, lineage) for each in values]

    def persist_array(
        self, domain: str, array: da.Array, clusters: int | None = None, task_bytes: int = 1
    ) -> Factor:
        """Compute a lazy dask array, which is chunked along its rows only, as a factor.

        `task_bytes`, the memory of its largest task, limits the concurrency of a local scheduler.
        """
        stops = np.cumsum(array.chunks[0]).tolist()
        row_ranges = [slice(*ends) for ends in zip([0, *stops], stops, strict=False)]
        keys = get_chunk_keys(array.name, len(row_ranges), array.ndim)
        graph = TaskGraph(array.name, dict(array.dask), placement_order=keys, is_sorted=False)
        max_concurrency = self.plan.plan_pass(task_bytes).max_concurrency
        _, nodes = self.scheduler.run_graph(graph, [], keys, max_concurrency)
        chunks = LazyChunks(array.name, keys, row_ranges, array.shape[1:], str(array.dtype))
        return Factor(
            domain, self._wrap_chunks(chunks, nodes, self._extend_lineage([array])), clusters
        )

    def compute_array(self, array: da.Array) -> np.ndarray:
        """Return the value of a small lazy dask array, such as the R of a QR decomposition."""
        graph = TaskGraph(self.task_name)
        key = graph.add_array(array).key
        return self.scheduler.run_graph(graph, [key], [], self.plan.thread_count)[0][0]

    def load_array(self, domain: str, output: OutputSpec, read_rows: Callable[[slice], Any]) -> Any:
        """Return an array with the rows that `read_rows(nodes)` gives for each block, here."""
        blocks = self.blocks[domain]
        is_large = blocks[-1].stop * output.row_bytes > SMALL_FACTOR_BYTES
        if self._should_spill(domain, output) or (is_large and self._can_workers_spill()):
            array: Any = self.spill_policy.create_array(output, blocks)
        elif is_large and self.cluster is not None:
            return self._upload_array(domain, output, read_rows)
        else:
            array = allocate_aligned((blocks[-1].stop, *output.row_shape), output.dtype)
            self.spill_policy.track_memory(array.base, array.nbytes)
        for nodes in blocks:
            array[nodes] = read_rows(nodes)
        return array

    def import_factor(self, factor: Factor) -> Factor:
        """Return a factor from outside this run in a form that all tasks can read.

        The result does not depend on the location of stored rows. A cluster's workers copy those
        if they can access them and scratch; otherwise this process sends them block by block.
        """
        array, output = factor.array, get_output_spec(factor.array, factor.clusters)
        is_remote = self.cluster is not None and (
            array.shape[0] * output.row_bytes > SMALL_FACTOR_BYTES
        )
        if isinstance(array, StoredArray):
            if (
                is_remote
                and self._can_workers_spill()
                and self.scheduler.can_read_path(array.source_path)
            ):
                return self._copy_to_scratch(factor)
        elif not is_remote:
            return factor
        rows = self.load_array(factor.domain, output, array.__getitem__)
        return Factor(factor.domain, rows, factor.clusters)

    def detach_factor(self, factor: Factor) -> Factor:
        """Return a copy that outlives this run and its cluster, in scratch or in this process."""
        if not isinstance(factor.array, da.Array):
            return factor.drop_products()
        if factor.array.nbytes <= SMALL_FACTOR_BYTES or not self._can_workers_spill():
            return Factor(factor.domain, factor.to_numpy(), factor.clusters)
        return self._copy_to_scratch(factor)

    def _copy_to_scratch(self, factor: Factor) -> Factor:
        block_pass = BlockPass(factor.domain, self.blocks[factor.domain])
        block_pass.add_output(get_output_spec(factor.array, factor.clusters))
        operands = (block_pass.add_operand(factor),)
        return self._run_pass(block_pass, copy_block, operands, spill=True)[0][0]

    def _upload_array(
        self, domain: str, output: OutputSpec, read_rows: Callable[[slice], Any]
    ) -> da.Array:
        """Send rows to the workers in chunks of about SMALL_FACTOR_BYTES, one at a time."""
        blocks, nodes = self.blocks[domain], dict[Key, Any]()
        group_size = max(SMALL_FACTOR_BYTES // (blocks[0].stop * output.row_bytes), 1)
        groups = [blocks[indices] for indices in split_range(len(blocks), group_size)]
        row_ranges = [slice(group[0].start, group[-1].stop) for group in groups]
        chunks = create_chunks("factor", row_ranges, output.row_shape, output.dtype)
        for key, group in zip(chunks.keys, groups, strict=True):
            rows = np.concatenate([read_rows(block) for block in group], dtype=output.dtype)
            graph = TaskGraph("dmca-upload", {key: DataNode(key, rows)})
            acknowledgement = graph.add_task("", len, TaskRef(key))
            nodes |= self.scheduler.run_graph(graph, [acknowledgement.key], [key], 1)[1]
        return self._wrap_chunks(chunks, nodes, Lineage())


def _take_block(nodes: slice, block: np.ndarray, sorted_indices: np.ndarray) -> list[np.ndarray]:
    first, last = np.searchsorted(sorted_indices, [nodes.start, nodes.stop])
    return [block[sorted_indices[first:last] - nodes.start]]
