"""Sharing the work among the methods, until one passes the check or the work runs out.

Guided particles suit sparse tables and hard constraints, plain chains suit images, and tempered
chains suit dense models with several peaks. The one that promises to finish cheapest goes next.
They are blind in different ways, so each that is cheap gets a turn, and may refute the others.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import numpy as np

from ...._kernels.numerics.arrays import Integers
from ...._runtime.lazy import lazy
from ..._progress import progress
from ..model import is_concave
from ..sampling.chains import Chains
from ..sampling.sites import Sites, sites_of
from ..sampling.starts import Starts
from ..sampling.tilts import fit_tilts
from ..search.annealing import anneal
from ..search.programme import any_state
from ..setting import Setting
from .check import Estimate, Goal
from .importance import Importance
from .tallies import N_RUNS, Tallies
from .tempering import Tempering

Method: TypeAlias = Importance | Tempering

_LEAST_WORK, _LEAST_SHARE = 1e8, 0.02  # what each method gets, unless that is over this share
_LEAST_GROWTH, _MOST_GROWTH, _SURPLUS = 1.25, 4.0, 1.2
_EARLY = 4  # times that; particles whose first step takes no more go first
_REFUTED = 100.0  # as a shortfall
_FIRST_RUNGS, _ANNEALING_SWEEPS, _N_PEAKS = 8, 100, 3
_PATIENCE = 0.05  # of the work, after which a method whose runs get no closer is given up


class Outcome(NamedTuple):
    """A method and its estimate, or that of the starts if no method has any."""

    method: Method
    estimate: Estimate
    shortfall: float  # as in `Estimate`
    is_near: bool  # the runs agree, and only need more precision


class Race:
    """For one row. It is run as it is made, and raises only if it finds no allowed state.

    Attributes
    ----------
    outcome : what came nearest to the goal
    least_log_partition : the score of the best state found
    """

    def __init__(self, setting: Setting, goal: Goal, budget: float) -> None:
        self.setting, self.goal, self._budget = setting, goal, budget
        self._least = min(_LEAST_WORK, _LEAST_SHARE * budget) * (goal.aim != "rough draws")
        model, tilts = setting.model, setting.tilts
        self._particles = Importance(model, lambda: setting.order, tilts, setting.rng)
        self._methods: list[Method] = [self._particles]
        self._roughnesses: dict[Method, list[float]] = {}
        self.outcome, self.least_log_partition = self._run(), self._best_score

    def draws(self, n_draws: int, sweeps: int | None) -> Integers:
        """(variables, draws). If the check has failed, the starts may have to fill in."""
        method = self.outcome.method
        found = method.draws(n_draws, sweeps) if method.estimate else self._starts[0][:, None]
        spare = [self._starts[i % N_RUNS][:, None] for i in range(found.shape[1], n_draws)]
        return np.hstack([found, *spare])

    def _run(self) -> Outcome:
        setting, particles = self.setting, self._particles
        with progress(self._budget, "Estimating") as report:
            if setting.likely is None or particles.cost(1) < _EARLY * self._least:
                particles.advance(1, report)  # which may suggest starts
            plain = Tempering(setting.model, lambda: self._chains(1), self.goal, None)
            plain.advance(1, report)
            n_rungs = _FIRST_RUNGS + math.sqrt(setting.model.sizes.size)
            tempered = Tempering(
                setting.model,
                lambda: self._chains(_FIRST_RUNGS),
                self.goal,
                self._base(),
                n_rungs * plain.work,
            )
            self._methods += [plain, tempered] if self._are_apart else [plain]
            while step := self._next():
                (method := step[0]).advance(step[1], report)
                roughness = method.estimate.roughness if method.estimate else math.inf
                self._roughnesses.setdefault(method, []).append(roughness)
        best = min(self._methods, key=lambda method: (not method.estimate, self._shortfall(method)))
        if not (estimate := best.estimate):
            tallies = Tallies(setting.model, 1)
            for run, state in enumerate(self._starts):
                tallies.add(run, state[:, None], np.ones(1))
            tallies.n_draws = N_RUNS
            estimate = Estimate(setting.model, tallies, None, are_unbiased=False)
        shortfall = self._shortfall(best)
        return Outcome(
            best, estimate, shortfall, estimate.roughness <= 1 and self._is_credible(best)
        )

    def _next(self) -> tuple[Method, float] | None:
        """A method, and the factor by which its work is to grow."""
        for method in self._methods:
            if method.work + method.cost(2) < 2 * self._least and method.work < self._least:
                return method, _MOST_GROWTH if method.cost(_MOST_GROWTH) < self._least else 2
        left, offers = self._budget - sum(method.work for method in self._methods), []
        for method in self._methods:
            if (shortfall := self._shortfall(method)) <= 1:
                return None
            growth = float(np.clip(_SURPLUS * shortfall, _LEAST_GROWTH, _MOST_GROWTH))
            growth = growth if method.cost(growth) <= left else min(growth, 2)
            if method.cost(growth) <= left and self._has_hope(method):
                promise = max(growth, min(shortfall, _REFUTED)) ** 0.5 * growth**0.5
                offers.append(
                    ((method.work or 2 * method.cost(1)) + method.cost(promise), method, growth)
                )
        return min(offers, key=lambda offer: offer[0])[1:] if offers else None

    def _has_hope(self, method: Method) -> bool:
        """More work helps neither runs that are stuck, nor precise ones that are refuted."""
        *earlier, last = self._roughnesses.get(method, [0.0])
        is_stuck = len(earlier) > 2 and last >= max(2, 0.85 * max(earlier[-3:]))
        is_precise = method.estimate is not None and method.estimate.shortfall(self.goal) < 0.1
        is_tired = method.work > _PATIENCE * self._budget
        return method.can_reach(self.goal) and not (is_tired and (is_stuck or is_precise))

    def _shortfall(self, method: Method) -> float:
        if not method.estimate:
            return math.inf
        shortfall = method.estimate.shortfall(self.goal)
        return shortfall if self._is_credible(method) else max(_REFUTED, shortfall)

    def _is_credible(self, method: Method) -> bool:
        if not (estimate := method.estimate) or not (self._are_apart or method is self._particles):
            return False
        # A state, or a peak that a chain sits in, may outweigh the whole estimate.
        least = max(self._best_score, *(other.least_log_partition for other in self._methods))
        if least > estimate.log_partition + 4 * estimate.log_partition_stderr + self.goal.atol:
            return False
        for other in self._methods:
            if not (theirs := other.estimate) or other is method:
                continue
            is_heard = theirs.roughness <= 1 and (other is self._particles or self._are_apart)
            if is_heard and theirs.contradicts(estimate, self.goal.atol):
                return False
            if method is self._particles and theirs.is_split:  # their guide follows one peak
                return False
        return True

    @lazy
    def _best_score(self) -> float:
        return self.setting.model.score(self._starts[0])

    @lazy
    def _scattered(self) -> list[Integers]:
        """Allowed states at both extremes, near the beliefs and at random, if all were found."""
        setting, blind, rng = self.setting, self.setting.starts.blind, self.setting.rng
        ramp = np.arange(blind.size) - np.repeat(
            setting.model.state_starts[:-1], setting.model.sizes
        )
        wishes = [blind + 20.0 * ramp, blind - 20.0 * ramp, *[setting.beliefs] * 4]
        wishes += [blind] * (N_RUNS - 2 - len(wishes))
        nearby = (setting.starts.near(wish + rng.gumbel(size=wish.size), rng) for wish in wishes)
        return [state for state in (*self._at_peaks(), *nearby) if state is not None]

    def _at_peaks(self) -> Iterator[Integers | None]:
        """For some counts that may have several peaks, a state at the potential's highest."""
        model = self.setting.model
        peaked = [(origin, own) for origin, own in model.potentials() if not is_concave(own)]
        for origin, own in sorted(peaked, key=lambda each: -each[1].size)[:_N_PEAKS]:
            values = model.values.copy()
            values[origin : origin + own.size][own < own.max()] = -np.inf
            yield Starts(model._replace(values=values)).near(
                self.setting.cavities, self.setting.rng
            )

    @property
    def _are_apart(self) -> bool:
        """Chains that start together can agree by staying together."""
        return len(self._scattered) >= N_RUNS // 2

    @lazy
    def _starts(self) -> list[Integers]:
        """One for each run, as far apart as they can be. The first is the best state found."""
        setting, found = self.setting, self._particles.survivors
        known = found if setting.likely is None else [*found, setting.likely]
        best = (
            max(known, key=setting.model.score) if known else any_state(setting.model, self._budget)
        )
        starts = [
            *anneal(setting, best, 2, _ANNEALING_SWEEPS, self._budget),
            *found[:6],
            *self._scattered,
            *found[6:],
        ]
        return [starts[run % len(starts)] for run in range(N_RUNS)]

    @lazy
    def _sites(self) -> Sites:
        return sites_of(self.setting.model, self.setting.tilts, self._starts[0])

    def _chains(self, n_rungs: int) -> Chains:
        model = self.setting.model
        chains = Chains(model, self._sites, self._starts, self.setting.rng)
        if n_rungs > 1:
            terms = np.append(model.logits, model.values)
            hottest = 0.1 / max(1, abs(terms[terms > -np.inf]).max())
            chains.set_betas(np.append(0, np.geomspace(hottest, 1, n_rungs - 1)))
        return chains

    def _base(self) -> Importance | None:
        setting = self.setting
        if self.goal.aim != "log_partition" or setting.model.values.min(initial=0) > -np.inf:
            return None
        flat = setting.model.powered(0.0)
        return Importance(flat, lambda: setting.order, fit_tilts(flat, flat.logits), setting.rng)
