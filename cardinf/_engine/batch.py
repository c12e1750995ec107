"""Flattening broadcast logits and potentials into the rows that kernels take."""

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._checks import Shape
from .._kernels.common.rows import (
    COLUMNS,
    FLAT,
    FORM,
    HIGH,
    LOGITS,
    LOW,
    POTENTIAL,
    TABLE,
    Batch,
    describe_all,
)
from .._kernels.numerics.arrays import Flags, Floats, Integers
from .._potentials import Bound, Bounds
from .._runtime.memory import allocate, require_memory

_MOST_SHARED = 1 << 16  # batches with up to so many rows and units get cached index arrays


def as_rows(array: NDArray[Any]) -> NDArray[Any]:
    """Flatten all axes but the last, even an empty one."""
    return array.reshape(math.prod(array.shape[:-1]), array.shape[-1])


def row_numbers(shape: Shape, broadcast_shape: Shape) -> Integers:
    """For each row of the broadcast shape, the row of `shape` that it comes from."""
    numbers = allocate(broadcast_shape, np.int64, "the broadcast rows")
    numbers[...] = _numbered(shape)
    return numbers.reshape(-1)


def _numbered(shape: Shape) -> Integers | int:
    return np.arange(math.prod(shape)).reshape(shape) if shape else 0


def _limits(bounds: Bounds | None, n: int) -> tuple[Bound, Bound]:
    """The ends of the bounds, at most one count outside 0..n."""
    low, high = (0, n) if bounds is None else (bounds.low, bounds.high)
    if isinstance(low, int) and isinstance(high, int):
        return min(max(low, 0), n + 1), min(max(high, -1), n)
    return np.clip(low, 0, n + 1), np.clip(high, -1, n)


def _bounds_as_potentials(bounds: Bounds | None, n: int) -> tuple[Floats, Integers]:
    """`Batch.tables` and `Batch.potentials` for bounds, which all share one table of zeros."""
    low, high = np.broadcast_arrays(*_limits(bounds, n))
    potentials = allocate((*low.shape, COLUMNS), np.int64, "the bounds")
    potentials[..., TABLE], potentials[..., FORM] = 0, FLAT
    potentials[..., LOW], potentials[..., HIGH] = low, high
    return _read_only(np.zeros((1, n + 1))), potentials


@functools.lru_cache(16)
def _shared_bounds(n_rows: int, n: int, low: int, high: int) -> tuple[Floats, Integers, Integers]:
    """The fields of a `Batch` after its logits. Building them would dominate a small query."""
    table, potentials = _bounds_as_potentials(Bounds(low, high), n)
    return table, potentials[None], _lookup((n_rows,), (), (n_rows,))


def _lookup(of_logits: Shape, of_potentials: Shape, shape: Shape) -> Integers:
    lookup = allocate((*shape, 2), np.int64, "the broadcast rows")
    lookup[..., LOGITS], lookup[..., POTENTIAL] = _numbered(of_logits), _numbered(of_potentials)
    return lookup.reshape(-1, 2)


def _read_only(array: Floats) -> Floats:
    # To numba a writable array is another type, which would compile every kernel again.
    array.setflags(write=False)
    return array


def make_batch(logits: Floats, potential: Bounds | Floats | None, shape: Shape) -> Batch:
    """Describe checked, read-only operands as a batch of the given shape."""
    n, n_rows = logits.shape[-1], math.prod(shape)
    if not isinstance(potential, np.ndarray) and n <= _MOST_SHARED and n_rows <= _MOST_SHARED:
        low, high = (0, n) if potential is None else (potential._low, potential._high)
        if type(low) is type(high) is int:
            rows = logits.reshape(n_rows, n) if shape else logits[None]
            return tuple.__new__(Batch, (rows, *_shared_bounds(n_rows, n, low, high)))
    if isinstance(potential, np.ndarray):
        tables, own_shape = as_rows(potential), potential.shape[:-1]
        potentials = _tables_as_potentials(tables)
    else:
        tables, potentials = _bounds_as_potentials(potential, n)
        own_shape = potentials.shape[:-1]
    lookup = _lookup(logits.shape[:-1], own_shape, shape)
    return Batch(as_rows(logits), tables, as_rows(potentials), lookup)


def _tables_as_potentials(tables: Floats) -> Integers:
    return np.column_stack([np.arange(len(tables)), describe_all(tables)])


def row_potentials(batch: Batch) -> Integers:
    """The TABLE, LOW, HIGH and FORM of each row."""
    require_memory(8 * COLUMNS * len(batch.lookup), "the broadcast rows")
    return batch.potentials.take(batch.lookup[:, POTENTIAL], axis=0)


def take(batch: Batch, rows: slice | Integers) -> Batch:
    """Some rows of a batch, sharing its operands."""
    if not isinstance(rows, slice):
        require_memory(16 * rows.size, "the broadcast rows")
    elif rows.stop - rows.start == len(batch.lookup):
        return batch
    return batch._replace(lookup=batch.lookup[rows])


def extract(batch: Batch, rows: slice | Integers, *, sort: bool = False) -> Batch:
    """Some rows of a batch, with their own float64 logits, sorted on request."""
    batch = take(batch, rows)
    logits = batch.logits[batch.lookup[:, LOGITS]]
    if sort:
        logits.sort()
    return with_logits(batch, logits)


def with_logits(batch: Batch, logits: Floats) -> Batch:
    """The same potentials with a copy of other logits, one row for each row of the batch."""
    lookup = batch.lookup.copy()
    lookup[:, LOGITS] = np.arange(len(lookup))
    return batch._replace(logits=_read_only(np.array(logits, np.float64, order="C")), lookup=lookup)


def widened(batch: Batch) -> Batch:
    """The same batch with float64 logits."""
    require_memory(8 * batch.logits.size, "the logits in float64")
    return batch._replace(logits=_read_only(batch.logits.astype(np.float64, copy=False)))


def dense_tables(batch: Batch) -> Floats:
    """Each row's potential as a table of its own."""
    counts, own = np.arange(batch.tables.shape[1]), row_potentials(batch)
    is_within = (counts >= own[:, LOW, None]) & (counts <= own[:, HIGH, None])
    return np.where(is_within, batch.tables[own[:, TABLE]], -np.inf)


def allowed_counts(batch: Batch) -> Flags:
    """The counts that each row of an extracted batch can have."""
    counts = np.arange(batch.tables.shape[1])
    fewest = np.count_nonzero(batch.logits == np.inf, axis=1, keepdims=True)
    most = np.count_nonzero(batch.logits > -np.inf, axis=1, keepdims=True)
    allowed: Flags = (dense_tables(batch) > -np.inf) & (counts >= fewest) & (counts <= most)
    return allowed


def restrict(batch: Batch, event: Bounds | Flags, shape: Shape) -> Batch:
    """Forbid the counts outside an event, in a batch that is already broadcast to `shape`."""
    n, lookup = batch.logits.shape[1], batch.lookup.copy()
    events: NDArray[Any] = (
        _bounds_as_potentials(event, n)[1] if isinstance(event, Bounds) else event
    )
    event_of, events = row_numbers(events.shape[:-1], shape), as_rows(events)
    pairs = lookup[:, POTENTIAL] * len(events) + event_of
    pairs, lookup[:, POTENTIAL] = np.unique(pairs, return_inverse=True)
    old, event_of = np.divmod(pairs, max(1, len(events)))
    tables, potentials = batch.tables, batch.potentials[old]
    if isinstance(event, Bounds):
        limits = events[event_of]
    else:
        require_memory(17 * pairs.size * (n + 1), "the events' tables")
        tables = _read_only(np.where(events[event_of], tables[potentials[:, TABLE]], -np.inf))
        limits = _tables_as_potentials(tables)
        potentials[:, [TABLE, FORM]] = limits[:, [TABLE, FORM]]
    potentials[:, LOW] = np.maximum(potentials[:, LOW], limits[:, LOW])
    potentials[:, HIGH] = np.minimum(potentials[:, HIGH], limits[:, HIGH])
    return Batch(batch.logits, tables, potentials, lookup)
