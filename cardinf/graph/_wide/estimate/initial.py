"""Overdispersed starts for the chains, so that their agreement means something."""

from collections.abc import Iterator

import numpy as np

from ...._kernels.numerics.arrays import Integers
from ..sampling.chains import Chains
from ..sampling.sites import sites_of
from ..sampling.starts import Starts
from ..search.annealing import anneal
from ..search.ilp import any_state
from ..setting import Setting
from .tallies import N_RUNS

_ANNEALING_SWEEPS, _ANNEALING_SHARE, _EXTREME = 600, 1e-3, 20.0
_N_BEST, _N_PARTICLES, _N_PEAKS, _N_LIKELY = 2, 6, 3, 4  # runs; the rest start at random


class DispersedStarts:
    """An allowed state for each run. It raises if it finds none.

    Attributes
    ----------
    states : one for each run. The first is the best found
    best_score : of that
    are_apart : whether local search found enough. Chains that start together may stay together
    """

    def __init__(self, setting: Setting, particles: list[Integers], work: float) -> None:
        self._setting, model = setting, setting.model
        known = particles if setting.likely is None else [*particles, setting.likely]
        best = max(known, key=model.score) if known else any_state(model, work)
        scattered = [state for state in self._scattered() if state is not None]
        states = anneal(setting, best, _N_BEST, _ANNEALING_SWEEPS, _ANNEALING_SHARE * work)
        states += [*particles[:_N_PARTICLES], *scattered, *particles[_N_PARTICLES:]]
        self.states = [states[run % len(states)] for run in range(N_RUNS)]
        self.best_score, self.are_apart = model.score(states[0]), 2 * len(scattered) >= N_RUNS
        self._sites = sites_of(model, setting.tilts, states[0])

    def chains(self, n_rungs: int) -> Chains:
        """Chains from these starts: plain, or with a geometric ladder from β = 0 to 1."""
        model = self._setting.model
        chains = Chains(model, self._sites, self.states, self._setting.rng)
        if n_rungs > 1:
            terms = np.append(model.logits, model.values)
            hottest = 0.1 / max(1, abs(terms[terms > -np.inf]).max())
            chains.set_betas(np.append(0, np.geomspace(hottest, 1, n_rungs - 1)))
        return chains

    def _scattered(self) -> Iterator[Integers | None]:
        """Starts at multimodal counts' peaks, at both extremes, near the beliefs, at random."""
        setting, model, rng = self._setting, self._setting.model, self._setting.rng
        peaked = model.peaked_potentials()
        for origin, own in sorted(peaked, key=lambda each: -each[1].size)[:_N_PEAKS]:
            values = model.values.copy()
            values[origin : origin + own.size][own < own.max()] = -np.inf
            yield Starts(model._replace(values=values)).near(setting.cavities, rng)
        neutral = setting.starts.neutral
        indices = np.arange(neutral.size) - np.repeat(model.state_starts[:-1], model.sizes)
        ramp = _EXTREME * indices
        preferences = [neutral + ramp, neutral - ramp, *[setting.beliefs] * _N_LIKELY]
        for preferred in preferences + [neutral] * (N_RUNS - _N_BEST - len(preferences)):
            yield setting.starts.near(preferred + rng.gumbel(size=preferred.size), rng)
