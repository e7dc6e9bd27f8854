"""Measuring time and memory, and printing the results."""

import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from numbers import Integral, Real
from typing import Any, NamedTuple

import psutil

DMCA = [sys.executable, "-c", "import sys; from dmca.cli import main; sys.exit(main())"]


class Timing(NamedTuple):
    value: Any
    seconds: float
    cpu_seconds: float


class Usage(NamedTuple):
    seconds: float
    peak_bytes: int


def measure_time(function: Callable[..., Any], *args: Any, **options: Any) -> Timing:
    wall, cpu = time.perf_counter(), time.process_time()
    value = function(*args, **options)
    return Timing(value, time.perf_counter() - wall, time.process_time() - cpu)


def run_measured(command: Sequence[object], *, interval: float = 0.1) -> Usage:
    """Run a command, and sample the PSS of it and all its descendants together (Linux only)."""
    start, peak = time.perf_counter(), 0
    with psutil.Popen([str(argument) for argument in command], stdout=subprocess.DEVNULL) as root:
        while root.poll() is None:
            peak = max(peak, _sum_pss(root))
            with suppress(psutil.TimeoutExpired):
                root.wait(interval)
    if root.returncode:
        raise subprocess.CalledProcessError(root.returncode, root.args)
    return Usage(time.perf_counter() - start, peak)


def _sum_pss(root: psutil.Process) -> int:
    total = 0
    for process in root, *root.children(recursive=True):
        with suppress(psutil.NoSuchProcess, psutil.AccessDenied):  # it has just ended
            total += process.memory_full_info().pss
    return total


def format_table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    """Floats get three decimals, and None an empty cell."""
    lines = [" | ".join(_format_cell(value) for value in row) for row in (header, *rows)]
    lines.insert(1, " | ".join(["---"] * len(header)))
    return "\n".join(f"| {line} |" for line in lines)


def _format_cell(value: object) -> str:
    if isinstance(value, Real) and not isinstance(value, Integral):
        return f"{value:.3f}"
    return "" if value is None else str(value)
