"""Convolving any two sequences of extended numbers, each result to full relative accuracy.

An FFT would drown the tails in rounding, so terms are summed directly, but only those that matter.
The concave hulls of the two sequences' exponents bound the terms of each result, which are summed
outwards from the peak of that bound. That takes O(√n) terms if the sequences are near log-concave.
"""

import math
from typing import NamedTuple

from ...._kernels.numerics import extended
from ...._kernels.numerics.arrays import Floats
from ...._kernels.numerics.compensated import SHRINK
from ...._runtime import simd
from ...._runtime.compiler import inline, routine
from ...._runtime.simd import WIDTH, Lanes, full, load, store, where

# The rows of the scratch array: three for each operand, and one for the corners of a bound.
_A, _B, _CORNERS = 0, 3, 6
_MANTISSA, _EXPONENT, _BOUND = range(3)
SCRATCH_ROWS = 7
SCRATCH_MARGIN = 2 * WIDTH

_DEPTH = 70 * SHRINK  # in bits
_FEW_TERMS = 32


class CountRange(NamedTuple):
    """A sequence over the counts from `low` to `high`, stored from `at` on."""

    at: int
    low: int
    high: int


@routine
def _set_aside(
    cells: Floats, span: CountRange, step: int, scratch: Floats, row: int
) -> tuple[int, int]:
    """Copy a sequence's support into padded scratch. Return its first count and its size.

    A step of -1 mirrors the sequence about count 0.
    """
    first, last = 0, span.high - span.low
    while first <= last and cells[1, span.at + first] == -math.inf:
        first += 1
    while first <= last and cells[1, span.at + last] == -math.inf:
        last -= 1
    size, origin = last - first + 1, first if step > 0 else last
    for margin in (0, WIDTH + size):
        store(scratch[row + _MANTISSA], margin, full(1.0))
        store(scratch[row + _EXPONENT], margin, full(-math.inf))
        store(scratch[row + _BOUND], margin, full(-math.inf))
    for i in range(size):
        scratch[row + _MANTISSA, WIDTH + i] = cells[0, span.at + origin + step * i]
        scratch[row + _EXPONENT, WIDTH + i] = cells[1, span.at + origin + step * i]
    return step * (span.low + origin), size


@routine
def _bound(scratch: Floats, row: int, size: int) -> None:
    """Write the upper convex hull of the exponents (Andrew's monotone chain)."""
    height = scratch[row + _EXPONENT]
    bound = scratch[row + _BOUND]
    corners = scratch[_CORNERS]
    n = 0
    for i in range(WIDTH, WIDTH + size):
        if height[i] == -math.inf:
            continue
        while n >= 2:
            far, near = int(corners[n - 2]), int(corners[n - 1])
            if (height[near] - height[far]) / (near - far) > (height[i] - height[near]) / (
                i - near
            ):
                break
            n -= 1
        corners[n] = i
        n += 1
    bound[WIDTH] = height[WIDTH]
    for corner in range(1, n):
        left, right = int(corners[corner - 1]), int(corners[corner])
        for i in range(left + 1, right):
            line = (height[left] * (right - i) + height[right] * (i - left)) / (right - left)
            bound[i] = max(line, height[i])
        bound[right] = height[right]


@inline
def _terms(scratch: Floats, part: int, c: int, i: int) -> Lanes:
    """The exponents or bounds of a[i]·b[c - i], for a vector of results from c on."""
    return load(scratch[_B + part], WIDTH + c - i) + scratch[_A + part, WIDTH + i]


@inline
def _scan(
    scratch: Floats, c: int, start: int, end: int, step: int, depth: float, best: Lanes
) -> tuple[int, Lanes]:
    """Follow the largest exponents from `start`, and return the last term that can matter.

    A concave bound that has fallen below an earlier term keeps falling, wherever it started.
    """
    for i in range(start, end + step, step):
        best = simd.maximum(_terms(scratch, _EXPONENT, c, i), best)
        if depth < math.inf and i % 4 == 0:
            is_negligible = _terms(scratch, _BOUND, c, i) - best < -depth
            if simd.largest(where(is_negligible, 0.0, 1.0)) == 0:
                return i, best
    return end, best


@inline
def _climb(scratch: Floats, c: int, peak: int, last: int) -> int:
    """Move on to the peak of the bound for result c; it never moves back."""
    a, b = scratch[_A + _BOUND], scratch[_B + _BOUND]
    for i in range(WIDTH + peak, WIDTH + min(last, c)):
        if a[i + 1] + b[2 * WIDTH + c - i - 1] < a[i] + b[2 * WIDTH + c - i]:
            return i - WIDTH
    return max(peak, min(last, c))


@routine
def convolve(
    cells: Floats,
    a: CountRange,
    step: int,
    b: CountRange,
    out: CountRange,
    maximise: bool,
    scratch: Floats,
) -> None:
    """out[c] = Σ a[i]·b[c - step·i], or the largest such term, whose mantissas are all 1."""
    a_low, a_size = _set_aside(cells, a, step, scratch, _A)
    b_low, b_size = _set_aside(cells, b, 1, scratch, _B)
    depth = math.inf
    if min(a_size, b_size) > _FEW_TERMS:
        depth = 0.0 if maximise else _DEPTH
        _bound(scratch, _A, a_size)
        _bound(scratch, _B, b_size)
    peak = 0
    for count in range(out.low, out.high + 1, WIDTH):
        c = count - a_low - b_low
        first, last = max(0, c - b_size + 1), min(a_size - 1, c + WIDTH - 1)
        best, sums = full(-math.inf), full(0.0)
        if first <= last:
            peak = _climb(scratch, c, max(peak, first), last) if depth < math.inf else first
            last, best = _scan(scratch, c, peak, last, 1, depth, best)
            first, best = _scan(scratch, c, peak, first, -1, depth, best)
        for i in range(first, first if maximise else last + 1):
            mantissas = load(scratch[_B], WIDTH + c - i) * scratch[_A, WIDTH + i]
            sums += extended.relative_to((mantissas, _terms(scratch, _EXPONENT, c, i)), best)
        result = extended.normalised(simd.maximum(sums, 1.0), best)
        store(scratch[_CORNERS], 0, result[0])
        store(scratch[_CORNERS], WIDTH, result[1])
        for lane in range(min(WIDTH, out.high + 1 - count)):
            at = out.at + count - out.low + lane
            cells[0, at], cells[1, at] = scratch[_CORNERS, lane], scratch[_CORNERS, WIDTH + lane]
