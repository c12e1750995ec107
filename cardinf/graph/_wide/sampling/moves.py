"""A Gibbs sweep over a vector of independent chains, one in each lane.

States and entries are whole numbers held as floats, with a vector for each variable or factor.
"""

import math
from typing import NamedTuple

import numpy as np

from ...._kernels.numerics.arrays import Floats, Integers
from ...._kernels.numerics.random import uniform
from ...._kernels.numerics.vector_math import exp, log
from ...._runtime import simd
from ...._runtime.compiler import inline, routine
from ...._runtime.simd import WIDTH, Lanes, full, gather, load, local_array, store, where
from ..model import Model, n_states, step_of

_AT_ONCE = 32  # visits whose random numbers are made together
_N_VARIATES = _AT_ONCE * WIDTH


class Couplings(NamedTuple):
    """The finite tables over two binary variables, as a weight for both being on."""

    starts: Integers
    neighbours: Integers
    weights: Floats


class Replicas(NamedTuple):
    """The chains at one temperature."""

    states: Floats
    entries: Floats
    beta: float  # the power to which the distribution is raised
    values: Floats  # the log-potentials at that power, which may allow more than the model's


@inline
def _binary_odds(
    model: Model, edges: Couplings, replicas: Replicas, v: int
) -> tuple[float, Lanes, Lanes]:
    """A binary variable's logit, its local field from the edges, and its conditional log-odds."""
    (states, entries, beta, values), field, first = replicas, full(0.0), model.state_starts[v]
    for edge in range(np.uint64(edges.starts[v]), np.uint64(edges.starts[v + 1])):
        neighbour = load(states, WIDTH * edges.neighbours[edge])
        field = simd.multiply_add(neighbour, edges.weights[edge], field)
    logit = model.logits[first + 1] - model.logits[first]
    odds, old = (field + logit) * beta, load(states, WIDTH * v)
    for link in range(np.uint64(model.link_starts[v]), np.uint64(model.link_starts[v + 1])):
        delta = float(step_of(model, model.links, link, 1) - step_of(model, model.links, link, 0))
        off = load(entries, WIDTH * model.links[link, 0]) - old * delta
        odds += gather(values, off + delta) - gather(values, off)
    return logit, field, odds


@inline
def _steps(model: Model, link: int, states: Lanes) -> Lanes:
    return gather(model.levels, states + model.links[link, 2]) * model.links[link, 1]


@inline
def _running_odds(model: Model, replicas: Replicas, v: int, odds: Floats) -> None:
    """Write the running sums of a categorical variable's weights, given all the others."""
    (states, entries, beta, values), size = replicas, n_states(model, v)
    for state in range(size):
        store(odds, WIDTH * state, full(beta * model.logits[model.state_starts[v] + state]))
    for link in range(model.link_starts[v], model.link_starts[v + 1]):
        now = _steps(model, link, load(states, WIDTH * v))
        rest = load(entries, WIDTH * model.links[link, 0]) - now
        last = step_of(model, model.links, link, 0)
        terms = gather(values, rest + last)
        for state in range(size):
            step = step_of(model, model.links, link, state)
            if step != last:  # in a count of one state, most are alike
                last, terms = step, gather(values, rest + step)
            store(odds, WIDTH * state, load(odds, WIDTH * state) + terms)
    top, total = full(-math.inf), full(0.0)
    for state in range(size):
        top = simd.maximum(top, load(odds, WIDTH * state))
    for state in range(size):
        total += exp(load(odds, WIDTH * state) - top)
        store(odds, WIDTH * state, total)


@routine
def gibbs(
    model: Model,
    edges: Couplings,
    replicas: Replicas,
    scan: Integers,
    odds: Floats,
    stream: np.uint64,
) -> Lanes:
    """Draw each variable of the scan in turn. Return the gain in the logits and the edges."""
    (states, entries, _, _), variates, gain = replicas, local_array(_N_VARIATES), full(0.0)
    for turn in range(scan.size):
        for i in range(0 if turn % _AT_ONCE else WIDTH * min(_AT_ONCE, scan.size - turn)):
            variates[i] = uniform(stream, WIDTH * turn + i)
        v, variate = scan[turn], load(variates, WIDTH * (turn % _AT_ONCE))
        old, size = load(states, WIDTH * v), n_states(model, v)
        if size == 2:
            # Noise on the logit keeps the slow logarithm out of the way from one visit to the next.
            logit, field, log_odds = _binary_odds(model, edges, replicas, v)
            new = where(log_odds > log(variate / (full(1.0) - variate)), 1.0, 0.0)
            gain += (field + logit) * (new - old)
        else:
            _running_odds(model, replicas, v, odds)
            new, mark = full(0.0), variate * load(odds, WIDTH * (size - 1))
            for state in range(size - 1):
                new += where(load(odds, WIDTH * state) <= mark, 1.0, 0.0)
            first = model.state_starts[v]
            gain += gather(model.logits, new + first) - gather(model.logits, old + first)
        store(states, WIDTH * v, new)
        for link in range(np.uint64(model.link_starts[v]), np.uint64(model.link_starts[v + 1])):
            if size == 2:
                delta = step_of(model, model.links, link, 1) - step_of(model, model.links, link, 0)
                move = (new - old) * delta
            else:
                move = _steps(model, link, new) - _steps(model, link, old)
            at = WIDTH * model.links[link, 0]
            store(entries, at, load(entries, at) + move)
    return gain


@routine
def entropy(
    model: Model, edges: Couplings, replicas: Replicas, scan: Integers, odds: Floats
) -> Lanes:
    """The sum over the variables of -log p(state | all the others)."""
    total = full(0.0)
    for v in scan:
        old, size = load(replicas.states, WIDTH * v), n_states(model, v)
        if size == 2:
            log_odds = _binary_odds(model, edges, replicas, v)[2]
            total += log(exp(where(old > 0.0, log_odds * -1.0, log_odds)) + 1.0)
            continue
        _running_odds(model, replicas, v, odds)
        lanes = simd.lane_numbers()
        before = where(old > 0.0, gather(odds, simd.maximum(old - 1.0, 0.0) * WIDTH + lanes), 0.0)
        own = simd.maximum(gather(odds, old * WIDTH + lanes) - before, 1e-12)
        total += log(load(odds, WIDTH * (size - 1)) / own)
    return total
