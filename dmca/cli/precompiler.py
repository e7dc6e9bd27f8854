"""A process that compiles kernels on another core, during the first command after an install."""

import argparse
import multiprocessing
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection

from dmca.cli.signals import ignore_interrupts
from dmca.kernels.precompile import initialize_numba, needs_precompilation, precompile_kernels
from dmca.resources.limits import get_process_cpu_count


@contextmanager
def run_precompiler(args: argparse.Namespace) -> Iterator[None]:
    """Fork the process if it is useful, and stop it on exit. No thread may have been started.

    It is outside the limits of --memory and --threads, so they disable it. A cluster's workers
    compile for themselves. System libraries are safe to fork only on Linux.
    """
    is_limited = args.memory or args.threads or args.workers or get_process_cpu_count() == 1
    if is_limited or sys.platform != "linux" or not needs_precompilation():
        yield
        return
    initialize_numba()
    reader, writer = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("fork").Process(target=_compile, args=(reader, writer))
    process.start()
    try:
        with reader, writer:
            yield
    finally:
        process.join()


def _compile(reader: Connection, writer: Connection) -> None:
    """Stop between two kernels once the pipe is closed; a signal could leave half a cache entry."""
    ignore_interrupts()
    writer.close()
    with suppress(OSError):  # the command reports a full disk itself
        precompile_kernels(should_stop=reader.poll)
