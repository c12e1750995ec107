"""Rounding subnormal results to zero on this thread, for a while.

Some x86 processors take a hundred times as long over each. Others need no such mode.
"""

import platform
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from .vector import INT32, Definition, primitive

_IS_X86 = platform.machine().lower() in ("x86_64", "amd64")
_FLUSH_TO_ZERO = 1 << 15  # in the register MXCSR


def _access(builder: Any, instruction: str, mode: Any) -> Any:
    """Run an instruction on a word that holds the mode, and return what it holds then."""
    word = cgutils.alloca_once_value(builder, mode)
    if _IS_X86:
        signature = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t])
        name = f"llvm.x86.sse.{instruction}"
        function = cgutils.get_or_insert_function(builder.module, signature, name)
        builder.call(function, [builder.bitcast(word, cgutils.voidptr_t)])
    return builder.load(word)


@primitive
def flush_subnormals(_: Any) -> Definition:
    """Start flushing, and return the mode that `restore_subnormals` must get."""

    def lower(_: Any, builder: Any, *__: Any) -> Any:
        before = _access(builder, "stmxcsr", INT32(0))
        _access(builder, "ldmxcsr", builder.or_(before, INT32(_FLUSH_TO_ZERO)))
        return before

    return types.int32(), lower


@primitive
def restore_subnormals(_: Any, mode: Any) -> Definition:
    """Go back to an earlier mode."""
    return types.int32(mode), lambda _, builder, __, values: _access(builder, "ldmxcsr", values[0])
