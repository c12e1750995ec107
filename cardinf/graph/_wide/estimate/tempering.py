"""Estimating by Markov chains, plain or tempered. Until the runs agree, all counts as burn-in."""

import math
from collections.abc import Callable

import numpy as np
from scipy import special

from ...._kernels.numerics.arrays import Floats, Integers
from ...._runtime.lazy import lazy
from ...._runtime.simd import WIDTH
from ...._runtime.threads import run_blocks
from ..._progress import Advance
from ..model import Model
from ..sampling.chains import Chains
from .check import Estimate, Goal
from .importance import Importance
from .tallies import N_RUNS, Tallies

_FIRST_SWEEPS, _N_TUNINGS, _N_PARTS = 48, 6, 8
_DRAWS_PER_RUN = 0.6  # over atol², in one step; more would add little
_NEARLY_MIXED = 2.0  # the mixing gap at which burn-in ends
_APART = 0.1  # the variance between runs, in some probability, above which they have not met
_STEEP_FALL = 4.0  # in a log price, after which the runs start again
_LEAST_LOOKS, _FALSE_PEAK = 4, 1e-3  # for a run's bound on log Z; the chance that it is too high
_MOST_ROUNDS = 100  # of drawing again in place of states with a broken factor


class Tempering:
    """Independent runs of chains, as one of the samplers in a `Race`.

    Attributes
    ----------
    work, estimate : as in `Importance`
    least_log_partition : what log Z must reach, to hold the peak that any of the runs is in
    least_log_masses : for each state of each variable, the log weight of the runs' last draws there
    """

    def __init__(
        self,
        model: Model,
        make: Callable[[], Chains],
        goal: Goal,
        base: Importance | None,
        first_cost: float = 0.0,
    ) -> None:
        """`base` estimates log Z at the power 0, if hard constraints make that hard to count."""
        self._model, self._make, self._goal, self._base = model, make, goal, base
        self._first_cost, self._n_sweeps, self._has_mixed = first_cost, 0, False
        self.work, self.least_log_partition = 0.0, -math.inf
        self.least_log_masses = np.full(model.logits.size, -np.inf)
        self._apart_for = 0.0  # in work
        self.estimate: Estimate | None = None

    @lazy
    def _chains(self) -> Chains:
        return self._make()

    @property
    def name(self) -> str:
        """What error messages call this sampler."""
        return "tempered chains" if self._chains.betas.size > 1 else "Markov chains"

    def can_help(self) -> bool:
        """Plain chains say nothing of log Z, but must meet before the particles are believed."""
        if self._goal.aim != "log_partition" or not self.estimate:
            return True
        return self._chains.betas.size > 1 or self.estimate.is_split

    def cost(self, growth: float) -> float:
        """The work that `advance` would take with this growth."""
        if not self.work:
            return self._first_cost * max(1, growth / 4)
        n_sweeps = (growth - 1 if self._has_mixed else 1.5 * growth) * self._n_sweeps
        return 1.3 * n_sweeps * self._chains.sweep_work

    def advance(self, growth: float, report: Advance) -> None:
        """Grow the number of sweeps by a factor, and update the estimate."""
        chains, n_sweeps = self._chains, max(_FIRST_SWEEPS, int(growth * self._n_sweeps))
        if self.estimate:
            chains.focus(self._model.maxima(self.estimate.stderr[: self._model.logits.size]) ** 2)
        if not self._has_mixed:
            self._warm_up(n_sweeps // (2 * _N_TUNINGS), report)
        n_sweeps, tallies = -(-(n_sweeps - self._n_sweeps) // _N_PARTS), self._tallies
        for_accuracy = _N_PARTS * n_sweeps * self._goal.atol**2 / _DRAWS_PER_RUN
        spacing = max(for_accuracy, N_RUNS * tallies.draw_work / chains.sweep_work)
        n_draws = math.ceil(n_sweeps / max(1, spacing))
        spacing, masses = -(-n_sweeps // n_draws), []
        for _ in range(_N_PARTS):
            for states, scores in chains.draw(n_draws, spacing, report):
                self._add(states, spacing * (scores > -np.inf).astype(np.float64))
            masses.append(chains.peak_masses())
        self._n_sweeps += _N_PARTS * n_draws * spacing
        self.work += _N_PARTS * n_draws * (spacing * chains.sweep_work + N_RUNS * tallies.draw_work)
        self.least_log_partition = _heaviest_peak(masses)
        last = states[:, :, -1].swapaxes(1, 2)[scores[:, -1] > -np.inf]
        self.least_log_masses = _log_masses(self._model, last)
        if tallies.n_draws:
            self.estimate = Estimate(self._model, tallies, self._log_zs(report), are_unbiased=False)
            self._has_mixed = self.estimate.mixing_gap <= _NEARLY_MIXED
            length = self.work - self._work_before
            if N_RUNS * self.estimate.stderr.max() ** 2 > _APART:
                self._apart_for = max(self._apart_for, length * min(1, self.estimate.disagreement))
            self.estimate.time_apart = self._apart_for / length

    def _warm_up(self, n_sweeps: int, report: Advance) -> None:
        chains = self._chains
        before = chains.prices.logs[-1]
        for _ in range(_N_TUNINGS):
            self._burn(n_sweeps, report)
            chains.tune()
        # Prices that were far too high may have drawn all the runs into one peak.
        if has_fallen := (before - chains.prices.logs[-1]).max(initial=0) > _STEEP_FALL:
            chains.restart()
        # New rungs start with the states of colder ones, which would make log Z too high.
        if has_fallen or chains.betas.size > 1:
            self._burn(_N_TUNINGS * n_sweeps, report)
            chains.set_betas(chains.betas)
        self._tallies, self._n_sweeps, self._n_offered = Tallies(self._model, WIDTH), 0, 0
        self._work_before = self.work

    def _burn(self, n_sweeps: int, report: Advance) -> None:
        next(self._chains.draw(1, n_sweeps, report))
        self.work += n_sweeps * self._chains.sweep_work

    def _add(self, states: Integers, weights: Floats) -> None:
        def run(block: slice) -> None:
            for g in range(block.start, block.stop):
                self._tallies.add(g, states[g].reshape(states.shape[1], -1), weights[g].ravel())

        run_blocks(run, len(states), int(weights[0].size * self._tallies.draw_work / 3))
        self._tallies.n_draws += int(np.count_nonzero(weights))
        self._n_offered += weights.size

    def _log_zs(self, report: Advance) -> Floats | None:
        """Each run's log Z: the ladder's ratios, plus log Z at β = 0. None if not yet known."""
        if self._chains.betas.size == 1 or self._goal.aim != "log_partition":
            return None
        if (ratios := self._chains.log_ratios()) is None:
            return None
        if not (base := self._base):
            return ratios + float(np.log(self._model.n_allowed()).sum())
        goal, before = self._goal._replace(atol=self._goal.atol / 2), base.work
        while base.work + base.cost(3) < self.work or not base.work:
            if base.estimate and base.estimate.shortfall(goal) <= 1:
                break
            base.advance(3, report)
        self.work += base.work - before
        if not base.estimate or base.estimate.mixing_gap > 1:
            return None
        errors = base.log_zs - base.log_zs.mean()
        return np.asarray(ratios + base.estimate.log_partition + errors)

    def draws(self, n_draws: int, sweeps: int | None) -> Integers:
        """(variables, draws), thinned to be nearly independent. There may be too few."""
        assert self.estimate
        if not self._tallies.n_draws:  # since the latest burn-in, every state has broken a factor
            return np.empty((self._model.sizes.size, 0), np.int32)
        of_slowest = min(self.estimate.disagreement, 0.25) / 4
        correlation = max(N_RUNS / self.estimate.n_effective, of_slowest)
        unbroken = self._tallies.n_draws / self._n_offered
        gap = 2 * self._n_sweeps * min(correlation, 1 / 4) * unbroken
        spacing, found, n_found = sweeps or math.ceil(gap), [], 0
        for _ in range(_MOST_ROUNDS):
            n_more = math.ceil((n_draws - n_found) / N_RUNS / unbroken)
            for states, scores in self._chains.draw(n_more, spacing):
                found.append(states.swapaxes(0, 1)[:, scores > -np.inf])
                n_found += found[-1].shape[1]
        # A few draws must not favour some starts.
        return np.hstack(found)[:, self._chains.rng.permutation(n_found)[:n_draws]]


def _heaviest_peak(masses: list[Floats]) -> float:
    """A lower bound on log Z, from a few noisy ones for each run. Fewer need a wider margin."""
    known = np.ma.masked_invalid(masses)
    known = known[:, known.count(axis=0) >= _LEAST_LOOKS]
    n_looks = known.count(axis=0)
    margins = np.maximum(2, special.stdtrit(n_looks - 1, 1 - _FALSE_PEAK) / np.sqrt(n_looks))
    bounds = known.mean(axis=0) - margins * known.std(axis=0, ddof=1)
    return float(np.ma.filled(bounds, -np.inf).max(initial=-np.inf))


def _log_masses(model: Model, draws: Integers) -> Floats:
    """For each state of each variable, the log weight of the distinct draws that have it."""
    masses = np.full(model.logits.size, -np.inf)
    for draw in {draw.tobytes(): draw for draw in draws}.values():
        own = model.state_starts[:-1] + draw
        masses[own] = np.logaddexp(masses[own], model.score(draw))
    return masses
