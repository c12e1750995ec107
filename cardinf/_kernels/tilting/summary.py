"""The moments of a row's logits, and the first guess at a shift that they give."""

import math
from typing import NamedTuple

from ..._runtime import simd
from ..._runtime.compiler import inline, routine
from ..._runtime.simd import WIDTH, Lanes, load_native, where
from ..numerics.arrays import Floats
from ..numerics.vector_math import LOG_2

# Larger logits are usually masks, which would spoil the first guess.
_ORDINARY = 5e3
_POLYA = 1.63  # the π/2 of Pólya's formula, raised a little for the tails


class LogitSummary(NamedTuple):
    """A row's fixed units, and the moments of its logits."""

    fixed_on: float
    free: float
    ordinary: float  # how many logits are of ordinary size
    above_ordinary: float
    centre: float  # the mean of the ordinary logits
    variance: float


@routine
def tally(x: Floats) -> tuple[Lanes, Lanes, Lanes]:
    """In each lane: how many logits are of ordinary size, their sum, and that of their squares."""
    ordinary = sums = squares = simd.full_like(x, 0.0)
    for j in range(0, x.size, WIDTH):
        logits = load_native(x, j)
        is_ordinary = simd.absolute(logits) < _ORDINARY
        ordinary += simd.indicator(is_ordinary, logits)
        logits = where(is_ordinary, logits, 0.0)
        sums += logits
        squares += logits * logits  # a fused multiply-add has a longer latency
    return simd.widen(ordinary), simd.widen(sums), simd.widen(squares)


@routine
def tally_extremes(x: Floats) -> tuple[Lanes, Lanes, Lanes]:
    """In each lane: how many units are fixed on, how many free, and how many above ordinary."""
    fixed_on = not_off = above = simd.full_like(x, 0.0)
    for j in range(0, x.size, WIDTH):
        logits = load_native(x, j)
        fixed_on += simd.indicator(logits >= math.inf, logits)
        not_off += simd.indicator(logits > -math.inf, logits)
        above += simd.indicator(logits >= _ORDINARY, logits)
    return simd.widen(fixed_on), simd.widen(not_off - fixed_on), simd.widen(above)


@inline
def summary_of(
    tallies: tuple[float, float, float], extremes: tuple[float, float, float]
) -> LogitSummary:
    """From a row's totals of `tally` and `tally_extremes`."""
    (ordinary, sums, squares), (fixed_on, free, above) = tallies, extremes
    centre = sums / max(ordinary, 1.0)
    variance = max(0.0, squares / max(ordinary, 1.0) - centre * centre)
    return LogitSummary(fixed_on, free, ordinary, above, centre, variance)


@routine
def summarise(x: Floats, n: int) -> LogitSummary:
    """Summarise a padded row of n units."""
    ordinary, sums, squares = tally(x)
    tallies = simd.total(ordinary), simd.total(sums), simd.total(squares)
    extremes = 0.0, float(n), 0.0
    if tallies[0] < n:
        fixed_on, free, above = tally_extremes(x)
        extremes = simd.total(fixed_on), simd.total(free), simd.total(above)
    return summary_of(tallies, extremes)


@inline
def guess_shift(summary: LogitSummary, count: float) -> float:
    """About the shift that would give this mean count if the logits were normal.

    It joins the logistic quantile, right for equal logits, to Pólya's approximation of the
    normal quantile, right for widely spread ones.
    """
    if summary.ordinary == 0:
        return 0.0
    on = min(max(count - summary.above_ordinary, 0.125), summary.ordinary - 0.125)
    log_on, log_off = math.log(on / summary.ordinary), math.log(1 - on / summary.ordinary)
    logistic, normal_squared = log_on - log_off, _POLYA * max(0.0, -2 * LOG_2 - log_on - log_off)
    size = math.sqrt(logistic * logistic + normal_squared * summary.variance)
    return math.copysign(size, logistic) - summary.centre


@inline
def shift_scale(summary: LogitSummary) -> float:
    """A change of shift over which the mean count is still roughly linear."""
    return math.sqrt(1 + math.pi / 8 * summary.variance)
