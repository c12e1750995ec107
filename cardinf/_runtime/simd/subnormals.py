"""Rounding subnormal results to zero on this thread, for a while.

Some x86 processors take a hundred times as long over each. Others need no such mode.
"""

from typing import Any

from numba import types

from ..float_mode import FLUSH_TO_ZERO, access_mode
from .vector import INT32, Definition, primitive


@primitive
def flush_subnormals(_: Any) -> Definition:
    """Start flushing, and return the mode that `restore_subnormals` must get."""

    def lower(_: Any, builder: Any, *__: Any) -> Any:
        before = access_mode(builder, "stmxcsr", INT32(0))
        access_mode(builder, "ldmxcsr", builder.or_(before, INT32(FLUSH_TO_ZERO)))
        return before

    return types.int32(), lower


@primitive
def restore_subnormals(_: Any, mode: Any) -> Definition:
    """Go back to an earlier mode."""

    def lower(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return access_mode(builder, "ldmxcsr", values[0])

    return types.int32(mode), lower
