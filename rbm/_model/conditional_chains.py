"""Tempered chains for rows with gaps, and more of them until their means are known well enough."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from .._linalg.arrays import Array, Indices, blocks
from . import tempering
from .machine import Machine
from .tempering import Base, Flags, anneal, scatter, softmax, spread_levels

_N_SCOUTS, _SCOUTING_STEPS = 512, 20  # the Gibbs chains around whose ends the base is laid
_N_HEAVIEST = 8  # of a row's chains, which the next try's base covers too
_MOST_SWEEPS = 1 << 23
_LONG = 24  # sweeps, in a path or after it
# A row needs a longer path if fewer chains than this are effective. So does a row with noisy means
# whose effective share is below the first of these, or below the second if its path is long.
_LEAST_EFFECTIVE, _LEAST_SHARES = 12, (1 / 8, 1 / 24)
# Three standard errors must be within a tenth of a standard deviation: 0.05 for a probability.
_MOST_ERROR = 0.1 / 3


class Effort(NamedTuple):
    """The work that is spent on one row."""

    n_chains: int = 48
    n_annealing: int = 6  # sweeps in each chain's path
    n_averaged: int = 12  # and after it

    @classmethod
    def of(cls, n_sweeps: int) -> Self:
        """About so many sweeps in all."""
        n_chains = math.isqrt(n_sweeps)
        half = max(1, n_sweeps // n_chains // 2)
        return cls(n_chains, half, half)

    def with_longer_paths(self) -> Self:
        """For chains whose weights are too uneven."""
        return self._replace(n_chains=2 * self.n_chains, n_annealing=3 * self.n_annealing)

    def with_less_noise(self) -> Self:
        """Long chains that are still noisy do not mix, and only more of them will help."""
        if self.n_averaged < _LONG:
            return self._replace(n_chains=2 * self.n_chains, n_averaged=2 * self.n_averaged)
        return self._replace(n_chains=3 * self.n_chains)


class _Estimate(NamedTuple):
    """An entry for each row."""

    means: Array
    errors: Array  # the largest standard error, in standard deviations
    n_effective: Array
    heaviest: Array  # states, which lie where the base had too little mass


@dataclass(frozen=True)
class ConditionalChains:
    """Estimates the means of one layer. The gaps of the rows hold zeros."""

    machine: Machine
    of_hidden: bool
    variances: Array | float  # of the data, if they are known, by which errors are judged
    rng: np.random.Generator

    def unchecked(self, rows: Array, known: Flags, n_sweeps: int) -> Array:
        """The means from about so many sweeps for each row."""
        return self._estimate(rows, known, Effort.of(n_sweeps), None).means

    def checked(
        self, rows: Array, known: Flags, effort: Effort, heaviest: Array | None = None
    ) -> Array:
        """The means, from this effort or as much more as each row needs."""
        if effort.n_chains * (effort.n_annealing + effort.n_averaged) > _MOST_SWEEPS:
            raise ValueError(
                f"the chains of {len(rows)} rows with gaps have not settled in {_MOST_SWEEPS:,} "
                f"sweeps each; give the machine's impute or transform a number as n_steps for an "
                f"unchecked answer, and the larger the better"
            )
        means, errors, n_effective, heaviest = self._estimate(rows, known, effort, heaviest)
        is_noisy = errors > _MOST_ERROR
        ample = _LEAST_SHARES[effort.n_annealing >= _LONG] * effort.n_chains
        is_uneven = (n_effective < _LEAST_EFFECTIVE) | (is_noisy & (n_effective < ample))
        for again, more in (
            (is_uneven, effort.with_longer_paths()),
            (is_noisy & ~is_uneven, effort.with_less_noise()),
        ):
            if again.any():
                means[again] = self.checked(rows[again], known[again], more, heaviest[again])
        return means

    def _estimate(
        self, rows: Array, known: Flags, effort: Effort, heaviest: Array | None
    ) -> _Estimate:
        machine, places = self.machine, self._scout(rows, known, heaviest)
        base = Base.around(machine.visible, places, tempering.MOST_COMPONENTS)
        spreads = np.maximum(self.variances, machine.visible.variance + places.var(axis=0))
        is_real = machine.visible.is_real & (not self.of_hidden)
        deviations = np.sqrt(np.where(is_real, spreads, 0.25)) if np.any(is_real) else 0.5
        parts = (
            self._run(base, rows[at], known[at], effort, deviations)
            for at in blocks(len(rows), 4 * effort.n_chains * machine.width)
        )
        return _Estimate(*map(np.concatenate, zip(*parts, strict=True)))

    def _scout(self, rows: Array, known: Flags, heaviest: Array | None) -> Array:
        """Visible means in the modes of the rows' conditional distributions."""
        machine, rng = self.machine, self.rng
        which = rng.permutation(max(len(rows), _N_SCOUTS))[:_N_SCOUTS] % len(rows)
        scouts = np.where(known[which], rows[which], scatter(machine, _N_SCOUTS, rng))
        scouts = machine.gibbs(scouts, _SCOUTING_STEPS, rng, known[which])
        if heaviest is not None:
            scouts[::4] = heaviest[which[::4], rng.integers(_N_HEAVIEST, size=len(which[::4]))]
        return machine.decode(machine.encode(scouts))

    def _run(
        self, base: Base, rows: Array, known: Flags, effort: Effort, deviations: Array | float
    ) -> _Estimate:
        """The annealed chains are resampled, so that no later sweep is spent on a light one."""
        n, rng = effort.n_chains, self.rng
        shape, base = (len(rows), n), base.given(rows, known, n)
        states = base.sample(spread_levels(shape, rng), rng, rows.repeat(n, axis=0))
        states, logs = anneal(self.machine, base, states, effort.n_annealing, rng)
        shares = softmax(logs.reshape(shape))[0]
        order = shares.argsort(axis=1)[:, -_N_HEAVIEST:, None]
        heaviest = np.take_along_axis(states.reshape(*shape, -1), order, 1)
        parents = _resample(shares, rng)
        values = self._time_average(states[parents], known.repeat(n, axis=0), effort.n_averaged)
        means = values.reshape(*shape, -1).mean(axis=1)
        # Copies of one chain are not independent, so their deviations add up before squaring.
        firsts = np.flatnonzero(np.diff(parents, prepend=-1))
        families = np.add.reduceat(values - means.repeat(n, axis=0), firsts) / n
        variances = np.add.reduceat(families**2, np.flatnonzero(firsts % n == 0))
        errors = np.sqrt(variances) / deviations * (self.of_hidden or ~known)
        return _Estimate(means, errors.max(axis=1), 1 / np.vecdot(shares, shares), heaviest)

    def _time_average(self, states: Array, known: Flags, n_sweeps: int) -> Array:
        """Over Gibbs chains. It averages the means, which have less noise than the draws."""
        parameters, visible, hidden = self.machine
        sums = np.zeros((len(states), parameters.weights.shape[self.of_hidden]))
        for _ in range(n_sweeps):
            means, draws = hidden.mean_and_sample(parameters.hidden_input(states, 1.0), self.rng)
            inputs = visible.given(parameters.visible_input(draws), known)
            visible_means, fresh = visible.mean_and_sample(inputs, self.rng)
            sums += means if self.of_hidden else visible_means
            states = np.where(known, states, fresh)
        return sums / n_sweeps


def _resample(shares: Array, rng: np.random.Generator) -> Indices:
    """For each row, as many of its chains again, in order and as flat indices."""
    ends = np.floor(shares.cumsum(axis=1) * (n := shares.shape[1]) + rng.random((len(shares), 1)))
    ends[:, -1] = n
    copies = np.diff(ends.clip(max=n).astype(np.intp), prepend=0)
    return np.repeat(np.arange(shares.size), copies.ravel())
