"""Dividing each unit out of M, in the precision of the logits. `x` holds the tilted logits."""

from typing import TypeAlias

from ..._runtime import simd
from ..._runtime.compiler import inline, routine
from ..._runtime.simd import WIDTH, Lanes, full, load, load_native, multiply_add, store, where
from ..numerics.arrays import Floats
from ..strands import dot, row_total
from .counting import SEGMENT
from .weighing import CENTRE, COUNTS_SIZE, REACH, CountRange

Four: TypeAlias = tuple[Lanes, Lanes, Lanes, Lanes]


@inline
def _horner(terms: Floats, at: int, step: int, odds: Four) -> Four:
    """Horner's rule on four vectors of -odds, over the terms from `at` towards the centre."""
    a = b = c = d = load_native(terms, at)
    for _ in range(abs(at - CENTRE) // WIDTH - 1):
        at += step
        term = load_native(terms, at)
        a, b = multiply_add(a, odds[0], term), multiply_add(b, odds[1], term)
        c, d = multiply_add(c, odds[2], term), multiply_add(d, odds[3], term)
    return a, b, c, d


@inline
def _four(array: Floats, j: int, k: int, sign: float) -> Four:
    a, b = load_native(array, j) * sign, load_native(array, j + WIDTH) * sign
    return a, b, load_native(array, k) * sign, load_native(array, k + WIDTH) * sign


@routine
def divide(sums: Floats, span: CountRange, x: Floats, odds: Floats, out: Floats) -> None:
    """Write M(-1) - o·M(-2) + ... for the units that are likely off, and its mirror for others."""
    terms = simd.local_like(x, COUNTS_SIZE)
    lowest, highest = CENTRE + span.first * WIDTH, CENTRE + span.last * WIDTH
    for at in range(lowest, highest + 1, WIDTH):
        store(terms, at, load(sums, at))
    for j in range(0, x.size, 4 * WIDTH):
        k = min(j + 2 * WIDTH, x.size - 2 * WIDTH)  # the last two vectors may come twice
        points, own = _four(odds, j, k, -1.0), _four(x, j, k, 1.0)
        up = down = _horner(terms, lowest, WIDTH, points)
        if simd.any_lane(
            simd.maximum(simd.maximum(own[0], own[1]), simd.maximum(own[2], own[3])) > 0.0
        ):
            down = _horner(terms, highest, -WIDTH, points)
        store(out, j, where(own[0] > 0.0, down[0], up[0]))
        store(out, j + WIDTH, where(own[1] > 0.0, down[1], up[1]))
        store(out, k, where(own[2] > 0.0, down[2], up[2]))
        store(out, k + WIDTH, where(own[3] > 0.0, down[3], up[3]))


@inline
def _signed_amount(x: Floats, g: Floats, j: int, is_down: bool) -> Lanes:
    """g for the units of one side, with the sign of its effect on their odds of a flip."""
    is_on, own = load_native(x, j) > 0.0, load_native(g, j)
    return where(is_on, own, 0.0) if is_down else where(is_on, 0.0, own * -1.0)


@routine
def _add_power_sums(
    x: Floats, odds: Floats, g: Floats, is_down: bool, degree: int, out: Floats
) -> None:
    """Write ±Σ g·(-o)^d over one side, d steps from the centre."""
    sums, step = simd.local_like(x, COUNTS_SIZE), WIDTH if is_down else -WIDTH
    for d in range(1, degree + 1):
        store(out, CENTRE + d * step, full(0.0))
    for start in range(0, x.size, SEGMENT * WIDTH):
        for at in range(0, degree * WIDTH, WIDTH):
            store(sums, at, simd.full_like(x, 0.0))
        for j in range(start, min(start + SEGMENT * WIDTH, x.size), 2 * WIDTH):
            a, b = _signed_amount(x, g, j, is_down), _signed_amount(x, g, j + WIDTH, is_down)
            if simd.any_lane(simd.absolute(a) + simd.absolute(b) > 0.0):
                first, second = load_native(odds, j) * -1.0, load_native(odds, j + WIDTH) * -1.0
                for at in range(0, degree * WIDTH, WIDTH):
                    a, b = a * first, b * second
                    store(sums, at, load_native(sums, at) + (a + b))
        for d in range(degree):
            at = CENTRE + (d + 1) * step
            store(out, at, load(out, at) + load(sums, d * WIDTH))


@routine
def _degree(most_odds: Lanes, error: float, most: int) -> int:
    odds, power, degree = simd.largest(most_odds), 1.0, 0
    while degree < most and power > error and odds > 0:
        power, degree = power * odds, degree + 1
    return degree


@inline
def _one_wider(sums: Floats, span: CountRange) -> CountRange:
    """Extend M by a zero at each end, where it is negligible but its derivative may not be."""
    if span.first > -REACH:
        store(sums, CENTRE + (span.first - 1) * WIDTH, full(0.0))
    if span.last < REACH:
        store(sums, CENTRE + (span.last + 1) * WIDTH, full(0.0))
    return CountRange(max(span.first - 1, -REACH), min(span.last + 1, REACH))


@routine
def write_slopes(
    sums: Floats,
    span: CountRange,
    tilted: tuple[Floats, Floats, Floats],
    most_odds: tuple[Lanes, Lanes],
    width: int,
    error: float,
    spare: Floats,
    out: Floats,
) -> CountRange:
    """Write the derivative of M(e) / M(0) along g, given the logits, odds and g. Return its span.

    A unit multiplies the counts' polynomial by 1 + oz, so its part is g·(oz - o²z² + ...) times it.
    """
    span = _one_wider(sums, span)
    (x, odds, g), most = tilted, min(span.last - span.first, REACH)
    ups, downs = _degree(most_odds[0], error, most), _degree(most_odds[1], error, most)
    _add_power_sums(x, odds, g, False, ups, spare)
    _add_power_sums(x, odds, g, True, downs, spare)
    store(spare, CENTRE, full(0.0))
    for side in range(2):
        power = full(1.0)
        for d in range(1, (downs if side else ups) + 1):
            at = CENTRE + (d if side else -d) * WIDTH
            store(spare, at, where(power > error, row_total(load(spare, at), width), 0.0))
            power *= most_odds[side]
    for move in range(span.first, span.last + 1):
        first, last = max(-ups, span.first - move), min(downs, span.last - move)
        at = CENTRE + first * WIDTH
        slope = dot(spare, at, sums, at + move * WIDTH, WIDTH, last + 1 - first)
        store(out, CENTRE + move * WIDTH, slope)
    mean = load(out, CENTRE)
    for at in range(CENTRE + span.first * WIDTH, CENTRE + span.last * WIDTH + 1, WIDTH):
        own, inner = load(sums, at), load(sums, at + WIDTH if at < CENTRE else at - WIDTH)
        store(out, at, where(own + inner > 0.0, load(out, at) - mean * own, 0.0))
    return span
