"""Metropolis moves that may break factors for a while: a worm algorithm for any constraints.

A factor at a forbidden or very unlikely entry may be *broken*, and then has a made-up weight. While
any is, most proposals change one of its variables, which mends it or passes the fault to a
neighbour. The chain is reversible on this larger space. Watched only when nothing is broken, it is
therefore a chain for the true distribution, whatever the made-up weights. An excursion that lasts
too long is undone, which treats it and its reverse alike.
"""

import math
from typing import NamedTuple

import numpy as np

from ..._kernels.numerics.arrays import Floats, Integers
from ..._kernels.numerics.random import stream_of, uniform
from ..._runtime.compiler import inline, kernel, routine
from .counters import UNLISTED, Counters, Roster, change, index_of, n_states, set_listed, shift_of

# The columns of the table of entries.
LIFTED = 0  # the log of the true weight plus the made-up one
BREAKS = 1  # the made-up weight's share

_ANYWHERE = 0.1  # the share of proposals that ignore the broken factors


class Proposals(NamedTuple):
    """Variables to propose, each listed the more often the less certain it is."""

    anywhere: Integers
    starts: Integers  # for each factor
    within: Integers
    offers: Floats  # for each state, its weight as the new one; a variable's add up to 1


class Moves(NamedTuple):
    """What all chains share."""

    counters: Counters
    proposals: Proposals
    table: Floats  # a row for each entry
    inverse_temperature: float  # the power to which the distribution is raised
    longest: int  # the most steps in an excursion


class Chain(NamedTuple):
    """One chain's state, between excursions, and its buffers."""

    state: Integers
    entries: Integers
    broken: Roster
    trail: Integers  # (any, 2): the variables that this excursion changed, and their old states
    exposure: Floats  # about how many steps each factor has been broken for


@inline
def _size(proposals: Proposals, a: int) -> int:
    return int(proposals.starts[a + 1] - proposals.starts[a])


@inline
def _chance_of_ticket(proposals: Proposals, n_broken: int, focus: float) -> float:
    """For a variable whose broken factors have this sum of 1 / size."""
    if n_broken == 0:
        return 1 / proposals.anywhere.size
    return _ANYWHERE / proposals.anywhere.size + (1 - _ANYWHERE) * focus / n_broken


@inline
def _breaks(table: Floats, entry: int, stream: np.uint64, position: int) -> bool:
    return bool(table[entry, BREAKS] > 0 and uniform(stream, position) < table[entry, BREAKS])


@inline
def _propose(
    proposals: Proposals, chain: Chain, n_broken: int, stream: np.uint64, position: int
) -> int:
    choice = uniform(stream, position)
    if n_broken == 0 or uniform(stream, position + 1) < _ANYWHERE:
        return int(proposals.anywhere[int(choice * proposals.anywhere.size)])
    a = chain.broken.listed[int(uniform(stream, position + 2) * n_broken)]
    chain.exposure[a] += n_broken / (1 - _ANYWHERE)
    return int(proposals.within[proposals.starts[a] + int(choice * _size(proposals, a))])


@inline
def _offer(moves: Moves, v: int, old: int, stream: np.uint64, position: int) -> tuple[int, float]:
    """Another state, and the chance of offering the way back over that of offering this."""
    size = n_states(moves.counters, v)
    if size == 2:
        return 1 - old, 1.0
    offers, new = moves.proposals.offers[moves.counters.state_starts[v] :], old
    remaining = uniform(stream, -1 - position) * (1 - offers[old])
    for state in range(size):
        if state != old and offers[state] > 0 and remaining >= 0:
            new, remaining = state, remaining - offers[state]
    return new, offers[old] * (1 - offers[old]) / (offers[new] * (1 - offers[new]))


@inline
def _accepts(
    moves: Moves,
    chain: Chain,
    n_broken: int,
    move: tuple[int, int, float],
    stream: np.uint64,
    position: int,
) -> bool:
    """Whether its factors break is drawn from the positions after this one, link by link."""
    counters, proposals, table, inverse_temperature, _ = moves
    v, new, ratio = move
    old, first = index_of(chain.state, v), counters.state_starts[v]
    gain = inverse_temperature * (counters.logits[first + new] - counters.logits[first + old])
    n_after, focus, focus_after = n_broken, 0.0, 0.0
    for link in range(counters.link_starts[v], counters.link_starts[v + 1]):
        a = counters.links[link, 0]
        here = chain.entries[a]
        there = here + shift_of(counters.levels, counters.links, link, old, new)
        gain += table[there, LIFTED] - table[here, LIFTED]
        if table[here, BREAKS] > 0 and chain.broken.places[a] != UNLISTED:
            n_after, focus = n_after - 1, focus + 1 / _size(proposals, a)
        if _breaks(table, there, stream, position + 1 + link - counters.link_starts[v]):
            n_after, focus_after = n_after + 1, focus_after + 1 / _size(proposals, a)
    forward = _chance_of_ticket(proposals, n_broken, focus)
    backward = ratio * _chance_of_ticket(proposals, n_after, focus_after)
    return bool(uniform(stream, position) * forward < math.exp(gain) * backward)


@routine
def _undo(counters: Counters, chain: Chain, n_changes: int, n_broken: int) -> None:
    for i in range(n_changes - 1, -1, -1):
        change(counters, chain.trail[i, 0], chain.trail[i, 1], chain.state, chain.entries)
    for i in range(n_broken):
        chain.broken.places[chain.broken.listed[i]] = UNLISTED


@routine
def _visit(moves: Moves, chain: Chain, n_visits: int, budget: int, stream: np.uint64) -> int:
    """Go on for this many unbroken states, or until the budget is spent, and return its rest."""
    counters, position = moves.counters, 0
    for _ in range(n_visits):
        n_broken = n_changes = 0
        for _ in range(moves.longest if budget > 0 else 0):
            v = _propose(moves.proposals, chain, n_broken, stream, position)
            first, stop = counters.link_starts[v], counters.link_starts[v + 1]
            new, ratio = _offer(moves, v, index_of(chain.state, v), stream, position)
            if _accepts(moves, chain, n_broken, (v, new, ratio), stream, position + 3):
                chain.trail[n_changes, 0], chain.trail[n_changes, 1] = v, chain.state[v]
                change(counters, v, new, chain.state, chain.entries)
                n_changes += 1
                for link in range(first, stop):
                    a, at = counters.links[link, 0], position + 4 + link - first
                    breaks = _breaks(moves.table, chain.entries[a], stream, at)
                    n_broken = set_listed(chain.broken, n_broken, a, breaks)
            position, budget = position + 4 + stop - first, budget - 1
            if n_broken == 0 or n_changes == len(chain.trail):
                break
        if n_broken:
            _undo(counters, chain, n_changes, n_broken)
    return budget


@kernel
def walk(
    moves: Moves,
    chain: Chain,
    spacing: int,
    budget: int,
    key: np.uint64,
    out: Integers,
    column: int,
) -> bool:
    """Fill `out[:, column]` with states about `spacing` unbroken ones apart.

    False means that the budget of steps ran out first.
    """
    for draw in range(len(out)):
        # Where every change is accepted, a fixed number of them would keep the count's parity.
        n_visits = spacing + (uniform(key, draw) < 0.5)
        budget = _visit(moves, chain, n_visits, budget, stream_of(key, draw, 0))
        for v in range(chain.state.size):
            out[draw, column, v] = chain.state[v]
    return budget > 0
