"""Dividing the work among the samplers, until one passes the check or the budget runs out.

Particles suit sparse tables and hard constraints, plain chains suit images, and tempered chains
suit dense models with several peaks. The one that promises to finish cheapest goes next. They fail
in different ways, so each that is cheap gets a turn, and may refute the others.
"""

import collections
import functools
import math
from typing import NamedTuple, TypeAlias

import numpy as np

from ...._kernels.numerics.arrays import Integers
from ...._runtime.memory import require_memory
from ..._progress import Advance, progress_bar
from ..sampling.tilts import fit_tilts
from ..setting import Setting
from .check import Estimate, Goal
from .importance import Importance
from .initial import DispersedStarts
from .tallies import N_RUNS, Tallies
from .tempering import Tempering

Sampler: TypeAlias = Importance | Tempering

_LEAST_WORK, _LEAST_SHARE = 1e8, 0.02  # each sampler's least work, capped at this share of all
_EARLY = 4  # times the least work; particles that cost no more go first, to suggest starts
_LEAST_GROWTH, _MOST_GROWTH, _SURPLUS = 1.25, 4.0, 1.2
_REFUTED = 100.0  # the shortfall given to an estimate that another sampler contradicts
_SLACK = 0.05  # by which noisy bounds on log Z may cross
_MISSED_MASS = 1.5  # times atol; log Z has four times that, and the chains are noisy
_PATIENCE = 0.05  # of the work, after which a method whose runs get no closer is given up
_FIRST_RUNGS, _DRAW_BYTES = 8, 24
# Runs are stuck if their disagreement is large, and has hardly fallen over the last few looks.
_LARGE_GAP, _LEAST_FALL, _RECENT = 2, 0.85, 3
_PRECISE = 0.1  # a shortfall at which noise cannot be why an estimate is refuted


class Outcome(NamedTuple):
    """The sampler that came nearest to the goal, and its estimate or else that of the starts."""

    method: Sampler
    estimate: Estimate
    shortfall: float  # as in `Estimate`
    is_near: bool  # the runs agree, and only need more precision


class Race:
    """Runs the samplers on one row, on construction. It raises only if it finds no allowed state.

    Attributes
    ----------
    initial : where the chains started
    outcome : what came nearest to the goal
    """

    def __init__(self, setting: Setting, goal: Goal, budget: float) -> None:
        self.setting, self.goal, self._budget = setting, goal, budget
        self._least = min(_LEAST_WORK, _LEAST_SHARE * budget) * (goal.aim != "rough draws")
        model, rng = setting.model, setting.rng
        self._particles = Importance(model, lambda: setting.order, setting.tilts, rng)
        self._mixing_gaps: dict[Sampler, list[float]] = collections.defaultdict(list)
        with progress_bar(budget, "Estimating") as report:
            if setting.likely is None or self._particles.cost(1) < _EARLY * self._least:
                self._particles.advance(1, report)
            self.initial = DispersedStarts(setting, self._particles.survivors, budget)
            self._methods: list[Sampler] = [self._particles, *self._chains(report)]
            while step := self._next():
                (method := step[0]).advance(step[1], report)
                mixing_gap = method.estimate.mixing_gap if method.estimate else math.inf
                self._mixing_gaps[method].append(mixing_gap)
        self.outcome = self._best()

    def draws(self, n_draws: int, sweeps: int | None) -> Integers:
        """(variables, draws). If the sampler gives too few it has failed, and starts fill in."""
        method, starts = self.outcome.method, self.initial.states
        require_memory(_DRAW_BYTES * n_draws * starts[0].size, "the sample", "draw fewer at a time")
        found = method.draws(n_draws, sweeps) if method.estimate else starts[0][:, None]
        if found.shape[1] < n_draws:
            self.outcome = self.outcome._replace(shortfall=math.inf, is_near=False)
        spare = [starts[i % N_RUNS][:, None] for i in range(found.shape[1], n_draws)]
        return np.hstack([found, *spare])

    def _chains(self, report: Advance) -> list[Tempering]:
        """Plain and tempered chains. The former take a step, to predict the latter's cost."""
        setting, goal, initial, base = self.setting, self.goal, self.initial, None
        plain = Tempering(model := setting.model, functools.partial(initial.chains, 1), goal, None)
        plain.advance(1, report)
        if not initial.are_apart:
            return [plain]
        if goal.aim == "log_partition" and model.values.min(initial=0) == -np.inf:
            flat = model.powered(0.0)
            tilts = fit_tilts(flat, flat.logits)
            base = Importance(flat, lambda: setting.order, tilts, setting.rng)
        cost = (_FIRST_RUNGS + math.sqrt(model.sizes.size)) * plain.work
        ladder = functools.partial(initial.chains, _FIRST_RUNGS)
        return [plain, Tempering(model, ladder, goal, base, cost)]

    def _next(self) -> tuple[Sampler, float] | None:
        """The sampler to advance and the factor by which its work is to grow, or None to stop."""
        for method in self._methods:
            if method.work + method.cost(2) < 2 * self._least and method.work < self._least:
                return method, _MOST_GROWTH if method.cost(_MOST_GROWTH) < self._least else 2
        for chains in self._methods[1:2] if self.goal.aim != "rough draws" else ():
            is_cheap = chains.work + chains.cost(2) < _LEAST_SHARE * self._budget
            if is_cheap and self._may_yet_refute_particles(chains):
                return chains, 2
        left, offers = self._budget - sum(method.work for method in self._methods), []
        for method in self._methods:
            if (shortfall := self._shortfall(method)) <= 1:
                return None
            growth = float(np.clip(_SURPLUS * shortfall, _LEAST_GROWTH, _MOST_GROWTH))
            growth = growth if method.cost(growth) <= left else min(growth, 2)
            if method.cost(growth) <= left and self._has_hope(method):
                # Runs that still disagree overstate the work that is left, often by far.
                needed = math.sqrt(growth * max(growth, min(shortfall, _REFUTED)))
                total = (method.work or 2 * method.cost(1)) + method.cost(needed)
                offers.append((total, method, growth))
        return min(offers, key=lambda offer: offer[0])[1:] if offers else None

    def _may_yet_refute_particles(self, chains: Sampler) -> bool:
        """Chains that are too noisy to contradict the particles may have found a missed peak."""
        if not chains.estimate:
            return True
        if not (estimate := self._particles.estimate) or self._shortfall(self._particles) > 1:
            return False
        return estimate.gaps(chains.estimate).max() > self.goal.atol and not self._is_stuck(chains)

    def _is_stuck(self, method: Sampler) -> bool:
        *earlier, last = self._mixing_gaps[method] or [0.0]
        recent = earlier[-_RECENT:]
        return len(recent) == _RECENT and last >= max(_LARGE_GAP, _LEAST_FALL * max(recent))

    def _has_hope(self, method: Sampler) -> bool:
        """More work helps neither runs that are stuck, nor precise ones that are refuted."""
        estimate = method.estimate
        is_precise = estimate is not None and estimate.shortfall(self.goal) < _PRECISE
        is_long = method.work > _PATIENCE * self._budget
        return method.can_help() and not (is_long and (self._is_stuck(method) or is_precise))

    def _shortfall(self, method: Sampler) -> float:
        if not method.estimate:
            return math.inf
        shortfall = method.estimate.shortfall(self.goal)
        return shortfall if self._is_credible(method) else max(_REFUTED, shortfall)

    def _is_independent(self, method: Sampler) -> bool:
        return method is self._particles or self.initial.are_apart

    def _is_credible(self, method: Sampler) -> bool:
        if not (estimate := method.estimate) or not self._is_independent(method):
            return False
        # A state, or a peak that a chain sits in, may outweigh the whole estimate.
        least = max(self.initial.best_score, *(each.least_log_partition for each in self._methods))
        if max(least, estimate.least_log_partition) > estimate.most_log_partition + _SLACK:
            return False
        for other in self._methods:
            if not (theirs := other.estimate) or other is method:
                continue
            if estimate.lacks(other.least_log_masses, self.goal.atol):
                return False
            is_trusted = theirs.mixing_gap <= 1 and self._is_independent(other)
            if is_trusted and theirs.contradicts(estimate, self.goal.atol):
                return False
            # The particles' proposal follows one peak of a count, and log Z would lack the others.
            if method is self._particles and (
                theirs.is_split or theirs.count_gap(estimate) > _MISSED_MASS * self.goal.atol
            ):
                return False
        return True

    def _best(self) -> Outcome:
        best = min(self._methods, key=lambda method: (not method.estimate, self._shortfall(method)))
        if not (estimate := best.estimate):
            tallies = Tallies(self.setting.model, 1)
            for run, state in enumerate(self.initial.states):
                tallies.add(run, state[:, None], np.ones(1))
            tallies.n_draws = N_RUNS
            estimate = Estimate(self.setting.model, tallies, None, are_unbiased=False)
        agrees = estimate.shortfall(self.goal._replace(atol=math.inf)) <= 1
        return Outcome(best, estimate, self._shortfall(best), agrees and self._is_credible(best))
