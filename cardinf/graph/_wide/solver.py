"""The solver for wide components: it hands each row to the method that the query calls for."""

import functools
from typing import NamedTuple

import numpy as np

from ..._kernels.numerics.arrays import Integers
from ..._runtime.lazy import lazy
from .._model.arrays import FREE
from .._model.beliefs import Beliefs, Correction, Decoding, Findings, Progress, Ranking
from .._model.problem import Problem, Row
from .._options import MODE_STOPPING, Method, Options, Stopping
from .._plan.network import Network
from .._plan.search import Orders
from .._simplify.components import Components, Subgraph
from .estimate.check import Aim, Estimate, Goal
from .estimate.race import Race
from .propagation.loopy import Loopy
from .search.cut import Cut
from .search.modes import Search, Wanted
from .setting import Setting

# For one row, at an effort of 1. The budget grows with each variable, and by less in a search.
_WORK, _WORK_PER_VARIABLE, _SEARCH_WORK = 2e10, 1e6, 1e5
_QUICK_SHARE, _SHARE_AFTER_REFUSAL = 0.2, 0.01
_GUIDING = Stopping(max_iter=30, tol=1e-2, damping=0.3)  # samplers need only rough messages
_OTHERWISE = (
    'pass method="approximate" for a quick answer that is unchecked, or method="exact" to wait '
    "for one that is exact. The best so far is this error's `estimate`"
)


class Found(NamedTuple):
    """The best states of one row."""

    ranking: Ranking
    progress: Progress


class Wide:
    """Solves any components. Under "auto", each failed check or proof is noted as a doubt.

    Attributes
    ----------
    budget : the most work for one row
    """

    def __init__(
        self,
        components: Components,
        subgraph: Subgraph,
        intervals: Integers,
        method: Method,
        effort: float,
    ) -> None:
        self._components, self._subgraph, self._intervals = components, subgraph, intervals
        self._is_quick = method == "approximate"
        self.budget = effort * (_WORK + _WORK_PER_VARIABLE * subgraph.variables.size)
        self._search_share = effort * (_WORK + _SEARCH_WORK * subgraph.variables.size) / self.budget

    def infer(self, problem: Problem, beliefs: Beliefs, options: Options) -> None:
        """Estimate the beliefs. If log Z needs more work, a lower bound stands in until read."""
        beliefs.is_exact = False
        if self._is_quick:
            self._loopy.infer(problem, beliefs, options)
            return
        for row in range(problem.n_rows):
            with beliefs.solving(row):
                arguments = problem.only(row), options, self._budget_after(beliefs)
                race = self._race(*arguments, "probabilities")
                beliefs.doubts += self._doubts(race, "every probability")
                self._write(race, beliefs, row)
                least, goal = race.initial.best_score, race.goal._replace(aim="log_partition")
                beliefs.log_partition[row] += least
                if race.outcome.shortfall > 1 or race.outcome.estimate.shortfall(goal) > 1:
                    beliefs.pending.append(functools.partial(self._correct, *arguments, row, least))
                else:
                    beliefs.corrections.append(_correction(race.outcome.estimate, row, least, []))

    def _write(self, race: Race, beliefs: Beliefs, row: int) -> None:
        estimate, positions = race.outcome.estimate, race.setting.positions
        own = np.flatnonzero(~positions.is_off)
        beliefs.logits[row, positions.states[own]] = estimate.means[own].clip(0, 1)
        beliefs.stderr[row, positions.states[own]] = estimate.stderr[own]
        beliefs.values[row, positions.entries] += estimate.means[positions.states.size :]
        beliefs.score_variances[row] += estimate.score_stderr**2

    def _correct(
        self, problem: Problem, options: Options, budget: float, row: int, least: float
    ) -> Correction:
        race = self._race(problem, options, budget, "log_partition")
        return _correction(race.outcome.estimate, row, least, self._doubts(race, "log Z"))

    def decode(self, problem: Problem, decoding: Decoding, options: Options) -> None:
        """Draw states, or find the best."""
        for row, states in enumerate(decoding.states):
            one, budget = problem.only(row), self._budget_after(decoding)
            with decoding.solving(row):
                if options.rng is None:
                    ranking, progress = self._search(one.row(0), options, 1, budget)
                    states[ranking.variables, 0] = ranking.states[0]
                    decoding.gaps[row] += ranking.gap
                    decoding.doubts += ranking.doubts
                    decoding.note(progress if ranking.doubts else Progress())
                elif states.shape[1]:
                    decoding.doubts += self._draw(one, options, budget, states)
            if decoding.infeasible:
                break

    def _draw(self, problem: Problem, options: Options, budget: float, out: Integers) -> list[str]:
        aim: Aim = "rough draws" if self._is_quick else "draws"
        budget *= _QUICK_SHARE if self._is_quick else 1
        race = self._race(problem, options._replace(seed=int(options.key())), budget, aim)
        out[race.setting.positions.variables] = race.draws(out.shape[1], options.sweeps)
        return self._doubts(race, "the draws' marginals")

    def rank(self, problem: Problem, k: int) -> Ranking:
        """The k best states of one row, or none if none is allowed."""
        with Findings().solving(0):
            return self._search(problem.row(0), Options(MODE_STOPPING), k, self.budget).ranking
        own = self._subgraph.variables
        return Ranking(own, np.zeros(0), np.zeros((0, own.size), np.int32))

    def _budget_after(self, findings: Findings) -> float:
        """Once a query is going to be refused, its other rows get only a rough answer."""
        return self.budget * (_SHARE_AFTER_REFUSAL if findings.doubts and not self._is_quick else 1)

    def _race(self, problem: Problem, options: Options, budget: float, aim: Aim) -> Race:
        messages, _ = self._loopy.propagate(problem.row(0), _GUIDING, maximise=False)
        setting = Setting(messages, lambda: self._order, np.random.default_rng(options.seed))
        return Race(setting, Goal(aim, options.atol, options.n_estimated), budget)

    def _search(self, row: Row, options: Options, k: int, budget: float) -> Found:
        """Search for the best states. For k = 1 the score omits what a cut has fixed."""
        row, own = self._cut.fix(row) if k == 1 else row, self._subgraph.variables
        states = np.tile(row.states[own], (k, 1))
        if not (states == FREE).any():
            return Found(Ranking(own, np.zeros(1), states), Progress())
        messages, progress = self._loopy.propagate(row, options.stopping, maximise=True)
        setting = Setting(messages, lambda: self._order, np.random.default_rng(0))
        wanted: Wanted = "bound" if options.needs_bound else "state"
        found, bound, is_proved = Search(setting, k, budget * self._search_share).run(
            wanted if self._is_quick else "proof"
        )
        states, scores = states[: len(found)], np.array([*map(setting.model.score, found)])
        states[:, np.searchsorted(own, setting.positions.variables)] = found
        gap = bound - scores[0]
        doubt = (
            f"could not prove which states of {self._description} are best: another may score up "
            f"to {gap:.3g} more than the best found; raise effort, {_OTHERWISE}"
        )
        ranking = Ranking(own, scores, states, *((0.0, ()) if is_proved else (gap, (doubt,))))
        return Found(ranking, progress)

    def _doubts(self, race: Race, subject: str) -> list[str]:
        (method, estimate, shortfall, is_near), goal = race.outcome, race.goal
        if shortfall <= 1:
            return []
        is_log_z = goal.aim == "log_partition"
        of_log_z = goal.n_errors * estimate.log_partition_stderr
        margin = of_log_z if is_log_z else estimate.margin(goal)
        how_far = (
            f"{method.name} got within {margin:.2g}, and need {shortfall:.2g} times the work"
            if is_near
            else "independent runs still disagree, as they do where the mass has distant peaks"
        )
        return [
            f"could not estimate {subject} to within {goal.atol * (4 if is_log_z else 1):g} for "
            f"{self._description}: {how_far}; raise effort or atol, {_OTHERWISE}"
        ]

    @property
    def _description(self) -> str:
        own, names = self._subgraph.variables, self._components.layout.names
        return f"the {own.size:,} variables joined to {names.name_of(own[0])}"

    @lazy
    def _loopy(self) -> Loopy:
        return Loopy(self._components.layout, self._subgraph)

    @lazy
    def _cut(self) -> Cut:
        return Cut(self._components, self._subgraph)

    @lazy
    def _order(self) -> Integers:
        components = self._components
        network = Network(components.layout, components.is_free, self._subgraph, self._intervals)
        orders = Orders(network)
        if orders.n_peeled == orders.peeled.size:
            return self._subgraph.variables[next(orders.sweeps(), orders.peeled)]
        return self._subgraph.variables[orders.by_fill(np.full(1, np.inf))[0]]


def _correction(estimate: Estimate, row: int, least: float, doubts: list[str]) -> Correction:
    return Correction(row, estimate.log_partition - least, estimate.log_partition_stderr**2, doubts)
