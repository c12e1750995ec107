"""The search for the shift, on all the rows of a tile at once, with an approximate exp."""

import math

from ..._runtime import simd
from ..._runtime.compiler import inline, routine
from ..._runtime.simd import WIDTH, Lanes, load, load_native, multiply_add, store, where
from ..common.rows import Batch, potential_of
from ..numerics.arrays import Floats
from ..numerics.vector_math import rough_exp
from ..strands import Tile, row_total
from ..tilting.search import (
    ShiftSearch,
    Tilt,
    first_guess,
    narrow,
    reaches,
    start_search,
    target_count,
)
from ..tilting.summary import LogitSummary, summary_of, tally, tally_extremes

# A count with more variance has more flips than `MOST_FLIPS` allows.
MOST_VARIANCE = 48.0
_MOST_STEPS = 32
_SPAN = 256 * WIDTH  # sums move to float64 after so many units

# Where the fields of each lane's `LogitSummary`, `ShiftSearch` and last `Tilt` start, in one array.
_SUMMARY, _SEARCH, _TILT, _STATE_SIZE = 0, 6 * WIDTH, 10 * WIDTH, 13 * WIDTH


@routine
def _rough_moments(x: Floats, shift: Lanes) -> tuple[Lanes, Lanes]:
    """The mean and the variance of each strand's count."""
    mean = variance = simd.full(0.0)
    for start in range(0, x.size, _SPAN):
        own_mean = own_variance = simd.full_like(x, 0.0)
        for j in range(start, min(start + _SPAN, x.size), WIDTH):
            tilted = load_native(x, j) + shift
            odds = rough_exp(simd.absolute(tilted) * -1.0)
            rare = odds / (odds + 1.0)
            common = 1.0 - rare
            own_mean += where(tilted > 0.0, common, rare)
            own_variance = multiply_add(rare, common, own_variance)
        mean += simd.widen(own_mean)
        variance += simd.widen(own_variance)
    return mean, variance


@inline
def _summary(state: Floats, lane: int) -> LogitSummary:
    own = state[_SUMMARY + lane :]
    tallies = own[0], own[WIDTH], own[2 * WIDTH]
    return summary_of(tallies, (own[3 * WIDTH], own[4 * WIDTH], own[5 * WIDTH]))


@inline
def _keep(search: ShiftSearch, state: Floats, lane: int, width: int) -> None:
    own = state[_SEARCH + lane :]
    own[WIDTH], own[2 * WIDTH], own[3 * WIDTH] = search.below, search.above, search.reach
    for strand in range(width):
        own[strand] = search.shift


@routine
def _start(batch: Batch, tile: Tile, x: Floats, state: Floats) -> None:
    n, width = batch.logits.shape[1], tile.width
    ordinary, sums, squares = tally(x)
    extremes = simd.full(0.0), simd.full(n / width), simd.full(0.0)
    if simd.any_lane(row_total(ordinary, width) < n):
        extremes = tally_extremes(x)
    for field, values in enumerate((ordinary, sums, squares, *extremes)):
        store(state, _SUMMARY + field * WIDTH, row_total(values, width))
    for lane in range(0, WIDTH, width):
        summary = _summary(state, lane)
        shift = first_guess(summary, potential_of(batch, tile.items[lane]))
        _keep(start_search(summary, shift), state, lane, width)


@routine
def find_shifts(batch: Batch, tile: Tile, x: Floats) -> tuple[Lanes, Lanes]:
    """Each row's shift, in the precision of `x`, and its mean count. It is NaN on failure."""
    state, is_open = simd.local_array(_STATE_SIZE), (1 << WIDTH) - 1
    _start(batch, tile, x, state)
    for step in range(_MOST_STEPS):
        shift = simd.cast_like(x, load(state, _SEARCH))
        mean, variance = _rough_moments(x, shift)
        store(state, _TILT, simd.widen(shift))
        store(state, _TILT + WIDTH, row_total(mean, tile.width))
        store(state, _TILT + 2 * WIDTH, row_total(variance, tile.width))
        was_open, is_open = is_open, 0
        for lane in range(0, WIDTH, tile.width):
            if not was_open >> lane & 1:
                continue
            f, own = potential_of(batch, tile.items[lane]), state[lane:]
            tilt = Tilt(own[_TILT], own[_TILT + WIDTH], own[_TILT + 2 * WIDTH])
            if not reaches(tilt, target_count(tilt, f)):
                own = own[_SEARCH:]
                search = ShiftSearch(math.nan, own[WIDTH], own[2 * WIDTH], own[3 * WIDTH])
                if step + 1 < _MOST_STEPS:
                    search = narrow(search, step, tilt, _summary(state, lane), f)
                _keep(search, state, lane, tile.width)
                is_open |= int(not math.isnan(search.shift)) << lane
        if not is_open:
            break
    is_narrow = load(state, _TILT + 2 * WIDTH) <= MOST_VARIANCE
    shift = simd.cast_like(x, where(is_narrow, load(state, _SEARCH), math.nan))
    return shift, load(state, _TILT + WIDTH)
