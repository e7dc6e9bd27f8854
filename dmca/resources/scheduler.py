"""Runs task graphs on the scheduler that dask's configuration selects."""

import sys
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from functools import partial
from numbers import Integral
from typing import Any, Self

import dask.config
import dask.local
import dask.threaded
from dask.base import get_scheduler
from dask.callbacks import Callback
from dask.task_spec import DataNode, TaskRef
from dask.typing import Key

from dmca.errors import InputError
from dmca.resources.limits import get_current_worker, get_process_cpu_count
from dmca.resources.progress import track_step
from dmca.resources.reduction import TaskGraph, map_leaves, split_into_tree
from dmca.resources.runtime import count_finished_tasks, open_run, run_task, wait_for_tasks

type Call = tuple[Any, ...]  # a function, and then its arguments

_thread_limit: ContextVar[int | None] = ContextVar("dmca_thread_limit", default=None)


class Scheduler(ABC):
    """A context in which the graphs of one run are executed.

    Attributes
    ----------
    is_remote : bool
        Whether tasks run on the workers of a distributed cluster.
    shares_memory : bool
        Whether tasks run in this process, and so can write to its arrays.
    reduction_levels : int
        The number of levels of a binary tree of sums that one task adds.
    """

    is_remote: bool
    shares_memory = False
    reduction_levels: int

    def __init__(self) -> None:
        self.run_id, self._exit_stack = uuid.uuid4().hex, ExitStack()

    def __enter__(self) -> Self:
        self._exit_stack.enter_context(open_run(self.run_id))
        return self

    def __exit__(self, *_: object) -> None:
        self._exit_stack.close()

    @property
    def thread_count(self) -> int:
        """The number of tasks that can run at once."""
        return get_thread_count()

    @abstractmethod
    def run_graph(
        self,
        graph: TaskGraph,
        computed_keys: list[Key],
        persisted_keys: list[Key],
        max_concurrency: int,
    ) -> tuple[list[Any], dict[Key, Any]]:
        """Return the values of `computed_keys`, and a graph node for each of `persisted_keys`.

        On a cluster such a node is a future, whose value stays on the workers.
        """

    def share_data(self, value: Any) -> Any:
        """Return a task argument for a large `value` that many graphs of this run use."""
        return value

    def refresh_workers(self) -> None:  # noqa: B027
        """Update the list of workers, if there are any."""

    def can_access_path(self, url: str) -> bool:
        """Return whether all tasks can access a file that this process creates at `url`."""
        return True

    def can_read_path(self, url: str) -> bool:
        """Return whether all tasks can access the existing file `url`."""
        return True

    def map_calls(self, name: str, calls: Sequence[Call], max_concurrency: int) -> list[Any]:
        """Return the result of each call. Arguments may come from `share_data`."""
        graph, tasks = self._add_calls(name, calls, max_concurrency)
        return self.run_graph(graph, [task.key for task in tasks], [], max_concurrency)[0]

    def sum_calls(self, name: str, calls: Sequence[Call], max_concurrency: int) -> Any:
        """Return the results of the calls, added in a fixed order by `add_summaries`."""
        graph, tasks = self._add_calls(name, calls, max_concurrency)
        tree = map_leaves(lambda leaf: tasks[leaf.start], split_into_tree(len(tasks), len(tasks)))
        total = graph.add_sum(tree, self.reduction_levels)
        return self.run_graph(graph, [total.key], [], max_concurrency)[0][0]

    def _add_calls(
        self, name: str, calls: Sequence[Call], max_concurrency: int
    ) -> tuple[TaskGraph, list[TaskRef]]:
        self.refresh_workers()
        graph = TaskGraph(f"dmca-{name}")
        add_call = partial(graph.add_task, "", run_task, self.run_id, max_concurrency)
        return graph, [add_call(*call) for call in calls]


class LocalScheduler(Scheduler):
    """Dask's configured local scheduler, which is the threaded one by default.

    Parameters
    ----------
    shares_memory : bool
        If true, tasks need the memory or the open files of this process, so threads take the
        place of any configured scheduler but the synchronous one.
    """

    is_remote, reduction_levels = False, 1

    def __init__(self, shares_memory: bool = False) -> None:
        super().__init__()
        self._get: Callable[..., Any] | None = None
        self._pools: dict[int, Executor] = {}
        if dask.config.get("scheduler", None) not in (None, "dask.distributed", "distributed"):
            get = get_scheduler()
            is_excluded = shares_memory and get is not dask.local.get_sync
            if not (is_excluded or get is dask.threaded.get or _get_client_of(get)):
                self._get = get
        self.shares_memory = self._get in (None, dask.local.get_sync)

    def run_graph(
        self,
        graph: TaskGraph,
        computed_keys: list[Key],
        persisted_keys: list[Key],
        max_concurrency: int,
    ) -> tuple[list[Any], dict[Key, Any]]:
        if self._get is not None:
            get = self._get
        elif len(graph.placement_order) == 1 and graph.is_sorted and not Callback.active:
            get = _evaluate_in_order
        elif (thread_count := min(max_concurrency, self.thread_count)) == 1:
            get = dask.local.get_sync
        else:
            get = partial(dask.threaded.get, pool=self._get_pool(thread_count))
        try:
            with self._track_graph(graph):
                values, chunks = get(graph.tasks, [computed_keys, persisted_keys])
        except BaseException:
            wait_for_tasks(self.run_id)  # they may write to directories that the caller deletes
            raise
        pairs = zip(persisted_keys, chunks, strict=True)
        return list(values), {key: DataNode(key, chunk) for key, chunk in pairs}

    def _track_graph(self, graph: TaskGraph) -> AbstractContextManager[None]:
        """Show the fraction of finished tasks, which is known if they run in this process."""
        if not self.shares_memory:
            return nullcontext()
        initial_count = count_finished_tasks(self.run_id)

        def get_fraction() -> float:
            return (count_finished_tasks(self.run_id) - initial_count) / len(list_work_keys(graph))

        return track_step(get_fraction=get_fraction)

    def _get_pool(self, thread_count: int) -> Executor:
        """Return dask's configured pool, or one that is shut down when the run ends.

        Dask's cached pools would outlive the run, and deadlock in a process that is forked later.
        """
        if (pool := dask.config.get("pool", None)) is not None:
            return pool
        if thread_count not in self._pools:
            pool = dask.threaded.ContextAwareThreadPoolExecutor(thread_count)
            self._exit_stack.callback(pool.shutdown, cancel_futures=True)
            self._pools[thread_count] = pool
        return self._pools[thread_count]


def list_work_keys(graph: TaskGraph) -> list[Key]:
    """Return the keys of the tasks that do a graph's work, without its inputs and sums."""
    return [key for key, task in graph.tasks.items() if getattr(task, "func", None) is run_task]


def _evaluate_in_order(tasks: dict[Key, Any], keys: list[list[Key]]) -> list[list[Any]]:
    """Evaluate a topologically sorted graph. Scheduling would double the time of a small pass."""
    values: dict[Key, Any] = {}
    for key, task in tasks.items():
        values[key] = task(values)
    return [[values[key] for key in group] for group in keys]


@contextmanager
def limit_threads(n_jobs: int | None) -> Iterator[None]:
    """Limit the local threads of the runs in this context; -1 is all cores, -2 all but one."""
    if n_jobs is not None and (
        isinstance(n_jobs, bool) or not isinstance(n_jobs, Integral) or n_jobs == 0
    ):
        raise InputError(f"n_jobs={n_jobs!r}: give a positive integer, -1 for all cores, or None.")
    if n_jobs is not None and n_jobs < 0:
        n_jobs = max(get_process_cpu_count() + 1 + n_jobs, 1)
    token = _thread_limit.set(int(n_jobs) if n_jobs else _thread_limit.get())
    try:
        yield
    finally:
        _thread_limit.reset(token)


def get_thread_count() -> int:
    """Return the number of local threads: `n_jobs`, dask's `num_workers`, or the CPU limit.

    Inside a dask task, the default is at most the worker's `nthreads`.
    """
    if count := _thread_limit.get() or dask.config.get("num_workers", None):
        return int(count)
    worker = get_current_worker()
    cpu_count = get_process_cpu_count()
    return cpu_count if worker is None else min(cpu_count, worker.state.nthreads)


def get_active_client() -> Any:
    """Return the distributed client that dask's configuration selects, or None.

    A fit inside a worker's task stays within that task.
    """
    distributed = sys.modules.get("distributed")
    if distributed is None or get_current_worker() is not None:
        return None
    if dask.config.get("scheduler", None) not in (None, "dask.distributed", "distributed"):
        return _get_client_of(get_scheduler())
    try:
        client = distributed.Client.current()
    except ValueError:
        return None
    if client.asynchronous:  # true only in the thread of its event loop
        raise InputError(
            "The active Client has asynchronous=True, and this call would block its event loop. "
            "Run it in a thread, as in `await asyncio.to_thread(model.fit, data)`, or use a "
            "synchronous Client."
        )
    return client


def _get_client_of(get: Callable[..., Any]) -> Any:
    """Return the distributed client whose method `get` is, or None."""
    owner, distributed = getattr(get, "__self__", None), sys.modules.get("distributed")
    return owner if distributed is not None and isinstance(owner, distributed.Client) else None
