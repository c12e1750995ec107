"""Which rows of a batch share a plan.

A variable that only some rows fix stays free in a plan for them all, which may be far wider than
any of them needs. The alternatives are a plan for each *pattern* of fixed variables, and for rows
that leave little free, no plan at all. Each row takes the cheapest of the three.
"""

import math
from collections.abc import Callable

import numpy as np

from ..._kernels.numerics.arrays import Floats, Integers
from .._errors import IntractableError
from .._exact.cases.solver import Cases, costs_of
from .._model.arrays import FREE
from .._model.problem import Problem
from .component import BUDGET
from .stages import Request, Stage

_PLAN_WORK, _PLAN_LINK_WORK = 1.5e6, 500.0  # the overhead of one more plan
_MOST_CASE_WORK, _CASE_CELL_BYTES = 1e8, 24  # for a case that is solved without a plan


def groups_of(
    problem: Problem, request: Request, work_of: Callable[[Problem, Request], float]
) -> list[tuple[Integers, Stage | None]]:
    """The rows of each group, and their stage if they need no plan.

    `work_of` plans a problem, and gives the work for one row, or infinity unless that is exact.
    """
    layout, logits, rows = problem.layout, problem.parameters.logits, np.arange(problem.n_rows)
    if len(logits) < 2 or not (problem.is_free.any() and np.isinf(logits).any()):
        return [(rows, None)]
    is_free = (fixed := problem.fixed_by_row()) == FREE
    packed = np.packbits(is_free, axis=1)
    distinct, patterns = np.unique(packed.view(f"V{packed.shape[1]}").ravel(), return_inverse=True)
    if distinct.size == 1:
        return [(rows, None)]

    def shared_within(limit: float) -> float:
        # A small effort cuts the search short. It is rounded, so that batches share the plan.
        effort = 2.0 ** math.ceil(math.log2(limit / BUDGET))
        effort = effort if request.method == "exact" else min(effort, request.effort)
        try:
            work = work_of(problem, request._replace(method="auto", effort=effort))
        except IntractableError:
            return math.inf
        return work if work <= limit else math.inf

    n_links = layout.n_variables + layout.factors.members.size
    apart = (_PLAN_WORK + _PLAN_LINK_WORK * n_links) * distinct.size / problem.n_rows
    if (shared := shared_within(apart)) == math.inf:
        typical = np.argsort(is_free.sum(axis=1), kind="stable")[problem.n_rows // 2, None]
        if (apart := apart + work_of(problem.take(typical), request)) < math.inf:
            shared = shared_within(apart)
    groups: list[tuple[Integers, Stage | None]] = []
    is_propagation = request.method == "approximate" and request.query == "sums"
    if request.query != "ranking" and not is_propagation:
        work, n_cells = costs_of(layout, fixed)
        if (is_quick := work < min(shared, apart, _MOST_CASE_WORK)).any():
            stage = _case_by_case(layout.n_variables, work[is_quick], n_cells[is_quick].max())
            groups, rows = [(rows[is_quick], stage)], rows[~is_quick]
    others = [rows]
    if shared == math.inf:
        rows = rows[np.argsort(patterns[rows], kind="stable")]
        others = np.split(rows, 1 + np.flatnonzero(np.diff(patterns[rows])))
    return groups + [(own, None) for own in others if own.size]


def _case_by_case(n_variables: int, work: Floats, n_cells: float) -> Stage:
    costs = math.log2(max(1, n_cells)), work.max(), _CASE_CELL_BYTES * n_cells
    return Stage(Cases(work.mean(), int(n_cells)), "case by case", np.arange(n_variables), *costs)
