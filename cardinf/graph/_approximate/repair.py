"""Local search for a state that breaks no hard constraint, near a preferred one.

This is the breakout method: a factor gains weight each time that it is found broken,
and is mended by the change that does the least weighted harm. Leaving the preferred state counts as
harm too, at a price that falls as the search goes on.
"""

import math
from typing import NamedTuple

import numpy as np

from ..._kernels.numerics.arrays import Floats, Integers
from ..._kernels.numerics.random import uniform
from ..._runtime.compiler import allocating, inline, routine
from .counters import (
    UNLISTED,
    Counters,
    Roster,
    change,
    index_of,
    locate,
    members_of,
    n_states,
    set_listed,
    shift_of,
)

_NONE = -1
_FEW_CHANGES = 64  # are left to the careful search
_FIRST_PRICE = 100.0  # of one nat, in weights
_STEPS_PER_HALVING = 40
_RANDOM_CHANGES = 0.02  # their share, once preferences no longer count


class _Search(NamedTuple):
    counters: Counters
    distances: Integers
    preferences: Floats  # of each state
    weights: Floats  # of each factor's distance
    state: Integers
    entries: Integers


@inline
def _harm(search: _Search, v: int, new: int) -> float:
    """How much further from good entries a change takes the variable's factors."""
    counters, distances, _, weights, state, entries = search
    harm, old = 0.0, index_of(state, v)
    for link in range(counters.link_starts[v], counters.link_starts[v + 1]):
        b = counters.links[link, 0]
        shift = shift_of(counters.levels, counters.links, link, old, new)
        harm += weights[b] * (distances[entries[b] + shift] - distances[entries[b]])
    return harm


@routine
def _sweep(search: _Search, order: Integers) -> None:
    """Make every change that helps, in the given order, until little is left to mend."""
    counters, distances, preferences, weights, state, entries = search
    remaining = 0.0
    for a, entry in enumerate(entries):
        remaining += weights[a] * distances[entry]
    for v in order:
        if remaining <= _FEW_CHANGES:
            return
        own, best, least = preferences[counters.state_starts[v] :], index_of(state, v), 0.0
        for new in range(n_states(counters, v)):
            if new != state[v] and own[new] > -math.inf:
                harm = _harm(search, v, new)
                if harm < least or (harm == least < 0 and own[new] > own[best]):
                    best, least = new, harm
        change(counters, v, best, state, entries)
        remaining += least


@routine
def _best_change(
    search: _Search, a: int, price: float, may_worsen: bool, stream: np.uint64, spent: int
) -> tuple[int, int, int]:
    """A variable of a broken factor, or _NONE; its new state; and the changes looked at so far."""
    counters, distances, preferences, _, state, entries = search
    members, here = members_of(counters, a), entries[a]
    is_random = price < 1e-3 and uniform(stream, spent) < _RANDOM_CHANGES
    least, best, best_state = math.inf, _NONE, 0
    for position in range(len(members)):
        v = members[position, 0]
        old, first = index_of(state, v), counters.state_starts[v]
        for other in range(n_states(counters, v) - 1):
            new, spent = other + (other >= old), spent + 1
            shift = shift_of(counters.levels, members, position, old, new)
            if distances[here + shift] >= distances[here] and not (may_worsen and shift):
                continue
            if preferences[first + new] == -math.inf:
                continue
            cost = uniform(stream, spent) + price * (
                preferences[first + old] - preferences[first + new]
            )
            if not (is_random or may_worsen):
                cost += _harm(search, v, new)
            if cost < least:
                least, best, best_state = cost, v, new
    return best, best_state, spent + 1


@allocating
def repair(
    counters: Counters,
    distances: Integers,
    preferences: Floats,
    least_sure_first: Integers,
    budget: int,
    stream: np.uint64,
    state: Integers,
) -> bool:
    """Look at up to `budget` changes, and say whether `state` then has only good entries."""
    n_factors = counters.entry_starts.size - 1
    entries, weights = np.empty(n_factors, np.int64), 1 / counters.paces
    search = _Search(counters, distances, preferences, weights, state, entries)
    locate(counters, state, entries)
    _sweep(search, least_sure_first)
    broken, n_broken = (
        Roster(np.empty(n_factors, np.int32), np.full(n_factors, UNLISTED, np.int32)),
        0,
    )
    for a in range(n_factors):
        n_broken = set_listed(broken, n_broken, a, distances[entries[a]] > 0)
    decay, price = 0.5 ** (1 / (_STEPS_PER_HALVING * (1 + n_broken))), _FIRST_PRICE
    spent = 0
    while n_broken and spent < budget:
        a = broken.listed[int(uniform(stream, spent) * n_broken)]
        weights[a], price = weights[a] + 1 / counters.paces[a], price * decay
        best, new, spent = _best_change(search, a, price, False, stream, spent + 1)
        if best == _NONE:  # with weights, every single change can overshoot
            best, new, spent = _best_change(search, a, price, True, stream, spent)
        if best != _NONE:
            change(counters, best, new, state, entries)
            for link in range(counters.link_starts[best], counters.link_starts[best + 1]):
                b = counters.links[link, 0]
                n_broken = set_listed(broken, n_broken, b, distances[entries[b]] > 0)
    return n_broken == 0
