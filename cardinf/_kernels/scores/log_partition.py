"""log Z and log-probabilities, without ever subtracting two large scores.

Every route reports log Z as an `Anchor`: a large part that is known symbolically, and a small
excess. Differences then cancel the large parts term by term.
"""

import math
from typing import NamedTuple

from ..._runtime import simd
from ..._runtime.compiler import inline, kernel, routine
from ..._runtime.simd import WIDTH, full, load, local_array, multiply_add, store, where
from ..common.rows import Batch, Potential, logits_of, potential_at, potential_of
from ..numerics import compensated
from ..numerics.arrays import Flags, Floats, Integers, copy_padded
from ..numerics.compensated import SHRINK, Sum, add, plus, two_product, two_sum, value_of

INFEASIBLE = -1  # the anchor count of a row with no allowed state

_TWO_VECTORS = 2 * WIDTH
# A plain sum of n terms errs by at most (n/16 + 20)·2^-53 of their sizes, so this allows 1e-11.
_MOST_CANCELLING = 3e5
# A float32 excess errs by less than 1e-6 of itself.
_SINGLE_CANCELLING = 6.0


class Anchor(NamedTuple):
    """log Z = Σ max(x - θ, 0) + θ·(units on) + f(count) + excess, over the free units.

    θ is the threshold. When it separates the `units` largest logits from the others, the first
    three terms are the score of the state with just those units on.
    """

    threshold: float
    units: int  # the count, fixed units included
    excess: float


@inline
def read_anchor(anchors: Floats, row: int) -> Anchor:
    """Read a row of an array of anchors."""
    return Anchor(anchors[row, 0], int(anchors[row, 1]), anchors[row, 2])


@inline
def write_anchor(anchors: Floats, row: int, anchor: Anchor) -> None:
    """Write a row of an array of anchors."""
    anchors[row, 0], anchors[row, 1], anchors[row, 2] = anchor


@routine
def _sum_between(x: Floats, lower: float, upper: float) -> tuple[Sum, float, float]:
    """The sum of the logits in (lower, upper], and how many lie above each end."""
    rounded, errors, above_lower, above_upper = full(0.0), full(0.0), full(0.0), full(0.0)
    for j in range(0, x.size, WIDTH):
        logits = load(x, j)
        inside = where((logits > lower) & (logits <= upper), logits * SHRINK, 0.0)
        rounded, error = two_sum(rounded, inside)
        errors += error
        above_lower += where(logits > lower, 1.0, 0.0)
        above_upper += where(logits > upper, 1.0, 0.0)
    parts = local_array(_TWO_VECTORS)
    store(parts, 0, rounded)
    store(parts, WIDTH, errors)
    result = (0.0, 0.0)
    for lane in range(WIDTH):
        result = add(result, (parts[lane], parts[WIDTH + lane]))
    return result, simd.total(above_lower), simd.total(above_upper)


@routine
def log_ratio(x: Floats, table: Floats, a: Anchor, b: Anchor) -> float:
    """log(Z_a / Z_b), for two anchors of the same padded logits."""
    sign = 1.0
    if a.threshold > b.threshold:
        a, b, sign = b, a, -1.0
    gap, above_a, above_b = _sum_between(x, a.threshold, b.threshold)
    gap = add(gap, two_product(a.threshold * SHRINK, a.units - above_a))
    gap = add(gap, two_product(b.threshold * SHRINK, above_b - b.units))
    gap = add(gap, two_sum(table[a.units] * SHRINK, -table[b.units] * SHRINK))
    return sign * (value_of(gap) + (a.excess - b.excess))


@routine
def log_partition_of(x: Floats, table: Floats, anchor: Anchor) -> float:
    """log Z, from an anchor and the padded logits."""
    if anchor.units == INFEASIBLE:
        return -math.inf
    score, above, _ = _sum_between(x, anchor.threshold, compensated.LARGEST_FLOAT)
    score = add(score, two_product(anchor.threshold * SHRINK, anchor.units - above))
    return value_of(plus(score, table[anchor.units])) + anchor.excess


@inline
def _plain_score(x: Floats, threshold: float) -> float:
    """Σ max(x - θ, 0), without compensation. It is infinite if a unit is fixed on."""
    whole, score = x.size - x.size % WIDTH, 0.0
    if whole:
        sums = full(0.0)
        for j in range(0, whole, WIDTH):
            sums += simd.maximum(load(x, j) - threshold, 0.0)
        score = simd.total(sums)
    for j in range(whole, x.size):
        score += simd.maximum(x[j] - threshold, 0.0)
    return score


@inline
def _is_plain(value: float, sizes: float, n: int) -> bool:
    """Whether n terms, whose magnitudes sum to `sizes`, give `value` without compensation."""
    return sizes * (n + 64) <= _MOST_CANCELLING * max(1.0, abs(value)) < math.inf


@kernel
def log_totals(batch: Batch, anchors: Floats, out: Floats, x: Floats) -> None:
    """log Z, as the one value in each row of `out`. `x` is a padded buffer.

    NaN asks for the row again in float64, where the score cancels most of a float32 excess.
    """
    for row in range(len(out)):
        logits, table = logits_of(batch, row), potential_of(batch, row).table
        threshold, units, excess = anchor = read_anchor(anchors, row)
        score, rest = _plain_score(logits, threshold), threshold * units
        value = score + rest + table[units] + excess
        if units == INFEASIBLE or not _is_plain(
            value, score + abs(rest) + abs(table[units]), logits.size
        ):
            copy_padded(logits, x, -math.inf)
            value = log_partition_of(x, table, anchor)
        is_coarse = out.itemsize == 4 and abs(excess) > _SINGLE_CANCELLING * max(1.0, abs(value))
        out[row, 0] = math.nan if is_coarse else value


@kernel
def log_shares(batch: Batch, parts: Floats, wholes: Floats, out: Floats, x: Floats) -> None:
    """The log of each row's share of Z, from the anchors of a part and of the whole."""
    for row in range(out.size):
        part = read_anchor(parts, row)
        if part.units == INFEASIBLE:
            out[row] = -math.inf
            continue
        copy_padded(logits_of(batch, row), x, -math.inf)
        table = potential_of(batch, row).table
        out[row] = min(0.0, log_ratio(x, table, part, read_anchor(wholes, row)))


@inline
def _plain_mismatch(x: Floats, h: Flags, threshold: float) -> tuple[float, int]:
    """Σ |x - θ| over the units on the wrong side of θ, without compensation, and the count."""
    whole, cost, count = x.size - x.size % WIDTH, 0.0, 0.0
    if whole:
        costs = counts = full(0.0)
        for j in range(0, whole, WIDTH):
            on = load(h, j)
            costs += simd.maximum((load(x, j) - threshold) * multiply_add(on, -2.0, 1.0), 0.0)
            counts += on
        cost, count = simd.total(costs), simd.total(counts)
    for j in range(whole, x.size):
        cost += simd.maximum((x[j] - threshold) * (1.0 - 2.0 * h[j]), 0.0)
        count += h[j]
    return cost, int(count)


@routine
def _compensated_score(x: Floats, f: Potential, h: Flags, anchor: Anchor) -> float:
    """A state's score less the anchor's."""
    threshold, score, count = anchor.threshold * SHRINK, (0.0, 0.0), 0
    for j in range(x.size):
        count += h[j]
        if h[j] != (x[j] > anchor.threshold):
            sign = 1.0 if h[j] else -1.0
            score = add(score, two_sum(sign * SHRINK * x[j], -sign * threshold))
    score = add(score, two_product(threshold, count - anchor.units))
    height = two_sum(potential_at(f, count) * SHRINK, -f.table[anchor.units] * SHRINK)
    return value_of(add(score, height))


@kernel
def log_probabilities(
    states: Flags, batch: Batch, anchors: Floats, state_of: Integers, out: Floats
) -> None:
    """log p(h) for each row and the state `states[state_of[row]]`."""
    for row in range(out.size):
        x, f, h = logits_of(batch, row), potential_of(batch, row), states[state_of[row]]
        anchor = read_anchor(anchors, row)
        cost, count = _plain_mismatch(x, h, anchor.threshold)
        slope = anchor.threshold * (count - anchor.units)
        height = potential_at(f, count) - f.table[anchor.units]
        score = slope + height - cost
        if not f.low <= count <= f.high:
            score = -math.inf
        elif not _is_plain(score - anchor.excess, cost + abs(slope) + abs(height), x.size):
            score = _compensated_score(x, f, h, anchor)
        out[row] = min(0.0, score - anchor.excess)
