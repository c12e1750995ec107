"""What the names in an interpreted kernel stand for."""

import builtins
import functools
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any

from numba.extending import _Intrinsic

from ..floats import ignoring_float_errors
from . import arithmetic, attempt, lanes
from .rewriting import rewritten

_NAMES = arithmetic.NAMES | attempt.NAMES


@ignoring_float_errors
def interpret(function: Callable[..., Any], arguments: tuple[Any, ...], seconds: float) -> Any:
    """Call a kernel's Python function, or undo the call and raise `TimeoutError`."""
    attempt.current.begin(seconds, arguments)
    try:
        return _translated(function)(*map(_widened, arguments))
    except TimeoutError:
        attempt.current.undo()
        raise
    finally:
        attempt.current.log = None
        for clean_up in reversed(attempt.current.cleanups):
            clean_up()


def _widened(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple.__new__(type(value), map(_widened, value))
    return arithmetic.widen(value)


@functools.cache
def _translated(function: FunctionType) -> FunctionType:
    code = rewritten(function.__code__.co_filename, function.__code__.co_firstlineno)
    return FunctionType(code, _Globals(function), argdefs=function.__defaults__)


def _meaning(value: Any) -> Any:
    if isinstance(value, _Intrinsic):
        return lanes.PRIMITIVES.get(value.__name__) or getattr(lanes, value.__name__)
    if isinstance(value, ModuleType):
        return _Module(value)
    return _translated(value.py_func) if hasattr(value, "py_func") else _widened(value)


class _Globals(dict[str, Any]):
    """Filled as names are read, so that only the functions that run are rewritten."""

    def __init__(self, function: FunctionType) -> None:
        cells = (cell.cell_contents for cell in function.__closure__ or ())
        own = dict(zip(function.__code__.co_freevars, cells, strict=True))
        self._scopes = own, function.__globals__, vars(builtins)
        super().__init__(_NAMES, __name__=function.__module__)

    def __missing__(self, name: str) -> Any:
        for scope in self._scopes:
            if name in scope:
                return self.setdefault(name, _meaning(scope[name]))
        raise KeyError(name)


class _Module:
    def __init__(self, module: ModuleType) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        return vars(self).setdefault(name, _meaning(getattr(self._module, name)))
