"""How kernels see a batch: rows of logits, each with a potential."""

import math
from typing import NamedTuple

import numpy as np

from ..._runtime.compiler import allocating, inline, macro, routine
from ..numerics.arrays import Floats, Integers

# What a potential looks like between its bounds.
FLAT, CONCAVE, GENERAL = range(3)
# The columns of `Batch.potentials`, and of `Batch.lookup`.
TABLE, LOW, HIGH, FORM, COLUMNS = range(5)
LOGITS, POTENTIAL = range(2)

# A linear table still counts as concave if rounding gives it second differences of this size.
_BEND_ALLOWED = 1e-11


class Batch(NamedTuple):
    """Rows as indices into their operands, so that broadcasting copies nothing."""

    logits: Floats  # (any, n)
    tables: Floats  # (any, n + 1)
    potentials: Integers  # (any, 4)
    lookup: Integers  # (rows, 2)


class Potential(NamedTuple):
    """f(c) is `table[c]` from `low` to `high`, and -inf elsewhere."""

    table: Floats
    low: int
    high: int
    form: int


class Cotangents(NamedTuple):
    """The vector g whose product with the marginals is differentiated, for each row of a batch."""

    values: Floats  # (any, n)
    lookup: Integers  # (rows,)


@macro
def cotangent_of(g: Cotangents, row: int) -> Floats:
    """The cotangent of one row."""
    values: Floats = g.values[g.lookup[row]]
    return values


@inline
def potential_of(batch: Batch, row: int) -> Potential:
    """The potential of one row."""
    own = batch.potentials[batch.lookup[row, POTENTIAL]]
    return Potential(batch.tables[own[TABLE]], own[LOW], own[HIGH], own[FORM])


@macro
def logits_of(batch: Batch, row: int) -> Floats:
    """The logits of one row, as stored."""
    logits: Floats = batch.logits[batch.lookup[row, LOGITS]]
    return logits


@inline
def potential_at(f: Potential, count: int) -> float:
    """f(count), for any whole number."""
    return f.table[count] if f.low <= count <= f.high else -math.inf


@routine
def describe(f: Floats) -> tuple[int, int, int]:
    """A table's first and last allowed count, and its form."""
    low, high = 0, f.size - 1
    while low <= high and f[low] == -math.inf:
        low += 1
    while low <= high and f[high] == -math.inf:
        high -= 1
    form = FLAT
    for c in range(low + 1, high + 1):
        if c < high and not (f[c + 1] - f[c]) - (f[c] - f[c - 1]) <= _BEND_ALLOWED:
            return low, high, GENERAL
        if f[c] != f[low]:
            form = CONCAVE
    return low, high, form


@allocating
def describe_all(tables: Floats) -> Integers:
    """The LOW, HIGH and FORM of each table."""
    out = np.empty((len(tables), 3), np.int64)
    for row in range(tables.shape[0]):
        out[row, 0], out[row, 1], out[row, 2] = describe(tables[row])
    return out
