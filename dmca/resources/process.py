"""The measured memory of this process, and control of its allocators.

Allocators retain freed memory, which a memory plan cannot predict.
"""

import ctypes
import os
import platform
import sys
import threading
import time
from contextlib import suppress
from functools import cache
from typing import Self

import psutil

_HIGH_WATERMARK = 0.88  # of the memory limit; the rest is for allocations during a pass
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3  # parameters of mallopt
_HEAP_BYTES = 2**26
_MIN_SAMPLING_SECONDS = 0.25


def get_resident_bytes() -> int:
    return _get_process(os.getpid()).memory_info().rss


@cache
def _get_process(process_id: int) -> psutil.Process:
    """Creating the object takes longer than a measurement, which every pass makes."""
    return psutil.Process(process_id)


def release_freed_memory() -> None:
    """Return the freed memory that glibc and Arrow retain to the operating system."""
    if (pyarrow := sys.modules.get("pyarrow")) is not None:
        pyarrow.default_memory_pool().release_unused()
    if _GLIBC is not None:
        _GLIBC.malloc_trim(0)


def configure_allocator() -> None:
    """Make glibc keep a heap for each thread, so that each row block does not cause page faults.

    The thresholds are the maxima of glibc's dynamic adjustment. This cannot be undone, so it is
    only for processes that the command line starts.
    """
    if _GLIBC is not None:
        _GLIBC.mallopt(_M_MMAP_THRESHOLD, _HEAP_BYTES // 2)
        _GLIBC.mallopt(_M_TRIM_THRESHOLD, _HEAP_BYTES)
        _GLIBC.mallopt(_M_TOP_PAD, _HEAP_BYTES)


def measure_excess_bytes(memory_limit: int) -> int:
    """Return the resident bytes above the high watermark, after releasing freed memory."""
    high_watermark = int(_HIGH_WATERMARK * memory_limit)
    if get_resident_bytes() <= high_watermark:
        return 0
    release_freed_memory()
    return max(get_resident_bytes() - high_watermark, 0)


class ResourceMonitor:
    """A context that samples the total memory of this process and its descendants."""

    def __init__(self) -> None:
        self._process, self._peak_bytes = psutil.Process(), 0
        self._start_time, self._stop_event = time.perf_counter(), threading.Event()

    def __enter__(self) -> Self:
        threading.Thread(target=self._sample_periodically, name="dmca-monitor", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_event.set()

    def measure_usage(self) -> dict[str, float]:
        """Return the elapsed `seconds` and the `peak_memory_bytes` so far."""
        self._sample_memory()
        seconds = round(time.perf_counter() - self._start_time, 2)
        return {"seconds": seconds, "peak_memory_bytes": self._peak_bytes}

    def _sample_periodically(self) -> None:
        interval = _MIN_SAMPLING_SECONDS
        while not self._stop_event.wait(interval):
            start_time = time.thread_time()
            self._sample_memory()
            cpu_seconds = time.thread_time() - start_time
            interval = max(_MIN_SAMPLING_SECONDS, 100 * cpu_seconds)  # at most 1% of a core

    def _sample_memory(self) -> None:
        total_bytes = 0
        for process in self._process, *self._process.children(recursive=True):
            with suppress(psutil.Error):  # the process has just exited
                memory = process.memory_full_info()
                total_bytes += getattr(memory, "pss", memory.rss)  # only Linux has PSS
        self._peak_bytes = max(self._peak_bytes, total_bytes)
