"""The exact mode of attractive components, however wide, by a minimum cut (Greig et al. 1989).

A component is attractive if its variables have two states, and each factor has at most two free
ones, with θ(0, 0) + θ(1, 1) ≥ θ(0, 1) + θ(1, 0). Such a factor is a gain for each end that is on,
and a cost from 0 up for each way in which the ends can differ.
"""

import math

import numpy as np

from ...._checks import InfeasibleError
from ...._kernels.numerics.arrays import Flags, Floats, Integers
from ...._runtime.compiler import inline, kernel
from ..._model.arrays import FREE, Factors, States, entry_of, logit_of, step_at, value_at
from ..._model.problem import Problem, Row
from ..._simplify.components import Components, Subgraph
from .flow import minimum_cut

_NONE = -1
# A table that is a sum of two terms is attractive but for rounding, which masks must not widen.
_ROUNDING, _LARGE = 1e-15, 1e4


class Cut:
    """Finds which of some components are attractive in a row, and the mode of those."""

    def __init__(self, components: Components, subgraph: Subgraph) -> None:
        self._components, self._subgraph = components, subgraph
        is_candidate = ~components.holding(subgraph.factors[components.sizes[subgraph.factors] > 2])
        self._is_own = np.zeros(len(components), np.bool_)
        if is_candidate.any():
            of_variable = components.of_variable[subgraph.variables]
            self._is_own[of_variable] = True
            self._is_own &= is_candidate
            sizes = components.layout.names.n_states(subgraph.variables)
            self._is_own[of_variable[sizes != 2]] = False
        self._candidates = subgraph.factors[self._is_own[components.of_factor[subgraph.factors]]]

    def attractive_components(self, problem: Problem) -> Flags:
        """Which components are attractive in every row."""
        n_rows = max(len(array) for array in problem.parameters[1:])  # logits do not matter
        is_attractive = self._is_own.copy()
        for row in range(n_rows):
            is_attractive &= self._attractive(problem.row(row))
        return is_attractive

    def fix(self, row: Row) -> Row:
        """The row, with the variables of its attractive components fixed at their mode."""
        if not (is_attractive := self._attractive(row)).any():
            return row
        subgraph = self._components.subgraph(is_attractive)
        states = row.states.copy()
        states[subgraph.variables] = self._mode(subgraph, row)
        return row._replace(states=states)

    def _attractive(self, row: Row) -> Flags:
        own, is_repulsive = self._candidates, np.empty(self._candidates.size, np.bool_)
        if own.size:
            states = self._components.layout.states
            _find_repulsive(row.factors, states, row.states, own, is_repulsive)
        return self._is_own & ~self._components.holding(own[is_repulsive])

    def _mode(self, subgraph: Subgraph, row: Row) -> Flags:
        costs, ends = np.zeros(row.states.size), np.empty((subgraph.factors.size, 2), np.int64)
        capacities, layout = np.empty(ends.shape), self._components.layout
        _list_costs(row, layout.states, subgraph, costs, ends, capacities)
        is_pair = capacities.any(axis=1)
        # Infinite costs for both states of a variable have added up to NaN.
        is_void = np.isnan(costs).any()
        is_on = None if is_void else minimum_cut(costs, ends[is_pair], capacities[is_pair])
        if is_on is None:
            raise InfeasibleError(
                "no state satisfies the evidence and the hard constraints together; remove some "
                "evidence, or relax a constraint"
            )
        return is_on[subgraph.variables]


@inline
def _pair_of(
    factors: Factors, states: States, values: Integers, a: int
) -> tuple[int, int, tuple[float, float, float, float]]:
    """A factor's free variables u and v, and its table over them. If it has one, that is u."""
    u, v, off, u_step, v_step = _NONE, _NONE, entry_of(factors, states, a, values), 0, 0
    for link in range(factors.starts[a], factors.starts[a + 1]):
        if values[factors.members[link]] == FREE:
            low = step_at(states, link, 0)
            step = step_at(states, link, 1) - low
            u, u_step, v, v_step, off = int(factors.members[link]), step, u, u_step, off + low
    table = (
        value_at(factors, a, off),
        value_at(factors, a, off + v_step),
        value_at(factors, a, off + u_step),
        value_at(factors, a, off + u_step + v_step),
    )
    return u, v, table


@kernel
def _find_repulsive(
    factors: Factors, states: States, values: Integers, chosen: Integers, out: Flags
) -> None:
    for i, a in enumerate(chosen):
        neither, only_v, only_u, both = _pair_of(factors, states, values, a)[2]
        if min(only_u, only_v) == -math.inf or min(neither, both) == -math.inf:
            out[i] = min(only_u, only_v) > -math.inf
            continue
        # Like masks cancel first, and quarters cannot overflow.
        low = min(neither, both) / 4 - min(only_u, only_v) / 4
        high = max(neither, both) / 4 - max(only_u, only_v) / 4
        size = abs(low) + abs(high) + min(abs(neither), abs(both), _LARGE)
        out[i] = low + high < -_ROUNDING * size


@kernel
def _list_costs(
    row: Row, states: States, subgraph: Subgraph, costs: Floats, ends: Integers, capacities: Floats
) -> None:
    """Write what each variable costs if it is on, and each factor's arcs for `minimum_cut`."""
    for v in subgraph.variables:
        costs[v] = logit_of(states, row.logits, v, 0) - logit_of(states, row.logits, v, 1)
    for i, a in enumerate(subgraph.factors):
        u, v, (neither, only_v, only_u, both) = _pair_of(row.factors, states, row.states, a)
        ends[i, 0], ends[i, 1], capacities[i, 0], capacities[i, 1] = u, v, 0.0, 0.0
        if v == _NONE:
            costs[u] += neither - only_u
        elif min(neither, both) == -math.inf:
            # One end is forced, so the table is a sum of two terms.
            costs[u] += max(neither, only_v) - max(only_u, both)
            costs[v] += max(neither, only_u) - max(only_v, both)
        else:
            least, most = only_u - neither, both - only_v
            gain = min(max(0.0, least), most)
            costs[u], costs[v] = costs[u] - gain, costs[v] - (both - neither - gain)
            capacities[i, 0], capacities[i, 1] = most - gain, max(0.0, gain - least)
