"""LLVM code that reads and sets this thread's floating-point mode. Only x86 needs any."""

import platform
from typing import Any

from llvmlite import ir
from numba.core import cgutils

_IS_X86 = platform.machine().lower() in ("x86_64", "amd64")
FLUSH_TO_ZERO = 1 << 15  # in the register MXCSR


def access_mode(builder: Any, instruction: str, mode: Any) -> Any:
    """Run an instruction on a word that holds the mode, and return what it holds then."""
    word = cgutils.alloca_once_value(builder, mode)
    if _IS_X86:
        signature = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t])
        name = f"llvm.x86.sse.{instruction}"
        function = cgutils.get_or_insert_function(builder.module, signature, name)
        builder.call(function, [builder.bitcast(word, cgutils.voidptr_t)])
    return builder.load(word)
