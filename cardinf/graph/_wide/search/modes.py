"""Searching for the best states, from local search to a proof, as far as the work allows."""

import math
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from ...._kernels.numerics.arrays import Integers
from ..sampling.minibuckets import BUCKET_WORK, N_PASSES, MiniBuckets
from ..sampling.tilts import logits_added_by
from ..setting import Setting
from .annealing import anneal, best_of
from .ilp import Answer, ModeILP, any_state, relaxation_work, unit_of

Wanted: TypeAlias = Literal["state", "bound", "proof"]

_GAP, _ROUNDING = 2e-6, 1e-12  # within which a bound proves a state; the latter is relative
_QUICK_SHARE = 0.05  # of the work: for annealing, and for a relaxation that is not needed
_SWEEPS_PER_VARIABLE = 100  # at most, in annealing
_COLD, _BUCKET = 1e3, 1 << 12


class Best(NamedTuple):
    """States, the best first. No state scores more than the bound."""

    states: list[Integers]
    bound: float
    is_proved: bool


class Search:
    """The search for the k best states of one row."""

    def __init__(self, setting: Setting, k: int, budget: float) -> None:
        self._setting, self._model, self._k, self._budget = setting, setting.model, k, budget
        model, self._unit = setting.model, unit_of(setting.model)
        self._states = [any_state(model, budget) if setting.likely is None else setting.likely]
        tops = np.maximum.reduceat(model.values, model.table_starts[:-1])[model.tables]
        self._bound = float(model.maxima(model.logits).sum() + tops.sum())
        self._ilp: ModeILP | None = None

    def run(self, wanted: Wanted) -> Best:
        """The cheap steps go first, and each is taken only if there is no proof yet."""
        model, budget, cost = self._model, self._budget, relaxation_work(self._model)
        quick, first = _QUICK_SHARE * budget, model.first_count
        of_buckets = N_PASSES * BUCKET_WORK * (model.sizes.size * bool(first) + first / 4)
        if cost <= quick:
            self._relax()
        if self._k > 1 or not self._is_proved():
            most = _SWEEPS_PER_VARIABLE * (1 + model.sizes.size)
            self._states = anneal(self._setting, self._states[0], self._k, most, quick)
        worth = {"state": 0, "bound": min(2 * of_buckets, budget / 4), "proof": budget}[wanted]
        if quick < cost <= worth:
            self._relax()
        if wanted == "proof" and self._ilp and not self._is_proved():
            self._take(self._ilp.solve(model.score(self._states[0]), [], budget))
        worth = quick if self._ilp else budget / 4
        if wanted != "state" and of_buckets <= worth and not self._is_proved():
            self._bound = min(self._bound, self._bucket_bound())
        is_proved, bound = self._is_proved(), self._bound
        is_proved = is_proved and (self._k == 1 or (wanted == "proof" and self._prove_the_rest()))
        return Best(self._states, max(bound, model.score(self._states[0])), is_proved)

    def _relax(self) -> None:
        if self._k > 1 or not self._is_proved():
            self._ilp = ilp = ModeILP(self._model)
            self._take(ilp.relax(self._states[0], self._setting.beliefs, self._budget))

    def _prove_the_rest(self) -> bool:
        """Each further state is the best one that differs from those before it."""
        for rank in range(1, self._k):
            if not self._ilp:
                return False
            least = max(map(self._model.score, self._states[rank:]), default=-math.inf)
            self._bound = math.inf
            self._take(self._ilp.solve(least, self._states[:rank], self._budget))
            if rank == len(self._states):
                return self._bound == -math.inf  # there are no more
            if not self._is_proved(rank):
                return False
        return True

    def _is_proved(self, rank: int = 0) -> bool:
        score = self._model.score(self._states[rank])
        return self._bound - score <= _GAP * self._unit + _ROUNDING * abs(score)

    def _take(self, answer: Answer) -> None:
        """Take in an answer's bound, and round its pseudo-marginals to an allowed state."""
        model, self._bound, chances = self._model, min(self._bound, answer.bound), answer.chances
        if chances is None:
            return
        state: Integers | None = model.best(chances)
        if model.score(model.best(chances)) == -math.inf:
            logs = np.log(np.maximum(chances, 1e-6))
            preferences = np.where(model.logits > -np.inf, logs, -np.inf)
            state = self._setting.starts.near(preferences, self._setting.rng)
        if state is not None:
            self._states = best_of(model, [*self._states, state], self._k)

    def _bucket_bound(self) -> float:
        """Bound the best score by the mini-bucket log Z at a low temperature, under the tilts."""
        model, shifts = self._model, self._setting.tilts.shifts
        cold = model.powered(_COLD)
        logits = cold.logits + _COLD * logits_added_by(model, shifts)
        buckets = MiniBuckets(cold, logits, self._setting.order, _BUCKET)
        bound = (buckets.bound + model.maxima(buckets.logits).sum()) / _COLD
        for (_, values), shift in zip(model.potentials(), shifts, strict=True):
            bound += (values - shift * np.arange(values.size)).max()
        return float(bound)
