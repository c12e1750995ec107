"""The decorators that compile every kernel; docs/architecture.md says which to choose.

There is no `fastmath`, which breaks infinities and compensated sums.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.extending import typeof_impl

from .dispatch import Kernel, Routine

Function = TypeVar("Function", bound=Callable[..., Any])

_FLAGS = {"error_model": "numpy", "fastmath": False}


def _routine(function: Function, **options: Any) -> Function:
    return cast(Function, Routine(function, no_cpython_wrapper=True, **_FLAGS, **options))


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It releases the GIL and is cached on disk."""
    return cast(Function, Kernel(function, _nrt=False, **_FLAGS))


def allocating(function: Function) -> Function:
    """Like `kernel`, for a function that allocates and so has to count references."""
    return cast(Function, Kernel(function, _nrt=True, **_FLAGS))


def routine(function: Function) -> Function:
    """Compile a function that only other compiled code may call."""
    return _routine(function, _nrt=False)


def allocating_routine(function: Function) -> Function:
    """Like `routine`, for a function that allocates."""
    return _routine(function, _nrt=True)


def inline(function: Function) -> Function:
    """Like `routine`, for a small function that is always inlined into its caller."""
    return _routine(function, _nrt=False, forceinline=True)


def macro(function: Function) -> Function:
    """Paste a function into its callers before typing, so that it counts references if they do."""
    return _routine(function, inline="always")


def shared(function: Function) -> Function:
    """Leave a function as it is for Python, and let compiled code call it too."""
    return cast(Function, _DualFunction(function, allocating_routine(function)))


def guarded(function: Function) -> Function:
    """Like `allocating`, for a function that users call, from Python or from compiled code."""
    compiled = allocating(function)

    def checking(*args: Any, **kwargs: Any) -> Any:
        """numba would read an array of the other byte order as if it were native."""
        for value in (*args, *kwargs.values()):
            if not (isinstance(value, np.random.Generator) or _is_plain_array(value)):
                raise ValueError(
                    f"{function.__name__} takes NumPy arrays of a dtype that numba has, in native "
                    f"byte order; convert the others with np.asarray(..., float)"
                )
        return compiled(*args, **kwargs)

    return cast(Function, _DualFunction(checking, compiled))


def compile_for(entry_point: Any, *arguments: Any) -> None:
    """Compile a kernel for such arguments, or load it from the cache, without running it."""
    entry_point.compile(tuple(map(numba.typeof, arguments)))


def compile_eagerly() -> None:
    """From now on, compile every kernel at its first call, as a warm-up or a benchmark needs."""
    Kernel.patience = 0.0


def is_disabled() -> bool:
    """Whether every kernel is interpreted."""
    return bool(numba.config.DISABLE_JIT)


class _DualFunction:
    """A callable with one implementation for Python, and another for compiled callers."""

    def __init__(self, for_python: Callable[..., Any], compiled: Any) -> None:
        self._for_python, self.compiled, self.py_func = for_python, compiled, compiled.py_func
        functools.update_wrapper(self, self.py_func)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._for_python(*args, **kwargs)

    def __reduce__(self) -> str:
        return str(self.py_func.__qualname__)


typeof_impl.register(_DualFunction)(lambda function, _: numba.typeof(function.compiled))


def _is_plain_array(value: Any) -> bool:
    if not isinstance(value, np.ndarray):
        return False
    return value.dtype.isnative and (value.dtype.kind in "biu" or value.dtype.char in "fd")
