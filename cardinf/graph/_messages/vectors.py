"""Gathering and absorbing messages that have a log-weight for each state, as categorical ones do.

A categorical variable has a belief for each state, where its logits lie, and its messages follow
the binary ones in `Messages.sent`. A state that is ruled out stays so: its belief is -inf, and no
stored message is infinite. A factor's buffers hold the vectors of its variables end to end.
"""

import math
from typing import NamedTuple

from ..._kernels.numerics.arrays import Floats, Integers
from ..._runtime.compiler import inline, kernel, routine
from .._model.arrays import NO_SLOTS, Factors, Messages, States, is_free, log_add, log_weights
from .links import (
    CANCELLED,
    CERTAIN,
    CULPRIT,
    LARGEST,
    MOVE,
    RESIDUAL,
    ROUNDING,
    Sweep,
    absorb_links,
    cavity_of,
    link_normaliser,
)


class Vectors(NamedTuple):
    """Where the states of the variables lie."""

    states: States
    places: Integers  # in `Messages.sent`, for each link to a categorical variable


@inline
def log_total(
    terms: Floats, start: int, step: int, n: int, weights: Floats, maximise: bool
) -> float:
    """log Σ exp(terms[start + step·i] + weights[i]), or the largest term."""
    if n == 2:
        off, on = terms[start] + weights[0], terms[start + step] + weights[1]
        return float(max(off, on) if maximise else log_add(off, on))
    best, total = -math.inf, 0.0
    for i in range(n):
        best = max(best, terms[start + step * i] + weights[i])
    if maximise or best == -math.inf:
        return best
    for i in range(n):
        gap = terms[start + step * i] + weights[i] - best
        total += math.exp(gap) if gap > -CERTAIN else 0.0
    return best + math.log(total)


@inline
def counted_state(vectors: Vectors, link: int) -> int:
    """The state that counts, at a link whose variable adds either nothing or its weight."""
    return abs(int(vectors.states.targets[link]))  # ANY_STATE, of two, is state 1


@inline
def weights_of_counting(weights: Floats, target: int, maximise: bool) -> tuple[float, float]:
    """The log-weights of all the other states together, and of the target."""
    best, total = -math.inf, 0.0
    for state in range(weights.size):
        best = best if state == target else max(best, weights[state])
    if maximise or weights.size == 2 or best == -math.inf:
        return best, weights[target]
    for state in range(weights.size):
        total += 0.0 if state == target else math.exp(weights[state] - best)
    return best + math.log(total), weights[target]


@inline
def gather_vectors(
    factors: Factors, a: int, messages: Messages, vectors: Vectors, out: Floats
) -> None:
    """Write the cavities of a factor's variables, each with a largest entry of 0."""
    sent, beliefs, at = messages.sent, messages.beliefs, 0
    for link in range(factors.starts[a], factors.starts[a + 1]):
        v = factors.members[link]
        slot, size, best = vectors.states.slots[v], vectors.states.sizes[v], -math.inf
        if slot == NO_SLOTS:
            out[at], out[at + 1] = log_weights(cavity_of(beliefs[v], sent[link]))
        else:
            for state in range(size):
                message = sent[vectors.places[link] + state]
                out[at + state] = cavity_of(beliefs[slot + state], message)
                best = max(best, out[at + state])
            for state in range(size):
                out[at + state] -= best
        at += size


@routine
def _absorb_vector(
    beliefs: Floats, sent: Floats, fresh: Floats, sweep: Sweep, report: Floats
) -> bool:
    """Take in one categorical message; False if it ruled a state out."""
    leader, top, is_settled = 0, -math.inf, True
    for state in range(fresh.size):
        if beliefs[state] > -math.inf and fresh[state] == -math.inf:
            beliefs[state], is_settled = -math.inf, False
            report[MOVE] = report[RESIDUAL] = math.inf
        if beliefs[state] > -math.inf:
            leader = state if beliefs[state] > beliefs[leader] else leader
            top = max(top, fresh[state])
    # Moves are measured in log-odds against the likeliest state.
    floor, noise = beliefs[leader] - (0.0 if sweep.maximise else CERTAIN), abs(sent[leader])
    common = max(fresh[leader] - top, -LARGEST) - sent[leader]
    for state in range(fresh.size):
        old = sent[state]
        if beliefs[state] == -math.inf:
            sent[state] = 0.0
            continue
        step = max(fresh[state] - top, -LARGEST) - old
        size = abs(step - common) - ROUNDING * (abs(old) + noise)
        report[MOVE] = max(report[MOVE], size)
        if step > common or beliefs[state] >= floor:
            report[RESIDUAL] = max(report[RESIDUAL], size)
        sent[state] = old + step * (1 - sweep.damping)
        beliefs[state] += sent[state] - old
    return is_settled


@inline
def absorb_vectors(
    factors: Factors,
    a: int,
    messages: Messages,
    vectors: Vectors,
    sweep: Sweep,
    buffers: Floats,
    log_z: float,
    report: Floats,
) -> bool:
    """As `absorb`, for vectors."""
    if log_z == -math.inf:
        report[CULPRIT] = max(report[CULPRIT], a)
        return True
    cavities, fresh, at, is_settled, term = buffers[0], buffers[1], 0, True, log_z
    for link in range(factors.starts[a], factors.starts[a + 1]):
        v = factors.members[link]
        slot, size, of_link = vectors.states.slots[v], vectors.states.sizes[v], 0.0
        if slot == NO_SLOTS:
            fresh[at], cavity = fresh[at + 1] - fresh[at], cavities[at + 1] - cavities[at]
            is_settled &= absorb_links(factors, link, messages, sweep, fresh[at : at + 1], report)
            if sweep.record and is_free(cavity):
                of_link = link_normaliser(cavity, messages.sent[link])
        else:
            sent, beliefs = messages.sent[vectors.places[link] :], messages.beliefs[slot:]
            is_settled &= _absorb_vector(beliefs, sent, fresh[at : at + size], sweep, report)
            if sweep.record:
                of_link = log_total(cavities, at, 1, size, sent, False)
        if sweep.record and is_free(cavities[at] - cavities[at + size - 1]):
            report[CANCELLED] = max(report[CANCELLED], abs(log_z), -of_link)
        term, at = term - of_link, at + size
    messages.log_zs[a] = term
    return is_settled


@kernel
def normalise(states: States, variables: Integers, beliefs: Floats, maximise: bool) -> float:
    """Normalise some categorical beliefs, and return the sum of their log normalisers.

    In max-product, each gets a largest entry of 0.
    """
    whole = 0.0
    for v in variables:
        own = beliefs[states.slots[v] : states.slots[v] + states.sizes[v]]
        best = max(weights_of_counting(own, 0, True))
        for state in range(own.size):
            own[state] -= best
        rest = 0.0 if maximise else log_add(*weights_of_counting(own, 0, False))
        for state in range(own.size):
            own[state] -= rest
        whole += best + rest
    return whole
