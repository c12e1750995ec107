"""Pruning the chain to a band of counts around the mode's, with a bound on what is dropped.

Under any tilt, let R be the summed odds of flipping a unit away from the mode. All states with
m flips then weigh at most R^m / m! together, times the potential at their count. The Fourier
route gives up mostly on saturated rows, where R is small, so the fallback stays O(n).
"""

import math
from typing import NamedTuple

from ..._runtime.compiler import inline, routine
from ..common.rows import GENERAL, Potential, potential_at
from ..numerics.arrays import Flags, Floats
from ..scores.log_partition import Anchor

# What is dropped weighs less than this, in Z and in every leave-one-out sum.
_NEGLIGIBLE = math.log(1e-18)
# A message flips its own unit, and perhaps one more to make up for it.
_SPARE_FLIPS = 2
# Beyond this the tilted table of a general potential is too coarse to bound anything.
_LARGEST_THRESHOLD = 1e9


class _Flips(NamedTuple):
    """Log-odds of flipping the units that share a state in the mode, from its threshold."""

    summed: float  # an upper bound
    best: float
    second: float


@inline
def _height(f: Potential, mode: Anchor, shift: float, step: int) -> float:
    """Tilted f, `step` counts from the mode. `shift` is relative to the mode's threshold."""
    rise = potential_at(f, mode.units + step) - potential_at(f, mode.units)
    return rise + (mode.threshold - shift) * step


@routine
def _flips_from(x: Floats, mode: Anchor, is_on: Flags, state: bool) -> _Flips:
    best = second = -math.inf
    odds = 1e-300
    for j in range(x.size):
        if is_on[j] == state:
            log_odds = -abs(x[j] - mode.threshold)
            best, second = max(best, log_odds), max(second, min(best, log_odds))
            odds += math.exp(log_odds)
    return _Flips(math.log(odds), best, second)


@inline
def _log_summed_odds(up: _Flips, down: _Flips, shift: float) -> float:
    return math.log(math.exp(up.summed + shift) + math.exp(down.summed - shift))


@routine
def _concave_band(n: int, f: Potential, mode: Anchor, up: _Flips, down: _Flips) -> int:
    """Tilted to peak at the mode, a concave f never falls when a flip is undone."""
    shift = max((down.summed - up.summed) / 2, _height(f, mode, 0.0, 1))
    shift = min(shift, -_height(f, mode, 0.0, -1))
    log_odds, log_weight = _log_summed_odds(up, down, shift), 0.0
    for flips in range(1, n):
        log_weight += log_odds - math.log(flips)
        if log_weight < _NEGLIGIBLE:
            return flips
    return n


@routine
def _general_band(n: int, f: Potential, mode: Anchor, up: _Flips, down: _Flips) -> int:
    """The band for any table: each count's bound is held against the least leave-one-out sum.

    That sum is at least the weight of flipping the unit alone, or with the likeliest other flip.
    """
    if abs(mode.threshold) > _LARGEST_THRESHOLD:
        return n
    shift, least = (down.summed - up.summed) / 2, 0.0
    above, below = _height(f, mode, shift, 1), _height(f, mode, shift, -1)
    if mode.units < n:
        twice = up.second + shift + _height(f, mode, shift, 2)
        least = min(least, max(above, down.best - shift, twice))
    if mode.units > 0:
        twice = down.second - shift + _height(f, mode, shift, -2)
        least = min(least, max(below, up.best + shift, twice))
    log_odds, log_weight = _log_summed_odds(up, down, shift), 0.0
    band, highest, allowed = 0, max(0.0, above, below), least + _NEGLIGIBLE - math.log(n)
    for flips in range(1, n + 1):
        log_weight += log_odds - math.log(flips)
        above, below = _height(f, mode, shift, flips + 1), _height(f, mode, shift, -flips - 1)
        highest = max(highest, above, below)
        if not log_weight + highest < allowed:
            band = flips
    return band


@inline
def band_about_mode(x: Floats, f: Potential, mode: Anchor, is_on: Flags) -> int:
    """The most that a cumulative count which matters can differ from the mode's."""
    up, down = _flips_from(x, mode, is_on, False), _flips_from(x, mode, is_on, True)
    if f.form == GENERAL:
        return _general_band(x.size, f, mode, up, down) + _SPARE_FLIPS
    return _concave_band(x.size, f, mode, up, down) + _SPARE_FLIPS
