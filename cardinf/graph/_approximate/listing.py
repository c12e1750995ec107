"""Making `Counters` from the factors and the messages."""

import math

import numpy as np

from ..._kernels.numerics.arrays import Floats, Integers
from ..._runtime.compiler import allocating, inline, kernel, routine
from ..._runtime.memory import require_memory
from .._messages.passing import Propagation
from .._messages.vectors import Vectors, gather_vectors, message_to
from .._model.arrays import (
    ANY_STATE,
    FREE,
    NO_SLOTS,
    Factors,
    Messages,
    States,
    entry_of,
    is_free,
    log_weights,
    longest_step,
    running_starts,
    step_at,
    value_at,
)
from .counters import Counters, members_of, n_states

# Messages only guide the search, and a mask's would drown everything else.
_STRONGEST_GUIDE = 1e4
_BYTES_PER_ENTRY = 100  # at the peak of tuning the chains


def settled_states(propagation: Propagation) -> Integers:
    """The row's states, and those of the variables that propagation has left just one."""
    values = propagation.row.states.copy()
    own = propagation.share.variables
    own = own[values[own] == FREE]
    _settle(propagation.layout.states, own, propagation.messages.totals, values)
    return values


def list_factors(propagation: Propagation, values: Integers) -> tuple[Integers, Floats, Counters]:
    """The variables that `values` leaves free, the log-belief of their states, and the counters."""
    factors, states = propagation.row.factors, propagation.layout.states
    own, chosen = propagation.share
    variables, degrees = own[values[own] == FREE], np.zeros(values.size, np.int64)
    sizes, n_entries = np.empty((2, chosen.size), np.int64)
    _measure(factors, states, chosen, values, degrees, sizes, n_entries)
    state_starts, entry_starts = running_starts(states.sizes[variables]), running_starts(n_entries)
    cure = "use fewer states, or round a count's weights to a coarser unit"
    require_memory(_BYTES_PER_ENTRY * int(entry_starts[-1]), "the search among states", cure)
    beliefs, logits = np.empty((2, state_starts[-1]))
    _list_states(states, variables, propagation.logits, propagation.log_odds(), logits, beliefs)
    counters = Counters(
        state_starts,
        logits,
        running_starts(degrees[variables]),
        np.empty((sizes.sum(), 3), np.int32),
        running_starts(sizes),
        np.empty((sizes.sum(), 3), np.int32),
        entry_starts,
        np.empty(entry_starts[-1]),
        np.empty(entry_starts[-1]),
        np.ones(chosen.size),
        states.levels,
        int(np.searchsorted(chosen, factors.first_count)),
    )
    _link(factors, states, chosen, values, variables, counters)
    shared = factors, propagation.messages, propagation.vectors, chosen, values
    _list_tables(*shared, propagation.workspace.scratch()[0][0], counters)
    _list_counts(*shared, np.exp(beliefs), counters)
    return variables, beliefs, counters


@kernel
def _settle(states: States, variables: Integers, totals: Floats, values: Integers) -> None:
    for v in variables:
        if states.slots[v] == NO_SLOTS:
            values[v] = FREE if is_free(totals[v]) else int(totals[v] > 0)
            continue
        n_allowed = last = 0
        for state in range(states.sizes[v]):
            if totals[states.slots[v] + state] > -math.inf:
                n_allowed, last = n_allowed + 1, state
        values[v] = last if n_allowed == 1 else FREE


@kernel
def _measure(
    factors: Factors,
    states: States,
    chosen: Integers,
    values: Integers,
    degrees: Integers,
    sizes: Integers,
    n_entries: Integers,
) -> None:
    for i, a in enumerate(chosen):
        size, width = 0, 1
        for link in range(factors.starts[a], factors.starts[a + 1]):
            v = factors.members[link]
            if values[v] == FREE:
                size, degrees[v] = size + 1, degrees[v] + 1
                is_table = a < factors.first_count
                width += (
                    width * (states.sizes[v] - 1) if is_table else longest_step(states, link, v)
                )
        sizes[i], n_entries[i] = size, width


@kernel
def _list_states(
    states: States,
    variables: Integers,
    of_row: Floats,
    odds: Floats,
    logits: Floats,
    beliefs: Floats,
) -> None:
    at = 0
    for v in variables:
        slot = states.slots[v]
        if slot == NO_SLOTS:
            logits[at], logits[at + 1] = log_weights(of_row[v])
            beliefs[at], beliefs[at + 1] = log_weights(odds[v])
        for state in range(0 if slot == NO_SLOTS else states.sizes[v]):
            beliefs[at + state] = odds[slot + state]
            logits[at + state] = of_row[slot + state] if is_free(odds[slot + state]) else -math.inf
        at += states.sizes[v]


@allocating
def _link(
    factors: Factors,
    states: States,
    chosen: Integers,
    values: Integers,
    variables: Integers,
    counters: Counters,
) -> None:
    numbers, next_link = np.empty(values.size, np.int32), counters.link_starts.copy()
    for number, v in enumerate(variables):
        numbers[v] = number
    links, scopes, at = counters.links, counters.scopes, 0
    for i, a in enumerate(chosen):
        stride = counters.entry_starts[i + 1] - counters.entry_starts[i]
        for link in range(factors.starts[a], factors.starts[a + 1]):
            v = factors.members[link]
            if values[v] == FREE:
                is_table, own = a < factors.first_count, next_link[numbers[v]]
                stride = stride // states.sizes[v] if is_table else states.strides[link]
                target = ANY_STATE if is_table else states.targets[link]
                scopes[at, 0], scopes[at, 1], scopes[at, 2] = numbers[v], stride, target
                links[own, 0], links[own, 1], links[own, 2] = i, stride, target
                next_link[numbers[v]], at = own + 1, at + 1


@inline
def _limited(log_odds: float) -> float:
    return min(max(log_odds, -_STRONGEST_GUIDE), _STRONGEST_GUIDE)


@kernel
def _list_tables(
    factors: Factors,
    messages: Messages,
    vectors: Vectors,
    chosen: Integers,
    values: Integers,
    cavities: Floats,
    counters: Counters,
) -> None:
    """The guide is level with the likeliest entry. Messages around tight loops are too sure."""
    for i, a in enumerate(chosen[: counters.first_count]):
        gather_vectors(factors, a, messages, vectors, cavities)
        start, stop = counters.entry_starts[i], counters.entry_starts[i + 1]
        # The guides hold the entries' places in the table, and the values their cavities, for now.
        scores, places, width = counters.values[start:stop], counters.guides[start:stop], 1
        scores[0], places[0], at = 0.0, entry_of(factors, vectors.states, a, values), 0
        for link in range(factors.starts[a], factors.starts[a + 1]):
            size = vectors.states.sizes[factors.members[link]]
            if values[factors.members[link]] == FREE:
                _add_axis(
                    scores, places, width, cavities[at : at + size], vectors.states.strides[link]
                )
                width *= size
            at += size
        best, level = -math.inf, 0.0
        for entry in range(width):
            value = factors.values[factors.offsets[a] + int(places[entry])]
            if value + scores[entry] > best:
                best, level = value + scores[entry], value
            scores[entry] = value if scores[entry] > -math.inf else -math.inf
        for entry in range(width):
            places[entry] = level


@inline
def _add_axis(scores: Floats, places: Floats, width: int, cavity: Floats, stride: int) -> None:
    for entry in range(width - 1, -1, -1):
        score, place = scores[entry], places[entry]
        for state, weight in enumerate(cavity):
            scores[entry * cavity.size + state] = score + (
                _limited(weight) if is_free(weight) else weight
            )
            places[entry * cavity.size + state] = place + stride * state


@kernel
def _list_counts(
    factors: Factors,
    messages: Messages,
    vectors: Vectors,
    chosen: Integers,
    values: Integers,
    odds: Floats,
    counters: Counters,
) -> None:
    """The guide is a line through the likeliest total, whose slope is the typical message."""
    for i in range(counters.first_count, chosen.size):
        a, members, j = chosen[i], members_of(counters, i), 0
        mean, variance, slope = 0.0, 1e-300, 0.0
        for link in range(factors.starts[a], factors.starts[a + 1]):
            v = factors.members[link]
            if values[v] == FREE:
                first = counters.state_starts[members[j, 0]]
                own = odds[first : first + n_states(counters, members[j, 0])]
                moments = _moments(messages, vectors, link, v, own)
                mean, variance, slope = mean + moments[0], variance + moments[1], slope + moments[2]
                j += 1
        start, stop = counters.entry_starts[i], counters.entry_starts[i + 1]
        fixed, slope = entry_of(factors, vectors.states, a, values), slope / variance
        pace = counters.paces[i] = max(1.0, (stop - start - 1) / max(1, len(members)))
        best, level = -math.inf, 0.0
        for c in range(stop - start):
            counters.values[start + c] = value_at(factors, a, fixed + c)
            height = counters.values[start + c] - slope * c
            score = height - (c - mean) ** 2 / (2 * variance + 0.5 * pace**2)
            if score > best:
                best, level = score, height
        for c in range(stop - start):
            counters.guides[start + c] = level + slope * c


@routine
def _moments(
    messages: Messages, vectors: Vectors, link: int, v: int, odds: Floats
) -> tuple[float, float, float]:
    """The mean and variance of a link's step, and its covariance with the message.

    Both are measured from the likeliest state, so that a rare one keeps its digits.
    """
    best, total = 0, 0.0
    for state in range(odds.size):
        best, total = state if odds[state] > odds[best] else best, total + odds[state]
    origin = step_at(vectors.states, link, best)
    level = message_to(messages, vectors, link, v, best)
    mean = square = gain = product = 0.0
    for state in range(odds.size):
        chance, step = odds[state] / total, float(step_at(vectors.states, link, state) - origin)
        message = _limited(message_to(messages, vectors, link, v, state) - level)
        mean, square = mean + chance * step, square + chance * step * step
        gain, product = gain + chance * message, product + chance * step * message
    return origin + mean, square - mean * mean, product - mean * gain
