"""The mode as an integer linear programme (ILP), whose relaxation bounds the best score.

An unknown from 0 to 1 picks each state, except a binary variable's first, and each allowed entry of
a factor. Equations make each factor pick the entry that its variables point at: the local polytope.
Under row and column quotas the relaxation has an integer solution, which is then the mode.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ...._checks import InfeasibleError
from ...._kernels.numerics.arrays import Flags, Floats, Integers
from ..._errors import SearchError
from ..._model.arrays import aranges, running_starts
from ..model import Model, is_concave
from .highs import highs

_MOST_TERMS, _TERMS_PER_LINK = 3e6, 2
_PIVOT_WORK, _ROW_WORK = 3e4, 2.0  # of one step of the simplex method: at least, and for each row
_EQUATION_WORK, _TERM_WORK, _MANY_ROWS = 8e3, 1e3, 2e5  # in a whole relaxation
_NODE_PIVOTS, _ROOT_COST = 100, 40  # in branch and bound; the latter in relaxations
_PATIENCE = 6e-9  # seconds for each unit of work, after which a solver that counts none is stopped
_MOST_ROUNDS, _FIRST_COLUMNS = 40, 8  # of adding unknowns; the latter for each equation
_SOLVED, _INFEASIBLE = 0, 2
_LEAST_GAIN = 1e-12  # for which a column joins the programme


class Answer(NamedTuple):
    """A bound on the best score, and the states' pseudo-marginals, which may be fractional."""

    bound: float
    chances: Floats | None


class ModeILP:
    """Maximises `constant + gains @ x`, subject to `matrix @ x == targets`."""

    def __init__(self, model: Model) -> None:
        from scipy import sparse  # slow to import

        self._model, sizes, n = model, model.sizes, model.logits.size
        # A state's probability is `self._picks @ x + self._is_off`.
        self._is_off, many = np.zeros(n), np.flatnonzero(sizes != 2)
        self._is_off[off := model.state_starts[:-1][sizes == 2]] = 1.0
        columns = np.cumsum(1 - self._is_off).astype(np.int64) - 1
        columns[off] += 1
        self._picks = sparse.csr_array((1 - 2 * self._is_off, columns, np.arange(n + 1)))
        equations = [*_table_equations(model), *_count_equations(model)]
        choosers = np.repeat(np.arange(many.size), sizes[many])
        choices = choosers, aranges(model.state_starts[many], sizes[many])
        of_states = sparse.vstack(
            [sparse.coo_array((np.ones(choices[0].size), choices), (many.size, n))]
            + [sparse.coo_array(each.of_states, (each.targets.size, n)) for each in equations]
        )
        of_entries = sparse.block_diag(
            [sparse.coo_array((many.size, 0))]
            + [sparse.coo_array(e.of_entries, (e.targets.size, e.gains.size)) for e in equations]
        )
        self._matrix = sparse.hstack([of_states @ self._picks, of_entries], "csc")
        self._targets = np.concatenate([np.ones(many.size), *(each.targets for each in equations)])
        self._targets -= of_states @ self._is_off
        is_allowed, self._n_picks = model.logits > -np.inf, self._picks.shape[1]
        logits = np.where(is_allowed, model.logits, 0.0)
        self._constant = float(logits[off].sum())
        self._gains = np.concatenate([logits @ self._picks, *(each.gains for each in equations)])
        self._is_whole = np.concatenate([np.ones(self._n_picks), *(e.is_whole for e in equations)])
        of_picks = np.zeros(self._n_picks, np.bool_)
        self._is_mixed = np.concatenate([of_picks, *(each.is_mixed for each in equations)])
        self._low, self._high = np.zeros(self._gains.size), np.ones(self._gains.size)
        self._low[columns[off]] = ~is_allowed[off]
        self._high[: self._n_picks] = is_allowed[self._is_off == 0]
        self._unit = unit_of(model)
        self._pivot_work = _PIVOT_WORK + _ROW_WORK * self._targets.size
        self._reduced, self._bound, self._n_pivots = 0 * self._gains, math.inf, 0

    def relax(self, state: Integers, beliefs: Floats, work: float) -> Answer:
        """Solve the relaxation by column generation, starting from an allowed state's columns."""
        model, matrix, gains = self._model, self._matrix, self._gains
        in_tables = np.zeros(model.sizes.size, np.bool_)
        in_tables[model.scopes[: model.scope_starts[model.first_count], 0]] = True
        is_needed = np.repeat(in_tables, model.sizes)
        is_needed[model.state_starts[:-1] + state] = True
        is_kept, batch = np.ones(gains.size, np.bool_), _FIRST_COLUMNS * max(1, self._targets.size)
        is_kept[: self._n_picks] = is_needed[self._is_off == 0]
        is_kept[np.argsort(-beliefs[self._is_off == 0], kind="stable")[:batch]] = True
        chances = None
        for _ in range(_MOST_ROUNDS):
            result = highs(
                "linprog",
                (own := matrix[:, is_kept]).nnz,
                _PATIENCE * work,
                c=-gains[is_kept] / self._unit,
                A_eq=own,
                b_eq=self._targets,
                bounds=np.stack([self._low, self._high], axis=1)[is_kept],
                method="highs-ds",
                options={"maxiter": max(1, int(work / self._pivot_work) - self._n_pivots)},
            )
            if result.status != _SOLVED:
                break
            # Any multipliers give a bound, so it does not rest on the solver's tolerances.
            duals, x = -self._unit * result.eqlin.marginals, np.zeros(gains.size)
            reduced, x[is_kept] = gains - duals @ matrix, result.x
            bound = self._constant + (duals * self._targets).sum()
            bound += np.maximum(reduced * self._low, reduced * self._high).sum()
            self._reduced, self._bound, self._n_pivots = reduced, bound, self._n_pivots + result.nit
            chances = self._chances(x)
            useful = np.flatnonzero(~is_kept & (reduced * self._high > _LEAST_GAIN))
            if not useful.size:
                break
            is_kept[useful[np.argsort(-reduced[useful], kind="stable")[:batch]]] = True
        return Answer(self._bound, chances)

    def solve(self, least: float, others: list[Integers], work: float) -> Answer:
        """By branch and bound, find the best state besides `others`.

        `least` is the score of such a state that is known, or else -inf.
        """
        from scipy import optimize, sparse

        n_nodes = int((work / self._pivot_work - _ROOT_COST * self._n_pivots) / _NODE_PIVOTS)
        if n_nodes < 1:
            return Answer(self._bound, None)
        # Reduced-cost fixing: such a pick is the same in every state that is good enough. That
        # holds only for unknowns that are 0 or 1, since a fraction pays less than the whole cost.
        gap = self._bound - least + 1e-6 * self._unit
        reduced = np.where(self._is_mixed, 0.0, self._reduced)
        low = np.where(reduced > gap, self._high, self._low)
        high = np.where(reduced < -gap, self._low, self._high)
        constraints = [optimize.LinearConstraint(self._matrix, self._targets, self._targets)]
        for state in others:
            picked = self._model.state_starts[:-1] + state
            row = np.append(self._picks[picked].sum(axis=0), np.zeros(low.size - self._n_picks))
            most = state.size - 1 - self._is_off[picked].sum()
            constraints.append(optimize.LinearConstraint(sparse.csr_array(row[None]), ub=most))
        result = highs(
            "milp",
            self._matrix.nnz,
            _PATIENCE * work,
            c=-self._gains / self._unit,
            integrality=self._is_whole,
            bounds=(low, high),
            constraints=constraints,
            options={"node_limit": n_nodes, "mip_rel_gap": 0.0},
        )
        if result.status == _INFEASIBLE and least == -math.inf:
            return Answer(-math.inf, None)
        if result.x is None:
            return Answer(self._bound, None)
        bound = self._constant - self._unit * result.mip_dual_bound
        return Answer(min(bound, self._bound), self._chances(result.x))

    def _chances(self, x: Floats) -> Floats:
        return np.asarray(self._picks @ x[: self._n_picks] + self._is_off)


def unit_of(model: Model) -> float:
    """The unit of scores, since the solver's tolerances are absolute: 1, or the largest term."""
    terms = np.append(model.logits, model.values)
    return float(min(1, abs(terms[terms > -np.inf]).max())) or 1.0


def relaxation_work(model: Model) -> float:
    """The relaxation's work, fitted to measured times. Infinite if it would be too large."""
    starts, first = model.scope_starts, model.first_count
    sizes = model.sizes[model.scopes[: starts[first], 0]]
    owners = np.repeat(np.arange(first), arities := np.diff(starts[: first + 1]))
    n_terms = np.exp(np.bincount(owners, np.log(sizes), first)) @ (1 + arities)
    if n_terms + model.values.size > _MOST_TERMS + _TERMS_PER_LINK * len(model.scopes):
        return math.inf
    n_rows = first + (sizes - 1).sum() + 2 * (model.origins.size - first)
    crowding = len(model.scopes) / model.sizes.size * (1 + n_rows / _MANY_ROWS)
    of_terms = _TERM_WORK * (n_terms + len(model.scopes) / 10)
    return float(_EQUATION_WORK * n_rows * crowding + of_terms)


def any_state(model: Model, work: float) -> Integers:
    """An allowed state, for when local search has found none."""
    is_hard = np.minimum.reduceat(model.values, model.table_starts[:-1])[model.tables] == -np.inf
    hard = model.powered(0.0).with_factors(is_hard)
    if relaxation_work(hard) <= work:
        bound, chances = ModeILP(hard).solve(-math.inf, [], work)
        if bound == -math.inf:
            raise InfeasibleError(
                "no state satisfies the evidence and the hard constraints together, though "
                "each factor alone has one; remove some evidence, or relax a constraint"
            )
        if chances is not None and model.score(state := model.best(chances)) > -math.inf:
            return state
    raise SearchError(
        "found no state that satisfies the hard constraints, though one may exist; check that they "
        "agree (do the row and column quotas have the same sum?), make some soft, or raise effort"
    )


class _Equations(NamedTuple):
    """Over the states' chances and some factors' own unknowns, each as a sparse matrix's parts."""

    of_states: Any
    of_entries: Any
    targets: Floats
    gains: Floats
    is_whole: Flags  # the solver must make it 0 or 1
    is_mixed: Flags  # it can be a fraction even where every variable has one state


def _table_equations(model: Model) -> Iterator[_Equations]:
    """For each shape of table: each one's picks sum to 1, and marginalise to its variables'."""
    arities = np.diff(model.scope_starts[: model.first_count + 1])
    for k in np.unique(arities):
        alike = np.flatnonzero(arities == k)
        scopes = model.scopes[model.scope_starts[alike, None] + np.arange(k)]
        shapes, kinds = np.unique(model.sizes[scopes[..., 0]], return_inverse=True, axis=0)
        for kind, shape in enumerate(shapes):
            variables, strides, _ = scopes[kinds == kind].transpose(2, 0, 1)
            m = (kinds == kind).sum()
            states = np.indices(shape).reshape(k, shape.prod())
            firsts = 1 + running_starts(shape - 1)
            values = model.values[model.origins[alike[kinds == kind], None] + strides @ states]
            tables, entries = np.nonzero(values > -np.inf)
            axes, columns = np.nonzero(states[:, entries])
            rows = tables[columns] * firsts[-1] + firsts[axes] + states[axes, entries[columns]] - 1
            rows = np.append(tables * firsts[-1], rows)
            places = rows, np.append(np.arange(tables.size), columns)
            targets = np.tile(np.arange(firsts[-1]) == 0, m).astype(np.float64)
            later = aranges(model.state_starts[variables].ravel() + 1, np.tile(shape - 1, m))
            yield _Equations(
                (-np.ones(later.size), (np.flatnonzero(targets == 0), later)),
                (np.ones(places[0].size), places),
                targets,
                values[tables, entries],
                is_whole=np.zeros(tables.size, np.bool_),
                is_mixed=np.zeros(tables.size, np.bool_),
            )


def _count_equations(model: Model) -> Iterator[_Equations]:
    """Each count picks one total, its members' sum. A concave one may mix its corners."""
    totals, gains, is_whole, first = [], [], [], model.first_count
    for _, values in model.potentials():
        own = np.flatnonzero(values > -np.inf)
        bends, can_mix = np.diff(values[own], 2), is_concave(values)
        totals.append(np.delete(own, 1 + np.flatnonzero(can_mix & (bends == 0))))
        gains.append(values[totals[-1]])
        is_whole.append(np.full(totals[-1].size, not can_mix))
    if n := len(totals):
        states, steps = model.steps(scopes := model.scopes[model.scope_starts[first] :])
        rows = np.repeat(n + np.arange(n), np.diff(model.scope_starts[first:]))
        rows = np.repeat(rows, model.sizes[scopes[:, 0]])
        owners = np.repeat(np.arange(n), [*map(len, totals)])
        places = np.append(owners, n + owners), np.tile(np.arange(owners.size), 2)
        yield _Equations(
            (-1.0 * steps[steps > 0], (rows[steps > 0], states[steps > 0])),
            (np.concatenate([np.ones(owners.size), *totals]), places),
            np.repeat([1.0, 0.0], n),
            np.concatenate(gains),
            is_whole=np.concatenate(is_whole),
            is_mixed=~np.concatenate(is_whole),
        )
