"""The memory and the number of tasks of each pass, for local threads or a cluster's workers."""

from contextlib import ExitStack
from math import ceil, log2
from typing import Self

from dmca._types import Location, MemorySize
from dmca.array.block_pass import BlockPass
from dmca.array.factor import OutputSpec
from dmca.array.graph import SMALL_RESULT_BYTES
from dmca.array.spilling import SpillPolicy
from dmca.resources import process
from dmca.resources.cluster import ClusterScheduler, create_scheduler
from dmca.resources.memory import (
    PROCESS_BYTES,
    WORKER_BYTES,
    require_memory,
    require_worker_memory,
    resolve_memory_budget,
)
from dmca.resources.memory_plan import MemoryPlan, PassPlan
from dmca.resources.scheduler import get_active_client, get_thread_count
from dmca.storage.matrix import Store

_CLIENT_BYTES_PER_NODE = 24  # for the labels, confidence and degrees; none on a cluster
_LOCAL_TASKS_PER_THREAD = 4  # evens out the load
_CLUSTER_TASKS_PER_THREAD = 2  # also a backlog, which lets an adaptive cluster grow
_TASK_WORK = 2**21  # entries; about 50 ms, against a few ms of scheduling
_MAX_TASKS_PER_THREAD = 8  # one scheduler serves all threads, so tasks then grow instead


def create_plan(store: Store, memory: MemorySize, thread_count: int) -> MemoryPlan:
    """Return the division of the client's budget for a run on `store`."""
    node_count = sum(store.sizes.values()) if get_active_client() is None else 0
    base_bytes = PROCESS_BYTES + _CLIENT_BYTES_PER_NODE * node_count
    return MemoryPlan(resolve_memory_budget(memory), base_bytes, thread_count)


class PassPlanner:
    """Opens dask's configured scheduler, and divides the memory budget for each pass.

    Parameters
    ----------
    store : Store
        Decides the partition of each domain into blocks.
    memory : int, str or None
        The budget of this process. A cluster's workers are bound by their own limits.
    scratch : path or URL, optional
        Parent directory for factors that do not fit in memory.
    """

    def __init__(
        self, store: Store, memory: MemorySize = None, scratch: Location | None = None
    ) -> None:
        self.blocks = {domain: store.get_blocks(domain) for domain in store.sizes}
        self.plan = create_plan(store, memory, get_thread_count())
        self._resident_bytes = store.resident_bytes
        self._broadcast_domains = {
            pair[1 - pair.index(domain)]
            for pair, matrix in store.matrices.items()
            for domain in matrix.row_blocks
        }
        process.release_freed_memory()
        # Memory that the process already holds, beyond dmca's own, belongs to the caller.
        baseline_bytes = process.get_resident_bytes() - self.plan.base_bytes - self._resident_bytes
        self._memory_limit = self.plan.budget + max(baseline_bytes, 0)
        with ExitStack() as stack:
            required_paths = [] if store.url is None else [f"{store.url}/zarr.json"]
            self.scheduler = stack.enter_context(create_scheduler(required_paths))
            self.cluster = self.scheduler if isinstance(self.scheduler, ClusterScheduler) else None
            self.spill_policy = SpillPolicy(self.scheduler, scratch)
            self._exit_stack = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._exit_stack.close()

    def require_task_memory(self, byte_count: int, job: str) -> None:
        """Raise BudgetError unless every process that runs tasks has `byte_count` bytes for one."""
        if self.cluster is None:
            require_memory(self.plan.budget, self.plan.base_bytes + byte_count, job)
        else:
            self.scheduler.refresh_workers()
            plan = self.get_worker_plan()
            require_worker_memory(plan.budget, plan.base_bytes + byte_count, job)

    def get_worker_plan(self, broadcast_bytes: int = 0) -> MemoryPlan:
        """Return the plan of the smallest worker, which holds broadcast arrays twice."""
        assert self.cluster is not None
        thread_count = max(worker.thread_count for worker in self.cluster.workers.values())
        base_bytes = WORKER_BYTES + 2 * broadcast_bytes
        return MemoryPlan(self.cluster.min_worker_memory, base_bytes, thread_count, is_client=False)

    @property
    def task_plan(self) -> MemoryPlan:
        """The plan of the smallest process that runs tasks."""
        return self.plan if self.cluster is None else self.get_worker_plan()

    @property
    def factor_allowance(self) -> int:
        """The number of bytes that factors may take in memory, on all workers together."""
        if self.cluster is None:
            return self.plan.factor_bytes
        return self.get_worker_plan().factor_bytes * len(self.cluster.workers)

    def _can_workers_spill(self) -> bool:
        return self.cluster is not None and self.spill_policy.can_spill()

    def _should_spill(self, domain: str, output: OutputSpec, pending_bytes: int = 0) -> bool:
        row_count, is_broadcast = self.blocks[domain][-1].stop, domain in self._broadcast_domains
        return self.spill_policy.should_spill(
            output, row_count, self.factor_allowance - pending_bytes, is_broadcast
        )

    def _should_split(self, block_pass: BlockPass) -> bool:
        """Return whether the partial sums of W' H exceed the budget, and splitting them helps."""
        if not block_pass.transpose_products:
            return False
        plan = self.plan
        if self.cluster is not None:
            plan = self.get_worker_plan(block_pass.broadcast_bytes)
        task_bytes = block_pass.task_bytes
        is_too_large = plan.get_minimum_budget(task_bytes) > plan.budget
        return is_too_large and block_pass.min_task_bytes < task_bytes

    def _plan_pass(
        self, block_pass: BlockPass, task_bytes: int, pending_bytes: int
    ) -> tuple[PassPlan, int]:
        """Return a pass's memory plan, and the depth of its tasks in the tree of blocks.

        A task may exceed its share, at the cost of the cache; it is refused only if it cannot fit.
        """
        job = f"pass over the nodes of {block_pass.domain}"
        factor_bytes = self.spill_policy.allocated_bytes + pending_bytes
        is_streaming = block_pass.streams_factors
        if self.cluster is None:
            if self.plan.base_bytes + factor_bytes + task_bytes > self.plan.budget:
                require_memory(self.plan.budget, self.plan.get_required_budget(task_bytes), job)
            used_bytes = factor_bytes + self._resident_bytes
            plan = self.plan.plan_pass(task_bytes, used_bytes, is_streaming)
            thread_count = plan.max_concurrency
            task_count = 1 if thread_count == 1 else thread_count * _LOCAL_TASKS_PER_THREAD
        else:
            workers = self.cluster.workers.values()
            worker_plan = self.get_worker_plan(block_pass.broadcast_bytes)
            if worker_plan.base_bytes + task_bytes > worker_plan.budget:
                require_worker_memory(
                    worker_plan.budget, worker_plan.get_required_budget(task_bytes), job
                )
            used_bytes = (factor_bytes + 2 * self._resident_bytes) // len(workers)
            plan = worker_plan.plan_pass(task_bytes, used_bytes, is_streaming)
            thread_count = sum(min(worker.thread_count, plan.max_concurrency) for worker in workers)
            work_count = min(
                ceil(block_pass.work / _TASK_WORK), thread_count * _MAX_TASKS_PER_THREAD
            )
            task_count = max(thread_count * _CLUSTER_TASKS_PER_THREAD, work_count)
            if not block_pass.operators and block_pass.data_bytes <= SMALL_RESULT_BYTES:
                return plan, 0  # scheduling further tasks would cost more than this pass
        if is_streaming and thread_count.bit_count() == 1:  # each further task reads H again
            task_count = thread_count
        return plan, min(ceil(log2(task_count)), block_pass.max_depth)
