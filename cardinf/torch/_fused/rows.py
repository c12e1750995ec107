"""Reading a program's rows, and finding out which counts they can have."""

import math
from typing import NamedTuple

import triton
import triton.language as tl

from ..._adapters import operands

INF, NAN = tl.constexpr(math.inf), tl.constexpr(math.nan)
_TRAINING, _STRICT = tl.constexpr(operands.TRAINING), tl.constexpr(operands.STRICT)
_INF_BITS = tl.constexpr(0x7F800000)


class Rows(NamedTuple):
    """A program's share of a request."""

    logits: tl.tensor  # a pointer to each row
    units: tl.tensor  # the places within a chunk
    n: tl.tensor
    scale: tl.tensor  # 1 / temperature
    numbers: tl.tensor  # of the rows of the result; past its end, the last one repeats
    verdicts: tl.tensor  # where `judge` writes
    strict: tl.tensor


class Reach(NamedTuple):
    """The counts that a row can have. One with no allowed state keeps those of its units."""

    low: tl.tensor
    high: tl.tensor
    n_fixed: tl.tensor  # logits of +inf
    n_open: tl.tensor  # logits above -inf
    n_positive: tl.tensor
    has_nan: tl.tensor
    is_unsound: tl.tensor
    is_infeasible: tl.tensor


@triton.jit
def total(values: tl.tensor) -> tl.tensor:
    """The sum along the last axis."""
    return tl.sum(values, 2, keep_dims=True)


@triton.jit
def tally(flags: tl.tensor) -> tl.tensor:
    """How many are true along the last axis. A sum of integers would be packed through a stack."""
    return tl.sum(tl.where(flags, 1.0, 0.0), 2, keep_dims=True).to(tl.int32)


@triton.jit
def load(rows: Rows, start: tl.tensor) -> tl.tensor:
    """A chunk of logits in float32, filled up with units that are fixed off."""
    units = start + rows.units
    logits = tl.load(rows.logits + units, units < rows.n).to(tl.float32)
    return tl.where(units < rows.n, logits * rows.scale, -INF)


@triton.jit
def rounded(values: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    """The nearest values of a dtype. Triton's interpreter would truncate to bfloat16."""
    if dtype == tl.bfloat16:
        bits = values.to(tl.int32, bitcast=True)
        nearest = ((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16 << 16).to(tl.float32, bitcast=True)
        values = tl.where(values == values, nearest, values)
    return values.to(dtype)


@triton.jit
def store(rows: Rows, out: tl.tensor, start: tl.tensor, values: tl.tensor) -> None:
    """Write a chunk of the result."""
    units, values = start + rows.units, rounded(values, out.dtype.element_ty)
    tl.store(out + rows.numbers * rows.n + units, values, units < rows.n)


@triton.jit
def reach_of(rows: Rows, low: tl.tensor, high: tl.tensor, is_unsound: tl.tensor) -> Reach:
    """Under each row's bounds."""
    n_fixed, n_open, n_positive, n_nan = low * 0, low * 0, low * 0, low * 0
    for start in range(0, rows.n, rows.units.shape[2]):
        x = load(rows, start)
        n_fixed += tally(x == INF)
        n_open += tally(x > -INF)
        n_positive += tally(x > 0)
        n_nan += tally(x != x)
    lowest, highest = tl.maximum(low, n_fixed), tl.minimum(high, n_open)
    is_infeasible = lowest > highest
    lowest, highest = (
        tl.where(is_infeasible, n_fixed, lowest),
        tl.where(is_infeasible, n_open, highest),
    )
    return Reach(lowest, highest, n_fixed, n_open, n_positive, n_nan > 0, is_unsound, is_infeasible)


@triton.jit
def judge(rows: Rows, reach: Reach, is_infeasible: tl.tensor, is_unsound: tl.tensor) -> tl.tensor:
    """Write which rows pass a strict request's checks, and return those whose result is NaN."""
    is_training = rows.strict == _TRAINING
    has_overflowed = reach.has_nan | (is_training & is_infeasible & (reach.n_fixed > 0))
    is_refused = tl.where(has_overflowed, rows.strict == _STRICT, is_infeasible)
    tl.store(rows.verdicts + rows.numbers, ~(is_refused | is_unsound))
    return has_overflowed | is_unsound


@triton.jit
def _float_at(place: tl.tensor) -> tl.tensor:
    """The float32 that is so many floats above zero, or below it."""
    return (place ^ ((place >> 31) & 0x7FFFFFFF)).to(tl.float32, bitcast=True)


@triton.jit
def neighbours(rows: Rows, count: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """The least of a row's `count` largest logits, and the largest of the others.

    It bisects the floats themselves, so it takes at most 32 steps whatever their sizes.
    """
    CHUNK: tl.constexpr = rows.units.shape[2]
    zeros = count * 0
    low, high = zeros - _INF_BITS - 1, zeros + _INF_BITS + 1
    while tl.max((low + 1 < high).to(tl.int32)) > 0:
        middle = (low & high) + ((low ^ high) >> 1)
        threshold, n_above = _float_at(middle), zeros
        for start in range(0, rows.n, CHUNK):
            n_above += tally(load(rows, start) >= threshold)
        low = tl.where(n_above >= count, middle, low)
        high = tl.where(n_above == count, middle + 1, tl.where(n_above < count, middle, high))

    threshold, n_above = _float_at(low), zeros
    least, largest = zeros.to(tl.float32) + INF, zeros.to(tl.float32) - INF
    for start in range(0, rows.n, CHUNK):
        x = load(rows, start)
        n_above += tally(x >= threshold)
        least = tl.minimum(least, tl.min(tl.where(x >= threshold, x, INF), 2, keep_dims=True))
        largest = tl.maximum(largest, tl.max(tl.where(x < threshold, x, -INF), 2, keep_dims=True))
    return least, tl.where(n_above > count, least, largest)
