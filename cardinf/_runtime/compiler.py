"""The decorators that compile every kernel; docs/architecture.md says which to choose.

There is no `fastmath`, which breaks infinities and compensated sums.
"""

import collections
import functools
import os
import threading
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import event
from numba.extending import typeof_impl

from . import internals, waiting

Function = TypeVar("Function", bound=Callable[..., Any])

_FLAGS = {"error_model": "numpy", "fastmath": False}


def _refusing(function: Function) -> Function:
    @functools.wraps(function)
    def refuse(*_: Any, **__: Any) -> None:
        raise RuntimeError(
            "cardinf's kernels run only as machine code, so unset NUMBA_DISABLE_JIT; to debug a "
            "compiled function of your own, call its .py_func instead"
        )

    return cast(Function, refuse)


def _compile(function: Function, *, for_python: bool, allocates: bool, **flags: Any) -> Function:
    if numba.config.DISABLE_JIT:
        return _refusing(function)
    waiting.watch(function)
    build = internals.entry_point if for_python else internals.fragment
    return cast(Function, build(function, allocates, **_FLAGS, **flags))


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It releases the GIL and is cached on disk."""
    return _compile(function, for_python=True, allocates=False)


def allocating(function: Function) -> Function:
    """Like `kernel`, for a function that allocates and so has to count references."""
    return _compile(function, for_python=True, allocates=True)


def routine(function: Function) -> Function:
    """Compile a function that only other compiled code may call."""
    return _compile(function, for_python=False, allocates=False)


def allocating_routine(function: Function) -> Function:
    """Like `routine`, for a function that allocates."""
    return _compile(function, for_python=False, allocates=True)


def inline(function: Function) -> Function:
    """Like `routine`, for a small function that must melt into its caller's loop."""
    return _compile(function, for_python=False, allocates=False, forceinline=True)


def macro(function: Function) -> Function:
    """Paste a function into its callers before typing, so that it counts references if they do."""
    return cast(Function, numba.njit(inline="always", **_FLAGS)(function))


def shared(function: Function) -> Function:
    """Leave a function as it is for Python, and let compiled code call it too."""
    return cast(Function, _Shared(function))


class _Shared:
    """`register_jitable` would optimise the function and emit its code before any caller did."""

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function)
        self.compiled, self._function = allocating_routine(function), function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)


typeof_impl.register(_Shared)(lambda shared, _: numba.typeof(shared.compiled))


def guarded(function: Function) -> Function:
    """Like `allocating`, for a function that users call, from Python or from compiled code."""
    return cast(Function, _Guard(function))


def compile_for(entry_point: Any, *arguments: Any) -> None:
    """Compile a kernel for such arguments, or load it from the cache, without running it."""
    entry_point.compile(tuple(map(numba.typeof, arguments)))


class _Guard:
    """numba would read an array of the other byte order as if it were native."""

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function)
        self.compiled, self._name = allocating(function), function.__name__

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        for value in (*args, *kwargs.values()):
            if not (isinstance(value, np.random.Generator) or _is_plain_array(value)):
                raise ValueError(
                    f"{self._name} takes NumPy arrays of a dtype that numba has, in native "
                    f"byte order; convert the others with np.asarray(..., float)"
                )
        return self.compiled(*args, **kwargs)

    def __reduce__(self) -> str:
        return self._name


typeof_impl.register(_Guard)(lambda guard, _: numba.typeof(guard.compiled))


def _is_plain_array(value: Any) -> bool:
    if not isinstance(value, np.ndarray):
        return False
    return value.dtype.isnative and (value.dtype.kind in "biu" or value.dtype.char in "fd")


class _ForkGate(event.Listener):
    """A child forked while another thread compiles would wait for numba's lock for ever."""

    def __init__(self) -> None:
        self.lock, self._depths = threading.Condition(), collections.Counter[int]()

    def on_start(self, _: Any) -> None:
        with self.lock:
            self._depths[threading.get_ident()] += 1

    def on_end(self, _: Any) -> None:
        with self.lock:
            self._depths -= collections.Counter([threading.get_ident()])
            self.lock.notify_all()

    def close(self) -> None:
        self.lock.acquire()
        self.lock.wait_for(lambda: self._depths.keys() <= {threading.get_ident()})


if hasattr(os, "register_at_fork"):
    event.register("numba:compiler_lock", _gate := _ForkGate())
    os.register_at_fork(
        before=_gate.close, after_in_parent=_gate.lock.release, after_in_child=_gate.lock.release
    )
