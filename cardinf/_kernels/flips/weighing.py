"""From the weights of the flips to M(e) = Σ_c w(c)·P(c + e), for the tilted potential w.

Arrays over the counts hold each row's likely count at `CENTRE`, and M is laid out alike.
"""

import math
from typing import NamedTuple

import numpy as np

from ..._runtime import simd
from ..._runtime.compiler import inline, routine
from ..._runtime.simd import WIDTH, Lanes, full, load, local_array, multiply_add, store, where
from ..common.rows import FLAT, Batch, potential_of
from ..numerics.arrays import Floats, fill
from ..numerics.vector_math import LOG_OF_ZERO, exp
from ..strands import Tile, dot
from ..tilting.search import Tilt, heaviest_count, log_weight, nearest_count
from .counting import MOST_FLIPS

_AT_ONCE = 4  # of the sums M
REACH = 2 * MOST_FLIPS + 1 + _AT_ONCE  # of these arrays, to either side
CENTRE, COUNTS_SIZE = REACH * WIDTH, (2 * REACH + 1) * WIDTH


class CountRange(NamedTuple):
    """The part of an array over the counts that is in use, from its centre."""

    first: int
    last: int


@routine
def centres_of(batch: Batch, tile: Tile, shift: Lanes, mean: Lanes) -> tuple[Lanes, Lanes]:
    """Each row's allowed count nearest to the mean, and the count at which w peaks."""
    likely, heaviest = local_array(WIDTH), local_array(WIDTH)
    store(likely, 0, mean)
    store(heaviest, 0, shift)
    for lane in range(WIDTH):
        f, tilt = potential_of(batch, tile.items[lane]), Tilt(heaviest[lane], likely[lane], 0.0)
        likely[lane], heaviest[lane] = nearest_count(tilt, f), heaviest_count(tilt, f)
    return load(likely, 0), load(heaviest, 0)


@routine
def write_counts(
    ups: Floats, most_up: int, downs: Floats, most_down: int, offset: Lanes, out: Floats
) -> tuple[CountRange, Lanes]:
    """Write P, given how far the centre lies above the count without flips. Return its sum too.

    There are `_AT_ONCE` zeros on either side.
    """
    least, most = int(simd.smallest(offset)), int(simd.largest(offset))
    span = CountRange(-most_down - most, most_up - least)
    begin, end = CENTRE + span.first * WIDTH, CENTRE + (span.last + 1) * WIDTH
    fill(out[begin - _AT_ONCE * WIDTH : end + _AT_ONCE * WIDTH], 0.0)
    for down in range(0, most_down + 1, 2):  # in pairs, which halves the stores
        first, lower = load(downs, down * WIDTH), full(0.0)
        second = load(downs, (down + 1) * WIDTH) if down < most_down else full(0.0)
        start = CENTRE - (least + down + 1) * WIDTH
        for at in range(0, (most_up + 1) * WIDTH, WIDTH):
            up = load(ups, at)
            total = multiply_add(up, second, multiply_add(lower, first, load(out, start + at)))
            store(out, start + at, total)
            lower = up
        at = start + (most_up + 1) * WIDTH
        store(out, at, multiply_add(lower, first, load(out, at)))
    whole, rest, step = full(0.0), offset - least, 1
    for at in range(CENTRE - (least + most_down) * WIDTH, end, WIDTH):
        whole += load(out, at)
    while step <= most - least:
        step *= 2
    while step > 1:  # each lane moves down by the rest of its offset, a binary digit at a time
        step //= 2
        moves = rest >= step
        rest = where(moves, rest - step, rest)
        for at in range(begin, end, WIDTH):
            store(out, at, where(moves, load(out, min(at + step * WIDTH, end)), load(out, at)))
    return span, whole


@routine
def write_log_weights(
    batch: Batch,
    tile: Tile,
    shift: Lanes,
    centre: Lanes,
    heaviest: Lanes,
    counts: CountRange,
    out: Floats,
) -> CountRange:
    """Write log w for the counts that P has, and one more on either side."""
    shifts, centres, references = local_array(WIDTH), local_array(WIDTH), local_array(WIDTH)
    store(shifts, 0, shift)
    store(centres, 0, centre)
    store(references, 0, heaviest)
    lows, highs, is_flat = local_array(WIDTH), local_array(WIDTH), True
    for lane in range(WIDTH):
        f = potential_of(batch, tile.items[lane])
        lows[lane], highs[lane], is_flat = f.low, f.high, is_flat and f.form == FLAT
    low, high = load(lows, 0) - centre, load(highs, 0) - centre
    first = max(min(0, int(simd.smallest(low))), counts.first - 1)
    last = min(max(0, int(simd.largest(high))), counts.last + 1)
    if is_flat:
        for c in range(first, last + 1):
            tilted = multiply_add(shift, heaviest - centre - c, 0.0)
            store(out, CENTRE + c * WIDTH, where((low <= c) & (high >= c), tilted, -math.inf))
        return CountRange(first, last)
    fill(out[CENTRE + first * WIDTH : CENTRE + (last + 1) * WIDTH], -math.inf)
    for lane in range(WIDTH):
        f, own = potential_of(batch, tile.items[lane]), int(centres[lane])
        for c in range(max(f.low, own + first), min(f.high, own + last) + 1):
            at = np.uint64(CENTRE + (c - own) * WIDTH + lane)
            out[at] = log_weight(f, shifts[lane], c, int(references[lane]))
    return CountRange(first, last)


@routine
def exponentiate(weights: Floats, span: CountRange, counts: Floats, counted: CountRange) -> Lanes:
    """Turn log w into w, and return Σ P·w·log w."""
    result = full(0.0)
    for i in range(span.first, span.last + 1):
        own_log = simd.maximum(load(weights, CENTRE + i * WIDTH), LOG_OF_ZERO)
        weight = exp(own_log)
        store(weights, CENTRE + i * WIDTH, weight)
        if counted.first <= i <= counted.last:
            result = multiply_add(weight * own_log, load(counts, CENTRE + i * WIDTH), result)
    return result


@inline
def moved_sum(
    weights: Floats, span: CountRange, counts: Floats, counted: CountRange, move: int
) -> Lanes:
    """M(move)."""
    first, last = max(span.first, counted.first - move), min(span.last, counted.last - move)
    at = CENTRE + first * WIDTH
    return dot(weights, at, counts, at + move * WIDTH, WIDTH, last + 1 - first)


@inline
def _write_four_sums(
    weights: Floats, span: CountRange, counts: Floats, counted: CountRange, move: int, out: Floats
) -> None:
    """Write M(move) to M(move + 3). Four independent sums hide the latency of an addition."""
    first, last = max(span.first, counted.first - move - 3), min(span.last, counted.last - move)
    a = b = c = d = full(0.0)
    for at in range(CENTRE + first * WIDTH, CENTRE + last * WIDTH + 1, WIDTH):
        weight, there = load(weights, at), at + move * WIDTH
        a = multiply_add(weight, load(counts, there), a)
        b = multiply_add(weight, load(counts, there + WIDTH), b)
        c = multiply_add(weight, load(counts, there + 2 * WIDTH), c)
        d = multiply_add(weight, load(counts, there + 3 * WIDTH), d)
    for i, value in enumerate((a, b, c, d)):
        store(out, CENTRE + (move + i) * WIDTH, value)


@routine
def _trim(
    weights: Floats,
    span: CountRange,
    counts: Floats,
    counted: CountRange,
    sums: Floats,
    error: float,
) -> CountRange:
    """Zero the weights that are negligible in M(-1), M(0) and M(1), so that M's tails decay."""
    first, last = span.last + 1, span.first - 1
    for i in range(span.first, span.last + 1):
        weight, excess = load(weights, CENTRE + i * WIDTH), full(0.0)
        for c in range(max(i - 1, counted.first), min(i + 1, counted.last) + 1):
            least = load(sums, CENTRE + (c - i) * WIDTH) * error
            excess = simd.maximum(weight * load(counts, CENTRE + c * WIDTH) - least, excess)
        store(weights, CENTRE + i * WIDTH, where(excess > 0.0, weight, 0.0))
        if simd.any_lane(excess > 0.0):
            first, last = min(first, i), i
    return CountRange(first, last)


@routine
def write_sums(
    weights: Floats,
    span: CountRange,
    counts: Floats,
    counted: CountRange,
    most_odds: tuple[Lanes, Lanes],
    error: float,
    out: Floats,
) -> CountRange:
    """Write M(e) / M(0), as far as it can matter to a unit with such odds up and down."""
    _write_four_sums(weights, span, counts, counted, -1, out)
    span = _trim(weights, span, counts, counted, out, error / 4)
    share = 1.0 / load(out, CENTRE)
    first = last = 0
    for side in range(2):
        step, move, power = 2 * side - 1, 2 * side - 1, full(1.0)
        value = load(out, CENTRE + step * WIDTH)
        least = value * error
        while abs(move) <= REACH:
            store(out, CENTRE + move * WIDTH, value * share)
            if abs(move) == REACH:
                break
            if abs(move) % _AT_ONCE == 1:
                lowest = min(move + step, move + _AT_ONCE * step)
                _write_four_sums(weights, span, counts, counted, lowest, out)
            value, power = load(out, CENTRE + (move + step) * WIDTH), power * most_odds[side]
            is_needed = value * power > least
            if not simd.any_lane(is_needed):
                break
            value, power = where(is_needed, value, 0.0), where(is_needed, power, 0.0)
            move += step
        first, last = min(first, move), max(last, move)
    store(out, CENTRE, full(1.0))
    return CountRange(first, last)
