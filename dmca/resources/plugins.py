"""The set-up that a run needs on a cluster, as plugins that undo it again."""

import asyncio
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from distributed import Scheduler, SchedulerPlugin, Worker, WorkerPlugin

from dmca.resources.runtime import SharedContext, open_run
from dmca.resources.tls import protect_connections


@contextmanager
def _ignore_interrupts() -> Iterator[None]:
    previous_handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous_handler)


_ignored_interrupts = SharedContext(_ignore_interrupts)


class RunWorkerPlugin(WorkerPlugin):
    """Holds a run's tile cache and BLAS limit on each worker, including those that join later."""

    def __init__(self, run_id: str) -> None:
        self.name, self._run_id = f"dmca-{run_id}", run_id

    def setup(self, worker: Worker) -> None:
        self._exit_stack = ExitStack()
        self._exit_stack.enter_context(protect_connections(worker.scheduler.address))
        self._exit_stack.enter_context(open_run(self._run_id))
        # Jupyter interrupts a kernel's child processes too, which would end a local cluster.
        if worker.nanny:
            self._exit_stack.enter_context(_ignored_interrupts)

    def teardown(self, worker: Worker) -> None:
        self._exit_stack.close()


class RunSchedulerPlugin(SchedulerPlugin):
    """Removes both plugins of a run when it ends, or when its client disconnects."""

    def __init__(self, run_id: str, client_id: str) -> None:
        self.name, self._client_id = f"dmca-{run_id}", client_id

    async def start(self, scheduler: Scheduler) -> None:
        self._exit_stack = ExitStack()
        self._exit_stack.enter_context(protect_connections(scheduler.address))

    async def close(self) -> None:
        self._exit_stack.close()

    def add_worker(self, scheduler: Scheduler, worker: str) -> None:
        """Drop the preferred workers of tasks that waited because there was no worker at all.

        Dask would resume such a task only on those workers, despite `allow_other_workers`.
        """
        for task in scheduler.unrunnable:
            if task.loose_restrictions:
                task.worker_restrictions = None

    def remove_client(self, scheduler: Scheduler, client: str) -> None:
        if client == self._client_id:
            self._removal = asyncio.create_task(remove_plugins(self.name, scheduler))


async def remove_plugins(name: str, dask_scheduler: Scheduler) -> None:
    """Tear down the plugins called `name`. This runs on the scheduler."""
    if (plugin := dask_scheduler.plugins.get(name)) is None:
        return
    dask_scheduler.remove_plugin(name)
    with suppress(ValueError, OSError):  # it was not registered yet, or a worker has just died
        await dask_scheduler.unregister_worker_plugin(None, name)
    await plugin.close()
