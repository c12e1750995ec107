"""Forward-backward in plain arithmetic, on one strand of units in each lane.

A row is 1 to 16 neighbouring strands. Arrays hold a vector for each step, or for each count, all in
one precision. For gradients every weight has a slope, its derivative along the cotangent g, in a
second half.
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
from ..common.strands import dot
from ..numerics.arrays import Floats, precision_of
from ..numerics.vector_math import log

HIGHEST_COUNT = 64
SLOPES = (HIGHEST_COUNT + 1) * WIDTH  # where they start, in an array over the counts
COUNTS_SIZE = 2 * SLOPES
_SINGLE_CANCELLING = 16.0  # how much larger than a message its two parts may be
# What cannot be told from a forced unit is reported as one.
_FORCED = 1 - 2.0**-19, 1 - 2.0**-45  # in float32 and in float64


@macro
def last_step(counts: Floats, steps: int, top: int) -> Floats:
    """The weights of a whole strand's counts, from what `forward` wrote."""
    stride = (min(top, steps) + 1) * WIDTH
    return counts[steps * stride :][:stride]


@routine
def forward(odds: Floats, top: int, counts: Floats) -> None:
    """Write the weights of the counts 0 to `top` before each step, and after the last."""
    stride = (top + 1) * WIDTH
    store(counts, 0, full_like(counts, 1.0))
    for step in range(odds.size // WIDTH):
        unit, before, lower = load_native(odds, step * WIDTH), step * stride, full_like(counts, 0.0)
        for at in range(before, before + (min(step, top) + 1) * WIDTH, WIDTH):
            weight = load_native(counts, at)
            store(counts, at + stride, multiply_add(lower, unit, weight))
            lower = weight
        if step < top:
            store(counts, before + stride + (step + 1) * WIDTH, lower * unit)


@routine
def forward_slopes(odds: Floats, g: Floats, top: int, counts: Floats, slopes: Floats) -> None:
    """Write the slopes of what `forward` wrote."""
    stride = (top + 1) * WIDTH
    store(slopes, 0, full_like(counts, 0.0))
    for step in range(odds.size // WIDTH):
        unit, before, lower = load_native(odds, step * WIDTH), step * stride, full_like(counts, 0.0)
        for at in range(before, before + (min(step, top) + 1) * WIDTH, WIDTH):
            slope = load_native(slopes, at)
            store(slopes, at + stride, multiply_add(lower, unit, slope))
            lower = multiply_add(load_native(counts, at), load_native(g, step * WIDTH), slope)
        if step < top:
            store(slopes, before + stride + (step + 1) * WIDTH, lower * unit)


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

    In each round a group of strands meets its neighbour, and the two become one group. Return the
    row's total weight. `slopes` may be empty.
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


@routine
def backward(odds: Floats, top: int, counts: Floats, weights: Floats, whole: Lanes) -> None:
    """Replace the odds by the marginals."""
    stride, share = (top + 1) * WIDTH, 1.0 / whole
    for step in range(odds.size // WIDTH - 1, -1, -1):
        unit, on, weight = (
            load_native(odds, step * WIDTH),
            full_like(counts, 0.0),
            load_native(weights, 0),
        )
        for at in range(0, min(step + 1, top) * WIDTH, WIDTH):
            higher = load_native(weights, at + WIDTH)
            on = multiply_add(load_native(counts, step * stride + at), higher, on)
            store(weights, at, multiply_add(higher, unit, weight))
            weight = higher
        marginal = on * share * unit
        store(odds, step * WIDTH, where(marginal > _FORCED[precision_of(odds)], 1.0, marginal))


@routine
def backward_messages(
    odds: Floats, top: int, counts: Floats, weights: Floats, shift: Lanes
) -> Lanes:
    """Replace the odds by the messages, and return each lane's smallest leave-one-out sum."""
    stride, least = (top + 1) * WIDTH, full_like(counts, math.inf)
    for step in range(odds.size // WIDTH - 1, -1, -1):
        unit, weight = load_native(odds, step * WIDTH), load_native(weights, 0)
        on = off = full_like(counts, 0.0)
        for at in range(0, min(step + 1, top) * WIDTH, WIDTH):
            before, higher = (
                load_native(counts, step * stride + at),
                load_native(weights, at + WIDTH),
            )
            on, off = multiply_add(before, higher, on), multiply_add(before, weight, off)
            store(weights, at, multiply_add(higher, unit, weight))
            weight = higher
        if step >= top:
            off = multiply_add(load_native(counts, step * stride + top * WIDTH), weight, off)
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
    top: int,
    counts: Floats,
    slopes: Floats,
    weights: Floats,
    whole: Lanes,
    mean: Lanes,
) -> None:
    """Replace the odds by the slopes of the marginals, given the mean of g·h."""
    steps, stride, share = odds.size // WIDTH, (top + 1) * WIDTH, 1.0 / whole
    for step in range(steps - 1, -1, -1):
        unit, own = load_native(odds, step * WIDTH), load_native(g, step * WIDTH)
        on = on_slope = full_like(counts, 0.0)
        for at in range(0, min(step + 1, top) * WIDTH, WIDTH):
            before, higher = (
                load_native(counts, step * stride + at),
                load_native(weights, at + WIDTH),
            )
            higher_slope = multiply_add(higher, own, load_native(weights, SLOPES + at + WIDTH))
            on = multiply_add(before, higher, on)
            slope = load_native(slopes, step * stride + at)
            on_slope += multiply_add(slope, higher, before * higher_slope)
            store(weights, at, multiply_add(higher, unit, load_native(weights, at)))
            slope = multiply_add(higher_slope, unit, load_native(weights, SLOPES + at))
            store(weights, SLOPES + at, slope)
        is_forced = on * share * unit > _FORCED[precision_of(odds)]
        store(odds, step * WIDTH, where(is_forced, 0.0, (on_slope - on * mean) * share * unit))
