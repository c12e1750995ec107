"""The states that zeros in the tables leave to each variable (generalised arc consistency)."""

import numpy as np

from ..._kernels.numerics.arrays import Flags, Integers
from ..._runtime.compiler import kernel
from .._model.arrays import FREE, NO_SLOTS, Factors, aranges, scope_of
from .._model.blocks.tables import MOST_VARIABLES
from .._model.problem import Problem
from .components import Subgraph

_MOST_SWEEPS = 20
_MOST_ENTRIES = 1 << 22  # that a sweep may visit, and that the states may take


def zeros_of(problem: Problem) -> Flags:
    """Which entries of the tables are -inf in every row."""
    end = problem.layout.n_table_values
    zeros: Flags = (problem.parameters.values[:, :end] == -np.inf).all(axis=0)
    return zeros


def allowed_states(problem: Problem, subgraph: Subgraph, *, heeds_evidence: bool) -> Flags | None:
    """For each variable of a subgraph, the states that some row may allow. None if all are.

    The members of counts keep all theirs. So does every variable if one would be left with none.
    """
    layout, (logits, _, _, fixed) = problem.layout, problem.parameters
    factors, (sizes, slots, *_) = layout.factors, layout.states
    n_tables = np.searchsorted(subgraph.factors, factors.first_count)
    tables, counts = np.split(subgraph.factors, [n_tables])
    entries = layout.table_sizes()[tables]
    if max(entries.sum(), layout.n_variables * sizes.max()) > _MOST_ENTRIES:
        return None
    states, is_binary = np.arange(max(2, sizes.max())), slots == NO_SLOTS
    allowed = states < sizes[:, None]
    places = aranges(slots[~is_binary], sizes[~is_binary])
    allowed[allowed & ~is_binary[:, None]] = (logits[:, places] > -np.inf).any(axis=0)
    if heeds_evidence:
        is_fixed = fixed[0] != FREE
        allowed[is_fixed] = (fixed[:, is_fixed, None] == states).any(axis=0)
    zeros, scratch = zeros_of(problem), np.zeros((MOST_VARIABLES, states.size), np.bool_)
    _prune(factors, sizes, tables, entries, zeros, scratch, allowed)
    for a in counts:
        allowed[layout.scope(a)] = states < sizes[layout.scope(a), None]
    left = (own := allowed[subgraph.variables]).sum(axis=1)
    return own if left.all() and (left < sizes[subgraph.variables]).any() else None


@kernel
def _prune(
    factors: Factors,
    sizes: Integers,
    tables: Integers,
    entries: Integers,
    zeros: Flags,
    supported: Flags,
    allowed: Flags,
) -> None:
    """Drop each state that some table allows only beside states that are gone."""
    for sweep in range(_MOST_SWEEPS):
        n_dropped = 0
        for turn in range(tables.size):
            i = tables.size - 1 - turn if sweep % 2 else turn
            scope, start = scope_of(factors, tables[i]), factors.offsets[tables[i]]
            for entry in range(entries[i]):
                is_live = not zeros[start + entry]
                for is_marking in range(2):
                    rest = entry
                    for j in range(scope.size - 1 if is_live else -1, -1, -1):
                        rest, state = rest // sizes[scope[j]], rest % sizes[scope[j]]
                        is_live &= allowed[scope[j], state]
                        supported[j, state] |= is_marking > 0
            for j, v in enumerate(scope):
                for state in range(sizes[v]):
                    n_dropped += allowed[v, state] and not supported[j, state]
                    allowed[v, state] &= supported[j, state]
                    supported[j, state] = False
        if not n_dropped:
            return
