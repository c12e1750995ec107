"""Scalars that behave as they do in compiled code."""

import math
import operator
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from .attempt import overwriting, timed

_INVALID = -(2**63)  # what x86 makes of a float that is no integer


def _divide(a: Any, b: Any) -> Any:
    try:
        return a / b
    except ZeroDivisionError:
        return float(np.divide(a, b))


def _power(a: Any, b: Any) -> Any:
    return a * a if b == 2 else widen(np.float_power(a, b))


def _shift_left(a: Any, b: Any) -> Any:
    return ((a << b) + 2**63) % 2**64 - 2**63 if type(a) is type(b) is int else a << b


def _whole(value: Any) -> int:
    try:
        return int(value)
    except (ValueError, OverflowError):
        return _INVALID


def _rounding(operation: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def rounded(a: float, b: Any) -> Any:
        result = operation(float(a), b)
        return Single(np.float32(result)) if type(b) is Single else result

    return rounded


class Single(float):
    """A float32. It stays one beside another, and widens beside any other scalar."""

    __slots__ = ()
    __add__, __sub__, __mul__, __truediv__ = map(
        _rounding, (operator.add, operator.sub, operator.mul, operator.truediv)
    )

    def __neg__(self) -> "Single":
        return Single(-float(self))

    def __abs__(self) -> "Single":
        return Single(abs(float(self)))

    def __array_ufunc__(self, ufunc: Any, _: str, *operands: Any) -> Any:
        return ufunc(*(np.float32(x) if type(x) is Single else x for x in operands))


class _Record:
    """An entry of a structured array, whose fields are attributes."""

    def __init__(self, entry: Any) -> None:
        vars(self)["_entry"] = entry

    def __getattr__(self, name: str) -> Any:
        return widen(self._entry[name])

    def __setattr__(self, name: str, value: Any) -> None:
        self._entry[overwriting(self._entry, name)] = value


# uint64 is left alone, since the random streams need it to wrap around.
_WIDER: dict[type, Callable[[Any], Any]] = {np.float64: float, np.float32: Single, np.bool_: bool}
_WIDER |= {np.dtype(code).type: int for code in "bhilqBHI"} | {np.void: _Record}


def widen(value: Any) -> Any:
    """Python's own number in place of a NumPy scalar."""
    wider = _WIDER.get(type(value))
    return value if wider is None else wider(value)


def _unpacked(values: Any) -> Any:
    return map(widen, values) if type(values) is np.ndarray else values


def _timed(items: Any, may_leave_early: bool) -> Any:
    return timed(_unpacked(items), 0 if may_leave_early else operator.length_hint(items))


def _never_raising(name: str, special: Callable[[float], Any]) -> Callable[[float], Any]:
    usual = getattr(math, name)

    def function(x: float) -> Any:
        try:
            return usual(x)
        except (ValueError, OverflowError):
            return widen(special(x))

    return function


_SPECIAL: dict[str, Callable[[float], Any]] = {
    **{
        name: getattr(np, name) for name in ("acos", "exp", "expm1", "log", "log1p", "sinh", "sqrt")
    },
    "floor": _whole,
    "lgamma": lambda _: math.inf,
}
# By the names that they have in a rewritten kernel.
NAMES = {
    "math": SimpleNamespace(**vars(math) | {k: _never_raising(k, v) for k, v in _SPECIAL.items()}),
    "int": _whole,
    "__widen": widen,
    "__timed": _timed,
    "__unpacked": _unpacked,
    "__Div": _divide,
    "__Pow": _power,
    "__LShift": _shift_left,
    "__uint64": lambda value: np.uint64(int(value) % 2**64),
}
