"""Evaluating a circuit under a tilt λ: its log Z or best score, and the count's moments."""

import math
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from ...._kernels.numerics import compensated, extended
from ...._kernels.numerics.arrays import Floats
from ...._kernels.numerics.compensated import SHRINK, Sum
from ...._kernels.numerics.extended import Extended
from ...._kernels.numerics.vector_math import LOG_2_HEAD, LOG_2_TAIL
from ...._runtime.compiler import inline, kernel
from ...._runtime.memory import allocate
from ...._runtime.simd import padded
from ..._model.problem import Problem
from ..engine import leaves
from .circuit import (
    FIRST,
    SECOND,
    UNARY,
    WEIGHT,
    Circuit,
    Flattened,
    column,
    find_reach,
    nodes_of,
    weight_of,
)

MANTISSAS, EXPONENTS = range(2)
LOGS = EXPONENTS  # for maxima
MEAN, VARIANCE = range(2)


class TiltedLaw(NamedTuple):
    """A tilt's result. In max-sum, `log_z` is the best score, `mean` its count, the variance 0."""

    shift: float  # λ
    log_z: Fraction  # less the leaves' scale. Exact, since λ·c may cancel most of it
    mean: float
    variance: float


class Tilter:
    """Evaluates a circuit under any tilt, for one row. It keeps the latest tilt's results.

    Attributes
    ----------
    scale : the log scale that was divided out of the leaves
    shares : each term's probability given its node; in max-sum, its score less the node's
    moments : of the count within each node
    """

    def __init__(self, flattened: Flattened, problem: Problem, is_max: bool) -> None:
        self.flattened, self.circuit, self.is_max = flattened, flattened.circuit, is_max
        circuit, own, layout = self.circuit, flattened.leaves, problem.layout
        self.inputs = leaves.Inputs(layout.factors, layout.states, problem.parameters, 0)
        self.n_steps, end, scale = len(flattened.steps) - 1, circuit.base + 1, np.zeros(1)
        self._planes = allocate((2, padded(end + circuit.root)), np.float64, "exact inference")
        self._planes[EXPONENTS, end : padded(end)] = 0.0
        leaves.load(own, self.inputs, logs := self._planes[EXPONENTS:])
        leaves.centre(own.starts, own.uses, logs, scale)
        if is_max:
            logs[0, :end] *= SHRINK
        else:
            leaves.to_extended(self._planes[:EXPONENTS], logs, end)
        self.scale, self._factors = float(scale[0]), np.empty((circuit.weights.size, 2))
        self.shares = allocate((int(circuit.starts[-1]),), np.float64, "exact inference")
        self.moments = allocate((circuit.root + 1, 2), np.float64, "exact inference")

    def reaches(self) -> Floats:
        """Each node's least and greatest count under the hard constraints."""
        find_reach(self.circuit, self._planes[EXPONENTS], out := np.empty_like(self.moments))
        return out

    def tilt(self, shift: float) -> TiltedLaw:
        """Evaluate the circuit under λ. It must allow some state."""
        circuit, planes = self.circuit, self._planes
        if self.is_max:
            log_z = _maximise(circuit, planes, shift, self.shares, self.moments), 0.0
        else:
            log_z = _sum_product(circuit, planes, shift, self._factors, self.shares, self.moments)
        exact = (Fraction(log_z[0]) + Fraction(log_z[1])) * round(1 / SHRINK)
        return TiltedLaw(shift, exact, *self.moments[circuit.root].tolist())


@inline
def _value(circuit: Circuit, cells: Floats, factors: Floats, t: int) -> Extended:
    i, j, k = column(circuit, t, FIRST), column(circuit, t, SECOND), column(circuit, t, UNARY)
    place = column(circuit, t, WEIGHT)
    mantissa = cells[MANTISSAS, i] * (cells[MANTISSAS, j] * cells[MANTISSAS, k])
    exponent = cells[EXPONENTS, i] + (cells[EXPONENTS, j] + cells[EXPONENTS, k])
    return mantissa * factors[place, 0], exponent + factors[place, 1]


@inline
def mean_of(circuit: Circuit, moments: Floats, t: int) -> float:
    """The mean count within a term."""
    a, b = nodes_of(circuit, t)
    return float(moments[a, MEAN] + (moments[b, MEAN] + weight_of(circuit, t)))


@kernel
def _sum_product(
    circuit: Circuit, cells: Floats, shift: float, factors: Floats, shares: Floats, moments: Floats
) -> Sum:
    for place, weight in enumerate(circuit.weights):
        rounded, error = compensated.two_product(shift, float(weight))
        mantissa, factors[place, 1] = extended.from_log(rounded * SHRINK)
        factors[place, 0] = mantissa * math.exp(error)
    moments[0, MEAN] = moments[0, VARIANCE] = 0.0
    for node in range(1, len(moments)):
        start, end, top = circuit.starts[node], circuit.starts[node + 1], -math.inf
        whole = mean = variance = 0.0
        for t in range(start, end):
            top = max(top, _value(circuit, cells, factors, t)[1])
        for t in range(start, end):
            shares[t] = share = extended.relative_to(_value(circuit, cells, factors, t), top)
            whole, mean = whole + share, mean + share * mean_of(circuit, moments, t)
        whole, cell = max(whole, 0.5), circuit.base + node  # only zeros add up to less
        cells[MANTISSAS, cell], cells[EXPONENTS, cell] = extended.normalised(whole, top)
        scale = 1 / whole
        for t in range(start, end):
            (a, b), gap = nodes_of(circuit, t), mean_of(circuit, moments, t) - mean * scale
            shares[t] *= scale
            variance += shares[t] * (moments[a, VARIANCE] + moments[b, VARIANCE] + gap * gap)
        moments[node, MEAN], moments[node, VARIANCE] = mean * scale, variance
    cell = circuit.base + circuit.root
    rounded, error = compensated.two_product(cells[EXPONENTS, cell], LOG_2_HEAD)
    error += cells[EXPONENTS, cell] * LOG_2_TAIL + math.log(cells[MANTISSAS, cell]) * SHRINK
    return rounded, error


@kernel
def _maximise(
    circuit: Circuit, cells: Floats, shift: float, shares: Floats, moments: Floats
) -> float:
    logs = cells[LOGS]
    moments[0, MEAN] = moments[0, VARIANCE] = 0.0
    for node in range(1, len(moments)):
        start, end, best, count = circuit.starts[node], circuit.starts[node + 1], -math.inf, 0.0
        for t in range(start, end):
            score = logs[column(circuit, t, UNARY)] + shift * SHRINK * weight_of(circuit, t)
            score = score + logs[column(circuit, t, SECOND)] + logs[column(circuit, t, FIRST)]
            own, shares[t] = mean_of(circuit, moments, t), score
            count, best = own if score > best else count, max(best, score)
        for t in range(start, end):
            shares[t] = (shares[t] - best) * (1 / SHRINK) if best > -math.inf else best
        logs[circuit.base + node], moments[node, MEAN], moments[node, VARIANCE] = best, count, 0.0
    return float(logs[circuit.base + circuit.root])
