"""LLVM instructions that several kernels emit, and that numba has no function for."""

from typing import Any

from llvmlite import ir
from numba.core.cgutils import get_or_insert_function, voidptr_t


def broadcast_value(builder: Any, value: Any, vector_type: Any) -> Any:
    """Return a vector whose elements are all `value`."""
    first = builder.insert_element(ir.Constant(vector_type, None), value, ir.IntType(32)(0))
    mask = ir.Constant(ir.VectorType(ir.IntType(32), vector_type.count), None)
    return builder.shuffle_vector(first, first, mask)


def emit_prefetch(builder: Any, pointer: Any) -> None:
    """Start loading the cache line of `pointer`, which need not be valid."""
    flag = ir.IntType(32)
    function_type = ir.FunctionType(ir.VoidType(), [voidptr_t, flag, flag, flag])
    prefetch = get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
    # The flags stand for reading, high locality, and data.
    builder.call(prefetch, [builder.bitcast(pointer, voidptr_t), flag(0), flag(3), flag(1)])
