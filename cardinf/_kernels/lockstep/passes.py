"""Forward-backward in plain arithmetic, on one strand of units in each lane.

A row is 1 to 16 neighbouring strands. Arrays hold a vector for each step, or for each count, all in
one precision. Gradients are taken in forward mode: every weight has a *slope*, its derivative
along the cotangent g, in the array's second half. A unit whose odds are above `likely` contributes
g·(h - 1) in place of g·h. The covariance is the same, and a large g on it cancels in no sum.
"""

import math

from ..._runtime import simd
from ..._runtime.compiler import inline, macro, routine
from ..._runtime.simd import (
    WIDTH,
    Lanes,
    full_like,
    load_native,
    local_like,
    multiply_add,
    store,
    where,
)
from ..numerics.arrays import Floats
from ..numerics.vector_math import log
from ..strands import dot

HIGHEST_COUNT = 64
SLOPES = (HIGHEST_COUNT + 1) * WIDTH  # where they start, in an array over the counts
COUNTS_SIZE = 2 * SLOPES
_SINGLE_CANCELLING = 16.0  # how much larger than a message its two parts may be


@macro
def last_step(counts: Floats, steps: int, top: int) -> Floats:
    """The weights of a whole strand's counts, from what `forward` wrote."""
    stride = (min(top, steps) + 1) * WIDTH
    return counts[steps * stride :][:stride]


@inline
def _steps_apart(n_steps: int, top: int) -> int:
    """How many steps run singly. The rest are unrolled in pairs, to hide the stores' latency."""
    return n_steps - max(0, n_steps - top) // 2 * 2


@routine
def forward(odds: Floats, top: int, counts: Floats) -> None:
    """Write the weights of the counts 0 to `top` before each step, and after the last."""
    stride, n_steps = (top + 1) * WIDTH, odds.size // WIDTH
    store(counts, 0, full_like(counts, 1.0))
    n_single = _steps_apart(n_steps, top)
    for step in range(n_single):
        unit, before, lower = load_native(odds, step * WIDTH), step * stride, full_like(counts, 0.0)
        for at in range(before, before + (min(step, top) + 1) * WIDTH, WIDTH):
            weight = load_native(counts, at)
            store(counts, at + stride, multiply_add(lower, unit, weight))
            lower = weight
        if step < top:
            store(counts, before + stride + (step + 1) * WIDTH, lower * unit)
    for step in range(n_single, n_steps, 2):
        first, second = load_native(odds, step * WIDTH), load_native(odds, (step + 1) * WIDTH)
        lower = lower_next = full_like(counts, 0.0)
        for at in range(step * stride, (step + 1) * stride, WIDTH):
            weight = load_native(counts, at)
            next_weight = multiply_add(lower, first, weight)
            store(counts, at + stride, next_weight)
            store(counts, at + 2 * stride, multiply_add(lower_next, second, next_weight))
            lower, lower_next = weight, next_weight


@inline
def _amounts(odds: Floats, g: Floats, likely: Lanes, step: int) -> tuple[Lanes, Lanes, Lanes]:
    """A unit's odds, and the slopes of its weights when off and when on."""
    unit, own = load_native(odds, step * WIDTH), load_native(g, step * WIDTH)
    return unit, where(unit > likely, own * -1.0, 0.0), where(unit > likely, 0.0, own * unit)


@routine
def forward_slopes(
    odds: Floats, g: Floats, likely: Lanes, top: int, counts: Floats, slopes: Floats
) -> None:
    """Write the slopes of what `forward` wrote."""
    stride = (top + 1) * WIDTH
    store(slopes, 0, full_like(counts, 0.0))
    for step in range(odds.size // WIDTH):
        unit, if_off, if_on = _amounts(odds, g, likely, step)
        before, from_lower = step * stride, full_like(counts, 0.0)
        for at in range(before, before + (min(step, top) + 1) * WIDTH, WIDTH):
            weight, slope = load_native(counts, at), load_native(slopes, at)
            store(slopes, at + stride, multiply_add(weight, if_off, slope) + from_lower)
            from_lower = multiply_add(weight, if_on, slope * unit)
        if step < top:
            store(slopes, before + stride + (step + 1) * WIDTH, from_lower)


@inline
def _combine(
    other: Floats, first: int, length: int, own: Floats, at: int, step: int, c: int, sloped: bool
) -> None:
    """Set count `c` of `own` to a sum of products of its counts and those of `other`."""
    if sloped:
        slope = dot(other, first, own, SLOPES + at, step, length)
        store(own, SLOPES + c * WIDTH, slope + dot(other, SLOPES + first, own, at, step, length))
    store(own, c * WIDTH, dot(other, first, own, at, step, length))


@routine
def join(counts: Floats, slopes: Floats, strands: int, top: int, weights: Floats) -> Lanes:
    """Sum a row's other strands out of the weights, given each lane's final counts.

    It is a butterfly reduction: in each round, every group of strands merges with its neighbour.
    Return the row's total weight. `slopes` may be empty.
    """
    group, other = local_like(counts, COUNTS_SIZE), local_like(counts, COUNTS_SIZE)
    for at in range(0, counts.size, WIDTH):
        store(group, at, load_native(counts, at))
    for at in range(0, slopes.size, WIDTH):
        store(group, SLOPES + at, load_native(slopes, at))
    degree, distance, sloped = counts.size // WIDTH - 1, 1, slopes.size > 0
    while distance < strands:
        for half in range(0, SLOPES + sloped, SLOPES):
            for at in range(half, half + (degree + 1) * WIDTH, WIDTH):
                store(other, at, simd.exchange(load_native(group, at), distance))
        for c in range(top + 1):
            _combine(other, 0, min(degree, top - c) + 1, weights, c * WIDTH, WIDTH, c, sloped)
        distance *= 2
        for c in range(min(2 * degree, top) if distance < strands else -1, -1, -1):
            first = max(0, c - degree)
            length, at = min(c, degree) + 1 - first, (c - first) * WIDTH
            _combine(other, first * WIDTH, length, group, at, -WIDTH, c, sloped)
        degree = min(2 * degree, top)
    return dot(counts, 0, weights, 0, WIDTH, counts.size // WIDTH)


@routine
def multiply_neighbours(group: Floats, top: int, distance: int, out: Floats) -> None:
    """Write the weights of the counts of each group of strands together with its neighbour."""
    other = local_like(out, SLOPES)
    for at in range(0, (top + 1) * WIDTH, WIDTH):
        store(other, at, simd.exchange(load_native(group, at), distance))
    for c in range(top + 1):
        store(out, c * WIDTH, dot(other, 0, group, c * WIDTH, -WIDTH, c + 1))


@inline
def _step_back(
    unit: Lanes, step: int, top: int, counts: Floats, weights: Floats
) -> tuple[Lanes, Lanes]:
    """Sum a unit out of the weights. Return the weight of all else when it is off, and on.

    Counts go downwards, as in a pair of steps, so that a row's bits do not depend on `top`.
    """
    start, off = step * (top + 1) * WIDTH, full_like(counts, 0.0)
    on, higher = off, load_native(weights, (step + 1) * WIDTH) if step < top else off
    for at in range(min(step, top) * WIDTH, -1, -WIDTH):
        before, weight = load_native(counts, start + at), load_native(weights, at)
        off, on = multiply_add(before, weight, off), multiply_add(before, higher, on)
        store(weights, at, multiply_add(higher, unit, weight))
        higher = weight
    return off, on


@inline
def _marginal(unit: Lanes, off: Lanes, on: Lanes, share: Lanes) -> Lanes:
    """P(on), computed from the unit's rarer state so that it keeps its digits."""
    marginal = on * share * unit
    return where(marginal > 0.5, 1.0 - off * share, marginal)


@routine
def backward(odds: Floats, top: int, counts: Floats, weights: Floats, whole: Lanes) -> None:
    """Replace the odds by the marginals."""
    share, stride, n_steps = 1.0 / whole, (top + 1) * WIDTH, odds.size // WIDTH
    n_single = _steps_apart(n_steps, top)
    for step in range(n_steps - 2, n_single - 1, -2):
        first, second = load_native(odds, step * WIDTH), load_native(odds, (step + 1) * WIDTH)
        off = on = next_off = next_on = higher = next_higher = full_like(counts, 0.0)
        for at in range(top * WIDTH, -1, -WIDTH):
            last, before = load_native(weights, at), load_native(counts, step * stride + at)
            between = load_native(counts, (step + 1) * stride + at)
            next_off = multiply_add(between, last, next_off)
            next_on = multiply_add(between, next_higher, next_on)
            weight = multiply_add(next_higher, second, last)
            off, on = multiply_add(before, weight, off), multiply_add(before, higher, on)
            store(weights, at, multiply_add(higher, first, weight))
            higher, next_higher = weight, last
        store(odds, step * WIDTH, _marginal(first, off, on, share))
        store(odds, (step + 1) * WIDTH, _marginal(second, next_off, next_on, share))
    for step in range(n_single - 1, -1, -1):
        unit = load_native(odds, step * WIDTH)
        off, on = _step_back(unit, step, top, counts, weights)
        store(odds, step * WIDTH, _marginal(unit, off, on, share))


@routine
def backward_messages(
    odds: Floats, top: int, counts: Floats, weights: Floats, shift: Lanes
) -> Lanes:
    """Replace the odds by the messages, and return each lane's smallest leave-one-out sum."""
    least = full_like(counts, math.inf)
    for step in range(odds.size // WIDTH - 1, -1, -1):
        off, on = _step_back(load_native(odds, step * WIDTH), step, top, counts, weights)
        change = log(on / off)
        message = change - shift
        least = simd.minimum(simd.minimum(on, off), least)
        if simd.is_single(change):
            most = simd.maximum(simd.absolute(message), 1.0) * _SINGLE_CANCELLING
            least = where(simd.absolute(change) > most, 0.0, least)
        store(odds, step * WIDTH, message)
    return least


@routine
def backward_slopes(
    odds: Floats,
    g: Floats,
    likely: Lanes,
    top: int,
    counts: Floats,
    slopes: Floats,
    weights: Floats,
    whole: Lanes,
    mean: Lanes,
) -> tuple[Lanes, Lanes]:
    """Replace the odds by the slopes of the marginals, given the slope of log Z.

    For the error check, return each lane's Σ|g|·r, which scales the rounding error, and
    Σ|g|·r(1 - r), which scales the tolerance. Here r is P(off) for a likely unit, and else P(on).
    """
    stride, share = (top + 1) * WIDTH, 1.0 / whole
    size = spread = full_like(counts, 0.0)
    for step in range(odds.size // WIDTH - 1, -1, -1):
        unit, if_off, if_on = _amounts(odds, g, likely, step)
        is_likely, start = unit > likely, step * stride
        weight, slope = load_native(weights, 0), load_native(weights, SLOPES)
        rare = earlier = later = full_like(counts, 0.0)
        for at in range(0, min(step + 1, top) * WIDTH, WIDTH):
            higher = load_native(weights, at + WIDTH)
            higher_slope = load_native(weights, SLOPES + at + WIDTH)
            before, after = load_native(counts, start + at), where(is_likely, weight, higher)
            rare = multiply_add(before, after, rare)
            earlier = multiply_add(load_native(slopes, start + at), after, earlier)
            later = multiply_add(before, where(is_likely, slope, higher_slope), later)
            store(weights, at, multiply_add(higher, unit, weight))
            own = multiply_add(higher, if_on, multiply_add(weight, if_off, slope))
            store(weights, SLOPES + at, multiply_add(higher_slope, unit, own))
            weight, slope = higher, higher_slope
        if step >= top:
            at, after = top * WIDTH, where(is_likely, weight, 0.0)
            before = load_native(counts, start + at)
            rare = multiply_add(before, after, rare)
            earlier = multiply_add(load_native(slopes, start + at), after, earlier)
            later = multiply_add(before, where(is_likely, slope, 0.0), later)
            store(weights, SLOPES + at, multiply_add(weight, if_off, slope))
        own, factor = load_native(g, step * WIDTH), where(is_likely, -1.0, unit) * share
        change = multiply_add(rare, where(is_likely, own * -1.0, own) - mean, earlier + later)
        store(odds, step * WIDTH, change * factor)
        rare = simd.absolute(rare * factor)
        size = multiply_add(simd.absolute(own), rare, size)
        spread = multiply_add(simd.absolute(own) * rare, 1.0 - rare, spread)
    return size, spread
