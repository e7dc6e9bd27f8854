"""The cluster that a command runs on: none, one that it starts, or the user's."""

import argparse
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from dmca._types import MB
from dmca.cli.signals import ignore_interrupts
from dmca.errors import InputError
from dmca.resources import tls
from dmca.resources.memory import (
    PROCESS_BYTES,
    WORKER_BYTES,
    InsufficientMemoryError,
    require_memory,
    resolve_memory_budget,
)
from dmca.resources.process import configure_allocator
from dmca.resources.scratch import ScratchDirectory

if TYPE_CHECKING:
    from distributed import Client, Worker

_SCHEDULER_BYTES = 40 * MB
_MIN_WORKING_BYTES = 100 * MB  # for each process
_CLIENT_FRACTION = 0.4  # of the budget that the idle processes leave
# dmca keeps its workers inside their limits itself, and they hold nothing that dask could spill.
_MEMORY_CONFIG = {
    f"distributed.worker.memory.{step}": False for step in ("target", "spill", "pause", "terminate")
}
# dask's HTTP servers cannot be disabled and have no authentication, so they get no routes.
_HTTP_CONFIG: dict[str, list[str]] = {
    f"distributed.{role}.http.routes": [] for role in ("scheduler", "worker")
}
# Only a dashboard would show these measurements, and they take a tenth of the time of a short pass.
_MONITORING_CONFIG = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
}


@contextmanager
def open_cluster(args: argparse.Namespace) -> Iterator[int]:
    """Activate the cluster of --scheduler or --workers, and yield the budget of this process."""
    budget = resolve_memory_budget(args.memory)
    if args.scheduler is not None:
        with _connect_client(args.scheduler):
            yield budget
    elif args.workers is not None:
        with _start_local_cluster(args.workers, budget) as client_bytes:
            yield client_bytes
    else:
        yield budget


def _connect_client(address: str) -> Client:
    from distributed import Client

    is_file = os.path.isfile(address)
    if not is_file and ":" not in address:
        raise InputError(
            f"--scheduler {address}: there is no such file. Give a scheduler file, or an address "
            "such as tcp://HOST:8786."
        )
    try:
        return Client(scheduler_file=address) if is_file else Client(address)
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot reach a dask scheduler at {address} ({error}). Check that it is running."
        ) from None


@contextmanager
def _start_local_cluster(worker_count: int, budget: int) -> Iterator[int]:
    import dask.config
    from distributed import Client, LocalCluster

    if worker_count < 1:
        raise InputError(f"--workers {worker_count}: give a positive integer.")
    idle_bytes = PROCESS_BYTES + _SCHEDULER_BYTES + worker_count * WORKER_BYTES
    min_bytes = idle_bytes + int(
        _MIN_WORKING_BYTES * max(1 / _CLIENT_FRACTION, worker_count / (1 - _CLIENT_FRACTION))
    )
    require_memory(budget, min_bytes, f"run {worker_count} workers")
    client_bytes = PROCESS_BYTES + int(_CLIENT_FRACTION * (budget - idle_bytes))
    # Workers import from their directory, and dask's default one is shared among users.
    scratch = ScratchDirectory()
    with (
        tls.protect_connections(),
        dask.config.set(
            {
                **_MEMORY_CONFIG,
                **_HTTP_CONFIG,
                **_MONITORING_CONFIG,
                "temporary-directory": scratch.allocate_url(),
            }
        ),
        LocalCluster(
            n_workers=worker_count,
            threads_per_worker=1,
            memory_limit=(budget - client_bytes - _SCHEDULER_BYTES) // worker_count,
            host="127.0.0.1",
            security=True,  # mutual TLS with a new key, which reaches the workers through a pipe
            dashboard_address="127.0.0.1:0",  # the default listens on every interface
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.ERROR,
            preload=[__name__],
        ) as cluster,
        Client(cluster),
    ):
        try:
            yield client_bytes
        except InsufficientMemoryError as error:
            # The error states the need of one process, but --memory is the budget of all.
            working_bytes = max(
                worker_count
                * (error.required_worker_bytes - WORKER_BYTES)
                / (1 - _CLIENT_FRACTION),
                (error.required_bytes - PROCESS_BYTES) / _CLIENT_FRACTION,
            )
            require_memory(
                budget,
                idle_bytes + int(working_bytes) + MB,
                f"{error.job} with --workers {worker_count}",
            )
            raise


def dask_setup(worker: Worker) -> None:
    """Configure a worker of --workers, which exits when the command closes it or ends."""
    ignore_interrupts()
    configure_allocator()
    tls.dask_setup(worker)
