"""Tiered execution: each call runs cached code, or is interpreted, or waits for the compiler."""

import collections
import contextlib
import math
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from time import perf_counter
from typing import Any

import numba
from numba.core import types
from numba.core.caching import NullCache
from numba.core.registry import CPUDispatcher

from . import threads
from .codegen import linking, waiting
from .codegen.cache import Cache
from .codegen.fingerprints import fingerprint, is_as_imported
from .codegen.pipeline import Pipeline
from .lazy import lazy

_SECONDS, _SECONDS_PER_BYTE = 0.5, 1e-4  # about what compiling takes
_repeats = ContextVar("repeats", default=1)


@contextlib.contextmanager
def repeating(n_repeats: int) -> Iterator[None]:
    """Declare how often a loop will run, so that its kernels compile at its start if that pays."""
    token = _repeats.set(n_repeats)
    try:
        yield
    finally:
        _repeats.reset(token)


class Routine(CPUDispatcher):
    """A function for compiled callers."""

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        # numba would take `forceinline` from whichever caller came first.
        options = {"nopython": True, "no_cfunc_wrapper": True, "forceinline": False} | options
        super().__init__(function, {}, options, Pipeline)
        del self._cache
        linking.dispatchers[function.__module__, function.__qualname__] = self
        waiting.watch(function)

    @lazy
    def is_unit(self) -> bool:
        """Whether it gets machine code of its own, or is copied into its callers."""
        return not self.targetoptions["forceinline"] and fingerprint(self).size > linking.LEAST_UNIT

    @lazy
    def _cache(self) -> Any:
        return Cache(self) if self.is_unit else NullCache()

    def get_call_template(self, args: Any, kws: Any) -> Any:
        """numba would compile a fresh copy for every constant that an argument takes."""
        return super().get_call_template((*map(types.unliteral, args),), kws)


class Kernel(Routine):
    """A function that Python calls too. It is interpreted for as long as compiling would take.

    Python may pass a plain tuple for a named one, which numba takes a microsecond to recognise.

    Attributes
    ----------
    patience : the time that it may be interpreted for, as a share of the time to compile it
    """

    is_unit, patience = True, 1.0

    def __init__(self, function: Callable[..., Any], **options: Any) -> None:
        super().__init__(function, nogil=True, **options)
        self._spent: dict[Any, float] = collections.defaultdict(float)  # by signature
        self._entered: dict[Any, Any] = {}  # the signatures with plain tuples
        self._last = 0.0  # the seconds of the last interpreted call

    def interpret(self, *args: Any, seconds: float = math.inf) -> Any:
        """Call it in the interpreter, or undo the call and raise `TimeoutError`."""
        from .interpreter import interpret  # it imports the primitives, which import this

        return interpret(self.py_func, self._named(args), seconds)

    def _compile_for_args(self, *args: Any) -> Any:
        """numba asks this for something to call, whenever it has no machine code that fits."""
        if numba.config.DISABLE_JIT:
            return self.interpret
        start, signature = perf_counter(), tuple(map(numba.typeof, self._named(args)))
        allowed = self.patience * (_SECONDS + _SECONDS_PER_BYTE * fingerprint(self).size)
        seconds = (allowed - self._spent[signature]) / threads.parts_left()
        if seconds <= 0 or self._cache.has(signature) or not is_as_imported(self):
            entry_point, given = self.compile(signature), tuple(map(numba.typeof, args))
            # Two threads may get here, and numba would find a second entry ambiguous.
            if given != signature and self._entered.setdefault(given, given) is given:
                self._insert([kind._code for kind in given], entry_point, False)
            return entry_point

        def attempt(*args: Any) -> Any:
            try:
                return self.interpret(*args, seconds=seconds)
            except TimeoutError:
                self._spent[signature] = math.inf
            finally:
                # Two calls must be slow, since one may include rewriting or a garbage collection.
                before, self._last = self._last, perf_counter() - start
                is_slow = min(before, self._last) * _repeats.get() > allowed
                self._spent[signature] += math.inf if is_slow else self._last
            return self(*args)

        return attempt

    def _named(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        kinds: Any = map(self.py_func.__annotations__.get, self.__code__.co_varnames)
        return tuple(
            kind._make(value) if type(value) is tuple and hasattr(kind, "_make") else value
            for value, kind in zip(args, kinds, strict=False)
        )
