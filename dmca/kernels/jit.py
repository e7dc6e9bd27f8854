"""The numba options of all kernels.

Compilation takes most of the first run after an install. A plain loop compiles in a tenth of the
time of one with numpy functions, array expressions, slice assignments or lists. A Python function
therefore allocates a kernel's outputs, and callers pass one dtype and layout.
"""

import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

import locket
import numba
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import intrinsic

# Kernels are serial and release the GIL, since dask supplies the threads. The `fastmath` flags
# allow vectorized sums, and preserve the semantics of infinity and NaN.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"contract", "reassoc"},
    "no_cfunc_wrapper": True,
}
# Untyped, since callers of an intrinsic omit its first parameter, which numba supplies.
define_intrinsic: Any = intrinsic


def compile_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `function` on its first call, and cache the machine code on disk if possible.

    Kernels that call each other must share a file, since numba invalidates its cache by file.
    """
    try:
        kernel = numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # neither the package nor the user's cache directory is writable
        return numba.njit(**_OPTIONS)(function)
    _serialize_compilation(kernel)
    return kernel


def inline_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `function` into the kernels that call it. Python cannot call the result.

    It must allocate no array, since it counts no references.
    """
    options: dict[str, Any] = {"forceinline": True, "no_cpython_wrapper": True, "_nrt": False}
    return numba.njit(**options, **_OPTIONS)(function)


def _serialize_compilation(kernel: Any) -> None:
    """Let one process at a time compile `kernel`, so that the others load it from the cache.

    Without a lock, two processes can also store different signatures under one file name.
    """
    compile_signature = kernel.compile
    lock_path = os.path.join(kernel.stats.cache_path, f"{kernel.__name__}.lock")

    def compile_with_lock(signature: Any) -> Any:
        # A kernel that calls another holds numba's lock already, so that lock must come first.
        with global_compiler_lock, ExitStack() as stack:
            with suppress(OSError):  # some network filesystems have no locks
                stack.enter_context(locket.lock_file(lock_path))
            return compile_signature(signature)

    kernel.compile = compile_with_lock
