"""Compilation of the kernels of a default fit into numba's cache, before they are called.

Each line of signatures.txt has a kernel and its argument types. `python -m benchmarks.signatures`
rewrites that file. A kernel that it lacks is compiled on its first call.
"""

from collections.abc import Callable, Iterator
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numba
from numba.core.registry import cpu_target
from numba.core.sigutils import normalize_signature

from dmca.kernels.tiling import compute_word_checksum

SIGNATURES_PATH = Path(__file__).with_name("signatures.txt")


def iter_signatures() -> Iterator[tuple[Any, tuple[Any, ...]]]:
    """Yield each listed kernel with its argument types."""
    for line in SIGNATURES_PATH.read_text().splitlines():
        name, argument_types = line.split(" ", 1)
        yield resolve_name(f"dmca.kernels.{name}"), normalize_signature(argument_types)[0]


def needs_precompilation() -> bool:
    """Return whether there is a cache that `precompile_kernels` has not filled since an install."""
    if (marker := _get_marker_path()) is None:
        return False
    install_time = max(path.stat().st_mtime for path in Path(__file__).parent.glob("*.py"))
    return not marker.exists() or marker.stat().st_mtime < install_time


def initialize_numba() -> None:
    """Load what numba loads for its first kernel, so that a forked process inherits it."""
    cpu_target.target_context.refresh()


def precompile_kernels(should_stop: Callable[[], bool]) -> None:
    """Compile the listed signatures that the cache lacks, until `should_stop` returns True."""
    for kernel, argument_types in iter_signatures():
        if should_stop():
            return
        kernel.compile(argument_types)
    if marker := _get_marker_path():
        marker.touch()


def _get_marker_path() -> Path | None:
    """All kernels share one cache directory. Without one, return None."""
    directory = compute_word_checksum.stats.cache_path  # type: ignore[attr-defined]
    return Path(directory, f"precompiled-{numba.__version__}") if directory else None
