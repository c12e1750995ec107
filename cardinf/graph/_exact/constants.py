"""Solving the fixed variables, and the factors over only those."""

import math

import numpy as np

from ..._kernels.numerics import compensated
from ..._kernels.numerics.arrays import Floats, Integers
from ..._runtime.compiler import kernel
from .._model.arrays import (
    NO_SLOTS,
    Factors,
    Parameters,
    States,
    entry_of,
    factors_in,
    logit_of,
    row_of,
    value_at,
)
from .._model.beliefs import Beliefs, Decoding, Findings, Ranking
from .._model.problem import Problem
from .._options import Options
from .._simplify.components import Subgraph

_NONE = -1


class Constants:
    """Solves what lies in no component."""

    def __init__(self, subgraph: Subgraph) -> None:
        self._subgraph = subgraph

    def infer(self, problem: Problem, beliefs: Beliefs, _: Options) -> None:
        """Add their terms to log Z. Their beliefs are 0 or 1."""
        beliefs.log_partition += self._scores(problem, beliefs)
        arrays = problem.layout.factors, problem.layout.states, problem.parameters
        _mark(*arrays, self._subgraph, beliefs.logits, beliefs.values)

    def decode(self, problem: Problem, decoding: Decoding, _: Options) -> None:
        """Copy their states."""
        self._scores(problem, decoding)
        own = self._subgraph.variables
        decoding.states[:, own] = problem.parameters.states[:, own, None]

    def rank(self, problem: Problem, _: int) -> Ranking:
        """Their one state, if it is allowed."""
        scores, own = self._scores(problem, Findings()), self._subgraph.variables
        is_allowed = scores > -np.inf
        return Ranking(own, scores[is_allowed], problem.parameters.states[is_allowed][:, own])

    def _scores(self, problem: Problem, findings: Findings) -> Floats:
        layout, names = problem.layout, problem.layout.names
        sums, culprits = np.empty(problem.n_rows), np.full((problem.n_rows, 2), _NONE)
        _sum(layout.factors, layout.states, problem.parameters, self._subgraph, sums, culprits)
        for row in np.flatnonzero(culprits.max(axis=1) != _NONE).tolist():
            v, a = culprits[row]
            findings.infeasible[row] = (
                layout.no_state_for(a)
                if v == _NONE
                else f"evidence gives {names.as_tuple()[v]!r} the value "
                f"{names.domain_of(v).name_of(problem.row(row).states[v])}, which its logit "
                f"or its likelihood forbids; remove one of the two"
            )
        return sums


@kernel
def _sum(
    factors: Factors,
    states: States,
    parameters: Parameters,
    subgraph: Subgraph,
    sums: Floats,
    culprits: Integers,
) -> None:
    """For each row, also write a variable and a factor that forbid the state, if there are any."""
    for row in range(sums.size):
        own, values = factors_in(factors, parameters, row), row_of(parameters.states, row)
        total = (0.0, 0.0)
        for v in subgraph.variables:
            term = logit_of(states, row_of(parameters.logits, row), v, values[v])
            total = compensated.plus(total, term)
            culprits[row, 0] = v if term == -math.inf else culprits[row, 0]
        for a in subgraph.factors:
            term = value_at(own, a, entry_of(own, states, a, values))
            total = compensated.plus(total, term)
            culprits[row, 1] = a if term == -math.inf else culprits[row, 1]
        sums[row] = compensated.value_of(total)


@kernel
def _mark(
    factors: Factors,
    states: States,
    parameters: Parameters,
    subgraph: Subgraph,
    of_logits: Floats,
    of_values: Floats,
) -> None:
    for row in range(len(of_logits)):
        values = row_of(parameters.states, row)
        for v in subgraph.variables:
            if states.slots[v] == NO_SLOTS:
                of_logits[row, v] = values[v]
            else:
                of_logits[row, states.slots[v] + values[v]] = 1.0
        for a in subgraph.factors:
            of_values[row, factors.offsets[a] + entry_of(factors, states, a, values)] += 1.0
