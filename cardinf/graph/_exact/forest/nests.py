"""A nest of count factors as one factor, by a pass up and a pass down its tree of counts.

Going up, a node holds the weight of its variables for each of their counts. Going down, it holds
the weight of everything else. Both are extended numbers; in max-product the exponent is the score.
"""

import math
from typing import NamedTuple

from ...._kernels.numerics import extended
from ...._kernels.numerics.arrays import Floats, Integers
from ...._kernels.numerics.extended import ONE, ZERO, Extended
from ...._kernels.numerics.random import stream_of, uniform
from ...._runtime.compiler import inline, kernel, routine
from ..._messages.draws import Descent, condition, wants
from ..._messages.links import Sweep, absorb, gather
from ..._messages.semiring import from_log, log_quotient
from ..._model.arrays import Factors, Messages, log_weights, scope_of
from .convolution import CountRange, convolve
from .nest_tree import AT, FIXED_ON, HIGH, LEFT, LOW, NONE, RIGHT, SUBJECT

# Extended numbers keep their digits when terms cancel that are this many times as large.
_EXTRA_PRECISION = 1e5


class Nests(NamedTuple):
    """The trees, and the memory for their passes."""

    nodes: Integers
    ranges: Integers
    cells: Floats  # mantissas and exponents: all upward sequences, then all downward ones
    scratch: Floats
    counts: Integers  # one for each node


@inline
def _up(nests: Nests, node: int) -> CountRange:
    return CountRange(nests.nodes[node, AT], nests.nodes[node, LOW], nests.nodes[node, HIGH])


@inline
def _down(nests: Nests, node: int) -> CountRange:
    at, low, high = _up(nests, node)
    return CountRange(at + nests.cells.shape[1] // 2, low, high)


@inline
def _read(nests: Nests, span: CountRange, count: int) -> Extended:
    if not span.low <= count <= span.high:
        return ZERO
    at = span.at + count - span.low
    return nests.cells[0, at], nests.cells[1, at]


@inline
def _write(nests: Nests, span: CountRange, count: int, weight: Extended) -> None:
    at = span.at + count - span.low
    nests.cells[0, at], nests.cells[1, at] = extended.normalised(weight[0], weight[1])


@routine
def _weigh(
    factors: Factors,
    nests: Nests,
    node: int,
    source: CountRange,
    target: CountRange,
    maximise: bool,
) -> None:
    """Multiply a sequence by the node's potential."""
    origin = factors.offsets[nests.nodes[node, SUBJECT]] + nests.nodes[node, FIXED_ON]
    for c in range(target.low, target.high + 1):
        weight = from_log(factors.values[origin + c], maximise)
        _write(nests, target, c, extended.times(_read(nests, source, c), weight))


@routine
def _go_up(factors: Factors, a: int, nests: Nests, cavities: Floats, maximise: bool) -> Extended:
    """The upward pass. Return the nest's Z, or its best score."""
    first, stop = nests.ranges[a - factors.first_count]
    for node in range(first, stop):
        left, right, span = nests.nodes[node, LEFT], nests.nodes[node, RIGHT], _up(nests, node)
        if span.low > span.high:
            return ZERO
        if left == NONE:
            weights = log_weights(cavities[nests.nodes[node, SUBJECT]])
            for c in range(span.low, span.high + 1):
                _write(nests, span, c, from_log(weights[c], maximise))
        elif right == NONE:
            _weigh(factors, nests, node, _up(nests, left), span, maximise)
        else:
            short, long = _up(nests, left), _up(nests, right)
            if short.high - short.low > long.high - long.low:
                short, long = long, short
            convolve(nests.cells, short, 1, long, span, maximise, nests.scratch)
    whole, span = ZERO, _up(nests, stop - 1)
    for c in range(span.low, span.high + 1):
        weight = _read(nests, span, c)
        whole = (1.0, max(whole[1], weight[1])) if maximise else extended.add(whole, weight)[0]
    return whole


@routine
def _go_down(factors: Factors, a: int, nests: Nests, maximise: bool, fresh: Floats) -> None:
    first, stop = nests.ranges[a - factors.first_count]
    span = _down(nests, stop - 1)
    for c in range(span.low, span.high + 1):
        _write(nests, span, c, ONE)
    for node in range(stop - 1, first - 1, -1):
        left, right, span = nests.nodes[node, LEFT], nests.nodes[node, RIGHT], _down(nests, node)
        if left == NONE:
            on, off = _read(nests, span, 1), _read(nests, span, 0)
            fresh[nests.nodes[node, SUBJECT]] = log_quotient(on, off, maximise)
        elif right == NONE:
            _weigh(factors, nests, node, span, _down(nests, left), maximise)
        else:
            for child, sibling in ((left, right), (right, left)):
                out = _down(nests, child)
                convolve(nests.cells, _up(nests, sibling), -1, span, out, maximise, nests.scratch)


@kernel
def send(
    factors: Factors,
    order: Integers,
    messages: Messages,
    sweep: Sweep,
    report: Floats,
    buffers: Floats,
    nests: Nests,
) -> None:
    """Send the messages of some nests in turn. Each is named by its outermost factor."""
    for a in order:
        is_done = False
        while not is_done:
            gather(factors, a, messages, buffers[0])
            whole = _go_up(factors, a, nests, buffers[0], sweep.maximise)
            log_z = log_quotient(whole, ONE, sweep.maximise)
            if log_z > -math.inf:
                _go_down(factors, a, nests, sweep.maximise, buffers[1])
            cancelled = abs(log_z) / _EXTRA_PRECISION
            is_done = absorb(factors, a, messages, sweep, buffers, log_z, cancelled, report)


@routine
def _pick(
    nests: Nests,
    span: CountRange,
    other: CountRange,
    count: int,
    whole: Extended,
    variate: float,
    maximise: bool,
) -> int:
    """Pick c in proportion to span[c]·other[count - c], or to span[c] if `count` is NONE."""
    low = span.low if count == NONE else max(span.low, count - other.high)
    high = span.high if count == NONE else min(span.high, count - other.low)
    picked, best, remaining = low, -math.inf, variate * whole[0]
    for c in range(low, high + 1):
        rest = ONE if count == NONE else _read(nests, other, count - c)
        term = extended.times(_read(nests, span, c), rest)
        # If rounding leaves a little of the mass over, the heaviest term takes it.
        if term[1] > best:
            picked, best = c, term[1]
        if not maximise:
            remaining -= extended.relative_to(term, whole[1])
            if remaining < 0:
                return c
    return picked


@routine
def _descend(
    factors: Factors, a: int, nests: Nests, whole: Extended, draws: Descent, draw: int
) -> None:
    """Pick the whole count, and split it all the way down."""
    first, stop = nests.ranges[a - factors.first_count]
    scope, counts, top = scope_of(factors, a), nests.counts, _up(nests, stop - 1)
    stream, maximise = stream_of(draws.key, a, draw), draws.maximise
    counts[stop - 1] = _pick(nests, top, top, NONE, whole, uniform(stream, stop), maximise)
    for node in range(stop - 1, first - 1, -1):
        left, right, count = nests.nodes[node, LEFT], nests.nodes[node, RIGHT], counts[node]
        if left == NONE:
            draws.states[scope[nests.nodes[node, SUBJECT]], draw] = count
        elif right == NONE:
            counts[left] = count
        else:
            both, variate = _read(nests, _up(nests, node), count), uniform(stream, node)
            # Splitting off the right part sends ties to the lower index.
            counts[right] = _pick(
                nests, _up(nests, right), _up(nests, left), count, both, variate, maximise
            )
            counts[left] = count - counts[right]


@kernel
def decode(
    factors: Factors,
    order: Integers,
    messages: Messages,
    draws: Descent,
    buffers: Floats,
    nests: Nests,
) -> None:
    """Draw or choose each nest's variables, given its parent."""
    for a in order:
        gather(factors, a, messages, buffers[0])
        for value in range(2):
            if condition(factors, a, draws, value, buffers[0]):
                whole = _go_up(factors, a, nests, buffers[0], draws.maximise)
                for draw in range(draws.states.shape[1]):
                    if wants(factors, a, draws, value, draw):
                        _descend(factors, a, nests, whole, draws, draw)
