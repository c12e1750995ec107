"""Count factors to which each variable adds 0 or 1, through the same routes as `Cardinality`."""

import math

import numpy as np

from ..._engine import row
from ..._kernels.numerics.arrays import Floats, Integers
from ..._kernels.numerics.random import stream_of
from ..._kernels.scores.log_partition import INFEASIBLE, Anchor, log_ratio
from ..._kernels.scores.mode import mark_mode
from ..._runtime.compiler import allocating, kernel, macro, routine
from ..._runtime.simd import padded
from .._model.arrays import Factors, Messages, is_free, log_weights, potential_of, scope_of, size_of
from .draws import Descent, condition, wants
from .links import Sweep, absorb, gather
from .vectors import Vectors, absorb_vectors, counted_state, gather_vectors, weights_of_counting


@routine
def _normaliser(cavities: Floats, table: Floats, anchor: Anchor, sweep: Sweep) -> float:
    """The factor's log Z under cavities scaled as in `log_weights`. It pads the cavities."""
    if anchor.units == INFEASIBLE:
        return -math.inf
    if not sweep.record:
        return 0.0
    n = table.size - 1
    for j in range(n, padded(n)):
        cavities[j] = -math.inf
    independent = Anchor(0.0, anchor.units, 0.0)
    return float(log_ratio(cavities[: padded(n)], table, anchor, independent) + table[anchor.units])


@kernel
def send_sums(
    factors: Factors,
    order: Integers,
    messages: Messages,
    sweep: Sweep,
    report: Floats,
    buffers: Floats,
) -> None:
    """Update count factors one after another, by sum-product."""
    for a in order:
        f, is_done = potential_of(factors, a), False
        while not is_done:
            n = gather(factors, a, messages, buffers[0])
            x, fresh = buffers[0][:n], buffers[1][:n]
            anchor = row.messages(x, f, sweep.record, fresh)
            log_z = _normaliser(buffers[0], f.table, anchor, sweep)
            is_done = absorb(factors, a, messages, sweep, buffers, log_z, 0.0, report)


@kernel
def send_maxima(
    factors: Factors,
    order: Integers,
    messages: Messages,
    sweep: Sweep,
    report: Floats,
    buffers: Floats,
) -> None:
    """Update count factors one after another, by max-product."""
    for a in order:
        f, is_done = potential_of(factors, a), False
        while not is_done:
            n = gather(factors, a, messages, buffers[0])
            anchor = row.max_messages(buffers[0][:n], f, buffers[1][:n])
            log_z = _normaliser(buffers[0], f.table, anchor, sweep)
            is_done = absorb(factors, a, messages, sweep, buffers, log_z, 0.0, report)


@kernel
def gather_odds(
    factors: Factors, a: int, messages: Messages, vectors: Vectors, maximise: bool, buffers: Floats
) -> float:
    """Write each variable's log-odds of being counted in `buffers[2]`. Return the log scale."""
    gather_vectors(factors, a, messages, vectors, buffers[0])
    at, omitted = 0, 0.0
    for j, v in enumerate(scope_of(factors, a)):
        size, target = vectors.states.sizes[v], counted_state(vectors, factors.starts[a] + j)
        off, on = weights_of_counting(buffers[0][at : at + size], target, maximise)
        buffers[2, j], omitted, at = on - off, omitted + max(on, off), at + size
    return omitted


@routine
def _spread_odds(factors: Factors, a: int, vectors: Vectors, buffers: Floats) -> None:
    """Turn the log-odds in `buffers[3]` into a vector for each variable, in `buffers[1]`."""
    at = 0
    for j, v in enumerate(scope_of(factors, a)):
        off, on = log_weights(buffers[3, j] if is_free(buffers[2, j]) else 0.0)
        target = counted_state(vectors, factors.starts[a] + j)
        for state in range(vectors.states.sizes[v]):
            buffers[1, at], at = on if state == target else off, at + 1


@kernel
def send_to_states(
    factors: Factors,
    order: Integers,
    messages: Messages,
    sweep: Sweep,
    report: Floats,
    buffers: Floats,
    vectors: Vectors,
) -> None:
    """Update counts of one state. They see only whether each variable is in it."""
    for a in order:
        f, n, is_done = potential_of(factors, a), size_of(factors, a), False
        while not is_done:
            log_z = gather_odds(factors, a, messages, vectors, sweep.maximise, buffers)
            if sweep.maximise:
                anchor = row.max_messages(buffers[2][:n], f, buffers[3][:n])
            else:
                anchor = row.messages(buffers[2][:n], f, sweep.record, buffers[3][:n])
            log_z += _normaliser(buffers[2], f.table, anchor, sweep)
            _spread_odds(factors, a, vectors, buffers)
            is_done = absorb_vectors(factors, a, messages, vectors, sweep, buffers, log_z, report)


@macro
def _scatter(factors: Factors, a: int, draws: Descent, value: int, drawn: Integers) -> None:
    scope, taken = scope_of(factors, a), 0
    for draw in range(draws.states.shape[1]):
        if wants(factors, a, draws, value, draw):
            for j in range(scope.size):
                draws.states[scope[j], draw] = drawn[taken, 0, j]
            taken += 1


@allocating
def draw(
    factors: Factors, order: Integers, messages: Messages, draws: Descent, buffers: Floats
) -> None:
    """Draw each factor's variables, given its parent."""
    for a in order:
        x = buffers[0][: gather(factors, a, messages, buffers[0])]
        for value in range(2):
            drawn = np.empty((condition(factors, a, draws, value, x), 1, x.size), np.uint8)
            if drawn.size:
                key = stream_of(draws.key, a, value)
                row.draw(x, potential_of(factors, a), key, drawn)
                _scatter(factors, a, draws, value, drawn)


@allocating
def choose(
    factors: Factors, order: Integers, messages: Messages, draws: Descent, buffers: Floats
) -> None:
    """Choose the best state of each factor's variables, given its parent in the one draw."""
    for a in order:
        x = buffers[0][: gather(factors, a, messages, buffers[0])]
        for value in range(2):
            if condition(factors, a, draws, value, x):
                best = np.empty((1, 1, x.size), np.bool_)
                mode = row.max_messages(x, potential_of(factors, a), buffers[1][: x.size])
                mark_mode(x, mode, best[0, 0])
                _scatter(factors, a, draws, value, best)
