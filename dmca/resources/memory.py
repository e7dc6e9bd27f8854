"""The memory budget of a run: its default, its parsing, and errors for one that is too small."""

import math

from dask.utils import parse_bytes

from dmca._types import MB, MemorySize
from dmca.errors import BudgetError, InputError
from dmca.resources.limits import get_available_memory, get_current_worker

# Python with dmca's libraries loaded and numba compiling; a worker loads fewer of them.
PROCESS_BYTES = 420 * MB
WORKER_BYTES = 300 * MB
_DEFAULT_FRACTION = 0.7  # of the available memory
_WORKER_PAUSE_FRACTION = 0.8  # dask's default; a worker can use this much of its memory limit


class InsufficientMemoryError(BudgetError):
    """A budget that is too small for `job`, with the bytes that the client and each worker need."""

    def __init__(
        self, message: str, job: str = "", required_bytes: int = 0, required_worker_bytes: int = 0
    ) -> None:
        super().__init__(message)
        self.job = job
        self.required_bytes, self.required_worker_bytes = required_bytes, required_worker_bytes


def resolve_memory_budget(memory: MemorySize) -> int:
    """Return the budget in bytes. None selects a fraction of the available memory.

    Raises
    ------
    InputError
        If `memory` is not a positive size.
    """
    if memory is None:
        return _get_default_budget()
    try:
        byte_count = parse_bytes(memory)
    except ValueError, TypeError, AttributeError, OverflowError:
        byte_count = 0
    if byte_count <= 0:
        raise InputError(f"memory={memory!r} is not a size. Give one such as '2GB' or '800MB'.")
    return byte_count


def require_memory(
    budget: int, required_bytes: int, job: str, required_worker_bytes: int = 0
) -> None:
    """Raise InsufficientMemoryError if `budget` is below `required_bytes`.

    `job` completes the sentence "The budget is too small to ...".
    """
    if budget < required_bytes:
        raise InsufficientMemoryError(
            f"A memory budget of {format_size(budget)} is too small to {job}. "
            f"It takes at least {format_size(required_bytes)}: raise --memory (memory= in Python).",
            job,
            required_bytes,
            required_worker_bytes,
        )


def require_worker_memory(usable_bytes: int, required_bytes: int, job: str) -> None:
    """Raise InsufficientMemoryError if a worker's `usable_bytes` are below `required_bytes`."""
    if usable_bytes < required_bytes:
        raise InsufficientMemoryError(
            f"A worker can use {format_size(usable_bytes)} of memory, which is too little to "
            f"{job}. Give each a limit of at least "
            f"{format_size(required_bytes / _WORKER_PAUSE_FRACTION)}.",
            job,
            required_worker_bytes=required_bytes,
        )


def format_size(byte_count: float) -> str:
    """Return a size as text that `--memory` accepts, rounded up to three significant figures."""
    units = (1e12, "TB"), (1e9, "GB"), (1e6, "MB"), (1e3, "kB")
    scale, unit = next((pair for pair in units if byte_count >= pair[0]), (1, "B"))
    step = 10 ** max(len(str(int(byte_count))) - 3, 0)
    return f"{math.ceil(byte_count / step) * step / scale:g}{unit}"


def _get_default_budget() -> int:
    """Return 70% of the available memory or, inside a dask task, that task's part of it."""
    limit, task_count = get_available_memory(), 1
    if (worker := get_current_worker()) is not None:
        limit = min(limit, worker.memory_manager.memory_limit or limit)
        task_count = worker.state.nthreads  # each thread may run a fit; they share the interpreter
    budget = PROCESS_BYTES + (_DEFAULT_FRACTION * limit - PROCESS_BYTES) / task_count
    return int(max(budget, min(limit, 2 * PROCESS_BYTES)))
