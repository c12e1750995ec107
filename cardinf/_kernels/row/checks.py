"""Between a user's arrays, of any type and layout, and the clean row that kernels take."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._runtime import simd
from ..._runtime.compiler import allocating_routine
from ..._runtime.simd import padded
from ..common.rows import Potential, describe
from ..numerics.arrays import Floats


@allocating_routine
def clean(x: Floats, f: Floats) -> tuple[Floats, Floats, Potential]:
    """A checked float64 copy of the logits, the same with its padding, and the potential."""
    # A test of `ndim` would be decided while compiling, and leave nothing to return.
    if x.size != len(x) or f.size != len(f):
        raise ValueError("x and f must be one row and its table; loop over the rows of a batch")
    if f.size != x.size + 1:
        raise ValueError("f must have length len(x) + 1, one entry for each count from 0 to n")
    if f.dtype.type(2) == 1:
        raise ValueError("f is a boolean table; write np.where(allowed, 0.0, -np.inf)")
    row, table = np.full(padded(x.size), -math.inf), np.empty(f.size)
    has_nan = has_bad_entry = False
    for j in range(x.size):
        row[j] = x.flat[j]
        has_nan |= math.isnan(row[j])
    for c in range(f.size):
        table[c] = f.flat[c]
        has_bad_entry |= not table[c] < math.inf
    if has_nan:
        raise ValueError("x contains NaN; to switch a unit off, use -inf")
    if has_bad_entry:
        raise ValueError("f holds NaN or +inf; it must be finite, or -inf to forbid a count")
    low, high, form = describe(table)
    return row[: x.size], row, Potential(simd.read_only(table), low, high, form)


@allocating_routine
def check_output(out: NDArray[Any], n: int, needs_floats: bool) -> None:
    """Require room for one value for each unit."""
    if out.size != n or len(out) != n:
        raise ValueError("out must be one row with the length of x")
    if not simd.is_writable(out):
        raise ValueError("out is read-only; pass an array that can be written, such as a copy")
    if needs_floats and out.dtype.type(0.5) != 0.5:
        raise ValueError("out must hold floats, or the result would be truncated")


@allocating_routine
def deliver(result: NDArray[Any], total: float, out: NDArray[Any]) -> float:
    """Copy the result of a feasible row, and pass its total on."""
    if total > -math.inf:
        for j in range(result.size):
            out.flat[j] = result[j]  # without `flat`, numba would not compile for a read-only out
    return total
