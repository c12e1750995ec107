"""Metropolis flips that may break factors for a while: a worm algorithm for any constraints.

A factor at a forbidden or very unlikely entry may be *broken*, and then has a made-up weight. While
any is, most proposals flip one of its variables, which mends it or passes the fault to a
neighbour. The chain is reversible on this larger space. Watched only when nothing is broken, it is
therefore a chain for the true distribution, whatever the made-up weights. An excursion that lasts
too long is undone, which treats it and its reverse alike.
"""

import math
from typing import NamedTuple

import numpy as np

from ..._kernels.compiler import inline, kernel, routine
from ..._kernels.rows import Floats, Integers
from ..._kernels.streams import stream_of, uniform
from .counters import UNLISTED, Counters, Roster, flip, set_listed

# The columns of the table of entries.
LIFTED = 0  # the log of the true weight plus the made-up one
BREAKS = 1  # the made-up weight's share

_ANYWHERE = 0.1  # the share of proposals that ignore the broken factors


class Chain(NamedTuple):
    """One chain's state, between excursions, and its buffers."""

    state: Integers
    entries: Integers
    broken: Roster
    trail: Integers  # the flips of the current excursion
    exposure: Floats  # about how many steps each factor has been broken for


@inline
def _size(counters: Counters, a: int) -> int:
    return int(counters.scope_starts[a + 1] - counters.scope_starts[a])


@inline
def _chance_of_proposing(n_variables: int, n_broken: int, focus: float) -> float:
    """For a variable whose broken factors have this sum of 1 / size."""
    if n_broken == 0:
        return 1 / n_variables
    return _ANYWHERE / n_variables + (1 - _ANYWHERE) * focus / n_broken


@inline
def _breaks(table: Floats, entry: int, stream: np.uint64, position: int) -> bool:
    return bool(table[entry, BREAKS] > 0 and uniform(stream, position) < table[entry, BREAKS])


@inline
def _accepts(
    counters: Counters,
    table: Floats,
    coldness: float,
    chain: Chain,
    n_broken: int,
    v: int,
    stream: np.uint64,
    position: int,
) -> bool:
    sign = -1 if chain.state[v] else 1
    gain, n_after, focus, focus_after = sign * coldness * counters.logits[v], n_broken, 0.0, 0.0
    for link in range(counters.link_starts[v], counters.link_starts[v + 1]):
        a = counters.links[link, 0]
        here = chain.entries[a]
        there = here + sign * counters.links[link, 1]
        gain += table[there, LIFTED] - table[here, LIFTED]
        if table[here, BREAKS] > 0 and chain.broken.places[a] != UNLISTED:
            n_after, focus = n_after - 1, focus + 1 / _size(counters, a)
        if _breaks(table, there, stream, position + 1 + link - counters.link_starts[v]):
            n_after, focus_after = n_after + 1, focus_after + 1 / _size(counters, a)
    forward = _chance_of_proposing(chain.state.size, n_broken, focus)
    backward = _chance_of_proposing(chain.state.size, n_after, focus_after)
    return bool(uniform(stream, position) * forward < math.exp(gain) * backward)


@routine
def _undo(counters: Counters, chain: Chain, n_flips: int, n_broken: int) -> None:
    for i in range(n_flips):
        flip(counters, chain.trail[i], chain.state, chain.entries)
    for i in range(n_broken):
        chain.broken.places[chain.broken.listed[i]] = UNLISTED


@routine
def _visit(
    counters: Counters,
    table: Floats,
    coldness: float,
    chain: Chain,
    n_visits: int,
    longest: int,
    budget: int,
    stream: np.uint64,
) -> int:
    """Go on for this many unbroken states, or until the budget is spent, and return its rest."""
    n, position = chain.state.size, 0
    for _ in range(n_visits):
        n_broken = n_flips = 0
        for _ in range(longest if budget > 0 else 0):
            choice = uniform(stream, position)
            v = int(choice * n)
            if n_broken and uniform(stream, position + 1) >= _ANYWHERE:
                a = chain.broken.listed[int(uniform(stream, position + 2) * n_broken)]
                v = counters.scopes[counters.scope_starts[a] + int(choice * _size(counters, a))]
                chain.exposure[a] += n_broken / (1 - _ANYWHERE)
            first, stop = counters.link_starts[v], counters.link_starts[v + 1]
            if _accepts(counters, table, coldness, chain, n_broken, v, stream, position + 3):
                flip(counters, v, chain.state, chain.entries)
                chain.trail[n_flips] = v
                n_flips += 1
                for link in range(first, stop):
                    b, at = counters.links[link, 0], position + 4 + link - first
                    breaks = _breaks(table, chain.entries[b], stream, at)
                    n_broken = set_listed(chain.broken, n_broken, b, breaks)
            position, budget = position + 4 + stop - first, budget - 1
            if n_broken == 0 or n_flips == chain.trail.size:
                break
        if n_broken:
            _undo(counters, chain, n_flips, n_broken)
    return budget


@kernel
def walk(
    counters: Counters,
    table: Floats,
    coldness: float,
    chain: Chain,
    spacing: int,
    longest: int,
    budget: int,
    key: np.uint64,
    out: Integers,
    column: int,
) -> bool:
    """Fill `out[:, column]` with states about `spacing` unbroken ones apart.

    An excursion has at most `longest` steps. False means that the budget of steps ran out first.
    """
    for draw in range(len(out)):
        # Where every flip is accepted, a fixed number of them would keep the count's parity.
        n_visits = spacing + (uniform(key, draw) < 0.5)
        stream = stream_of(key, draw, 0)
        budget = _visit(counters, table, coldness, chain, n_visits, longest, budget, stream)
        for v in range(chain.state.size):
            out[draw, column, v] = chain.state[v]
    return budget > 0
