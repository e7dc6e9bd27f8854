"""The entry point: argument parsing, logging, thread limits and exit statuses."""

import argparse
import atexit
import errno
import gc
import logging
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from dmca.cli import fit, genomics, store
from dmca.cli.signals import handle_interrupts
from dmca.errors import InputError
from dmca.version import __version__

log = logging.getLogger("dmca")
_PARSER_FACTORIES = (
    *(fit.add_demo_parser, store.add_import_parser, store.add_info_parser),
    *(fit.add_fit_parser, genomics.add_eqtl_parser, genomics.add_enrich_parser),
)


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status.

    If `argv` is None, the arguments come from `sys.argv` and the process belongs to the command,
    which then tunes its garbage collector and allocator. Otherwise it restores what it changes.
    """
    args = build_parser().parse_args(argv)
    resume_hint = " Give --resume to continue from the checkpoint." if "resume" in args else ""
    with _log_to_stderr(args.quiet):
        try:
            with handle_interrupts(), ExitStack() as stack:
                if argv is None:
                    _configure_process(args, stack)
                if args.threads is not None:
                    stack.enter_context(_limit_all_threads(args.threads))
                args.run(args)
        except InputError as error:
            log.error("dmca: error: %s", error)
            return 2
        except KeyboardInterrupt:
            log.error("dmca: stopped.%s", resume_hint)
            return 1
        except OSError as error:
            is_disk_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
            advice = f". Free some space where the output and --scratch are.{resume_hint}"
            log.error("dmca: error: %s%s", error, advice if is_disk_full else "")
            return 1
    return 0


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="dmca",
        description="Cluster several kinds of nodes at once, and find the associated clusters.",
        epilog="Start with: dmca demo",
    )
    parser.add_argument("--version", action="version", version=f"dmca {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for add_parser in _PARSER_FACTORIES:
        add_parser(commands)
    return parser


def _configure_process(args: argparse.Namespace, stack: ExitStack) -> None:
    """Make the changes to this process that cannot be undone, and start its child processes."""
    # At the default threshold, 20% of a short command is spent scanning the libraries' objects.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    if getattr(args, "workers", None):
        from dmca.cli.fork_server import start_fork_server

        start_fork_server()
    from dmca.resources.process import configure_allocator

    configure_allocator()
    if "resume" in args:  # the command runs a fit
        from dmca.cli.precompiler import run_precompiler

        stack.enter_context(run_precompiler(args))


@contextmanager
def _limit_all_threads(n_jobs: int) -> Iterator[None]:
    """Limit the threads of dask's local scheduler, of pyarrow and of numpy's BLAS."""
    import numpy  # noqa: F401  (threadpoolctl limits only the libraries that are loaded)
    import pyarrow
    from threadpoolctl import threadpool_limits

    from dmca.resources.scheduler import get_thread_count, limit_threads

    previous_count = pyarrow.cpu_count()
    try:
        with limit_threads(n_jobs), threadpool_limits(min(get_thread_count(), previous_count)):
            pyarrow.set_cpu_count(get_thread_count())
            yield
    finally:
        pyarrow.set_cpu_count(previous_count)


@contextmanager
def _log_to_stderr(quiet: bool) -> Iterator[None]:
    """Send warnings to standard error, and informational messages too unless `quiet`."""
    handler, previous_level = logging.StreamHandler(sys.stderr), log.level
    log.addHandler(handler)
    log.propagate = False  # bed-reader gives the root logger a handler, which would repeat them
    log.setLevel(logging.WARNING if quiet else logging.INFO)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            yield
    finally:
        log.removeHandler(handler)
        log.setLevel(previous_level)
        log.propagate = True


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    log.warning("dmca: warning: %s", message)
