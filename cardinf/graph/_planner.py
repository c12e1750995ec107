"""Answering a graph's queries, with plans that are kept for the next."""

import functools
from collections.abc import Callable, Hashable
from typing import Literal, NamedTuple, TypeVar, cast

import numpy as np

from .._checks import InfeasibleError
from .._kernels.numerics.arrays import Flags, Floats, Integers
from .._runtime.lazy import lazy
from .._runtime.memory import require_memory
from ._choice.component import refusal
from ._choice.stages import Facts, Request, Stage
from ._choice.whole import stages_for
from ._errors import IntractableError
from ._exact.forest.solver import Forest
from ._exact.solver import Ranker, Solver
from ._model import masks
from ._model.beliefs import Beliefs, Decoding, Findings, Ranking
from ._model.layout import Layout
from ._model.problem import Problem
from ._model.solution import Solution
from ._options import Method, Options
from ._plan.windows import unlumped, windows_of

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

    def stages(self, problem: Problem, effort: float) -> list[Stage]:
        """What `infer` would do by default."""
        problem = masks.read(problem).problem
        return self._plan(problem, _request(problem, "auto", "sums", effort)).stages

    def is_exact(self, problem: Problem, effort: float) -> bool:
        """Whether `infer` would be by default. A stage whose cost depends on the numbers is run."""
        problem = masks.read(problem).problem

        def run(plan: _Plan) -> bool:
            for stage in plan.stages if plan.is_exact else ():
                if isinstance(stage.solver, Forest):
                    stage.solver.require_tractable(problem)
                elif stage.solver and stage.may_fall_back:
                    beliefs = Beliefs(problem.n_rows, problem.parameters)
                    stage.solver.infer(problem, beliefs, Options())
            return plan.is_exact

        try:
            return self._run(problem, _request(problem, "auto", "sums", effort), run)
        except IntractableError:
            return False

    def infer(self, problem: Problem, method: Method, options: Options) -> Solution:
        """log Z and its gradient. Rows with no allowed state are only noted."""

        def run(problem: Problem) -> Beliefs:
            request = _request(problem, method, "sums", options.effort)
            return self._run(problem, request, functools.partial(with_lumped, problem))

        def with_lumped(problem: Problem, plan: _Plan) -> Beliefs:
            beliefs = self._infer(problem, plan, options)
            if lumped := [stage.lumped for stage in plan.stages if stage.lumped.size]:
                solve = functools.partial(self._unlumped, problem, plan.request, plan.work)
                beliefs.deferred.append(_LumpedBeliefs(np.concatenate(lumped), solve, problem))
            return beliefs

        def solve(reading: masks.Reading) -> Solution:
            log_z = (beliefs := _blaming_masks(run, reading, problem)).log_partition
            log_z[list(beliefs.infeasible)] = -np.inf
            reading.require_unrivalled(log_z)
            if np.isinf((log_z + reading.offsets)[log_z > -np.inf]).any():
                raise ValueError(
                    "log Z is beyond the range of a float; use -inf to forbid states, and scale "
                    "down the other terms"
                )
            return Solution(reading.problem, beliefs, reading.offsets)

        return masks.solve(problem, solve)

    def decode(
        self, problem: Problem, method: Method, options: Options, n_draws: int, itemsize: int
    ) -> Decoding:
        """Draws, or the best state, of which the caller will make a copy with this itemsize."""
        shape = problem.n_rows, self.layout.n_variables, n_draws
        dtype = np.dtype(np.uint8 if self.layout.names.most_states <= 256 else np.int32)
        n_bytes = shape[0] * max(1, shape[1]) * n_draws * (itemsize + 2 * dtype.itemsize)
        require_memory(n_bytes, "the sample", "draw fewer at a time")

        def run(problem: Problem) -> Decoding:
            request = _request(problem, method, "sums" if options.rng else "mode", options.effort)
            return self._run(problem, request, functools.partial(follow, problem))

        def follow(problem: Problem, plan: _Plan) -> Decoding:
            decoding = Decoding(np.zeros(shape, dtype))
            for solver in plan.solvers:
                if not decoding.infeasible:
                    solver.decode(problem, decoding, plan.sharing(options))
            return decoding

        def solve(reading: masks.Reading) -> Decoding:
            require_feasible(problem, decoding := _blaming_masks(run, reading, problem))
            if reading.has_masks and n_draws:
                first = decoding.states[:, :, 0].astype(np.int32).reshape(*problem.shape, -1)
                reading.require_unrivalled(reading.problem.log_score(first).ravel())
            return decoding

        return masks.solve(problem, solve)

    def rank(
        self, problem: Problem, method: Method, effort: float, k: int, over: Integers | None
    ) -> list[Ranking]:
        """For each row, the k best states of some variables, with the others summed out."""
        n, sizes = self.layout.n_variables, self.layout.states.sizes
        k = int(min(k, np.prod(sizes if over is None else sizes[over], dtype=np.float64)))
        require_memory(k * (200 + 24 * n) * problem.n_rows, "the states", "ask for fewer")
        is_maximised = None if over is None else np.isin(np.arange(n), over)

        def rank(problem: Problem, row: int) -> Ranking:
            ranking = Ranking(np.zeros(0, np.int64), np.zeros(1), np.zeros((1, 0), np.int32))
            request = _request(problem, method, "ranking", effort, is_maximised)
            for solver in self._plan(problem, request).solvers:
                ranking = ranking.times(cast(Ranker, solver).rank(problem.only(row), k), k)
            return ranking

        def solve(reading: masks.Reading) -> list[Ranking]:
            found = [rank(reading.problem, row) for row in range(problem.n_rows)]
            if not all(ranking.scores.size for ranking in found):
                self.decode(problem, method, Options(effort=effort), 1, 1)  # whose error says why
                raise masks.PaidMaskError
            # As with -inf, states that pay a mask are left out, unless they could rank higher.
            reading.require_unrivalled(np.array([ranking.scores[-1] for ranking in found]))
            offsets = np.broadcast_to(reading.offsets, problem.n_rows)
            return [r._replace(scores=r.scores + x) for r, x in zip(found, offsets, strict=True)]

        return masks.solve(problem, solve)

    def _run(self, problem: Problem, request: Request, run: Callable[[_Plan], _Answer]) -> _Answer:
        """If a large count proves too hard for its linear method, plan again without that."""
        plan = self._plan(problem, request)
        try:
            return run(plan)
        except IntractableError:
            if request.method == "exact" or not any(stage.may_fall_back for stage in plan.stages):
                raise
        return run(self._plan(problem, request._replace(may_tilt=False)))

    def _plan(self, problem: Problem, request: Request) -> _Plan:
        if not problem.n_rows:
            return _Plan(request, [], lambda _: True)
        parts = *request, np.packbits(problem.is_free)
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

    def _infer(self, problem: Problem, plan: _Plan, options: Options) -> Beliefs:
        beliefs = Beliefs(problem.n_rows, problem.parameters)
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
        windows = unlumped(request.windows, self.layout.totals, own)
        request = request._replace(windows=windows, counts=counts)
        if counts.size == 1 and request.method == "auto":
            request = request._replace(method="exact")
        plan = self._plan(problem, request)
        is_cheap = counts.size == 1 or (plan.is_exact and plan.work <= counts.size * (work + 1e6))
        return self._infer(problem, plan, Options()) if is_cheap else None


class _LumpedBeliefs:
    """A `Deferred` for the counts whose highest totals shared a cell. They are asked for singly."""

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


def _request(
    problem: Problem,
    method: Method,
    query: Literal["sums", "mode", "ranking"],
    effort: float,
    is_maximised: Flags | None = None,
) -> Request:
    return Request(method, query, effort, problem.n_rows > 1, windows_of(problem), is_maximised)


def _blaming_masks(
    run: Callable[[Problem], _Found], reading: masks.Reading, given: Problem
) -> _Found:
    """Run a query. A row that has states, but none that avoids the masks, is refused."""
    found = run(reading.problem)
    if found.infeasible and (reading.has_masks or given.layout.has_repeated_pairs):
        infeasible = run(given.support()).infeasible
        if not infeasible or (
            isinstance(found, Beliefs) and len(infeasible) < len(found.infeasible)
        ):
            raise masks.PaidMaskError
        found.infeasible = infeasible
    return found


def require_feasible(problem: Problem, findings: Findings) -> None:
    """Raise for the first row that allows no state."""
    if findings.infeasible:
        row = min(findings.infeasible)
        index = tuple(map(int, np.unravel_index(row, problem.shape))) if problem.shape else ()
        raise InfeasibleError(
            f"in row {index} of the batch, " * bool(index) + findings.infeasible[row]
        )
