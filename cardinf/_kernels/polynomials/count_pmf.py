"""The whole count distribution in O(n^1.5), right in the farthest tails.

The units' polynomials are multiplied in a tree, as extended numbers. Counts are log-concave, so the
terms of each coefficient have one peak, and only those near it are summed. A long run of equal
units is a binomial, which takes linear time.
"""

import math

import numpy as np

from ..._runtime import simd
from ..._runtime.compiler import inline, kernel, routine
from ..._runtime.memory import allocate
from ..._runtime.simd import WIDTH, full, load, store
from ..common.rows import Batch, Potential, logits_of, potential_of
from ..numerics import extended
from ..numerics.arrays import Flags, Floats, Integers
from ..numerics.compensated import SHRINK
from ..numerics.extended import ZERO, Extended
from ..scores.log_partition import Anchor, read_anchor
from ..scores.mode import mark_mode
from ..scores.weights import count_weight, shift_for, unit_weights
from .weighted_sum import sum_out

_DEPTH_IN_BITS = 60
_LEAF = 128  # units, which the plain recursion multiplies faster
_STRIDE = 8  # of the search in `_last_term`
_MARGIN = 2 * WIDTH
# Polynomials wait on a stack, where each has at least twice the units of the one above it.
_STACK_DEPTH = 64

Buffers = tuple[Flags, Integers, Floats, Floats, Floats, Floats]


def make_buffers(n: int) -> Buffers:
    """Allocate what `log_pmfs` needs for rows of `n` units."""
    shape = 3, 2, n + _STACK_DEPTH + 2 * _MARGIN
    stack, left, right = allocate(shape, np.float64, "the buffers for one row", "use shorter rows")
    sizes, terms = np.empty((_STACK_DEPTH, 2), np.int64), np.empty((2, 3))
    return np.empty(n, np.bool_), sizes, terms, stack, left, right


@routine
def weigh_counts(
    mantissas: Floats, exponents: Floats, low: int, f: Potential, mode: Anchor
) -> Extended:
    """Multiply the counts from `low` on by their potential, and return their sum."""
    whole = ZERO
    for i in range(mantissas.size):
        weight = extended.times((mantissas[i], exponents[i]), count_weight(f, low + i, mode))
        mantissas[i], exponents[i] = weight
        whole = extended.add(whole, weight)[0]
    return whole


@routine
def write_log_pmf(
    mantissas: Floats, exponents: Floats, low: int, whole: Extended, out: Floats
) -> None:
    """Normalise the weights of the counts from `low` on; all others are impossible."""
    for c in range(out.size):
        out[c] = -math.inf
    for i in range(mantissas.size):
        weight = extended.normalised(mantissas[i], exponents[i])
        out[low + i] = min(0.0, extended.log_quotient(weight, whole, 0.0))


@inline
def _set_aside(stack: Floats, start: int, size: int, target: Floats) -> None:
    """Copy a polynomial between two margins of zeros."""
    for i in range(_MARGIN):
        target[0, i], target[1, i] = ZERO
        target[0, _MARGIN + size + i], target[1, _MARGIN + size + i] = ZERO
    for i in range(size):
        target[0, _MARGIN + i], target[1, _MARGIN + i] = stack[0, start + i], stack[1, start + i]


@inline
def _term(a: Floats, b: Floats, i: int, c: int) -> Extended:
    """The part of coefficient c that has coefficient i of a."""
    own, other = _MARGIN + i, _MARGIN + c - i
    return extended.times((a[0, own], a[1, own]), (b[0, other], b[1, other]))


@inline
def _last_term(a: Floats, b: Floats, c: int, peak: int, stride: int, reach: int) -> int:
    """The index, on one side of the peak, past which coefficient c's terms are negligible."""
    floor, end = _term(a, b, peak, c)[1] - _DEPTH_IN_BITS * SHRINK, peak + stride
    while abs(end - peak) < reach and _term(a, b, end, c)[1] >= floor:
        end += stride
    return end


@routine
def _multiply(
    stack: Floats, start: int, a_size: int, b_size: int, size: int, a: Floats, b: Floats
) -> None:
    """Replace the two polynomials at `start` with the first `size` terms of their product.

    Each lane takes a coefficient. The peak only moves up, so the outer lanes bound the terms.
    """
    _set_aside(stack, start, a_size, a)
    _set_aside(stack, start + a_size, b_size, b)
    # Hoeffding's inequality bounds the search where exponents are too large to resolve the fall.
    reach, peak = int(math.sqrt(_DEPTH_IN_BITS * min(a_size, b_size) / 2)) + _STRIDE, 0
    for low in range(0, size, WIDTH):
        first, high = 0, min(low + WIDTH, size) - 1
        for c in range(low, high + 1):
            here, next_ = _term(a, b, peak, c), _term(a, b, peak + 1, c)
            stack[1, start + c] = top = max(here[1], next_[1])
            peak += extended.relative_to(next_, top) > extended.relative_to(here, top)
            if c == low:
                first = _last_term(a, b, c, peak, -_STRIDE, reach)
        last = _last_term(a, b, high, peak, _STRIDE, reach)
        tops, terms = load(stack[1], start + low), full(0.0)
        for i in range(max(first, 0, low - b_size + 1), min(last, a_size - 1, high) + 1):
            mantissas = load(b[0], _MARGIN + low - i) * a[0, _MARGIN + i]
            exponents = load(b[1], _MARGIN + low - i) + a[1, _MARGIN + i]
            exponents = simd.minimum(exponents, tops + 4 * SHRINK)
            terms += extended.relative_to((mantissas, exponents), tops)
        mantissas, exponents = extended.normalised(terms, tops)
        store(stack[0], start + low, mantissas)
        store(stack[1], start + low, exponents)


@routine
def _push_leaf(x: Floats, is_on: Flags, shift: float, end: int, buffers: Buffers) -> int:
    """Put the polynomial of a few units on the stack, and return its number of terms."""
    _, _, terms, stack, cells, _ = buffers
    size, terms[0, 0], terms[1, 0] = 1, 0, 1
    for c in range(x.size + 1 + WIDTH):
        cells[0, c], cells[1, c] = extended.ONE if c == x.size else ZERO
    for j in range(x.size):
        if abs(x[j]) < math.inf:
            off, on = unit_weights(x[j], is_on[j], shift)
            (terms[0, 1], terms[0, 2]), (terms[1, 1], terms[1, 2]) = off, on
            size += 1
            sum_out(cells, x.size + 1 - size, size, size, terms, False)
    for c in range(size):
        stack[0, end + c], stack[1, end + c] = cells[0, x.size - c], cells[1, x.size - c]
    return size


@routine
def _push_run(x: Floats, is_on: Flags, shift: float, end: int, stack: Floats) -> int:
    """The same for equal units, up to a factor: each term follows from its neighbour."""
    n, n_on = x.size, 0
    for j in range(n):
        n_on += is_on[j]
    stack[0, end + n_on], stack[1, end + n_on] = extended.ONE
    for way in range(-1, 2, 2):
        off, on = unit_weights(x[0], way < 0, shift)
        flip, term = extended.times(off, on), extended.ONE  # one of the two is 1
        for c in range(n_on + way, n + 1 if way > 0 else -1, way):
            ways = (n - c + 1) / c if way > 0 else (c + 1) / (n - c)
            term = extended.normalised(term[0] * flip[0] * ways, term[1] + flip[1])
            stack[0, end + c], stack[1, end + c] = term
    return n + 1


@inline
def _run_end(x: Floats, start: int) -> int:
    """Where the finite logits that equal this one stop."""
    stop = start
    while stop < x.size and x[stop] == x[start] and abs(x[stop]) < math.inf:
        stop += 1
    return stop


@kernel
def log_pmfs(batch: Batch, modes: Floats, out: Floats, buffers: Buffers) -> None:
    """log P(Σh = c) for feasible rows, given their modes."""
    is_on, sizes, _, stack, a, b = buffers
    for row in range(out.shape[0]):
        x, f, mode = logits_of(batch, row), potential_of(batch, row), read_anchor(modes, row)
        mark_mode(x, mode, is_on)
        fixed_on = 0
        for j in range(x.size):
            fixed_on += x[j] == math.inf
        # Each entry of `sizes` holds a polynomial's terms and its units.
        depth = end = j = 0
        while j < max(x.size, 1):
            stop = _run_end(x, j)
            if stop - j >= _LEAF:
                size = _push_run(x[j:stop], is_on[j:stop], shift_for(mode), end, stack)
            else:
                stop = j + _LEAF
                size = _push_leaf(x[j:stop], is_on[j:stop], shift_for(mode), end, buffers)
            sizes[depth, 0], sizes[depth, 1] = min(size, f.high - fixed_on + 1), stop - j
            depth, end, j = depth + 1, end + sizes[depth, 0], stop
            while depth > 1 and (j >= x.size or sizes[depth - 2, 1] < 2 * sizes[depth - 1, 1]):
                depth -= 1
                a_size, b_size = sizes[depth - 1, 0], sizes[depth, 0]
                start, size = end - a_size - b_size, min(a_size + b_size - 1, f.high - fixed_on + 1)
                _multiply(stack, start, a_size, b_size, size, a, b)
                sizes[depth - 1, 0] = size
                sizes[depth - 1, 1] += sizes[depth, 1]
                end = start + size
        mantissas, exponents = stack[0][:end], stack[1][:end]
        whole = weigh_counts(mantissas, exponents, fixed_on, f, mode)
        write_log_pmf(mantissas, exponents, fixed_on, whole, out[row])
