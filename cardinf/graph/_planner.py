"""Answering a graph's queries, with plans that are kept for the next."""

import copy
import functools
import math
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from .._checks import InfeasibleError, broadcast
from .._kernels.numerics.arrays import Flags, Floats, Integers
from .._runtime.lazy import lazy
from .._runtime.memory import require_memory
from ._choice.component import refusal
from ._choice.groups import groups_of
from ._choice.stages import Facts, Query, Request, Stage
from ._choice.whole import stages_for
from ._errors import IntractableError
from ._exact.constants import Constants
from ._exact.forest.solver import Forest
from ._exact.solver import Ranker, Solver
from ._model import masks
from ._model.beliefs import Beliefs, Decoding, Findings, Ranking
from ._model.layout import Layout
from ._model.problem import Problem
from ._model.solution import Solution
from ._options import Method, Options
from ._plan.intervals import intervals_of, unlumped
from ._simplify.components import Subgraph

_PLANS_KEPT = 4

_Answer = TypeVar("_Answer")
_Found = TypeVar("_Found", bound=Findings)


class _Plan(NamedTuple):
    request: Request
    stages: list[Stage]
    suits: Callable[[Problem], bool]

    @property
    def solvers(self) -> list[Solver]:
        return [stage.solver for stage in self.stages if stage.solver]

    @property
    def is_exact(self) -> bool:
        return all(stage.is_exact for stage in self.stages)

    def sharing(self, options: Options) -> Options:
        return options._replace(n_estimated=sum(not stage.is_exact for stage in self.stages))

    @property
    def work(self) -> float:
        return sum(stage.work for stage in self.stages)


class Planner:
    """Answers queries about one layout, and remembers its latest plans."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self._plans: dict[Hashable, _Plan] = {}

    def __reduce__(self) -> tuple[type["Planner"], tuple[Layout]]:
        return Planner, (self.layout,)  # a result is pickled without the plans

    def stages(self, problem: Problem, effort: float) -> Iterator[list[Stage]]:
        """What `infer` would do by default, for each group of rows."""
        for _, part, request in self._groups(masks.read(problem).problem, "auto", "sums", effort):
            yield self._plan(part, request).stages

    def is_exact(self, problem: Problem, effort: float) -> bool:
        """Whether `infer` would be by default. A stage whose cost depends on the numbers is run."""

        def run(problem: Problem, plan: _Plan) -> bool:
            for stage in plan.stages if plan.is_exact else ():
                if isinstance(stage.solver, Forest):
                    stage.solver.require_tractable(problem)
                elif stage.solver and stage.may_fall_back:
                    beliefs = Beliefs(problem.n_rows, problem.parameters)
                    stage.solver.infer(problem, beliefs, Options())
            return plan.is_exact

        try:
            groups = self._groups(masks.read(problem).problem, "auto", "sums", effort)
            return all(self._run(part, request, run) for _, part, request in groups)
        except IntractableError:
            return False

    def infer(self, problem: Problem, method: Method, options: Options) -> Solution:
        """log Z and its gradient. A row with no allowed state has -inf and NaN."""

        def run(problem: Problem) -> Beliefs:
            beliefs = Beliefs(problem.n_rows, problem.parameters, may_wait=True)
            follow = functools.partial(with_lumped, beliefs.doubts)
            for rows, part, request in self._groups(problem, method, "sums", options.effort):
                if part is problem:
                    return self._run(part, request, follow)
                beliefs.put(rows, self._run(part, request, follow))
            return beliefs

        def with_lumped(doubts: list[str], problem: Problem, plan: _Plan) -> Beliefs:
            beliefs = self._infer(problem, plan, options, doubts[:1])
            if lumped := [stage.lumped for stage in plan.stages if stage.lumped.size]:
                solve = functools.partial(self._unlumped, problem, plan.request, plan.work)
                beliefs.deferred.append(_LumpedBeliefs(np.concatenate(lumped), solve, problem))
            return beliefs

        def solve(reading: masks.Reading) -> Solution:
            log_z = (beliefs := _blaming_masks(run, reading, problem)).log_partition
            void, offsets = list(beliefs.infeasible), reading.offsets + problem.offsets
            log_z[void], beliefs.logits[void] = -np.inf, np.nan
            reading.require_unrivalled(log_z)
            if np.isinf((log_z + offsets)[log_z > -np.inf]).any():
                raise ValueError(
                    "log Z is beyond the range of a float; use -inf to forbid states, and scale "
                    "down the other terms"
                )
            return Solution(reading.problem, beliefs, offsets)

        return masks.solve(problem, solve)

    def decode(
        self, problem: Problem, method: Method, options: Options, n_draws: int, itemsize: int
    ) -> Decoding:
        """Draws, or the best state, of which the caller will make a copy with this itemsize."""
        shape = self.layout.n_variables, n_draws
        dtype = np.dtype(np.uint8 if self.layout.names.most_states <= 256 else np.int32)
        n_bytes = problem.n_rows * max(1, shape[0]) * n_draws * (itemsize + 2 * dtype.itemsize)
        require_memory(n_bytes, "the sample", "draw fewer at a time")

        def run(problem: Problem) -> Decoding:
            decoding = Decoding(np.zeros((problem.n_rows, *shape), dtype))
            query: Query = "sums" if options.rng else "mode"
            own = functools.partial(follow, decoding.doubts)
            for rows, part, request in self._groups(problem, method, query, options.effort):
                if part is problem:
                    return self._run(part, request, own)
                if not decoding.infeasible:
                    decoding.put(rows, self._run(part, request, own))
            return decoding

        def follow(doubts: list[str], problem: Problem, plan: _Plan) -> Decoding:
            decoding = Decoding(np.zeros((problem.n_rows, *shape), dtype))
            decoding.doubts += doubts[:1]
            for solver in plan.solvers:
                if not decoding.infeasible:
                    solver.decode(problem, decoding, plan.sharing(options))
            return decoding

        def solve(reading: masks.Reading) -> Decoding:
            decoding = _blaming_masks(run, reading, problem)
            require_feasible(problem, decoding.infeasible)
            if reading.has_masks and n_draws:
                first = decoding.states[:, :, 0].astype(np.int32).reshape(*problem.shape, -1)
                reading.require_unrivalled(reading.problem.relative_score(first).ravel())
            return decoding

        return masks.solve(problem, solve)

    def rank(
        self, problem: Problem, method: Method, effort: float, k: int, over: Integers | None
    ) -> list[Ranking]:
        """For each row, the k best states of some variables, with the others summed out."""
        n, sizes = self.layout.n_variables, self.layout.states.sizes
        k = int(min(k, np.prod(sizes if over is None else sizes[over], dtype=np.float64)))
        require_memory(k * (200 + 24 * n) * problem.n_rows, "the states", "ask for fewer")
        require_feasible(problem, problem.conflicts)
        is_maximised = None if over is None else np.isin(np.arange(n), over)

        def rank(problem: Problem) -> list[Ranking]:
            none = Ranking(np.zeros(0, np.int64), np.zeros(1), np.zeros((1, 0), np.int32))
            found = [none] * problem.n_rows
            groups = self._groups(problem, method, "ranking", effort, is_maximised)
            for rows, part, request in groups:
                for solver in self._plan(part, request).solvers:
                    for i, row in enumerate(rows):
                        found[row] = found[row].times(cast(Ranker, solver).rank(part.only(i), k), k)
            return found

        def solve(reading: masks.Reading) -> list[Ranking]:
            found = rank(reading.problem)
            if not all(ranking.scores.size for ranking in found):
                self.decode(problem, method, Options(effort=effort), 1, 1)  # whose error says why
                raise masks.PaidMaskError
            # As with -inf, states that pay a mask are left out, unless they could rank higher.
            reading.require_unrivalled(np.array([ranking.scores[-1] for ranking in found]))
            offsets = np.broadcast_to(reading.offsets + problem.offsets, problem.n_rows)
            return [r._replace(scores=r.scores + x) for r, x in zip(found, offsets, strict=True)]

        return masks.solve(problem, solve)

    def observe(self, problem: Problem, states: Integers) -> Solution:
        """With every variable observed, so that the beliefs are the statistics of the states."""
        n = self.layout.n_variables
        shape = broadcast(states=states.shape[:-1], parameters=problem.shape)
        rows = np.broadcast_to(np.arange(problem.n_rows).reshape(problem.shape), shape).ravel()
        beliefs, seen = Beliefs(rows.size, problem.parameters), copy.copy(problem)
        if rows.size:
            states = np.broadcast_to(states, (*shape, n)).reshape(rows.size, n)
            seen = problem.take(rows).given(np.arange(n), states)
            subgraph = Subgraph(np.arange(n), np.arange(self.layout.factors.offsets.size))
            Constants(subgraph).infer(seen, beliefs, Options())
        seen.shape = shape
        return Solution(seen, beliefs, np.zeros(1))

    def _groups(
        self,
        problem: Problem,
        method: Method,
        query: Query,
        effort: float,
        is_maximised: Flags | None = None,
    ) -> Iterator[tuple[Integers, Problem, Request]]:
        """Each group of rows that shares a plan, with its problem and its request."""

        def request_for(part: Problem) -> Request:
            return Request(method, query, effort, part.n_rows > 1, intervals_of(part), is_maximised)

        whole = request_for(problem)
        for rows, stage in groups_of(problem, whole, self._work_of):
            part = problem if rows.size == problem.n_rows else problem.take(rows)
            request = whole if part is problem else request_for(part)
            yield rows, part, request._replace(stage=stage)

    def _work_of(self, problem: Problem, request: Request) -> float:
        """For one row, or infinity unless the answer is exact."""
        plan = self._plan(problem, request)
        return plan.work if plan.is_exact else math.inf

    def _run(
        self, problem: Problem, request: Request, run: Callable[[Problem, _Plan], _Answer]
    ) -> _Answer:
        """Run a plan. If a tilted count fails all its fallbacks, plan again without tilting."""
        plan = self._plan(problem, request)
        try:
            return run(problem, plan)
        except IntractableError:
            if request.method == "exact" or not any(stage.may_fall_back for stage in plan.stages):
                raise
        return run(problem, self._plan(problem, request._replace(may_tilt=False)))

    def _plan(self, problem: Problem, request: Request) -> _Plan:
        if request.stage or not problem.n_rows:
            return _Plan(request, [request.stage] if request.stage else [], lambda _: True)
        parts: tuple[Any, ...] = *request, np.packbits(problem.is_free)
        key = tuple(x.tobytes() if isinstance(x, np.ndarray) else x for x in parts)
        if (plan := self._plans.get(key)) is None or not plan.suits(problem):
            facts, stages = Facts(problem), []
            for stage in stages_for(problem, request, facts):
                if not stage.solver:
                    raise refusal(self.layout, stage, request.method)
                stages.append(stage)
            plan = _Plan(request, stages, facts.as_test())
        # The dict is replaced whole, and so needs no lock that a fork could leave held.
        others = [item for item in self._plans.items() if item[0] != key]
        self._plans = dict([*others, (key, plan)][-_PLANS_KEPT:])
        return plan

    def _infer(self, problem: Problem, plan: _Plan, options: Options, doubts: list[str]) -> Beliefs:
        """Run a plan's solvers. With `doubts` the query will be refused, so estimates are cut."""
        beliefs = Beliefs(problem.n_rows, problem.parameters, may_wait=bool(plan.request.stage))
        beliefs.doubts += doubts
        for solver in plan.solvers:
            if len(beliefs.infeasible) < problem.n_rows:
                solver.infer(problem, beliefs, plan.sharing(options))
        factors = self.layout.factors  # a fallback may have written beliefs that are deferred
        for a in (a for stage in plan.stages if stage.may_fall_back for a in stage.lumped):
            size = self.layout.totals[a - factors.first_count] + 1
            beliefs.values[:, factors.offsets[a] :][:, :size] = 0.0
        return beliefs

    def _unlumped(
        self, problem: Problem, request: Request, work: float, counts: Integers
    ) -> Beliefs | None:
        """Solve again with these counts' totals kept apart, unless they are cheaper one by one."""
        own = counts - self.layout.factors.first_count
        intervals = unlumped(request.intervals, self.layout.totals, own)
        request = request._replace(intervals=intervals, counts=counts)
        if counts.size == 1 and request.method == "auto":
            request = request._replace(method="exact")
        plan = self._plan(problem, request)
        is_cheap = counts.size == 1 or (plan.is_exact and plan.work <= counts.size * (work + 1e6))
        return self._infer(problem, plan, Options(), []) if is_cheap else None


class _LumpedBeliefs:
    """A `Deferred` that solves again for the counts whose highest totals shared a cell."""

    def __init__(
        self, lumped: Integers, solve: Callable[[Integers], Beliefs | None], problem: Problem
    ) -> None:
        self._lumped, self._solve, self._problem = set(lumped.tolist()), solve, problem

    @lazy
    def _together(self) -> Beliefs | None:
        return self._solve(np.array(sorted(self._lumped)))

    def __call__(self, factors: Integers, size: int) -> Floats:
        out = np.zeros((self._problem.n_rows, factors.size, size))
        if factors[0] in self._lumped and (beliefs := self._together or self._solve(factors)):
            start = self._problem.layout.factors.offsets[factors[0]]
            out[:, 0] = beliefs.values[:, start : start + size]
            beliefs.add_deferred(factors, out)
        return out


def _blaming_masks(
    run: Callable[[Problem], _Found], reading: masks.Reading, given: Problem
) -> _Found:
    """Run a query, and tell a row with no allowed state from one whose states all have masks."""
    found = run(reading.problem)
    if found.infeasible and (reading.has_masks or given.layout.has_repeated_pairs):
        infeasible = run(given.support()).infeasible
        if not infeasible or (
            isinstance(found, Beliefs) and len(infeasible) < len(found.infeasible)
        ):
            raise masks.PaidMaskError
        found.infeasible = infeasible
    found.infeasible |= given.conflicts
    return found


def require_feasible(problem: Problem, infeasible: dict[int, str]) -> None:
    """Raise for the first row that allows no state."""
    if infeasible:
        row = min(infeasible)
        index = tuple(map(int, np.unravel_index(row, problem.shape))) if problem.shape else ()
        cure = "; or keep only the cases for which infer gives a finite log_partition"
        raise InfeasibleError(
            f"in row {index} of the batch, " * bool(index)
            + infeasible[row]
            + cure * problem.has_cases
        )
