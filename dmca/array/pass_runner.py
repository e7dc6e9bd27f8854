"""Runs passes on dask's configured scheduler, and keeps their factors."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from math import ceil, inf, prod
from typing import Any

import dask.array as da
import numpy as np
from dask.task_spec import DataNode
from dask.typing import Key

from dmca._types import Location, MemorySize
from dmca.array.block_pass import BlockPass
from dmca.array.calls import ValueKey, add_size_task
from dmca.array.factor import (
    Factor,
    FactorLayer,
    Lineage,
    OutputSpec,
    PersistedValue,
    build_dask_array,
    merge_lineages,
)
from dmca.array.graph import LazyChunks, PassGraph, create_chunks
from dmca.array.operator import Product
from dmca.array.pass_planner import PassPlanner
from dmca.array.spilling import LARGE_FACTOR_BYTES
from dmca.array.task import PassSpec, map_nested
from dmca.array.tile_products import allocate_aligned
from dmca.storage.arrays import StoredArray
from dmca.storage.matrix import Store

# After this many passes a factor is written out, so that the scheduler can forget its history.
_MAX_LINEAGE_DEPTH = 24
_LARGE_INPUT_DEPTH = 8  # the cost of a pass whose history keeps a large array in scratch


class PassRunner(PassPlanner):
    """Builds the dask graph of each pass, and persists its factors.

    Attributes
    ----------
    pass_count : int
        The number of passes so far that read tiles.
    stage_name : str
        The stage after which tasks are named.
    on_pass : callable
        Called after each pass that reads tiles.
    """

    def __init__(
        self, store: Store, memory: MemorySize = None, scratch: Location | None = None
    ) -> None:
        super().__init__(store, memory, scratch)
        self.pass_count, self.stage_name = 0, "pass"
        self.on_pass: Callable[[], None] = lambda: None

    def map_blocks(
        self,
        domain: str,
        block_function: Callable[..., Any],
        *operands: Any,
        outputs: Sequence[OutputSpec] = (),
        persist_summary: bool = False,
    ) -> Any:
        """Call `block_function(nodes, *operands)` on every block of `domain`, in one pass.

        Parameters
        ----------
        domain : str
            The domain whose blocks are mapped. `nodes` is a block's range of node indices.
        block_function : callable
            Returns a block for each output and then a summary, or only the summary if there are
            no outputs. It must not modify its arguments.
        *operands
            Factors, products and tile operands, also inside lists, tuples and dicts, are replaced
            by the block's part, and a `PersistedValue` by its object. Anything else is passed as
            it is.
        outputs : sequence of OutputSpec
            The factors to produce.
        persist_summary : bool
            If true, the summary stays on the workers and is returned as a `PersistedValue`.

        Returns
        -------
        tuple or summary
            The form of the block function's result, with factors in place of blocks and the
            summaries added by `add_summaries`.
        """
        self.scheduler.refresh_workers()
        leaves: list[Any] = []
        map_nested(leaves.append, operands)
        self._compute_transpose_products(domain, leaves)
        thread_count = 1 if self.cluster is None else self.cluster.thread_count
        task_count = min(thread_count, len(self.blocks[domain]) // 2 + 1)
        for min_task_count in task_count, inf:  # the second fuses no W' H, and so takes less memory
            block_pass = BlockPass(domain, self.blocks[domain])
            placeholders = map_nested(block_pass.add_operand, operands)
            for output in outputs:
                block_pass.add_output(output, min_task_count)
            if not self._should_split(block_pass):
                break
        factors, products, summary = self._run_pass(
            block_pass, block_function, placeholders, persist_summary=persist_summary
        )
        for product, result in zip(block_pass.transpose_products, products, strict=True):
            assert isinstance(product.source, int)
            factors[product.source].products[block_pass.operators[product.operator].key] = result
        return (*factors, summary) if outputs else summary

    def multiply(self, domain: str, product: Product) -> Factor:
        """Evaluate W H or W' H as a factor of `domain`."""
        operator, factor = product.operator, product.factor
        if not operator.has_row_blocks(domain):
            self.scheduler.refresh_workers()
            self._compute_transpose_products(domain, [product])
            return factor.products[operator.key].drop_products()
        output = OutputSpec(operator.dtype, None if factor.is_vector else factor.width)
        return self.map_blocks(domain, copy_block, product, outputs=[output])[0]

    @property
    def task_name(self) -> str:
        """The prefix of task keys. The dashboard would cut it at a word with a space."""
        return f"dmca {self.stage_name}".replace(" ", "-")

    def _compute_transpose_products(self, domain: str, operands: Iterable[Any]) -> None:
        """Compute each W' H among `operands` that a pass over `domain` cannot form itself."""
        pending: dict[str, dict[Any, Product]] = {}
        for operand in operands:
            if isinstance(operand, Product) and not operand.operator.has_row_blocks(domain):
                operator, factor = operand.operator, operand.factor
                if operator.key not in factor.products:
                    pending.setdefault(factor.domain, {})[operator.key, factor] = operand
        for other, products in pending.items():
            self._run_transpose_pass(other, list(products.values()))

    def _run_transpose_pass(self, domain: str, products: list[Product]) -> None:
        block_pass = BlockPass(domain, self.blocks[domain])
        for product in products:
            block_pass.add_transpose_product(product)
        thread_count = 1 if self.cluster is None else self.cluster.thread_count
        range_count = ceil(thread_count / 2**block_pass.max_depth)
        if self._should_split(block_pass):
            range_count = max(product.row_count for product in block_pass.transpose_products)
        if range_count > 1 and len(products) > 1:
            for product in products:
                self._run_transpose_pass(domain, [product])
            return
        if range_count > 1:
            block_pass.split_columns(range_count)
        results = self._run_pass(block_pass, None, ())[1]
        for product, result in zip(products, results, strict=True):
            product.factor.products[product.operator.key] = result

    def _run_pass(
        self,
        block_pass: BlockPass,
        block_function: Callable[..., Any] | None,
        operands: tuple[Any, ...],
        spill: bool = False,
        persist_summary: bool = False,
    ) -> tuple[list[Factor], list[Factor], Any]:
        """Return the outputs, the transpose products and the summary of a pass."""
        domain = block_pass.domain
        lineage = self._extend_lineage([each.array for each in block_pass.inputs])
        is_lineage_full = lineage.depth > _MAX_LINEAGE_DEPTH
        spill = spill or (is_lineage_full and self._can_workers_spill())
        targets, pending_bytes = self._create_targets(block_pass, spill)
        task_bytes = block_pass.task_bytes
        plan, depth = self._plan_pass(block_pass, task_bytes, pending_bytes)
        spare_bytes = max(plan.task_bytes - task_bytes, 0)
        spec = PassSpec(
            run_id=self.scheduler.run_id,
            pass_index=self.pass_count,
            domain=domain,
            block_function=block_function,
            operands=operands,
            row_products=block_pass.row_products,
            outputs=block_pass.outputs,
            targets=targets,
            transpose_products=block_pass.transpose_products,
            batch_size=1 + spare_bytes // block_pass.prepared_block_bytes,
            cache_bytes=plan.cache_bytes,
            memory_limit=self.cluster.min_worker_memory if self.cluster else self._memory_limit,
        )
        graph = PassGraph(
            self.task_name, block_pass, spec, depth, self.scheduler, plan.max_concurrency
        )
        lazy_arrays = [*filter(None, graph.outputs), *graph.transpose_products]
        computed_keys: list[Key] = [] if graph.summary_key is None else [graph.summary_key]
        persisted_keys = [key for chunks in lazy_arrays for key in chunks.keys]
        if value_key := graph.summary_key if persist_summary else None:
            computed_keys = [add_size_task(graph.graph, value_key)]
            persisted_keys.append(value_key)
        summaries, nodes = self.scheduler.run_graph(
            graph.graph, computed_keys, persisted_keys, plan.max_concurrency
        )
        if value_key:
            summaries = [self._wrap_value(value_key, summaries[0], nodes, lineage)]
        factors = []
        for output, chunks, target in zip(block_pass.outputs, graph.outputs, targets, strict=True):
            if isinstance(target, np.ndarray):
                chunks = create_chunks(
                    "factor", [slice(0, len(target))], output.row_shape, output.dtype
                )
                nodes[chunks.keys[0]] = DataNode(chunks.keys[0], target)
            array = target if chunks is None else self._wrap_chunks(chunks, nodes, lineage)
            factor = Factor(domain, array, output.clusters)
            if is_lineage_full and isinstance(array, da.Array):  # workers cannot write to scratch
                factor = Factor(domain, factor.to_numpy(), output.clusters)
            factors.append(factor)
        products = [
            Factor(
                block_pass.operators[product.operator].get_other_domain(domain),
                self._wrap_chunks(chunks, nodes, lineage),
            )
            for product, chunks in zip(
                spec.transpose_products, graph.transpose_products, strict=True
            )
        ]
        if block_pass.operators:
            self.pass_count += 1
            self._finish_pass()
        return factors, products, summaries[0] if summaries else None

    def _create_targets(self, block_pass: BlockPass, spill: bool) -> tuple[list[Any], int]:
        """Return where tasks write each output, and the bytes of those that stay in memory.

        A target is a scratch array; one numpy array if tasks share this process's memory, which
        saves concatenating the chunks later; or None if each task returns its own chunk.
        """
        targets, pending_bytes, row_count = list[Any](), 0, block_pass.blocks[-1].stop
        for output in block_pass.outputs:
            if not output.keep:
                targets.append(None)
            elif spill or self._should_spill(block_pass.domain, output, pending_bytes):
                targets.append(self.spill_policy.create_array(output, block_pass.blocks))
            else:
                pending_bytes += row_count * output.row_bytes
                shape, is_shared = (row_count, *output.row_shape), self.scheduler.shares_memory
                targets.append(allocate_aligned(shape, output.dtype) if is_shared else None)
        return targets, pending_bytes

    def _finish_pass(self) -> None:
        self.on_pass()

    def _extend_lineage(self, inputs: Sequence[Any]) -> Lineage:
        """Return the lineage of a result of `inputs`. A local scheduler keeps no history."""
        if self.cluster is None:
            return Lineage()
        lineage = merge_lineages(inputs)
        has_large_input = any(
            isinstance(array, StoredArray)
            and prod(array.shape) * array.dtype.itemsize > LARGE_FACTOR_BYTES
            for array in inputs
        )
        depth = lineage.depth + (_LARGE_INPUT_DEPTH if has_large_input else 1)
        return Lineage(depth, lineage.stored_arrays)

    def _wrap_chunks(
        self, chunks: LazyChunks, nodes: Mapping[Key, Any], lineage: Lineage
    ) -> da.Array:
        """Return the persisted dask array whose chunks are in `nodes`."""
        layer = FactorLayer({key: nodes[key] for key in chunks.keys}, lineage)
        array = build_dask_array(chunks.name, layer, *chunks[2:])
        self.spill_policy.track_memory(layer, int(array.nbytes))
        return array

    def _wrap_value(
        self, key: ValueKey, byte_count: int, nodes: Mapping[Key, Any], lineage: Lineage
    ) -> PersistedValue:
        chunks = LazyChunks(key[0], [key], [slice(0, byte_count)], (), "uint8")
        return PersistedValue(self._wrap_chunks(chunks, nodes, lineage))


def copy_block(nodes: slice, block: np.ndarray) -> tuple[np.ndarray, None]:
    return block, None
