"""Barren variables: each lies in just one table, which adds up to a constant over its states.

That is a childless, unobserved node of a Bayesian network. Such a table does not bear on the rest,
and once it is gone its parents may be barren too.
"""

from typing import NamedTuple

import numpy as np

from ..._kernels.numerics.arrays import Floats, Integers
from .._model.arrays import FREE, NO_SLOTS
from .._model.problem import Problem
from .components import Subgraph

_ROUNDING = 1e-13


class Barren(NamedTuple):
    """A variable and its table."""

    variable: int
    factor: int


def conditional(problem: Problem, variable: int, factor: int) -> tuple[Floats, Integers]:
    """A table plus its variable's logits, as (rows, parents' states, own states); the parents."""
    layout, values, scope = problem.layout, problem.parameters.values, problem.layout.scope(factor)
    shape, size = layout.states.sizes[scope], layout.states.sizes[variable]
    table = values[:, layout.factors.offsets[factor] :][:, : shape.prod()].reshape(-1, *shape)
    table = np.moveaxis(table, 1 + scope.tolist().index(variable), -1).reshape(len(table), -1, size)
    return table + _logits_of(problem, variable)[:, None], scope[scope != variable]


def _logits_of(problem: Problem, variable: int) -> Floats:
    """For each state, in each row or in one for all."""
    logits, slot = problem.parameters.logits, problem.layout.slots[variable]
    own = logits[:, slot : slot + problem.layout.states.sizes[variable]]
    if slot == NO_SLOTS:
        odds = logits[:, variable, None]
        own = np.where(odds < np.inf, np.pad(odds, [(0, 0), (1, 0)]), [-np.inf, 0.0])
    return own[:1] if (own == own[0]).all() else own


def totals_of(scores: Floats, *, is_max: bool) -> Floats:
    """The log-sum-exp over the last axis, or the maximum."""
    totals: Floats = (np.maximum if is_max else np.logaddexp).reduce(scores, axis=-1)
    return totals


def barren_variables(problem: Problem, subgraph: Subgraph, *, is_max: bool) -> tuple[Barren, ...]:
    """The barren variables, children first. For the mode, a table's maxima must be constant."""
    layout, is_free = problem.layout, problem.parameters.states[0] == FREE
    starts, members, *_ = layout.factors
    in_tables = np.bincount(members[: starts[layout.factors.first_count]], minlength=is_free.size)
    if not (in_tables[subgraph.variables] == 1).any():
        return ()
    factors_of: dict[int, set[int]] = {v: set() for v in subgraph.variables.tolist()}
    for a in subgraph.factors.tolist():
        for v in layout.scope(a)[is_free[layout.scope(a)]].tolist():
            factors_of[v].add(a)
    found, pending = [], list(factors_of)
    for v in pending:  # which grows by a parent for each link at most
        if len(factors_of[v]) != 1 or (a := min(factors_of[v])) >= layout.factors.first_count:
            continue
        if len(_logits_of(problem, v)) > len(problem.parameters.values):
            continue  # some case observes it, and to check would take a table for each
        scores, parents = conditional(problem, v, a)
        if np.ptp(totals_of(scores, is_max=is_max), axis=1).max() <= _ROUNDING:
            found.append(Barren(v, a))
            for parent in v, *parents[is_free[parents]].tolist():
                factors_of[parent].remove(a)
                pending.append(parent)
    return tuple(found)
