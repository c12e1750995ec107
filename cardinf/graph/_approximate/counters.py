"""The loopy component of a graph in the form that search and sampling need: one change at a time.

Every factor becomes a list of entries over its free variables, and a state points at one entry
of each. Changing a variable moves those pointers by its links' steps, as in `States`.
"""

import math
from typing import NamedTuple

from ..._kernels.numerics.arrays import Flags, Floats, Integers, int64
from ..._runtime.compiler import inline, kernel, macro, routine
from .._model.arrays import step_of

UNLISTED = -1


class Counters(NamedTuple):
    """Factors and free variables, each numbered from 0."""

    state_starts: Integers  # for each variable
    logits: Floats  # of each state; -inf if it is ruled out
    link_starts: Integers  # for each variable
    links: Integers  # (any, 3): a factor, a stride and a target
    scope_starts: Integers  # for each factor
    scopes: Integers  # (any, 3): a variable, a stride and a target
    entry_starts: Integers  # for each factor
    values: Floats  # the log-potential of each entry
    guides: Floats  # about what it would be if the factor objected to nothing
    paces: Floats  # for each factor: how far one change typically goes, as distances are measured
    levels: Integers  # as in `States`
    first_count: int


class Roster(NamedTuple):
    """A set of factors from which one can be picked at random. The user keeps its size."""

    listed: Integers
    places: Integers  # each factor's place in `listed`, or UNLISTED


@inline
def set_listed(roster: Roster, size: int, a: int, is_listed: bool) -> int:
    """Add or remove a factor, and return the new size."""
    place = roster.places[a]
    if is_listed == (place != UNLISTED):
        return size
    if is_listed:
        roster.listed[size], roster.places[a] = a, size
        return size + 1
    last = roster.listed[size - 1]
    roster.listed[place], roster.places[last] = last, place
    roster.places[a] = UNLISTED
    return size - 1


@macro
def members_of(counters: Counters, a: int) -> Integers:
    """A factor's rows of `scopes`."""
    return counters.scopes[counters.scope_starts[a] : counters.scope_starts[a + 1]]


@inline
def n_states(counters: Counters, v: int) -> int:
    """How many states a variable has, allowed or not."""
    return int(counters.state_starts[v + 1] - counters.state_starts[v])


@inline
def shift_of(levels: Integers, links: Integers, link: int, old: int, new: int) -> int:
    """How far a change of state moves the pointer at a row of `links` or `scopes`."""
    stride, target = links[link, 1], links[link, 2]
    return step_of(levels, stride, target, new) - step_of(levels, stride, target, old)


@inline
def change(counters: Counters, v: int, new: int, state: Integers, entries: Integers) -> None:
    """Change a variable, and move its factors' pointers."""
    old, state[v] = index_of(state, v), new
    for link in range(counters.link_starts[v], counters.link_starts[v + 1]):
        entries[counters.links[link, 0]] += shift_of(
            counters.levels, counters.links, link, old, new
        )


@inline
def index_of(state: Integers, v: int) -> int:
    """A variable's state as a signed number, since unsigned ones do not subtract."""
    return int64(state[v])


@kernel
def locate(counters: Counters, state: Integers, entries: Integers) -> None:
    """Point at each factor's entry for a state."""
    links = counters.links
    for a in range(entries.size):
        entries[a] = counters.entry_starts[a]
    for v in range(state.size):
        for link in range(counters.link_starts[v], counters.link_starts[v + 1]):
            entries[links[link, 0]] += step_of(
                counters.levels, links[link, 1], links[link, 2], index_of(state, v)
            )


@kernel
def choose(state_starts: Integers, preferences: Floats, state: Integers) -> None:
    """Give each variable its first state of the highest preference."""
    for v in range(state.size):
        best = start = state_starts[v]
        for at in range(start + 1, state_starts[v + 1]):
            best = at if preferences[at] > preferences[best] else best
        state[v] = best - start


@kernel
def measure_margins(
    state_starts: Integers, preferences: Floats, state: Integers, out: Floats
) -> None:
    """Write how much each variable prefers its state to the best of the others."""
    for v in range(state.size):
        own, rival = state_starts[v] + index_of(state, v), -math.inf
        for at in range(state_starts[v], state_starts[v + 1]):
            rival = rival if at == own else max(rival, preferences[at])
        out[v] = preferences[own] - rival


@routine
def _spread_along(distances: Integers, stride: int, size: int) -> None:
    """Let each entry reach those that differ from it on one axis."""
    for block in range(0, distances.size, stride * size):
        for first in range(block, block + stride):
            least = distances[first]
            for state in range(1, size):
                least = min(least, distances[first + stride * state])
            for state in range(size):
                distances[first + stride * state] = min(
                    distances[first + stride * state], least + 1
                )


@kernel
def measure_distances(counters: Counters, is_good: Flags, out: Integers) -> None:
    """Write how far each entry is from a good one: in changes for a table, or else in entries."""
    for a in range(counters.entry_starts.size - 1):
        start, stop = counters.entry_starts[a], counters.entry_starts[a + 1]
        for i in range(start, stop):
            out[i] = 0 if is_good[i] else stop - start
        if a < counters.first_count:
            for at in range(counters.scope_starts[a], counters.scope_starts[a + 1]):
                size = n_states(counters, counters.scopes[at, 0])
                _spread_along(out[start:stop], counters.scopes[at, 1], size)
            continue
        for i in range(start + 1, stop):
            out[i] = min(out[i], out[i - 1] + 1)
        for i in range(stop - 2, start - 1, -1):
            out[i] = min(out[i], out[i + 1] + 1)
