"""A worm algorithm: Metropolis moves that pass a broken constraint from factor to factor.

Among many small hard factors, a sweep seldom visits the few variables that could move a break on or
mend it. Here most proposals change a variable of a broken factor. Runs choose different variables,
so they cannot share a vector, and take turns.
"""

import math
from typing import NamedTuple

import numpy as np

from ...._kernels.numerics.arrays import Flags, Floats, Integers
from ...._kernels.numerics.random import uniform
from ...._runtime.compiler import inline, routine
from ..._model.arrays import running_starts
from ..model import Model, delta_of, n_states
from .moves import Couplings, Replicas
from .repair import FactorSet, set_listed

_ANYWHERE = 0.1  # the share of proposals that ignore the broken factors
_EXTRA_LISTINGS = 6  # for each variable, on average
_LEAST_FACTORS = 30  # disjoint ones that can break, among which to focus
_STEPS_PER_VARIABLE = 0.25
_HOPELESS_GAIN = -40  # a move that loses more is rejected without an exponential


class Worm(NamedTuple):
    """Variables to propose, each listed the more often the less sure it is."""

    anywhere: Integers
    starts: Integers  # for each factor
    within: Integers
    n_steps: int  # in one sweep; 0 where sweeps do as well


def worm_of(model: Model, logits: Floats, can_break: Flags) -> Worm:
    """The worm's proposals, from logits that stand in for the factors, and which can break."""
    weights = np.exp(logits - np.repeat(model.maxima(logits), model.sizes))
    spreads = np.sqrt(1 + 1e-9 - 1 / np.add.reduceat(weights, model.state_starts[:-1]))
    numbers = 1 + np.rint(_EXTRA_LISTINGS * spreads / spreads.mean()).astype(np.int64)
    variables = model.scopes[:, 0]
    is_listed = np.repeat(can_break, np.diff(model.scope_starts))
    is_listed &= (model.n_allowed() > 1)[variables]
    repeats, moved = numbers[variables] * is_listed, np.unique(variables[is_listed])
    is_useful = moved.size * can_break.sum() > _LEAST_FACTORS * is_listed.sum()
    starts, n_steps = running_starts(repeats)[model.scope_starts], _STEPS_PER_VARIABLE * moved.size
    within = np.repeat(variables, repeats * is_useful)
    return Worm(np.repeat(moved, numbers[moved]), starts, within, int(n_steps) * int(is_useful))


@inline
def _size(worm: Worm, a: int) -> int:
    return int(worm.starts[a + 1] - worm.starts[a])


@inline
def _chance_of_proposal(worm: Worm, n_broken: int, focus: float) -> float:
    """The probability of one listing of a variable. `focus` is Σ 1/size of its broken factors."""
    if n_broken == 0:
        return 1 / worm.anywhere.size
    return _ANYWHERE / worm.anywhere.size + (1 - _ANYWHERE) * focus / n_broken


@inline
def _propose(worm: Worm, broken: FactorSet, n_broken: int, choice: float, variate: float) -> int:
    if n_broken == 0 or choice < _ANYWHERE:
        return int(worm.anywhere[int(variate * worm.anywhere.size)])
    a = broken.listed[min(int((choice - _ANYWHERE) / (1 - _ANYWHERE) * n_broken), n_broken - 1)]
    return int(worm.within[worm.starts[a] + int(variate * _size(worm, a))])


@routine
def worm_moves(
    model: Model,
    edges: Couplings,
    worm: Worm,
    replicas: Replicas,
    shares: Floats,
    run: int,
    broken: FactorSet,
    stream: np.uint64,
) -> float:
    """Move one run. Return the gain in the logits and the edges.

    `shares` has the auxiliary share of each entry's weight. `broken` is scratch, and is left empty.
    """
    (states, entries, beta, values), n_broken, total = replicas, 0, 0.0
    for a in range(len(entries)):
        is_broken = shares[int(entries[a, run])] > 0.5 and _size(worm, a) > 0
        n_broken = set_listed(broken, n_broken, a, is_broken)
    for at in range(0, 4 * worm.n_steps, 4):
        v = _propose(worm, broken, n_broken, uniform(stream, at), uniform(stream, at + 1))
        old, size, first = int(states[v, run]), n_states(model, v), model.state_starts[v]
        new = 1 - old if size == 2 else (old + 1 + int(uniform(stream, at + 2) * (size - 1))) % size
        own = model.logits[first + new] - model.logits[first + old]
        for edge in range(edges.starts[v], edges.starts[v + 1]):
            own += edges.weights[edge] * states[edges.neighbours[edge], run] * (new - old)
        gain, n_after, focus, focus_after = beta * own, n_broken, 0.0, 0.0
        start, stop = np.uint64(model.link_starts[v]), np.uint64(model.link_starts[v + 1])
        for link in range(start, stop):
            a = model.links[link, 0]
            here = int(entries[a, run])
            there = np.uint64(here + delta_of(model, model.links, link, old, new))
            was, will = shares[np.uint64(here)] > 0.5, shares[there] > 0.5
            gain = gain + values[there] - values[np.uint64(here)]
            n_after = n_after + int(will) - int(was)
            each = 1 / max(1, _size(worm, a))
            focus, focus_after = focus + was * each, focus_after + will * each
        forward = _chance_of_proposal(worm, n_broken, focus) * uniform(stream, at + 3)
        if gain > _HOPELESS_GAIN and forward < math.exp(gain) * _chance_of_proposal(
            worm, n_after, focus_after
        ):
            states[v, run], total = new, total + own
            for link in range(start, stop):
                a = model.links[link, 0]
                entries[a, run] += delta_of(model, model.links, link, old, new)
                n_broken = set_listed(broken, n_broken, a, shares[int(entries[a, run])] > 0.5)
    for i in range(n_broken):
        set_listed(broken, n_broken - i, broken.listed[n_broken - i - 1], False)
    return total
