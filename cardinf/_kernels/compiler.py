"""The decorators that compile every kernel, and the cache behind them."""

import contextlib
import functools
import hashlib
import os
import sys
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import config
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.compiler_lock import global_compiler_lock
from numba.core.types import unliteral
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])

# No fastmath: the kernels rely on infinities and on compensated sums.
# No runtime: with nothing to allocate, reference counting would only cost time.
_FLAGS = {"error_model": "numpy", "fastmath": False, "_nrt": False, "no_cfunc_wrapper": True}
_ALLOCATING_FLAGS = _FLAGS | {"_nrt": True}
_HOME = Path(__file__).parent

# A child that is forked while another thread compiles would wait for numba's lock for ever.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


def _digest(*parts: bytes) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:16]


@functools.cache
def _fingerprint(folder: Path) -> str | None:
    """A digest of all that a kernel in the folder can call: its own folder and this one.

    This file is among the sources, so the flags are covered too. A zipped package has none.
    """
    paths = sorted({*_HOME.glob("*.py"), *folder.glob("*.py")})
    sources = [path.read_bytes() for path in paths]
    return _digest(numba.__version__.encode(), *sources) if sources else None


class _CacheFiles(IndexDataCacheFile):
    """One file per compiled signature, named after everything that went into it.

    numba's own index ignores callees in other files, and two processes that fill it at once
    can give two signatures the same file.
    """

    def __init__(self, folder: str, kernel_name: str, fingerprint: str) -> None:
        super().__init__(folder, kernel_name, fingerprint)
        self._fingerprint = fingerprint
        self._folder = Path(folder)
        self._kernel_name = kernel_name

    def _file_name(self, key: Any) -> str:
        signature, processor = key[:2]
        variant = _digest(repr((signature, processor, config.BOUNDSCHECK, config.OPT)).encode())
        return f"{self._kernel_name}.{self._fingerprint}.{variant}.nbc"

    def load(self, key: Any) -> Any:
        # A missing or damaged file only means compiling again.
        with contextlib.suppress(Exception):
            return self._load_data(self._file_name(key))
        return None

    def save(self, key: Any, data: Any) -> None:
        with contextlib.suppress(OSError):
            self._save_data(self._file_name(key), data)
            for path in self._folder.glob(f"{self._kernel_name}.*.nbc"):
                if self._fingerprint not in path.name:
                    path.unlink()


class _Cache(FunctionCache):
    def __init__(self, function: Callable[..., Any], fingerprint: str) -> None:
        super().__init__(function)
        name = f"{function.__module__}.{function.__name__}.{sys.implementation.cache_tag}"
        self._cache_file = _CacheFiles(self.cache_path, name, fingerprint)


def _without_literals(dispatcher: Any) -> Any:
    """numba would otherwise compile a fresh copy for every constant that an argument takes."""
    resolve = dispatcher.get_call_template
    dispatcher.get_call_template = lambda args, kws: resolve(tuple(map(unliteral, args)), kws)
    return dispatcher


def _cached(function: Function, flags: dict[str, Any]) -> Function:
    dispatcher = _without_literals(numba.njit(nogil=True, **flags)(function))
    # Without sources an upgrade would go unnoticed.
    if fingerprint := _fingerprint(Path(function.__code__.co_filename).parent):
        with contextlib.suppress(RuntimeError):  # no writable folder: compile in each process
            dispatcher._cache = _Cache(function, fingerprint)
    return cast(Function, dispatcher)


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It releases the GIL and is cached on disk."""
    return _cached(function, _FLAGS)


def allocating(function: Function) -> Function:
    """Like `kernel`, for a function that allocates.

    Other compiled functions count no references, so no array may be returned between the two
    kinds: it would be freed twice, or never.
    """
    return _cached(function, _ALLOCATING_FLAGS)


def guarded(function: Function) -> Function:
    """Like `allocating`, for a function that users call, from Python or from compiled code.

    numba would read an array of the other byte order as if it were native.
    """
    dispatcher = allocating(function)

    @functools.wraps(function)
    def from_python(*args: Any, **kwargs: Any) -> Any:
        for value in (*args, *kwargs.values()):
            if not (isinstance(value, np.random.Generator) or _is_plain_array(value)):
                raise ValueError(
                    f"{function.__name__} takes NumPy arrays of a dtype that numba has, in native "
                    f"byte order; convert the others with np.asarray(..., float)"
                )
        return dispatcher(*args, **kwargs)

    vars(from_python)["_numba_type_"] = numba.typeof(dispatcher)
    return cast(Function, from_python)


def _is_plain_array(value: Any) -> bool:
    if not isinstance(value, np.ndarray):
        return False
    return value.dtype.isnative and (value.dtype.kind in "biu" or value.dtype.char in "fd")


def shared(function: Function) -> Function:
    """Leave a function as it is for Python, and let compiled code call it too."""
    return cast(Function, register_jitable(function))


class _Fragment(JITCodeLibrary):
    """Code that only ever runs as part of a kernel.

    numba would optimise it, with all that it calls, and emit machine code that nothing runs, and
    then do so again for each of its callers.
    """

    codegen = SimpleNamespace(set_env=lambda name, environment: None)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _FragmentCompiler(Compiler):
    def compile_extra(self, function: Callable[..., Any]) -> Any:
        self.state.library = _Fragment(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)


def _internal(function: Function, *, force_inline: bool) -> Function:
    options = {"no_cpython_wrapper": True, "pipeline_class": _FragmentCompiler}
    dispatcher = numba.njit(forceinline=force_inline, **options, **_FLAGS)(function)
    return cast(Function, _without_literals(dispatcher))


def routine(function: Function) -> Function:
    """Compile a function that only other compiled code may call."""
    return _internal(function, force_inline=False)


def inline(function: Function) -> Function:
    """Like `routine`, for a small function that must melt into its caller's loop."""
    return _internal(function, force_inline=True)


def macro(function: Function) -> Function:
    """Paste a function into its callers before typing.

    Only so can it return an array view. It also spares a thin wrapper from having all that it
    calls optimised once more.
    """
    return cast(Function, numba.njit(inline="always", **_FLAGS)(function))
