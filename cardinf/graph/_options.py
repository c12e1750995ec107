"""Checking the options of a graph's queries."""

import math
import numbers
import operator
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

import numpy as np

Method: TypeAlias = Literal["auto", "exact", "approximate"]


class Stopping(NamedTuple):
    """When loopy propagation ends, and its damping if that is not left to adapt."""

    max_iter: int = 1000
    tol: float = 1e-6
    damping: float | None = None


MODE_STOPPING = Stopping(max_iter=500, tol=1e-4)


class Options(NamedTuple):
    """What a query tells its solvers. Without `rng`, to decode is to find the best state."""

    stopping: Stopping = Stopping()
    rng: np.random.Generator | None = None
    sweeps: int | None = None
    atol: float = 0.05
    effort: float = 1.0
    needs_bound: bool = True  # on the best score, if the search for a mode is not to prove it
    seed: int = 0  # of an estimate
    n_estimated: int = 1  # components, which share the tolerance

    def key(self) -> np.uint64:
        """A fresh key for the kernels' random streams."""
        return np.uint64(0 if self.rng is None else self.rng.integers(2**64, dtype=np.uint64))


def check_method(method: Any) -> Method:
    """One of the three."""
    choices: tuple[Method, ...] = get_args(Method)
    if not isinstance(method, str) or method not in choices:
        raise ValueError(f"method must be 'auto', 'exact' or 'approximate', not {method!r}")
    return choices[choices.index(method)]


def check_count(value: Any, name: str) -> int:
    """A whole number from 1 up."""
    if not hasattr(value, "__index__") or operator.index(value) < 1:
        raise ValueError(f"{name} must be an integer from 1 up, not {value!r}")
    return operator.index(value)


def check_positive(value: Any, name: str) -> float:
    """A finite number above 0."""
    if not (isinstance(value, numbers.Real) and 0 < float(value) < math.inf):
        raise ValueError(f"{name} must be a finite number above 0, not {value!r}")
    return float(value)


def check_stopping(max_iter: Any, tol: Any, damping: Any) -> Stopping:
    """The options of loopy propagation."""
    if not (isinstance(tol, numbers.Real) and 0 <= float(tol) < math.inf):
        raise ValueError(f"tol must be a finite number from 0 up, not {tol!r}")
    if not (damping is None or (isinstance(damping, numbers.Real) and 0 <= float(damping) < 1)):
        raise ValueError(f"damping must be at least 0 and below 1, or None, not {damping!r}")
    share = None if damping is None else float(damping)
    return Stopping(check_count(max_iter, "max_iter"), float(tol), share)
