"""Potentials f(Σh): bounds on the count, and tables of any shape."""

import math
import operator
from collections.abc import Callable
from typing import Any, TypeAlias, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._checks import as_real_array, broadcast, first_index, frozen_copy, is_boolean, is_opaque
from ._kernels.numerics.arrays import Flags, Floats
from ._labels import Labels, labels_of, matched, places
from ._runtime.memory import allocate, require_memory

Bound: TypeAlias = int | NDArray[np.int64]

# No row is this long, so larger bounds mean the same.
_NO_LIMIT = 2**62


def nearest_counts(xp: Any, values: Any, eps: float) -> tuple[Any, Any]:
    """Round an array of the library `xp`, and flag the values that were whole up to rounding."""
    nearest = xp.round(values)
    allowed = (max(4 * eps, 1e-12) * abs(nearest).clip(min=1)).clip(max=0.25)
    return nearest, abs(values - nearest) <= allowed


def _check_bound(value: ArrayLike, name: str) -> Bound:
    if isinstance(value, (int, np.integer)):
        count = int(value)
        return count if abs(count) <= _NO_LIMIT else _NO_LIMIT if count > 0 else -_NO_LIMIT
    if is_opaque(value):
        return cast(Bound, value)
    array = as_real_array(value, name)
    require_memory(24 * array.size, name)
    if array.dtype.kind == "f":
        finite = np.clip(array.astype(np.float64), -_NO_LIMIT, _NO_LIMIT)
        nearest, is_whole = nearest_counts(np, finite, float(np.finfo(array.dtype).eps))
        if not is_whole.all():
            raise ValueError(
                f"{name} must be a whole number, not {array[first_index(~is_whole)]}; "
                f"a bound counts units, so round it first"
            )
        array = np.asarray(nearest)
    elif array.dtype.kind == "u":
        array = np.minimum(array.astype(np.uint64), _NO_LIMIT)
    bound = np.clip(array.astype(np.int64), -_NO_LIMIT, _NO_LIMIT)
    return frozen_copy(bound, np.int64, name) if bound.ndim else int(bound)


class Bounds:
    """The potential that allows the counts from `low` to `high`, ends included.

    Make one with `at_most`, `at_least`, `exactly` or `between`. Bounds are immutable, hashable
    and equal by value.

    Parameters
    ----------
    low, high : int or array of int
        Whole numbers of any dtype, which may lie outside 0..n. A float within rounding of a whole
        number is that number. Arrays give each row its own.
        A tensor that is traced, or on an accelerator, is kept as it is for `cardinf.torch` and
        `cardinf.jax`.

    Examples
    --------
    >>> at_most(3) == between(0, 3)
    True
    """

    __slots__ = ("_high", "_is_read", "_labels", "_low", "_shape")

    def __init__(self, low: ArrayLike, high: ArrayLike) -> None:
        self._shape: tuple[int, ...] = ()
        self._is_read = True
        if type(low) is int and type(high) is int and 0 <= low <= high <= _NO_LIMIT:
            # The general checks would be a tenth of a small query.
            self._low: Bound = low
            self._high: Bound = high
            self._labels: Labels = ()
            return
        self._labels = labels_of(low) or labels_of(high)
        high = matched(high, self._labels, "high")
        self._low, self._high = _check_bound(low, "low"), _check_bound(high, "high")
        if isinstance(self._low, int) and isinstance(self._high, int) and self._low <= self._high:
            return
        if is_opaque(self._low) or is_opaque(self._high):
            self._is_read = False
            return
        self._shape = broadcast(low=np.shape(self._low), high=np.shape(self._high))
        require_memory(math.prod(self._shape), "the bounds")
        if (is_reversed := np.asarray(self._low > self._high)).any():
            index = first_index(is_reversed)
            low, high = (end[index] for end in np.broadcast_arrays(self._low, self._high))
            raise ValueError(f"low ({low}) exceeds high ({high}); swap them, so that low <= high")

    @property
    def low(self) -> Bound:
        """The smallest allowed count."""
        return self._low

    @property
    def high(self) -> Bound:
        """The largest allowed count; 2**62 where there is no limit."""
        return self._high

    def _read(self) -> "Bounds":
        """The same bounds, checked and in NumPy's own types."""
        if self._is_read:
            return self
        if is_opaque(self._low) or is_opaque(self._high):
            raise ValueError(
                "these bounds are traced or on another device, which only the Cardinality of "
                "cardinf.torch or cardinf.jax takes; give NumPy values, or a table of f"
            )
        return type(self)(self._low, self._high)

    def _labelled(self, labels: Labels) -> "Bounds":
        self._labels = labels
        return self

    def _key(self) -> tuple[Any, ...]:
        own = self._read()
        ends = np.broadcast_arrays(own._low, own._high)
        return own._shape, *(end.astype(np.int64).tobytes() for end in ends)

    def __eq__(self, other: object) -> bool:
        return self._key() == other._key() if isinstance(other, Bounds) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._key())

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._low, self._high), (None, {"_labels": self._labels})

    def __repr__(self) -> str:
        if not self._is_read:
            return f"between({self._low!r}, {self._high!r})"
        if np.array_equal(self._low, self._high):
            return f"exactly({self._low!r})"
        if np.shape(self._low) == self._shape and np.all(self._high == _NO_LIMIT):
            return f"at_least({self._low!r})"
        if np.shape(self._high) == self._shape and np.all(self._low == 0):
            return f"at_most({self._high!r})"
        return f"between({self._low!r}, {self._high!r})"


class UpperBound(Bounds):
    """What `at_most` makes. In a graph, whose totals can be negative, it allows those too."""

    __slots__ = ()


PotentialLike: TypeAlias = Bounds | ArrayLike | Callable[[NDArray[np.float64]], ArrayLike] | None


def at_most(k: ArrayLike) -> Bounds:
    """Allow up to `k` units on.

    Parameters
    ----------
    k : int or array of int
        An array gives each row its own.

    Returns
    -------
    Bounds
    """
    if type(k) is int:
        return UpperBound(0 if k > 0 else k, k)
    if is_opaque(k):
        return UpperBound(0, k)
    high = _check_bound(k, "k")
    low = min(0, high) if isinstance(high, int) else high.clip(max=0)
    return UpperBound(low, high)._labelled(labels_of(k))


def at_least(k: ArrayLike) -> Bounds:
    """Require `k` or more units on.

    Parameters
    ----------
    k : int or array of int
        An array gives each row its own.

    Returns
    -------
    Bounds
    """
    return Bounds(_check_bound(k, "k"), _NO_LIMIT)._labelled(labels_of(k))


def exactly(k: ArrayLike) -> Bounds:
    """Require exactly `k` units on.

    Parameters
    ----------
    k : int or array of int
        An array gives each row its own.

    Returns
    -------
    Bounds
    """
    if type(k) is int:
        return Bounds(k, k)
    count = _check_bound(k, "k")
    return Bounds(count, count)._labelled(labels_of(k))


def between(low: ArrayLike, high: ArrayLike) -> Bounds:
    """Allow from `low` to `high` units on, ends included.

    Parameters
    ----------
    low, high : int or array of int
        Arrays give each row its own.

    Returns
    -------
    Bounds
    """
    return Bounds(low, high)


def potential_table(potential: PotentialLike, n: int) -> Floats:
    """Tabulate any potential. Add tables to combine potentials.

    Parameters
    ----------
    potential : Bounds, array of shape (..., n + 1), callable or None
        As for `Cardinality`.
    n : int
        The number of units.

    Returns
    -------
    ndarray of shape (..., n + 1)
        A new float64 array of f(0), ..., f(n), with -inf for forbidden counts.

    Examples
    --------
    >>> potential_table(at_most(2), 3) + potential_table(lambda c: c / 2, 3)
    array([ 0. ,  0.5,  1. , -inf])
    """
    if not hasattr(n, "__index__") or (n := operator.index(n)) < 0:
        raise ValueError(f"n must be the number of units, an integer from 0 up, not {n!r}")
    resolved = resolve_potential(potential, n)
    if isinstance(resolved, np.ndarray):
        return resolved.copy()
    table = allocate((*batch_shape_of(resolved), n + 1), np.float64, "the table")
    table.fill(0.0)
    if resolved is not None:
        counts = np.arange(n + 1)
        low, high = (np.expand_dims(end, -1) for end in (resolved.low, resolved.high))
        table[(counts < low) | (counts > high)] = -np.inf
    return table


def batch_shape_of(potential: Bounds | NDArray[Any] | None) -> tuple[int, ...]:
    """The batch shape of a resolved potential or event."""
    if potential is None:
        return ()
    return potential._shape if isinstance(potential, Bounds) else potential.shape[:-1]


def matched_rows(counts: Any, labels: Labels) -> Any:
    """A potential or an event, with its rows in the order of the logits' labels."""
    if len(labels) < 2:
        return counts
    if not isinstance(counts, Bounds):
        return matched(counts, (labels[0], None), "the table")
    if not counts._labels or (order := places(counts._labels[-1], labels[0], "a bound")) is None:
        return counts
    low, high = (end[..., order] for end in np.broadcast_arrays(counts.low, counts.high))
    return type(counts)(low, high)


def labels_for(logits: Any, potential: Any) -> Labels:
    """The labels of the rows and the units. The potential's serve if the logits name no rows."""
    if type(logits) is np.ndarray and isinstance(potential, Bounds) and not potential._labels:
        return ()
    own = labels_of(logits)
    rows = potential._labels[-1:] if isinstance(potential, Bounds) else labels_of(potential)[:-1]
    return own if len(own) == 2 or not rows else (*rows, *(own or (None,)))


def resolve_potential(potential: PotentialLike, n: int) -> Bounds | Floats | None:
    """Check a potential, and turn a callable or a table into a private float64 table."""
    if potential is None or isinstance(potential, Bounds):
        return potential if potential is None or potential._is_read else potential._read()
    name = "potential"
    if callable(potential):
        require_memory(16 * n, "the table")
        potential, name = potential(np.arange(n + 1.0)), "the result of potential"
    array = as_real_array(potential, name)
    require_table(array, n, name)
    table = frozen_copy(array, np.float64, name)
    if table.size and not table.max() < np.inf:
        index = first_index(~(table < np.inf))
        raise ValueError(
            f"{name} holds {'NaN' if np.isnan(table[index]) else '+inf'} at {index}; "
            f"f must be finite, or -inf to forbid a count"
        )
    return table


def require_table(array: Any, n: int, name: str) -> None:
    """Check the shape and the dtype of a table, of any library."""
    if array.ndim == 0:
        raise ValueError(
            f"{name} is a bare number, {array}; write at_most(k) or exactly(k) for a bound, "
            f"or give a table of f(0), ..., f({n})"
        )
    if is_boolean(array):
        raise ValueError(
            f"{name} is a boolean table, which would be read as f = 0 or 1; to allow only the "
            f"true counts, write np.where(allowed, 0.0, -np.inf)"
        )
    _require_counts(array, n, name)


def resolve_event(event: Bounds | ArrayLike, n: int) -> Bounds | Flags:
    """Check a set of counts."""
    if isinstance(event, Bounds):
        return event._read()
    table = None if callable(event) else as_real_array(event, "event")
    if table is None or table.ndim == 0 or table.dtype != np.bool_:
        raise ValueError(
            f"event must be a Bounds, such as exactly(k), or a boolean table over the counts 0..{n}"
        )
    _require_counts(table, n, "event")
    return table


def _require_counts(table: NDArray[Any], n: int, name: str) -> None:
    if table.shape[-1] != n + 1:
        raise ValueError(
            f"{name} has length {table.shape[-1]}, but {n} units need a table of n + 1 = {n + 1} "
            f"entries, one for each count from 0 to {n}"
        )
