"""Memory and CPU limits of the machine, the cgroup, the Slurm job and the enclosing dask task."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil
from dask.system import CPU_COUNT

_CGROUP_MEMBERSHIP = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")
# By controller list: the limit files, the usage file, and the page cache's prefix in memory.stat.
_CGROUP_FILES = {
    "": (("memory.max", "memory.high"), "memory.current", ""),
    "memory": (("memory.limit_in_bytes",), "memory.usage_in_bytes", "total_"),
}


def get_current_worker() -> Any:
    """Return the dask worker whose task runs in this thread, or None outside a task."""
    distributed = sys.modules.get("distributed")
    if distributed is None:
        return None
    return getattr(distributed.worker.thread_state, "execution_state", {}).get("worker")


def get_process_cpu_count() -> int:
    """Return the number of CPUs that the affinity mask, the cgroup and the Slurm job allow."""
    return min(CPU_COUNT, _get_slurm_cpu_count() or CPU_COUNT)


def get_available_memory() -> int:
    """Return the resident size in bytes to which this process can grow."""
    free_bytes = min([psutil.virtual_memory().available, *_iter_cgroup_free_bytes()])
    available_bytes = free_bytes + psutil.Process().memory_info().rss
    return min(available_bytes, _get_slurm_memory() or available_bytes)


def _get_slurm_cpu_count() -> int:
    return _get_integer("SLURM_CPUS_PER_TASK") or _get_integer("SLURM_CPUS_ON_NODE")


def _get_slurm_memory() -> int:
    """Return the job's memory in bytes, from --mem or --mem-per-cpu, or 0 if it has no limit."""
    per_cpu_mebibytes = _get_integer("SLURM_MEM_PER_CPU") * max(_get_slurm_cpu_count(), 1)
    return (_get_integer("SLURM_MEM_PER_NODE") or per_cpu_mebibytes) * 2**20


def _get_integer(variable: str) -> int:
    return int(os.environ.get(variable) or 0)


def _iter_cgroup_free_bytes() -> Iterator[int]:
    """Yield limit minus usage for the cgroup and its ancestors, where Slurm sets its limits."""
    for line in _read_text(_CGROUP_MEMBERSHIP).splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers not in _CGROUP_FILES:
            continue
        limit_files, usage_file, prefix = _CGROUP_FILES[controllers]
        for ancestor in (Path(group), *Path(group).parents):
            directory = Path(f"{_CGROUP_ROOT}/{controllers}{ancestor}")
            for name in limit_files:
                if (limit := _read_text(directory / name)).isdigit():
                    yield max(int(limit) - _read_cgroup_usage(directory, usage_file, prefix), 0)


def _read_cgroup_usage(directory: Path, usage_file: str, prefix: str) -> int:
    """Return the usage in bytes without the page cache, which the kernel reclaims on demand."""
    counters = dict(map(str.split, _read_text(directory / "memory.stat").splitlines()))
    cache_bytes = sum(int(counters.get(f"{prefix}{lru}_file", 0)) for lru in ("active", "inactive"))
    return max(int(_read_text(directory / usage_file) or 0) - cache_bytes, 0)


def _read_text(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
