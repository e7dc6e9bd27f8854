"""The context of a fit, with the iteration loop, checkpoints and progress of all solvers."""

from asyncio import CancelledError
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from copy import copy
from math import inf, log
from typing import Any, NamedTuple, Self

from dmca._types import Location, MemorySize
from dmca.array.executor import BlockExecutor
from dmca.array.factor import Factor
from dmca.driver.checkpoint import CheckpointStore
from dmca.driver.records import RecordTypes
from dmca.resources.memory import PROCESS_BYTES
from dmca.resources.progress import ProgressDisplay
from dmca.resources.runtime import get_tile_cache
from dmca.storage.build import build_store
from dmca.storage.matrix import Store, TiledMatrix
from dmca.storage.names import NodeNames
from dmca.storage.sources import EntryBatch, EntrySource
from dmca.storage.tiling import estimate_tiling_bytes


class IterationStats(NamedTuple):
    """What one iteration reports to `FitContext.iterate`."""

    change: float  # the loop has converged once this is at most `tol`
    objective: float | None = None


class ConvergenceResult(NamedTuple):
    """The outcome of `FitContext.iterate`."""

    history: list[dict[str, Any]]  # the stage, iteration, change and objective of each iteration
    stop_reason: str  # "converged" or "max_iter"

    @property
    def n_iter(self) -> int:
        return len(self.history)


class _Scope(NamedTuple):
    path: str  # the key in a checkpoint, such as "/fit-0/search-0"
    name: str
    child_counts: Counter[str]  # the number of stages started inside this one, by name
    title: str  # for the progress display
    fraction: float | None = None  # done, of the innermost loop


class FitContext:
    """What a solver needs: the matrices, an executor for passes, and checkpointed stages.

    A resumed run calls the same code again, and its finished stages return their records. Code
    between stages must therefore be deterministic, and states are never changed in place.
    The `name` of a stage or loop is its key in checkpoints, and is independent of its function.

    Parameters
    ----------
    store : Store
        The matrices.
    memory : int, str or None
        The memory budget of this process.
    scratch : path or URL, optional
        Parent directory for arrays that do not fit in memory.
    progress : bool, default False
        Whether to show the stage, its fraction done and the elapsed time.
    """

    def __init__(
        self,
        store: Store,
        memory: MemorySize = None,
        scratch: Location | None = None,
        *,
        progress: bool = False,
    ) -> None:
        self.store, self.sizes = store, store.sizes
        self.input_store = store  # stays the same if `store` is replaced by a derived one
        self.executor = BlockExecutor(store, memory, scratch)
        self.map_blocks, self.multiply = self.executor.map_blocks, self.executor.multiply
        self._checkpoint = CheckpointStore(None, {}, self.executor)
        self._scopes: list[_Scope] = [_Scope("", "fit", Counter(), "")]
        self._stage_counts: dict[str, int] = {}
        self.progress = ProgressDisplay("preparation", progress)
        self.executor.on_pass = self.progress.count_pass

    def __enter__(self) -> Self:
        self.progress.__enter__()
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        with self.executor:
            self.progress.__exit__()
            cluster = self.executor.cluster
            if error_type is None:
                self._checkpoint.save()
            # Saving would wait for lost factors to be recomputed; the last checkpoint stays.
            elif cluster is None or not cluster.has_lost_workers():
                with suppress(Exception, CancelledError):  # the first error is the one to report
                    self._checkpoint.save()

    def with_store(self, store: Store) -> Self:
        """Return a context for other matrices of the same nodes, which shares the executor."""
        context = copy(self)
        context.store = store
        return context

    def build_network(
        self, list_edges: Callable[..., tuple], factors: list[Factor], max_edge_count: int
    ) -> TiledMatrix:
        """Tile and symmetrize a network that a solver has computed, on this store's partition.

        `list_edges(nodes, *blocks)` returns the rows, columns and weights of the edges that start
        in the block `nodes`, from its rows of `factors`. The workers of a cluster tile the network
        if they share the scratch directory.
        """
        plan, policy, domain = self.executor.plan, self.executor.spill_policy, factors[0].domain
        source = _create_edge_source(self.executor, list_edges, factors, max_edge_count)
        get_tile_cache(self.executor.scheduler.run_id).clear()  # the import needs its memory
        is_small = not source.partitions and 16 * max_edge_count <= plan.reserved_bytes / 4
        if not is_small:
            policy.require_scratch(8 * max_edge_count)
        store = build_store(
            {domain: NodeNames.from_count(self.sizes[domain])},
            {},
            {domain: source},
            target=None if is_small else policy.scratch.allocate_url(),
            memory=PROCESS_BYTES + max(plan.working_bytes, 2 * estimate_tiling_bytes(source)),
            scratch=policy.scratch.parent,
            block_sizes=self.store.block_sizes,
        )
        return store.matrices[domain, domain]

    def resume(
        self,
        checkpoint: Location,
        identity: dict[str, str],
        record_types: RecordTypes | None = None,
    ) -> None:
        """Save checkpoints from now on, and restore an existing one, whose `identity` must match.

        `record_types` has the type tags of the dataclasses and named tuples that stages return.
        """
        checkpoint_store = CheckpointStore(checkpoint, identity, self.executor, record_types)
        checkpoint_store.restore()
        self._checkpoint = checkpoint_store

    def announce_stages(self, name: str, count: int) -> None:
        """Tell the progress display that the stage `name` will run `count` times."""
        self._stage_counts[name] = count

    def run_stage[State](
        self, name: str, function: Callable[..., State], *args: Any, **options: Any
    ) -> State:
        """Return `function(*args, **options)`, or its result from the checkpoint."""
        with self._enter_scope(name) as path:
            if (record := self._checkpoint.get_record(path)) is None:
                record = (function(*args, **options),)
                self._checkpoint.put_record(path, record)
            return record[0]

    def iterate[State](
        self,
        name: str,
        step: Callable[[State, int], tuple[State, IterationStats]],
        state: State,
        *,
        max_iter: int,
        tol: float = 0.0,
    ) -> tuple[State, ConvergenceResult]:
        """Repeat `step(state, iteration)` until its change is at most `tol`, or `max_iter` times.

        The state is recorded in the checkpoint after each iteration.
        """
        with self._enter_scope(name) as path:
            state, history = self._checkpoint.get_record(path) or (state, [])
            while not (is_converged := bool(history) and history[-1]["change"] <= tol):
                if (iteration := len(history)) >= max_iter:
                    break
                fraction = _estimate_fraction(history, max_iter, tol)
                with self._enter_scope(name, iteration, fraction):
                    state, (change, objective) = step(state, iteration)
                entry = {"stage": name, "iteration": iteration, "change": float(change)}
                entry["objective"] = None if objective is None else float(objective)
                history = [*history, entry]
                self._checkpoint.put_record(path, (state, history))
        return state, ConvergenceResult(history, "converged" if is_converged else "max_iter")

    @contextmanager
    def _enter_scope(
        self, name: str, index: int | None = None, fraction: float | None = None
    ) -> Iterator[str]:
        """Enter a stage or, with an `index`, an iteration, and yield its key in checkpoints."""
        parent = self._scopes[-1]
        path = f"{parent.path}/{name}-{parent.child_counts[name] if index is None else index}"
        parent.child_counts[name] += 1
        title = parent.title
        if index is None:
            label = name
            if name in self._stage_counts:
                label += f" {parent.child_counts[name]} of {self._stage_counts[name]}"
            title, fraction = f"{title} > {label}" if title else label, parent.fraction
        self._scopes.append(_Scope(path, name, Counter(), title, fraction))
        self.executor.stage_name = name
        self.progress.set_status(title, fraction)
        try:
            yield path
        finally:
            self._scopes.pop()
            self.executor.stage_name = parent.name
            self.progress.set_status(parent.title or title, parent.fraction)


def _create_edge_source(
    executor: BlockExecutor,
    list_edges: Callable[..., tuple],
    factors: list[Factor],
    max_edge_count: int,
) -> EntrySource:
    """Return a source with a batch for each block, and partitions if the workers can sort them."""
    blocks = executor.blocks[domain := factors[0].domain]
    arrays = [factor.to_dask(blocks) for factor in factors]
    batches = (
        EntryBatch(*list_edges(nodes, *(executor.compute_array(a.blocks[index]) for a in arrays)))
        for index, nodes in enumerate(blocks)
    )
    partitions = []
    if executor.cluster is not None and executor.spill_policy.can_spill():
        chunks = [array.to_delayed(optimize_graph=False).ravel() for array in arrays]
        partitions = [
            (_read_edges, list_edges, *call) for call in zip(blocks, *chunks, strict=True)
        ]
    shape = blocks[-1].stop, blocks[-1].stop
    name = f"the computed network of {domain}"
    return EntrySource(name, shape, max_edge_count, batches, partitions)


def _read_edges(list_edges: Callable[..., tuple], *arguments: Any) -> list[EntryBatch]:
    return [EntryBatch(*list_edges(*arguments))]


def _estimate_fraction(history: list[dict[str, Any]], max_iter: int, tol: float) -> float:
    """Return the fraction done of a loop whose change falls geometrically to `tol`."""
    fraction = len(history) / max_iter
    if history and inf > (first := history[0]["change"]) > tol > 0:
        return max(fraction, log(first / max(tol, history[-1]["change"])) / log(first / tol))
    return fraction
