"""Runs task graphs on a distributed cluster whose workers may join, leave and die."""

import logging
import traceback
import warnings
import weakref
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, Self
from urllib.parse import urlsplit

from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import TaskRef
from dask.typing import Key

from dmca.errors import BudgetError, InputError
from dmca.resources import filesystem as files
from dmca.resources.progress import track_step
from dmca.resources.reduction import TaskGraph
from dmca.resources.scheduler import LocalScheduler, Scheduler, get_active_client, list_work_keys
from dmca.resources.tls import protect_connections
from dmca.version import __version__

log = logging.getLogger(__name__)
_QUERY_TIMEOUT = 2.0  # seconds; a busy or lost scheduler must not block the progress display


class WorkerInfo(NamedTuple):
    thread_count: int
    memory_bytes: int  # at which the worker would pause
    has_memory_limit: bool  # if not, all workers of its host share `memory_bytes`


def create_scheduler(required_paths: Sequence[str] = ()) -> Scheduler:
    """Return the configured scheduler. A cluster's workers must see all `required_paths`."""
    client = get_active_client()
    return LocalScheduler() if client is None else ClusterScheduler(client, required_paths)


class ClusterScheduler(Scheduler):
    """Submits graphs through `client`, and leaves nothing on the cluster when the run ends.

    Nothing is scattered, so the cluster can recompute whatever a lost worker held.
    """

    is_remote, reduction_levels = True, 3

    def __init__(self, client: Any, required_paths: Sequence[str] = ()) -> None:
        super().__init__()
        self.workers: dict[str, WorkerInfo] = {}
        self._client, self._required_paths = client, list(required_paths)
        self._futures: weakref.WeakValueDictionary[Key, Any] = weakref.WeakValueDictionary()
        self._shared_data: dict[int, tuple[Any, Any]] = {}

    def __enter__(self) -> Self:
        from dmca.resources.plugins import RunSchedulerPlugin, RunWorkerPlugin

        client = self._client
        try:
            # Workers close connections as they join, so the wait for them needs protection too.
            self._exit_stack.enter_context(protect_connections(client.scheduler.address))
            # The scheduler unpickles the graphs, so it needs dmca too.
            _require_version("The scheduler", client.run_on_scheduler(_create_probe())[0])
            self.refresh_workers()
            super().__enter__()
            self._exit_stack.callback(self._release_cluster)
            client.register_plugin(RunSchedulerPlugin(self.run_id, client.id))
            with suppress(OSError):  # a worker has just died; the others have the plugin
                client.register_plugin(RunWorkerPlugin(self.run_id))
        except BaseException:
            self._exit_stack.close()
            raise
        return self

    @property
    def thread_count(self) -> int:
        return sum(worker.thread_count for worker in self.workers.values())

    @property
    def min_worker_memory(self) -> int:
        host_counts = Counter(urlsplit(address).hostname for address in self.workers)
        return min(
            worker.memory_bytes
            // (1 if worker.has_memory_limit else host_counts[urlsplit(address).hostname])
            for address, worker in self.workers.items()
        )

    def run_graph(
        self,
        graph: TaskGraph,
        computed_keys: list[Key],
        persisted_keys: list[Key],
        max_concurrency: int,
    ) -> tuple[list[Any], dict[Key, Any]]:
        from distributed import KilledWorker

        try:
            computed, persisted = self._submit_graph(graph, [computed_keys, persisted_keys])
            with track_step(get_fraction=lambda: self._fetch_finished_fraction(graph)):
                values = self._client.gather(computed)
            return values, dict(zip(persisted_keys, persisted, strict=True))
        except KilledWorker:
            raise BudgetError(
                "Workers died again and again during one pass. Their logs say why; most often they "
                "share their memory with other work, or were given less than their --memory-limit."
            ) from None
        except Exception:
            self._check_workers()  # a lost scheduler or a worker that just joined may be the cause
            raise
        except BaseException as interrupt:
            traceback.clear_frames(interrupt.__traceback__)  # they may hold untracked futures
            raise

    def share_data(self, value: Any) -> TaskRef:
        if id(value) not in self._shared_data:
            graph = TaskGraph("dmca-data")
            [[future]] = self._submit_graph(graph, [[graph.add_data(value).key]])
            self._shared_data[id(value)] = value, future
        return TaskRef(self._shared_data[id(value)][1].key)

    def refresh_workers(self) -> None:
        """Update `workers`, and wait for one if there is none."""
        while not self._check_workers():
            log.warning("Waiting for a worker to join the cluster.")
            self._client.submit(int, pure=False).result()  # wakes an adaptive cluster

    def has_lost_workers(self) -> bool:
        """Return whether a worker of the last pass, or the scheduler, is gone."""
        try:
            return not self.workers.keys() <= self._get_thread_counts().keys()
        except ConnectionError:
            return True

    def can_access_path(self, url: str) -> bool:
        """If the present workers can access `url`, those that join later are required to."""
        files.write_file(url)
        if is_shared := self.can_read_path(url):
            self._required_paths.append(url)
        return is_shared

    def can_read_path(self, url: str) -> bool:
        self.refresh_workers()
        return not self._find_workers_without_access(url, list(self.workers))

    def _fetch_finished_fraction(self, graph: TaskGraph) -> float:
        client, keys = self._client, list_work_keys(graph)
        return client.sync(
            client.run_on_scheduler, _get_finished_fraction, keys, callback_timeout=_QUERY_TIMEOUT
        )

    def _submit_graph(self, graph: TaskGraph, keys: list[list[Key]]) -> list[list[Any]]:
        """Return futures of `keys`, with the tasks of `graph.placement_order` dealt to workers."""
        threads = [name for name, each in self.workers.items() for _ in range(each.thread_count)]
        task_count = len(graph.placement_order)
        placement = {
            key: [threads[index * len(threads) // task_count]]
            for index, key in enumerate(graph.placement_order)
        }
        # The scheduler already knows the keys of futures.
        tasks = {key: task for key, task in graph.tasks.items() if not isinstance(task, TaskRef)}
        layers = {
            "placed": MaterializedLayer(
                {key: tasks.pop(key) for key in placement if key in tasks},
                annotations={"workers": placement.get, "allow_other_workers": True},
            ),
            "unplaced": MaterializedLayer(tasks),
        }
        with warnings.catch_warnings():  # data in the client's memory can travel no other way
            warnings.filterwarnings("ignore", "Sending large graph")
            dependencies: dict[str, set[str]] = {name: set() for name in layers}
            futures = self._client.get(HighLevelGraph(layers, dependencies), keys, sync=False)
        self._futures.update({future.key: future for group in futures for future in group})
        return futures

    def _release_cluster(self) -> None:
        from dmca.resources.plugins import remove_plugins

        for future in list(self._futures.values()):
            future.release()
        self._shared_data.clear()
        if self._client.status == "running":
            with suppress(OSError):
                self._client.run_on_scheduler(remove_plugins, f"dmca-{self.run_id}")

    def _check_workers(self) -> bool:
        """Validate new workers, and return whether there is any worker.

        If there is none, `workers` keeps the last ones, so that passes can still be planned.
        """
        thread_counts = self._get_thread_counts()
        addresses = [address for address in thread_counts if address not in self.workers]
        probes = self._run_on_workers(addresses, _create_probe())
        for address, (version, *_) in probes.items():
            _require_version(f"The worker {address}", version)
        for url in self._required_paths:
            if excluded := self._find_workers_without_access(url, list(probes)):
                raise InputError(
                    f"The worker {excluded[0]} cannot see {url}. Keep the store and --scratch on a "
                    "file system that all workers share, or in an object store to which their "
                    "environment gives access."
                )
        known = self.workers | {
            address: WorkerInfo(thread_counts[address], *probe[1:])
            for address, probe in probes.items()
        }
        present = {address: known[address] for address in sorted(thread_counts) if address in known}
        self.workers = present or self.workers
        return bool(present)

    def _get_thread_counts(self) -> dict[str, int]:
        if self._client.status == "running":
            with suppress(OSError):
                return self._client.nthreads()
        raise ConnectionError("The connection to the dask scheduler was lost.")

    def _find_workers_without_access(self, url: str, addresses: list[str]) -> list[str]:
        answers = self._run_on_workers(addresses, is_accessible, url)
        return [address for address, has_access in answers.items() if not has_access]

    def _run_on_workers(
        self, addresses: list[str], function: Callable[..., Any], *arguments: Any
    ) -> dict[str, Any]:
        """Return the function's result by worker, without the workers that have just died."""
        if not addresses:
            return {}
        answers = self._client.run(function, *arguments, workers=addresses, on_error="return")
        for answer in answers.values():
            if isinstance(answer, Exception) and not isinstance(answer, OSError):
                raise answer
        return {name: each for name, each in answers.items() if not isinstance(each, OSError)}


def is_accessible(url: str) -> bool:
    """Return whether this process can see the file `url`."""
    try:
        return files.path_exists(url)
    except InputError, ImportError:  # no credentials, or no driver for the object store
        return False


def _require_version(process_name: str, version: str | None) -> None:
    if version != __version__:
        installed = "no dmca" if version is None else f"dmca {version}"
        raise InputError(
            f"{process_name} has {installed}, and this process has dmca {__version__}. Start the "
            "scheduler and the workers from the same environment as this process."
        )


def _create_probe() -> Callable[..., tuple[str | None, int, bool]]:
    """Return a closure, which is pickled by value and so runs in a process without dmca."""

    def get_version_and_memory(dask_worker: Any = None) -> tuple[str | None, int, bool]:
        from importlib import import_module

        from distributed.system import MEMORY_LIMIT

        try:
            version = import_module("dmca.version").__version__
        except ImportError:
            version = None
        manager = getattr(dask_worker, "memory_manager", None)  # the scheduler has none
        if manager is None or not manager.memory_limit:
            return version, MEMORY_LIMIT // 2, False
        return version, int(manager.memory_limit * (manager.memory_pause_fraction or 1)), True

    return get_version_and_memory


def _get_finished_fraction(keys: list[Key], dask_scheduler: Any) -> float:
    """Return the fraction of `keys` that the scheduler has computed; it runs on the scheduler."""
    tasks = [dask_scheduler.tasks[key] for key in keys if key in dask_scheduler.tasks]
    return sum(task.state in ("memory", "released") for task in tasks) / max(len(keys), 1)
