"""The state of the open runs in one process: tile caches, task concurrency and the BLAS limit."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

from threadpoolctl import threadpool_limits

from dmca.resources.cache import TileCache


class SharedContext:
    """Enters a process-wide context for its first user, and exits it when the last one leaves."""

    def __init__(self, create_context: Callable[[], AbstractContextManager[Any]]) -> None:
        self._create_context, self._exit_stack = create_context, ExitStack()
        self._lock, self._user_count = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._user_count:
                self._exit_stack.enter_context(self._create_context())
            self._user_count += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._user_count -= 1
            if not self._user_count:
                self._exit_stack.close()


def _limit_blas_threads() -> threadpool_limits:
    import_module("scipy.linalg")  # it has a BLAS of its own, which must be loaded to be limited
    return threadpool_limits(1, "blas")


# The rounding of BLAS depends on its number of threads, and dask supplies the parallelism.
single_threaded_blas = SharedContext(_limit_blas_threads)


@dataclass
class _RunState:
    cache: TileCache = field(default_factory=TileCache)
    condition: threading.Condition = field(default_factory=threading.Condition)
    running_task_count: int = 0
    finished_task_count: int = 0
    user_count: int = 0  # a client and its in-process workers share one state


_open_runs: dict[str, _RunState] = {}
_registry_lock = threading.Lock()


@contextmanager
def open_run(run_id: str) -> Iterator[None]:
    """Keep the tile cache of `run_id`, and BLAS at one thread, until the context ends."""
    with _registry_lock:
        state = _open_runs.setdefault(run_id, _RunState())
        state.user_count += 1
    try:
        with single_threaded_blas:
            yield
    finally:
        with _registry_lock:
            state.user_count -= 1
            if not state.user_count:
                del _open_runs[run_id]


def run_task[Result](
    run_id: str, max_concurrency: int, function: Callable[..., Result], *arguments: Any
) -> Result:
    """Call `function(*arguments)` once fewer than `max_concurrency` tasks of the run are active."""
    with open_run(run_id):
        state = _open_runs[run_id]
        with state.condition:
            state.condition.wait_for(lambda: state.running_task_count < max_concurrency)
            state.running_task_count += 1
        try:
            return function(*arguments)
        finally:
            with state.condition:
                state.running_task_count -= 1
                state.finished_task_count += 1
                state.condition.notify_all()


def wait_for_tasks(run_id: str) -> None:
    """Block until no task of the open run `run_id` is active in this process."""
    state = _open_runs[run_id]
    with state.condition:
        state.condition.wait_for(lambda: not state.running_task_count)


def count_finished_tasks(run_id: str) -> int:
    """Return the number of tasks of the run `run_id` that have ended in this process."""
    return _open_runs[run_id].finished_task_count if run_id in _open_runs else 0


def get_tile_cache(run_id: str) -> TileCache:
    return _open_runs[run_id].cache
