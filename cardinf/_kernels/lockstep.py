"""Marginals of short rows, and under small bounds, by 16 chains at once.

Each lane runs forward-backward over the count of one strand: a whole short row, or every second,
fourth, eighth or sixteenth unit of a longer one. Odds and weights are scaled to at most 1 and
only multiplied and added, so nothing cancels, and a row whose total is far from underflow is exact.
"""

import math
from typing import NamedTuple

import numpy as np

from .compiler import inline, kernel, routine, shared
from .lanes import (
    WIDTH,
    Lanes,
    absolute,
    exchange,
    full,
    load,
    local_array,
    maximum,
    multiply_add,
    store,
    where,
)
from .rows import HIGH, Batch, Flags, Floats, copy, fill, logits_of, potential_of
from .vector_math import exp

_SHORT_ROW, _LONGEST_ROW = 64, 1 << 14
_SMALL_COUNT = 16
_STRAND_STEPS = 32  # with more, the forward pass outgrows the fastest cache
_COUNTS_SIZE = (_SHORT_ROW + 1) * WIDTH
# Underflow loses at most 1e-308 for each allowed state, and there are fewer than 1e55.
_LEAST_TOTAL = 1e-230
# Log weights of this size round by 4e-12.
_LARGEST_LOG_WEIGHT = 2e4
# What cannot be told from a forced unit is reported as one.
_FORCED = 1 - 2.0**-45


class Layout(NamedTuple):
    """Unit j of the row in slot i is step j // strands of lane i·strands + j % strands."""

    strands: int
    steps: int


@shared
def highest_count(n: int) -> int:
    """The most units that a row of `n` may allow on, or -1 if it is not for this route."""
    return -1 if not 0 < n <= _LONGEST_ROW else n if n <= _SHORT_ROW else _SMALL_COUNT


@shared
def _layout(n: int) -> Layout:
    strands = 1
    while strands < WIDTH and strands * _STRAND_STEPS < n:
        strands *= 2
    return Layout(strands, -(-n // strands))


def buffer_size(n: int) -> int:
    """How many floats the kernel needs: the odds, and each step's counts."""
    steps = _layout(n).steps
    return (steps + 1) * (min(highest_count(n), steps) + 2) * WIDTH


@inline
def _deal(values: Floats, lane: int, strands: int, lanes: Floats) -> None:
    """Spread a row's values over its strands, which start at `lane`."""
    if strands == WIDTH:
        copy(values, lanes, values.size)
        return
    for strand in range(strands):
        at, j = np.uint64(lane + strand), np.uint64(strand)  # unsigned, so never wrapped around
        while j < np.uint64(values.size):
            lanes[at] = values[j]
            at, j = at + np.uint64(WIDTH), j + np.uint64(strands)


@inline
def _collect(lanes: Floats, lane: int, strands: int, values: Floats) -> None:
    """Undo `_deal`."""
    if strands == WIDTH:
        copy(lanes, values, values.size)
        return
    for strand in range(strands):
        at, j = np.uint64(lane + strand), np.uint64(strand)
        while j < np.uint64(values.size):
            values[j] = lanes[at]
            at, j = at + np.uint64(WIDTH), j + np.uint64(strands)


@inline
def _largest_in_row(values: Lanes, strands: int) -> Lanes:
    distance = 1
    while distance < strands:
        values = maximum(exchange(values, distance), values)
        distance *= 2
    return values


@routine
def _scale(x: Floats, f: Floats, strands: int, top: int) -> Lanes:
    """Turn logits into odds, and the potential in each row's first lane into weights.

    Return the size of the largest logs that count, which bounds their rounding errors.
    """
    shift = full(-math.inf)
    for at in range(0, x.size, WIDTH):
        shift = maximum(load(x, at), shift)
    shift = _largest_in_row(shift, strands)
    for at in range(0, x.size, WIDTH):
        store(x, at, exp(load(x, at) - shift))
    peak, size = full(-math.inf), full(math.inf)
    for c in range(top + 1):
        height = multiply_add(shift, c, _largest_in_row(load(f, c * WIDTH), strands))
        size = where(height > -math.inf, absolute(shift) * c, size)
        peak = maximum(height, peak)
        store(f, c * WIDTH, height)
    for c in range(top + 1):
        store(f, c * WIDTH, exp(load(f, c * WIDTH) - peak))
    return size + absolute(peak)


@routine
def _forward(odds: Floats, top: int, counts: Floats) -> None:
    """Write the weights of the counts 0 to `top` before each step, and after the last."""
    stride = (top + 1) * WIDTH
    store(counts, 0, full(1.0))
    for step in range(odds.size // WIDTH):
        unit, before, lower = load(odds, step * WIDTH), step * stride, full(0.0)
        for at in range(before, before + (min(step, top) + 1) * WIDTH, WIDTH):
            weight = load(counts, at)
            store(counts, at + stride, multiply_add(lower, unit, weight))
            lower = weight
        if step < top:
            store(counts, before + stride + (step + 1) * WIDTH, lower * unit)


@routine
def _join_strands(own: Floats, strands: int, top: int, weights: Floats) -> None:
    """Sum the row's other strands out of the weights, which leaves those of a lane's own count.

    In each round a group of strands meets its neighbour, and the two become one group.
    """
    group, other = local_array(_COUNTS_SIZE), local_array(_COUNTS_SIZE)
    copy(own, group, own.size)
    degree, distance = own.size // WIDTH - 1, 1
    while distance < strands:
        for c in range(degree + 1):
            store(other, c * WIDTH, exchange(load(group, c * WIDTH), distance))
        for c in range(top + 1):
            weight = full(0.0)
            for i in range(min(degree, top - c) + 1):
                weight = multiply_add(
                    load(other, i * WIDTH), load(weights, (c + i) * WIDTH), weight
                )
            store(weights, c * WIDTH, weight)
        distance *= 2
        if distance < strands:
            for c in range(min(2 * degree, top), -1, -1):
                weight = full(0.0)
                for i in range(max(0, c - degree), min(c, degree) + 1):
                    mine = load(group, (c - i) * WIDTH)
                    weight = multiply_add(load(other, i * WIDTH), mine, weight)
                store(group, c * WIDTH, weight)
            degree = min(2 * degree, top)


@routine
def _backward(odds: Floats, top: int, counts: Floats, weights: Floats) -> Lanes:
    """Replace the odds by the marginals, and return each lane's total weight."""
    steps, stride, whole = odds.size // WIDTH, (top + 1) * WIDTH, full(0.0)
    for at in range(0, stride, WIDTH):
        whole = multiply_add(load(counts, steps * stride + at), load(weights, at), whole)
    scale = 1.0 / whole
    for step in range(steps - 1, -1, -1):
        unit, on, weight = load(odds, step * WIDTH), full(0.0), load(weights, 0)
        for at in range(0, min(step + 1, top) * WIDTH, WIDTH):
            higher = load(weights, at + WIDTH)
            on = multiply_add(load(counts, step * stride + at), higher, on)
            store(weights, at, multiply_add(higher, unit, weight))
            weight = higher
        marginal = on * scale * unit
        store(odds, step * WIDTH, where(marginal > _FORCED, 1.0, marginal))
    return whole


@kernel
def marginals(batch: Batch, buffer: Floats, solved: Flags, out: Floats) -> None:
    """P(h_j = 1), with `solved[row]` set where it can vouch for them."""
    (strands, steps), highest = _layout(out.shape[1]), highest_count(out.shape[1])
    odds, counts = buffer[: steps * WIDTH], buffer[steps * WIDTH :]
    weights, totals = local_array(_COUNTS_SIZE), local_array(WIDTH)
    for first in range(0, solved.size, WIDTH // strands):
        rows, top = range(first, min(first + WIDTH // strands, solved.size)), -1
        for row in rows:
            solved[row] = 0 <= batch.plan[row, HIGH] <= highest
            top = max(top, batch.plan[row, HIGH] if solved[row] else -1)
        if top < 0:
            continue
        fill(odds, -math.inf)
        fill(weights[: (top + 1) * WIDTH], -math.inf)
        for row in rows:
            f, lane = potential_of(batch, row), (row - first) * strands
            _deal(logits_of(batch, row), lane, strands, odds)
            for c in range(f.low, min(f.high, top) + 1):
                weights[c * WIDTH + lane] = f.table[c]
        size, own_top = _scale(odds, weights, strands, top), min(top, steps)
        _forward(odds, own_top, counts)
        stride = (own_top + 1) * WIDTH
        _join_strands(counts[steps * stride : (steps + 1) * stride], strands, top, weights)
        whole = _backward(odds, own_top, counts, weights)
        store(totals, 0, where(size <= _LARGEST_LOG_WEIGHT, whole, 0.0))
        for row in rows:
            solved[row] &= totals[(row - first) * strands] >= _LEAST_TOTAL
            _collect(odds, (row - first) * strands, strands, out[row])
