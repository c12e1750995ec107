"""One round of parallel tempering: a sweep on each rung, swaps between rungs, and the scores."""

import math
from typing import NamedTuple

import numpy as np

from ...._kernels.numerics.arrays import Floats, Integers
from ...._kernels.numerics.random import stream_of, uniform
from ...._kernels.numerics.vector_math import exp
from ...._runtime.compiler import inline, kernel
from ...._runtime.simd import WIDTH, Lanes, any_lane, full, gather, load, store, where
from ..._model.arrays import log_add
from ..model import Model
from .moves import Couplings, Replicas, entropy, gibbs
from .repair import FactorSet
from .sites import Sites
from .worm import worm_moves

# What is summed over the sweeps that end unbroken. The last two are logs of sums, of the weights
# that carry a state half way to the rung above, and half way to that below.
UNBROKEN, SCORES, UP, DOWN = range(4)
_LEAST_SHARE = 1e-3  # a smaller chance of being broken is not worth counting


class Group(NamedTuple):
    """A vector of runs. The arrays have rungs on their first axis, and runs on their last."""

    states: Floats
    entries: Floats
    own_scores: Floats  # from the logits and the edges
    scores: Floats  # the whole after the last sweep, or -inf if a factor was broken
    sums: Floats
    n_breaks: Floats  # (rungs, entries): how many factors were broken there, summed likewise


class Ladder(NamedTuple):
    """The distribution on each rung."""

    betas: Floats
    values: Floats  # (rungs, entries), with the auxiliary weights added in
    shares: Floats  # likewise: the auxiliary weight's share


@kernel
def write_entropy(
    model: Model, edges: Couplings, replicas: Replicas, scan: Integers, odds: Floats, out: Floats
) -> None:
    """Write what `entropy` returns, for callers in Python."""
    store(out, 0, entropy(model, edges, replicas, scan, odds))


@inline
def _variates(stream: np.uint64, position: int, scratch: Floats) -> Lanes:
    for lane in range(WIDTH):
        scratch[lane] = uniform(stream, WIDTH * position + lane)
    return load(scratch, 0)


@inline
def _score(model: Model, ladder: Ladder, group: Group, rung: int, variate: Lanes) -> Lanes:
    """Decide which runs are broken, and note where."""
    score, unbroken, entries = load(group.own_scores[rung], 0), full(1.0), group.entries[rung]
    for a in range(len(entries)):
        score += gather(model.values, load(entries, WIDTH * a))
        shares = gather(ladder.shares[rung], load(entries, WIDTH * a))
        unbroken *= full(1.0) - shares
        for lane in range(WIDTH if any_lane(shares > _LEAST_SHARE) else 0):
            entry = int(entries[a, lane])
            group.n_breaks[rung, entry] += ladder.shares[rung, entry]
    return where(variate < unbroken, score, -math.inf)


@inline
def _gain_of_rising(ladder: Ladder, group: Group, source: int, rung: int) -> Lanes:
    """The change of log-weight from a rung to the next, for the states on the source rung."""
    gain = load(group.own_scores[source], 0) * (ladder.betas[rung + 1] - ladder.betas[rung])
    for at in range(0, group.entries[source].size, WIDTH):
        entries = load(group.entries[source], at)
        gain += gather(ladder.values[rung + 1], entries) - gather(ladder.values[rung], entries)
    return gain


@inline
def _swap(array: Floats, rung: int, is_swapped: Lanes) -> None:
    low, high = array[rung], array[rung + 1]
    for at in range(0, low.size, WIDTH):
        below, above = load(low, at), load(high, at)
        store(low, at, where(is_swapped, above, below))
        store(high, at, where(is_swapped, below, above))


@kernel
def advance(
    sites: Sites,
    scan: Integers,
    ladder: Ladder,
    times: tuple[int, int, int, int],
    group: Group,
    odds: Floats,
    broken: FactorSet,
    key: np.uint64,
    states: Integers,
    scores: Floats,
) -> None:
    """Run a group's sweeps from `start` to `stop`, and write a draw after every `spacing`."""
    (n_before, start, stop, spacing), betas, last = times, ladder.betas, ladder.betas.size - 1
    model, edges, worm, _ = sites
    for sweep in range(start, stop):
        stream = stream_of(key, sweep, -1)
        for rung in range(betas.size):
            replicas = Replicas(
                group.states[rung], group.entries[rung], betas[rung], ladder.values[rung]
            )
            gain = gibbs(model, edges, replicas, scan, odds, stream_of(key, sweep, rung))
            store(group.own_scores[rung], 0, load(group.own_scores[rung], 0) + gain)
            for run in range(WIDTH if worm.n_steps else 0):
                own = stream_of(stream, rung, run)
                gained = worm_moves(
                    model, edges, worm, replicas, ladder.shares[rung], run, broken, own
                )
                group.own_scores[rung, run] += gained
        for rung in range((n_before + sweep - start) % 2, last, 2):
            rising = _gain_of_rising(ladder, group, rung, rung)
            gain = rising - _gain_of_rising(ladder, group, rung + 1, rung)
            is_swapped = _variates(stream, -1 - rung, odds) < exp(gain)
            _swap(group.states, rung, is_swapped)
            _swap(group.entries, rung, is_swapped)
            _swap(group.own_scores, rung, is_swapped)
        for rung in range(betas.size):
            variates = _variates(stream, rung, odds)
            store(group.scores[rung], 0, _score(model, ladder, group, rung, variates))
            up = betas[min(rung + 1, last)] - betas[rung]
            down = betas[max(rung - 1, 0)] - betas[rung]
            for lane in range(WIDTH):
                score, sums = group.scores[rung, lane], group.sums[rung]
                if score > -math.inf:
                    sums[UNBROKEN, lane] += 1
                    sums[SCORES, lane] += score
                if score > -math.inf and last:
                    sums[UP, lane] = log_add(sums[UP, lane], up / 2 * score)
                    sums[DOWN, lane] = log_add(sums[DOWN, lane], down / 2 * score)
        if (sweep + 1) % spacing == 0:
            store(scores[sweep // spacing], 0, load(group.scores[last], 0))
            for v in range(len(states)):
                for lane in range(WIDTH):
                    states[v, sweep // spacing, lane] = group.states[last, v, lane]
