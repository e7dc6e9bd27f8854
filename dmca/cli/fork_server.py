"""A process that imports the workers' libraries once, concurrently with the client's imports."""

import multiprocessing
import multiprocessing.forkserver
import sys


def start_fork_server() -> None:
    """Start multiprocessing's fork server, and configure dask to fork its workers from it.

    This does nothing except on Linux, since system libraries elsewhere are not safe to fork.
    """
    if sys.platform == "linux":
        multiprocessing.set_forkserver_preload(["dmca.cli.worker_imports"])
        multiprocessing.forkserver.ensure_running()
        import dask.config

        dask.config.set({"distributed.worker.multiprocessing-method": "forkserver"})
