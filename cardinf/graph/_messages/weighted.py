"""The messages of counts with weights or categorical values, by divide and conquer.

Let g(c) be the weight of everything outside a block of variables, given that the block adds up to
c. For all the variables g is exp(f), and for one it is that variable's message. Summing out half of
a block at a time reaches every variable while only one g is kept at each depth. Each ends at the
block's largest sum, or at f's upper bound.
"""

import math

import numpy as np

from ..._kernels.numerics.arrays import Floats, Integers
from ..._kernels.numerics.extended import ONE, ZERO
from ..._kernels.polynomials.weighted_sum import sum_out
from ..._runtime.compiler import allocating, allocating_routine, inline, kernel
from ..._runtime.simd import WIDTH
from .._model.arrays import Factors, Messages, States, longest_step, scope_of, step_at, value_at
from .links import Sweep
from .semiring import from_log, log_quotient
from .vectors import Vectors, absorb_vectors, gather_vectors, log_total, weights_of_counting


@inline
def _width(factors: Factors, a: int) -> int:
    return max(0, int(factors.bounds[a - factors.first_count, 1])) + 1


@inline
def _depth(n: int) -> int:
    depth = 0
    while 1 << depth < n:
        depth += 1
    return depth


@kernel
def measure(factors: Factors, counts: Integers, states: States, out: Integers) -> None:
    """For each count: its terms for one total, how many totals, and the cells that it needs.

    The terms are 0 if each variable adds 0 or 1, so that it needs no recursion.
    """
    for i, a in enumerate(counts):
        scope, n_terms, has_steps = scope_of(factors, a), 0, False
        for j, v in enumerate(scope):
            link = factors.starts[a] + j
            n_terms += states.sizes[v] if states.targets[link] < 0 else 2
            has_steps |= longest_step(states, link, v) != 1
        out[i, 0], out[i, 1] = n_terms * has_steps, _width(factors, a)
        out[i, 2] = (_depth(scope.size) + 1) * (_width(factors, a) + WIDTH)


@allocating_routine
def _list_terms(
    factors: Factors, a: int, states: States, cavities: Floats, maximise: bool
) -> tuple[Integers, Floats]:
    """Each variable's terms as a step and an extended weight, and running sums over the variables.

    The sums are of the number of terms, and of the longest step.
    """
    scope, at = scope_of(factors, a), 0
    for v in scope:
        at += max(2, states.sizes[v])
    sums, terms, at = np.zeros((scope.size + 1, 2), np.int64), np.empty((at, 3)), 0
    for j, v in enumerate(scope):
        link, n = factors.starts[a] + j, sums[j, 0]
        own, target = cavities[at : at + states.sizes[v]], states.targets[link]
        either = (0.0, 0.0) if target < 0 else weights_of_counting(own, target, maximise)
        for value in range(own.size if target < 0 else 2):
            weight = own[value] if target < 0 else either[value]
            if weight > -math.inf:
                step = step_at(states, link, value) if target < 0 else value * states.strides[link]
                place = n
                while place > sums[j, 0] and terms[place - 1, 0] > step:  # steps must ascend
                    for column in range(3):
                        terms[place, column] = terms[place - 1, column]
                    place -= 1
                terms[place, 0] = step
                terms[place, 1], terms[place, 2] = from_log(weight, maximise)
                n += 1
        sums[j + 1, 0], sums[j + 1, 1] = n, sums[j, 1] + longest_step(states, link, v)
        at += own.size
    return sums, terms


@allocating_routine
def _messages(
    factors: Factors, a: int, states: States, buffers: Floats, maximise: bool, cells: Floats
) -> None:
    """From the cavities in `buffers[0]` to the messages in `buffers[1]`."""
    scope, most, out = scope_of(factors, a), _width(factors, a), 0
    n, depth = scope.size, _depth(scope.size)
    sums, terms = _list_terms(factors, a, states, buffers[0], maximise)
    starts, widths = np.zeros(depth + 1, np.int64), np.full(depth + 1, most)
    for c in range(most + WIDTH):
        cells[0, c], cells[1, c] = from_log(value_at(factors, a, c), maximise)
    for j in range(n):
        for level in range(depth - 1, -1, -1):
            if j % (1 << level):  # the block of this size is that of the last variable
                continue
            width, source = widths[level + 1], starts[level + 1]
            at, first = source + width + WIDTH, j >> level + 1 << level + 1
            for c in range(width + WIDTH):
                cells[0, at + c], cells[1, at + c] = cells[0, source + c], cells[1, source + c]
            reach, other = sums[min(n, first + (2 << level)), 1] - sums[first, 1], j ^ 1 << level
            for k in range(other, min(n, other + (1 << level))):
                reach -= sums[k + 1, 1] - sums[k, 1]
                kept = min(width, reach + 1)
                sum_out(cells, at, width, kept, terms[sums[k, 0] : sums[k + 1, 0]], maximise)
                width = kept
            starts[level], widths[level] = at, width
        link = factors.starts[a] + j
        for state in range(states.sizes[scope[j]]):
            step = step_at(states, link, state)
            at = starts[0] + step
            weight = (cells[0, at], cells[1, at]) if step < widths[0] else ZERO
            buffers[1, out], out = log_quotient(weight, ONE, maximise), out + 1


@allocating
def send(
    factors: Factors,
    order: Integers,
    messages: Messages,
    sweep: Sweep,
    report: Floats,
    buffers: Floats,
    vectors: Vectors,
    cells: Floats,
) -> None:
    """Update counts one after another. `cells` has a row for mantissas and one for exponents."""
    for a in order:
        size, is_done = vectors.states.sizes[factors.members[factors.starts[a]]], False
        while not is_done:
            gather_vectors(factors, a, messages, vectors, buffers[0])
            _messages(factors, a, vectors.states, buffers, sweep.maximise, cells)
            log_z = log_total(buffers[1], 0, 1, size, buffers[0], sweep.maximise)
            is_done = absorb_vectors(factors, a, messages, vectors, sweep, buffers, log_z, report)


@allocating
def scores(
    factors: Factors,
    a: int,
    messages: Messages,
    vectors: Vectors,
    cavities: Floats,
    cells: Floats,
    out: Floats,
) -> None:
    """Write the log-weight of each total up to the upper bound, given the cavities."""
    gather_vectors(factors, a, messages, vectors, cavities)
    sums, terms = _list_terms(factors, a, vectors.states, cavities, False)
    width = _width(factors, a)
    # If only the last total has weight, g(c) ends as the weight of falling c short of it.
    for c in range(width + WIDTH):
        cells[0, c], cells[1, c] = ONE if c == width - 1 else ZERO
    for k in range(len(sums) - 1):
        sum_out(cells, 0, width, width, terms[sums[k, 0] : sums[k + 1, 0]], False)
    for c in range(width):
        weight = cells[0, width - 1 - c], cells[1, width - 1 - c]
        out[c] = log_quotient(weight, ONE, False) + value_at(factors, a, c)
