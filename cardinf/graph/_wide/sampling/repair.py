"""Local search for a state that breaks no hard constraint, near a preferred one.

This is the breakout method: a factor gains weight each time that it is found broken, and is mended
by the change that does the least weighted harm. Leaving the preferred state counts as harm too, at
a rate that falls as the search goes on.
"""

import math
from typing import NamedTuple

import numpy as np

from ...._kernels.numerics.arrays import Floats, Integers
from ...._kernels.numerics.random import uniform
from ...._runtime.compiler import inline, kernel, routine
from ..model import Model, delta_of, members_of, n_states

_NONE = -1
_CAREFUL_LOOKS, _FEW_CHANGES = 200_000, 64  # the careful search, which looks at whole factors
_FIRST_PRICE = 100.0  # of one nat, in weights
_STEPS_PER_HALVING = 40
_RANDOM_CHANGES = 0.02  # their share, once preferences no longer count
_LOW_PRICE = 1e-3  # below it scores hardly count, and some changes are random


class FactorSet(NamedTuple):
    """A set of factors with O(1) updates and random picks. The caller keeps its size."""

    listed: Integers
    places: Integers  # each factor's place in `listed`, or _NONE


def empty_factor_set(n_factors: int) -> FactorSet:
    """An empty set that can hold all the factors."""
    return FactorSet(np.empty(n_factors, np.int32), np.full(n_factors, _NONE, np.int32))


class LocalSearch(NamedTuple):
    """A state, and what guides its changes."""

    model: Model
    distances: Floats  # of each entry from a good one, in changes
    preferences: Floats  # of each state
    weights: Floats  # of each factor's distance
    state: Integers
    entries: Integers


@inline
def set_listed(factors: FactorSet, size: int, a: int, is_listed: bool) -> int:
    """Add or remove a factor, and return the new size."""
    place = factors.places[a]
    if is_listed == (place != _NONE):
        return size
    if is_listed:
        factors.listed[size], factors.places[a] = a, size
        return size + 1
    last = factors.listed[size - 1]
    factors.listed[place], factors.places[last] = last, place
    factors.places[a] = _NONE
    return size - 1


@inline
def _harm(search: LocalSearch, v: int, new: int) -> float:
    """How much further from good entries a change takes the variable's factors."""
    model, distances, _, weights, state, entries = search
    harm, old = 0.0, state[v]
    for link in range(model.link_starts[v], model.link_starts[v + 1]):
        b = model.links[link, 0]
        delta = delta_of(model, model.links, link, old, new)
        harm += weights[b] * (distances[entries[b] + delta] - distances[entries[b]])
    return harm


@inline
def _change(search: LocalSearch, v: int, new: int) -> None:
    model, old = search.model, search.state[v]
    search.state[v] = new
    for link in range(model.link_starts[v], model.link_starts[v + 1]):
        search.entries[model.links[link, 0]] += delta_of(model, model.links, link, old, new)


@routine
def _sweep(search: LocalSearch, order: Integers) -> None:
    """Make every change that helps, in the given order, until little is left to mend."""
    model, distances, preferences, weights, state, entries = search
    remaining, largest = 0.0, 1
    for a, entry in enumerate(entries):
        remaining += weights[a] * distances[entry]
        largest = max(largest, len(members_of(model, a)))
    for v in order:
        if remaining <= min(_FEW_CHANGES, _CAREFUL_LOOKS / largest):
            return
        own, best, least = preferences[model.state_starts[v] :], state[v], 0.0
        for new in range(n_states(model, v)):
            if new != state[v] and own[new] > -math.inf:
                harm = _harm(search, v, new)
                if harm < least or (harm == least < 0 and own[new] > own[best]):
                    best, least = new, harm
        _change(search, v, best)
        remaining += least


@routine
def _best_change(
    search: LocalSearch, a: int, price: float, may_worsen: bool, stream: np.uint64, spent: int
) -> tuple[int, int, int]:
    """The best change to mend a factor: a variable or _NONE, its state, and the budget spent."""
    model, distances, preferences, _, state, entries = search
    members, here = members_of(model, a), entries[a]
    is_random = price < _LOW_PRICE and uniform(stream, spent) < _RANDOM_CHANGES
    least, best, best_state = math.inf, _NONE, 0
    for position in range(len(members)):
        v = members[position, 0]
        old, first = state[v], model.state_starts[v]
        for other in range(n_states(model, v) - 1):
            new, spent = other + (other >= old), spent + 1
            delta = delta_of(model, members, position, old, new)
            if distances[here + delta] >= distances[here] and not (may_worsen and delta):
                continue
            if preferences[first + new] == -math.inf:
                continue
            loss = preferences[first + old] - preferences[first + new]
            cost = uniform(stream, spent) + price * loss
            if not (is_random or may_worsen):
                cost += _harm(search, v, new)
            if cost < least:
                least, best, best_state = cost, v, new
    return best, best_state, spent + 1


@kernel
def repair(
    search: LocalSearch,
    least_sure_first: Integers,
    broken: FactorSet,
    budget: int,
    stream: np.uint64,
) -> bool:
    """Look at up to `budget` changes, and say whether the state then has only good entries."""
    model, distances, _, weights, _, entries = search
    _sweep(search, least_sure_first)
    n_broken = spent = 0
    for a in range(entries.size):
        n_broken = set_listed(broken, n_broken, a, distances[entries[a]] > 0)
    decay, price = 0.5 ** (1 / (_STEPS_PER_HALVING * (1 + n_broken))), _FIRST_PRICE
    while n_broken and spent < budget:
        a = broken.listed[int(uniform(stream, spent) * n_broken)]
        weights[a], price = weights[a] + 1, price * decay
        best, new, spent = _best_change(search, a, price, False, stream, spent + 1)
        if best == _NONE:  # no single change brings it nearer
            best, new, spent = _best_change(search, a, price, True, stream, spent)
        if best != _NONE:
            _change(search, best, new)
            for link in range(model.link_starts[best], model.link_starts[best + 1]):
                b = model.links[link, 0]
                n_broken = set_listed(broken, n_broken, b, distances[entries[b]] > 0)
    return n_broken == 0
