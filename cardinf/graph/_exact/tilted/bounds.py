"""Bounds on the tails of a tilted count, and on its characteristic function Φ(t).

|Φ| can rise again, as when variables are tied in pairs, so a small value proves nothing about the
next. But the counted variables with no other summed out below them in the tree are conditionally
*independent*, given the rest. Each has |φ(t)| ≤ exp(-v·(1 - cos wt)), where w is its weight and its
*spread* v adds up the products of the probabilities of its successive values.
"""

import math

import numpy as np

from ...._kernels.numerics import vector_math
from ...._kernels.numerics.arrays import Flags, Floats, Integers
from ...._runtime import simd
from ...._runtime.compiler import kernel
from ...._runtime.simd import WIDTH
from ..._plan.orders import Neighbours, tables_of, variables_of
from .circuit import A_STEP, B_STEP, NODE, VARIABLE, Circuit, nodes_of, weight_of
from .tilt import MEAN, TiltedLaw, Tilter, mean_of

# Chernoff's exponents, as shares of the best for a Gaussian. Heavy tails need the small ones.
_EXPONENTS = np.array([1 / 256, 1 / 64, 1 / 16, 1 / 6, 1 / 3, 0.6, 1.0, 1.7])
_LEAST_POWER, _MOST_POWER = -300.0, 690.0
_FLOOR = 1e-100  # keeps a bound clear of the slow subnormal numbers


def chernoff_interval(
    tilter: Tilter, tilt: TiltedLaw, depth: float, scratch: Floats
) -> tuple[float, float]:
    """An interval that the count leaves, on each side, with probability at most e^-depth."""
    exponents = _EXPONENTS * math.sqrt(2 * depth / (tilt.variance + 1))
    lanes = np.concatenate([-exponents, exponents])
    places = tilter.flattened.places
    _generate(tilter.circuit, places, tilter.shares, tilter.moments, lanes, scratch)
    logs = np.log(scratch[WIDTH * places[-1] :][:WIDTH]).reshape(2, -1)
    below, above = np.fmin.reduce((logs + depth) / exponents, axis=1, initial=np.inf).tolist()
    return tilt.mean - below, tilt.mean + above


@kernel
def _generate(
    circuit: Circuit,
    places: Integers,
    shares: Floats,
    moments: Floats,
    exponents: Floats,
    out: Floats,
) -> None:
    """Bound each node's moment generating function E exp(δ·(c - mean)). Overflow is inf or NaN."""
    deltas = simd.load(exponents, 0)
    simd.store(out, 0, simd.full(1.0))
    for node in range(1, len(moments)):
        whole = simd.full(0.0)
        for t in range(circuit.starts[node], circuit.starts[node + 1]):
            if shares[t]:
                a, b = nodes_of(circuit, t)
                power = deltas * (mean_of(circuit, moments, t) - moments[node, MEAN])
                power = simd.maximum(power, _LEAST_POWER)
                factor = simd.where(power < _MOST_POWER, vector_math.exp(power), math.inf)
                both = simd.load(out, places[a] * WIDTH) * simd.load(out, places[b] * WIDTH)
                whole += both * factor * shares[t]
        simd.store(out, places[node] * WIDTH, whole)


def independent_weights(steps: Integers, strides: Integers) -> Integers:
    """For each step, the weight of its variable if that is independent, and otherwise 0."""
    weights = np.append(strides, 0)[steps[:-1, VARIABLE]]
    _keep_lowest(steps, np.zeros(len(steps), np.bool_), weights)
    return weights


@kernel
def _keep_lowest(steps: Integers, holds_count: Flags, weights: Integers) -> None:
    for step in range(weights.size):
        below = holds_count[steps[step, A_STEP]] or holds_count[steps[step, B_STEP]]
        weights[step], holds_count[step] = 0 if below else weights[step], below or weights[step] > 0


def spread_out(
    graph: Neighbours, order: Integers, strides: Integers, sizes: Integers, allowance: float
) -> Integers:
    """Reorder the elimination so that more counted variables are independent.

    One is moved to just before its first neighbour, which costs a table over its neighbours. No two
    neighbours move, and each variable of the order adds `allowance` terms to the budget.
    """
    places = np.empty(order.size)
    places[order] = np.arange(order.size)
    costs = np.where(strides, 2.0 * sizes[: order.size], np.inf)
    _move(graph, order, costs, sizes, allowance, places)
    return np.argsort(places, kind="stable")


@kernel
def _move(
    graph: Neighbours,
    order: Integers,
    costs: Floats,
    sizes: Integers,
    allowance: float,
    places: Floats,
) -> None:
    credit = 0.0
    for v in order:
        credit, cost = credit + allowance, costs[v]
        for table in tables_of(graph, v):
            for other in variables_of(graph, table):
                cost *= sizes[other] if other != v else 1
        if cost <= credit:
            credit -= cost
            for table in tables_of(graph, v):
                for other in variables_of(graph, table):
                    costs[other], places[v] = math.inf, min(places[v], places[other] - 0.25)


def transform_bound(tilter: Tilter, strides: Integers, period: int, scratch: Floats) -> Floats:
    """An upper bound on |Φ| at each frequency of `rfft`."""
    circuit, leaves, steps, places, *_ = tilter.flattened
    weights = independent_weights(steps, strides)
    spreads, least = np.zeros(len(tilter.moments)), np.zeros(weights.size)
    chances = np.zeros(np.diff(leaves.starts[: 2 + leaves.n_variables]).max() + 1)
    _find_spreads(circuit, steps, weights, tilter.shares, chances, spreads, least)
    heaviest = weights.max()
    if ((weights > 0) & (weights < heaviest)).any():  # take each variable at its least spread
        histogram = np.bincount(weights % period, least, period)
        return np.asarray(np.exp(np.minimum(0, np.fft.rfft(histogram).real - histogram.sum())))
    # The logarithm of the bound is convex in x = 1 - cos wt, so it lies below its chords.
    turns = np.arange(period // 2 + 1) * heaviest % period / period
    grid = 2 * min(0.5, 64 / period**2 * heaviest**2) ** np.linspace(1, 0, WIDTH)
    _expect(circuit, places, tilter.shares, spreads, grid, scratch)
    logs = np.log(scratch[WIDTH * places[-1] :][:WIDTH])
    chords: Floats = np.interp(
        2 * np.sin(np.pi * turns) ** 2, np.append(0, grid), np.append(0, logs)
    )
    return np.exp(chords)


@kernel
def _find_spreads(
    circuit: Circuit,
    steps: Integers,
    weights: Integers,
    shares: Floats,
    chances: Floats,
    spreads: Floats,
    least: Floats,
) -> None:
    """Write the spread v for each node of an independent variable, and each step's least."""
    for step, weight in enumerate(weights):
        if not weight:
            continue
        least[step] = 0.25
        for node in range(steps[step, NODE], steps[step + 1, NODE]):
            n_values, whole = 0, 0.0
            for t in range(circuit.starts[node], circuit.starts[node + 1]):
                value = weight_of(circuit, t) if weight == 1 else weight_of(circuit, t) // weight
                whole += shares[t]
                if value + 1 < chances.size:  # to leave out a far value only loosens the bound
                    chances[value], n_values = chances[value] + shares[t], max(n_values, value + 1)
            for value in range(n_values):
                spreads[node] += chances[value] * chances[value + 1]
                chances[value] = 0.0
            least[step] = min(least[step], spreads[node] if whole else 1.0)


@kernel
def _expect(
    circuit: Circuit, places: Integers, shares: Floats, spreads: Floats, grid: Floats, out: Floats
) -> None:
    """E exp(-x·Σv) for each node, with an x in each lane."""
    x = simd.load(grid, 0)
    simd.store(out, 0, simd.full(1.0))
    for node in range(1, spreads.size):
        whole = simd.full(_FLOOR)
        for t in range(circuit.starts[node], circuit.starts[node + 1]):
            a, b = nodes_of(circuit, t)
            both = simd.load(out, places[a] * WIDTH) * simd.load(out, places[b] * WIDTH)
            whole += both * max(shares[t], _FLOOR)
        if spreads[node]:
            whole = whole * vector_math.exp(x * -spreads[node])
        simd.store(out, places[node] * WIDTH, whole)
