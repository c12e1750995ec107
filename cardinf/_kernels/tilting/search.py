"""Finding the shift for a flat or concave potential, by Newton's method safeguarded by bisection.

The shift is right when the tilted potential peaks where the count is likely: a rough saddle point.
"""

import math
from typing import NamedTuple

from ..._runtime import simd
from ..._runtime.compiler import inline, routine
from ..common.rows import FLAT, Potential
from ..numerics.compensated import two_sum
from .summary import LogitSummary, guess_shift, shift_scale

# Beyond this a float64 shift is too coarse to set the mean count, and the chain takes over.
_LARGEST_SHIFT = 1e12
_LEVEL = -0.5  # a tilted log weight this near the peak counts as at the peak
_NEWTON_STEPS = 5


class Tilt(NamedTuple):
    """A shift, with the mean and variance of the count of independent units under it."""

    shift: float
    mean: float
    variance: float


class ShiftSearch(NamedTuple):
    """The shift to try next, or NaN to stop; the bracket; and how far to look past an open end."""

    shift: float
    below: float
    above: float
    reach: float


@inline
def reaches(tilt: Tilt, count: float) -> bool:
    """Whether the count is among the most probable under the tilt."""
    return (tilt.mean - count) * (tilt.mean - count) <= max(0.04, 0.64 * tilt.variance)


@inline
def nearest_count(tilt: Tilt, f: Potential) -> int:
    """The allowed count that is nearest to the mean."""
    return min(max(int(tilt.mean + 0.5), f.low), f.high)


@routine
def heaviest_count(tilt: Tilt, f: Potential) -> int:
    """Where a flat or concave potential is largest once it is tilted."""
    low, high = f.low, f.high
    if f.form == FLAT:
        return nearest_count(tilt, f) if tilt.shift == 0 else high if tilt.shift < 0 else low
    while low < high:
        middle = (low + high) // 2
        if f.table[middle + 1] - f.table[middle] > tilt.shift:
            low = middle + 1
        else:
            high = middle
    return low


@inline
def log_weight(f: Potential, shift: float, count: int, reference: int) -> float:
    """The tilted potential of an allowed count, less that of another."""
    height, error = two_sum(f.table[count], -f.table[reference])
    tilted = float(simd.fused_multiply_add(shift, float(reference) - float(count), height))
    return tilted + error if abs(height) < math.inf else tilted


@routine
def target_count(tilt: Tilt, f: Potential) -> float:
    """The count that a tilt must reach, so that the weights are largest where counts are likely."""
    own, heaviest = min(max(tilt.mean, float(f.low)), float(f.high)), heaviest_count(tilt, f)
    if f.form == FLAT:
        return own if tilt.shift == 0 else float(heaviest)
    is_level = log_weight(f, tilt.shift, nearest_count(tilt, f), heaviest) >= _LEVEL
    return own if is_level else float(heaviest)


@inline
def significant_counts(low: int, high: int, shift: float, depth: float) -> tuple[int, int]:
    """The ends of the counts that matter: tilted weights fall geometrically from one bound."""
    span = int(min((depth + 4) / abs(shift), high - low))
    return (high - span, high) if shift < 0 else (low, low + span)


@inline
def _log_odds(count: float, size: float) -> float:
    count = min(max(count, 0.125), size - 0.125)
    return math.log(count / (size - count))


@inline
def newton_shift(summary: LogitSummary, tilt: Tilt, count: float) -> float:
    """A Newton step on the log-odds of the mean count. It is NaN where that is flat."""
    mean, free = tilt.mean - summary.fixed_on, summary.free
    error = _log_odds(count - summary.fixed_on, free) - math.log(mean / (free - mean))
    return tilt.shift + error * mean * (free - mean) / (free * tilt.variance)


@routine
def _balance(f: Potential, summary: LogitSummary, tilt: Tilt) -> float:
    """Estimate the shift λ whose mean count is where a concave potential has the slope λ.

    It is a Newton step from the tilt, or a first guess if that has a shift of NaN.
    """
    low, high, is_first = max(f.low, int(summary.fixed_on)), f.high, math.isnan(tilt.shift)
    high = min(high, int(summary.fixed_on + summary.free))
    shift = ceiling = math.inf
    for _ in range(64):  # it halves a range of integers
        middle = (low + high) // 2
        shift = guess_shift(summary, middle) if is_first else newton_shift(summary, tilt, middle)
        if low >= high:
            break
        slope = f.table[middle + 1] - f.table[middle]
        if shift >= slope:
            high = middle
        else:
            low, ceiling = middle + 1, slope
    return min(shift, ceiling)


@routine
def first_guess(summary: LogitSummary, f: Potential) -> float:
    """The first shift to try. Under bounds it aims at one that seems to bind, or else is 0."""
    if f.form != FLAT:
        return _balance(f, summary, Tilt(math.nan, 0.0, 0.0))
    shift = 0.0
    if f.high < summary.fixed_on + summary.free:
        shift = min(0.0, guess_shift(summary, f.high))
    if shift == 0 and f.low > summary.fixed_on:
        shift = max(0.0, guess_shift(summary, f.low))
    return shift


@inline
def start_search(summary: LogitSummary, shift: float) -> ShiftSearch:
    """A search whose bracket is still open at both ends."""
    return ShiftSearch(shift, -math.inf, math.inf, 4.0 * shift_scale(summary))


@inline
def _split(below: float, above: float, reach: float) -> float:
    """A point inside the bracket: `reach` from its one known end, or else its middle."""
    if above == math.inf:
        return below + reach
    if below == -math.inf:
        return above - reach
    if above - below > 0.5 * abs(above + below):  # halve the orders of magnitude first
        return math.sinh(0.5 * (math.asinh(below) + math.asinh(above)))
    return 0.5 * (below + above)


@routine
def narrow(
    search: ShiftSearch, step: int, tilt: Tilt, summary: LogitSummary, f: Potential
) -> ShiftSearch:
    """Shrink the bracket past a tilt that missed its target, and propose the next shift."""
    _, below, above, reach = search
    shift, count = tilt.shift, target_count(tilt, f)
    if not below < shift < above:  # float32 may round it onto an end
        return ShiftSearch(math.nan, below, above, reach)
    if tilt.mean > count:
        above = shift
    else:
        below = shift
    proposal = newton_shift(summary, tilt, count) if f.form == FLAT else _balance(f, summary, tilt)
    # Newton's method alone can cycle, so it soon has to alternate with halving.
    may_follow = step < _NEWTON_STEPS or step % 2 == 0
    if not (may_follow and below < proposal < above and abs(proposal - shift) < reach):
        proposal = _split(below, above, reach)
        reach = min(reach * max(4.0, reach / 16), 2 * _LARGEST_SHIFT)
    if f.form == FLAT and f.low < f.high and proposal * shift < 0:
        proposal = 0.0
    proposal = min(max(proposal, -_LARGEST_SHIFT), _LARGEST_SHIFT)
    return ShiftSearch(proposal if below < proposal < above else math.nan, below, above, reach)
