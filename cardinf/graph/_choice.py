"""Choosing a solver for each connected part of a graph, by what it would cost."""

import functools
from typing import NamedTuple

import numpy as np

from .._kernels.numerics.arrays import Flags, Floats, Integers
from .._runtime.limits import memory_limit
from ._approximate.propagation import Loopy
from ._errors import IntractableError
from ._exact.elimination.program import NONE, lumped_counts
from ._exact.elimination.solver import Elimination
from ._exact.fixed import Fixed
from ._exact.forest.solver import Forest
from ._exact.planning.counts import HIGH, IS_OPEN, windows_of
from ._exact.planning.search import Choice, Search
from ._exact.tilted.solver import Tilted
from ._model.beliefs import Beliefs
from ._model.problem import Problem
from ._options import Method, Options
from ._parts import NO_PART, Parts, Share
from ._solvers import CutFirst, Plan, Solver, WithFallback

# Costs are for one part and one row, in the terms of `Search`. A large model earns more of each.
_BUDGET, _QUICK_BUDGET, _BUDGET_PER_ENTRY = 2.5e9, 5e8, 256
_BYTES, _BYTES_PER_ENTRY = 3e9, 2048
_PATIENCE = 4  # times as much, for a part that seemed linear and that proves harder
_MOST_TERMS, _MOST_ESTIMATE = 1e13, 1e18  # of "exact"
_FOREST_ROW_COST = 1e5  # a forest takes the rows of a batch one by one, in Python


class Request(NamedTuple):
    """All that a plan depends on, besides the graph and which of its variables are free."""

    method: Method
    is_batch: bool
    windows: Integers
    wants_exact_mode: bool = False


def choose(problem: Problem, request: Request) -> Plan:
    """The plan for a whole graph."""
    parts = Parts(problem.layout, problem.is_free)
    plan = _cover(parts, np.ones(len(parts), np.bool_), request)
    fixed = Share(np.flatnonzero(~parts.is_free), np.flatnonzero(parts.of_factor == NO_PART))
    if fixed.variables.size or fixed.factors.size:
        plan.solvers.insert(0, Fixed(fixed))
    return plan


def _cover(parts: Parts, is_left: Flags, request: Request, *, is_fallback: bool = False) -> Plan:
    """The plan for some parts. A fallback is for a part whose tilted count failed its check."""
    method, is_batch, windows, wants_exact_mode = request
    # A cut may find the mode at once, so little is spent before it has been tried.
    is_quick = method == "approximate" or wants_exact_mode
    is_patient = method == "exact" and not is_quick
    is_plain = ~parts.holding(~parts.layout.is_plain)
    is_forest = is_left & ~parts.has_loop & parts.holding(parts.counts) & is_plain
    is_tried = is_left & (~parts.has_loop | (method != "approximate")) & (is_batch | ~is_forest)
    limits, room = np.zeros(len(parts)), np.full(len(parts), np.inf)
    if is_patient:
        limits[is_tried] = _MOST_ESTIMATE
    elif is_tried.any():
        n_entries, patience = _n_entries(parts), _PATIENCE if is_fallback else 1
        budget = _QUICK_BUDGET if is_quick else _BUDGET
        limits = is_tried * patience * (budget + _BUDGET_PER_ENTRY * n_entries)
        room = patience * (_BYTES + _BYTES_PER_ENTRY * n_entries)
    limits[is_tried & is_forest] = _FOREST_ROW_COST
    search = Search(parts, windows, limits, room)
    search.run(may_tilt=not is_fallback, is_batch=is_batch, may_give_up=not is_patient)
    is_eliminated = search.costs <= _MOST_TERMS
    is_forest &= ~is_eliminated
    is_left = is_left & ~is_eliminated & ~is_forest
    if is_left.any() and not is_quick:
        raise _refusal(parts, int(is_left.argmax()), search, is_patient)
    solvers: list[Solver] = [
        _eliminating(parts, choice, request) for choice in search.choices(is_eliminated)
    ]
    if is_forest.any():
        solvers.append(Forest(parts, parts.share(is_forest)))
    if is_left.any() and wants_exact_mode:
        exactly = request._replace(wants_exact_mode=False)
        rest = functools.partial(_cover, parts, request=exactly, is_fallback=is_fallback)
        return Plan([CutFirst(parts, is_left, rest), *solvers])
    if is_left.any():
        solvers.append(Loopy(parts, parts.share(is_left)))
    return Plan(solvers, not is_left.any())


def _eliminating(parts: Parts, choice: Choice, request: Request) -> Solver:
    lumped = lumped_counts(choice.program)
    left_out = functools.partial(_lumped_belief, parts, lumped) if lumped.size else None
    if choice.tilted == NONE:
        return Plan([Elimination(choice.program)], left_out=left_out)
    most_terms = _MOST_TERMS if request.method == "exact" else _PATIENCE * _BUDGET
    return WithFallback(
        Plan([Tilted(parts, choice, most_terms)], left_out=left_out),
        lambda: _cover(parts, parts.holding(np.array([choice.tilted])), request, is_fallback=True),
    )


def _lumped_belief(
    parts: Parts, lumped: Integers, problem: Problem, factors: Integers, size: int
) -> Floats:
    """Solve a count's part again, with all its totals kept apart. Counts are asked for singly."""
    layout, out = problem.layout, np.zeros((problem.n_rows, factors.size, size))
    if (factor := factors[0]) not in lumped:
        return out
    windows, count = windows_of(problem), factor - layout.factors.first_count
    windows[count, HIGH], windows[count, IS_OPEN] = layout.totals[count], False
    plan = _cover(parts, parts.holding(factors), Request("exact", problem.n_rows > 1, windows))
    plan.infer(problem, beliefs := Beliefs(problem.n_rows, layout.parameters), Options())
    out[:, 0] = beliefs.values[:, layout.factors.offsets[factor] :][:, :size]
    return beliefs.add_deferred(factors, out)


def _n_entries(parts: Parts) -> Floats:
    """About how many numbers each part's factors hold, if none were shared."""
    layout, n_states = parts.layout, parts.layout.names.most_states
    if n_states == 2 and layout.n_edges == layout.factors.first_count:
        return parts.n_links
    tables = slice(layout.n_edges, layout.factors.first_count)
    entries = np.bincount(parts.of_factor[tables] + 1, layout.table_sizes(), len(parts) + 1)
    return parts.n_links + entries[1:]


def _refusal(parts: Parts, part: int, search: Search, is_patient: bool) -> IntractableError:
    variables, cost = np.flatnonzero(parts.of_variable == part), search.costs[part]
    cure = "observe some of them, or remove factors that close loops"
    if not is_patient:
        need = "more than the ten seconds or 3 GB that the default allows"
        cure = 'pass method="exact" to allow all the time and memory that there is'
    elif cost < np.inf:
        need = f"about {cost:.0e} terms, past the limit of {_MOST_TERMS:.0e}"
    elif (n_bytes := search.least_bytes[part]) < np.inf:
        need = (
            f"{n_bytes / 2**30:.3g} GiB of memory, on a machine with {memory_limit() / 2**30:.3g}"
        )
    else:
        need = f"over {_MOST_ESTIMATE:.0e} terms, past the limit of {_MOST_TERMS:.0e}"
    return IntractableError(
        f"an exact answer for the {variables.size:,} variables joined to "
        f"{parts.layout.names.name_of(variables[0])} would take {need}; {cure}; or pass "
        f'method="approximate" for a quick approximation, which is unchecked and can be far off'
    )
