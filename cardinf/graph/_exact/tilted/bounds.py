"""Bounds on the law of a tilted count: where it lies, and how fast its transform Φ(t) falls.

|Φ| can revive, as when variables are tied in pairs, so a small value proves nothing about the next.
But call a counted variable *free-standing* if no other is summed out below it. Given everything
else, those are independent, and each has |φ(t)| ≤ exp(-v·(1 - cos wt)), where w is its weight and v
adds up the products of the chances of its successive values.
"""

import math

import numpy as np

from ...._kernels.numerics import vector_math
from ...._kernels.numerics.arrays import Flags, Floats, Integers
from ...._runtime import simd
from ...._runtime.compiler import allocating, kernel
from ...._runtime.simd import WIDTH
from ..._model.arrays import scope_of
from ..elimination import program as p
from ..elimination.program import NONE, Program
from ..planning.orders import Neighbours
from .circuit import Circuit, nodes_of, weight_of
from .tilt import MEAN, Tilt, Tilter, mean_of

# Chernoff's exponents, as shares of the best for a Gaussian. Heavy tails need the small ones.
_EXPONENTS = np.array([1 / 256, 1 / 64, 1 / 16, 1 / 6, 1 / 3, 0.6, 1.0, 1.7])
_LEAST_POWER, _MOST_POWER = -300.0, 690.0
_FLOOR = 1e-100  # keeps a bound clear of the slow subnormal numbers


def window(tilter: Tilter, tilt: Tilt, depth: float, room: Floats) -> tuple[float, float]:
    """The count falls below the first, or above the second, with a chance of at most e^-depth."""
    exponents = _EXPONENTS * math.sqrt(2 * depth / (tilt.variance + 1))
    lanes = np.concatenate([-exponents, exponents])
    _generate(tilter.circuit, tilter.shares, tilter.moments, lanes, room)
    logs = np.log(room[WIDTH * tilter.circuit.root :][:WIDTH]).reshape(2, -1)
    below, above = np.fmin.reduce((logs + depth) / exponents, axis=1, initial=np.inf).tolist()
    return tilt.mean - below, tilt.mean + above


@kernel
def _generate(
    circuit: Circuit, shares: Floats, moments: Floats, exponents: Floats, out: Floats
) -> None:
    """E exp(δ·(c - mean)) for each node, or more. An overflow gives inf or NaN."""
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
                whole += simd.load(out, a * WIDTH) * simd.load(out, b * WIDTH) * factor * shares[t]
        simd.store(out, node * WIDTH, whole)


@allocating
def free_standing(program: Program, strides: Integers) -> Integers:
    """For each step, the weight of its variable if that is free-standing, and otherwise 0."""
    steps = program.steps
    weights, holds_count = np.zeros(len(steps) - 1, np.int64), np.zeros(len(steps), np.bool_)
    for step in range(weights.size):
        v = steps[step, p.SUBJECT]
        stride = strides[v] if NONE < v < strides.size else 0
        below = holds_count[steps[step, p.A_STEP]] or holds_count[steps[step, p.B_STEP]]
        weights[step], holds_count[step] = 0 if below else stride, below or stride > 0
    return weights


@allocating
def spread_out(
    graph: Neighbours, order: Integers, strides: Integers, sizes: Integers, allowance: float
) -> Flags:
    """Which variables to sum out first: counted ones, no two of them neighbours.

    That costs a table over each one's neighbours. Each variable earns an allowance of terms for it.
    """
    is_chosen, is_barred = np.zeros(order.size, np.bool_), np.zeros(strides.size, np.bool_)
    credit, links = 0.0, graph.links
    for i, v in enumerate(order):
        credit, cost = credit + allowance, 2.0 * sizes[v]
        if is_barred[v] or not strides[v]:
            continue
        tables = links.factors[links.starts[v] : links.starts[v + 1]]
        for table in tables:
            for other in scope_of(graph.factors, graph.tables[table]):
                cost *= sizes[other] if other != v and graph.is_free[other] else 1
        if cost <= credit:
            is_chosen[i], credit = True, credit - cost
            for table in tables:
                for other in scope_of(graph.factors, graph.tables[table]):
                    is_barred[other] = True
    return is_chosen


def transform_bound(tilter: Tilter, weights: Integers, period: int, room: Floats) -> Floats:
    """An upper bound on |Φ| at each frequency of `rfft`, given the `free_standing` weights."""
    circuit, steps = tilter.circuit, tilter.program.steps
    spreads, least = np.zeros(len(tilter.moments)), np.zeros(weights.size)
    chances = np.zeros(tilter.program.most_leaf_cells + 1)
    _find_spreads(circuit, steps, weights, tilter.shares, chances, spreads, least)
    heaviest = weights.max()
    if ((weights > 0) & (weights < heaviest)).any():  # take each variable at its least spread
        histogram = np.bincount(weights % period, least, period)
        return np.asarray(np.exp(np.minimum(0, np.fft.rfft(histogram).real - histogram.sum())))
    # The logarithm of the bound is convex in x = 1 - cos wt, so it lies below its chords.
    turns = np.arange(period // 2 + 1) * heaviest % period / period
    grid = 2 * min(0.5, 64 / period**2 * heaviest**2) ** np.linspace(1, 0, WIDTH)
    _expect(circuit, tilter.shares, spreads, grid, room)
    logs = np.log(room[WIDTH * circuit.root :][:WIDTH])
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
    """Write v for each node of a free-standing variable, and the least of each step."""
    for step, weight in enumerate(weights):
        if not weight:
            continue
        least[step] = 0.25
        for node in range(steps[step, p.OUT] - circuit.base, steps[step + 1, p.OUT] - circuit.base):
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
def _expect(circuit: Circuit, shares: Floats, spreads: Floats, grid: Floats, out: Floats) -> None:
    """E exp(-x·Σv) for each node, with an x in each lane."""
    x = simd.load(grid, 0)
    simd.store(out, 0, simd.full(1.0))
    for node in range(1, spreads.size):
        whole = simd.full(_FLOOR)
        for t in range(circuit.starts[node], circuit.starts[node + 1]):
            a, b = nodes_of(circuit, t)
            whole += simd.load(out, a * WIDTH) * simd.load(out, b * WIDTH) * max(shares[t], _FLOOR)
        if spreads[node]:
            whole = whole * vector_math.exp(x * -spreads[node])
        simd.store(out, node * WIDTH, whole)
