"""The weights of each number of flips, up and down, and from them those of the counts.

They are generating polynomials, with a vector for each power. Each lane's is truncated by a Poisson
tail bound for its own row, so that a row's result does not depend on the others in its tile.
"""

from typing import NamedTuple

import numpy as np

from ..._runtime import simd
from ..._runtime.compiler import inline, routine
from ..._runtime.simd import WIDTH, Lanes, full, load, load_native, multiply_add, store, where
from ..numerics.arrays import Floats, precision_of
from ..numerics.vector_math import exp
from ..strands import dot, row_total

MOST_FLIPS = 96  # in one direction
FLIPS_SIZE = (MOST_FLIPS + 1) * WIDTH
# The chance that may be dropped, in float32 and in float64.
NEGLIGIBLE = 1e-7, 3e-14
# Steps whose weights are summed before they move to float64. More could overflow float32.
SEGMENT = 128


def _least_means(error: float) -> Floats:
    """For each number of flips, the Poisson mean at which one fewer has a chance of `error`."""
    fewer = np.arange(1.0, MOST_FLIPS + 1)
    level = np.log(error) + np.cumsum(np.log(fewer))
    log_mean = level / fewer
    for _ in range(12):  # Newton's method, from below
        mean = np.exp(log_mean)
        log_mean -= (fewer * log_mean - mean - level) / (fewer - mean)
    return np.concatenate([[-1.0, 0.0], np.exp(log_mean)])


_LEAST_MEANS = np.stack([_least_means(error) for error in NEGLIGIBLE])


class Side(NamedTuple):
    """The units that can flip in one direction."""

    degree: int  # of their polynomial, in the lane that needs most
    mean: Lanes  # at least the expected number of flips
    most_odds: Lanes


@routine
def _degree_for(mean: Lanes, most: int, precision: int) -> int:
    largest, degree = simd.largest(mean), 0
    while degree < min(most, MOST_FLIPS) and largest > _LEAST_MEANS[precision, degree + 1]:
        degree += 1
    return degree


@inline
def _cut(weight: Lanes, flips: int, mean: Lanes, precision: int) -> Lanes:
    return where(mean > _LEAST_MEANS[precision, flips], weight, 0.0)


@inline
def has_room(side: Side, precision: int) -> Lanes:
    """Positive in the lanes whose polynomial was not cut short by `MOST_FLIPS`."""
    return _LEAST_MEANS[precision, MOST_FLIPS + 1] - side.mean


@routine
def _write_odds(x: Floats, shift: Lanes, odds: Floats) -> tuple[Lanes, Side, Side]:
    """Tilt the logits in place. Return how many units are likely on, and the sides up and down."""
    for j in range(0, x.size, WIDTH):
        tilted = load_native(x, j) + shift
        store(x, j, tilted)
        store(odds, j, exp(simd.absolute(tilted) * -1.0))
    on = mean_up = mean_down = most_up = most_down = simd.full_like(x, 0.0)
    for j in range(0, x.size, WIDTH):
        own, is_on = load_native(odds, j), load_native(x, j) > 0.0
        up = where(is_on, 0.0, own)
        down = own - up
        chance = multiply_add(own, -0.5, 1.0)  # times the odds, it is at least the chance of a flip
        on += simd.indicator(is_on, own)
        mean_up = multiply_add(up, chance, mean_up)
        mean_down = multiply_add(down, chance, mean_down)
        most_up, most_down = simd.maximum(up, most_up), simd.maximum(down, most_down)
    units_up, units_down = x.size // WIDTH - int(simd.smallest(on)), int(simd.largest(on))
    return (
        simd.widen(on),
        Side(units_up, simd.widen(mean_up), simd.widen(most_up)),
        Side(units_down, simd.widen(mean_down), simd.widen(most_down)),
    )


@inline
def _odds_of_side(x: Floats, odds: Floats, j: int, is_down: bool) -> Lanes:
    own = load_native(odds, j)
    up = where(load_native(x, j) > 0.0, 0.0, own)
    return own - up if is_down else up


@inline
def _pair(x: Floats, odds: Floats, j: int, is_down: bool, like: Floats) -> tuple[Lanes, Lanes]:
    """For two consecutive units: the odds that exactly one flips, and that both do."""
    first = simd.cast_like(like, _odds_of_side(x, odds, j, is_down))
    second = simd.cast_like(like, _odds_of_side(x, odds, j + WIDTH, is_down))
    return first + second, first * second


@routine
def _count(x: Floats, odds: Floats, is_down: bool, side: Side, like: Floats, out: Floats) -> Side:
    """Write the polynomial of one side of a segment. It is unrolled by four units."""
    weights, precision = simd.local_like(like, FLIPS_SIZE), precision_of(x)
    degree = _degree_for(side.mean, side.degree, precision)
    for at in range(0, (degree + 1) * WIDTH, WIDTH):
        store(weights, at, simd.full_like(like, 0.0))
    for j in range(0, x.size if degree else 0, 4 * WIDTH):
        one, both = _pair(x, odds, j, is_down, like)
        zero = next_one = next_both = simd.full_like(like, 0.0)
        if j + 2 * WIDTH < x.size:
            next_one, next_both = _pair(x, odds, j + 2 * WIDTH, is_down, like)
        lower = next_lower = simd.full_like(like, 1.0)
        lowest = next_lowest = zero
        for at in range(WIDTH, min(degree * WIDTH, j + 4 * WIDTH) + 1, WIDTH):
            weight = load_native(weights, at)
            between = multiply_add(lower, one, multiply_add(lowest, both, weight))
            after = multiply_add(next_lowest, next_both, between)
            store(weights, at, multiply_add(next_lower, next_one, after))
            lower, lowest, next_lower, next_lowest = weight, lower, between, next_lower
    store(out, 0, full(1.0))
    for c in range(1, degree + 1):
        store(out, c * WIDTH, _cut(load(weights, c * WIDTH), c, side.mean, precision))
    return Side(degree, side.mean, side.most_odds)


@routine
def _merge(own: Floats, side: Side, other: Floats, other_side: Side, precision: int) -> Side:
    """Multiply a polynomial by that of other units."""
    mean = side.mean + other_side.mean
    degree = _degree_for(mean, side.degree + other_side.degree, precision)
    for c in range(degree, 0, -1):
        first = max(0, c - side.degree)
        length = min(c, other_side.degree) + 1 - first
        weight = dot(other, first * WIDTH, own, (c - first) * WIDTH, -WIDTH, length)
        store(own, c * WIDTH, _cut(weight, c, mean, precision))
    return Side(degree, mean, simd.maximum(side.most_odds, other_side.most_odds))


@routine
def _join(own: Floats, side: Side, width: int, precision: int) -> Side:
    """Multiply each strand's polynomial by those of the rest of its row."""
    other, distance = simd.local_array(FLIPS_SIZE), 1
    while distance < width:
        for at in range(0, (side.degree + 1) * WIDTH, WIDTH):
            store(other, at, simd.exchange(load(own, at), distance))
        mean, most = simd.exchange(side.mean, distance), simd.exchange(side.most_odds, distance)
        side = _merge(own, side, other, Side(side.degree, mean, most), precision)
        distance *= 2
    return side


@routine
def count_flips(
    x: Floats, shift: Lanes, width: int, like: Floats, odds: Floats, ups: Floats, downs: Floats
) -> tuple[Lanes, Side, Side]:
    """Tilt `x`, and write the odds and each row's polynomials. Return its likely count too.

    Segments are summed in the precision of `like`.
    """
    spare, precision = simd.local_array(FLIPS_SIZE), precision_of(x)
    on, up = full(0.0), Side(0, full(0.0), full(0.0))
    down = up
    for start in range(0, x.size, SEGMENT * WIDTH):
        own_x, own_odds = x[start:][: SEGMENT * WIDTH], odds[start:][: SEGMENT * WIDTH]
        own_on, own_up, own_down = _write_odds(own_x, shift, own_odds)
        on += own_on
        own_up = _count(own_x, own_odds, False, own_up, like, spare if start else ups)
        up = _merge(ups, up, spare, own_up, precision) if start else own_up
        own_down = _count(own_x, own_odds, True, own_down, like, spare if start else downs)
        down = _merge(downs, down, spare, own_down, precision) if start else own_down
    up, down = _join(ups, up, width, precision), _join(downs, down, width, precision)
    return row_total(on, width), up, down
