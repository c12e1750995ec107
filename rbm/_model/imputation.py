"""The means of a machine's units, given the part of each row that is known.

A row's gaps are summed over if they have few states, or else the hidden layer is. Any other row
gets tempered chains, and more of them until its means are known well enough.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from cardinf._runtime.forks import delaying_forks

from .._linalg.arrays import Array, blocks
from .._linalg.products import dense, has_gaps
from . import tempering
from .machine import Machine
from .tempering import Base, Mask, anneal, scatter, softmax, spread_levels

# Listing takes a row about as long as its chains would, at so many hidden states, or so many
# states of its gaps. It is worth more for a few rows.
_MOST_HIDDEN_STATES, _MOST_GAP_STATES, _FEW_ROWS = 1 << 20, 1 << 11, 64
_N_SCOUTS, _SCOUTING_STEPS, _N_HEAVIEST = 512, 20, 8
_FIRST_CHAINS, _FIRST_STEPS, _LONG_WALK, _MOST_SWEEPS = 48, 6, 24, 1 << 23
_LEAST_EFFECTIVE, _LEAST_EFFECTIVE_SHARE = 12, 1 / 8
# Three of these make a tenth of a standard deviation, which for a chance is 0.05.
_MOST_ERROR = 0.1 / 3


def encode(machine: Machine, n_steps: int | None, block: Any) -> Array:
    """E[h | the known values], for dense or sparse rows. The same block gives the same result."""
    if not has_gaps(block):
        return machine.encode(block)
    rows = dense(block)
    means, is_gapped = machine.encode(np.nan_to_num(rows)), np.isnan(rows).any(axis=1)
    means[is_gapped] = Imputer(machine, True, 0, n_steps, np.random.default_rng(0))(rows[is_gapped])
    return means


@dataclass(frozen=True)
class Imputer:
    """Gives the means of one layer for rows in which NaN marks the gaps."""

    machine: Machine
    of_hidden: bool
    variances: Array | float  # of the data, if they are known, by which errors are judged
    n_steps: int | None  # the sweeps for each row, or None for as many as pass the check
    rng: np.random.Generator

    def __call__(self, rows: Array) -> Array:
        """The means. A known visible unit keeps its value."""
        (weights, hidden_bias, _), visible, hidden = self.machine
        known = ~np.isnan(rows)
        rows = np.where(known, rows, 0).astype(np.float64)
        known = visible.settled(rows, known)
        means = np.empty((len(rows), weights.shape[self.of_hidden]))
        boost = max(1, _FEW_ROWS // len(rows))
        n_states = hidden.count_states(len(hidden_bias))
        counts = [visible.select(~own).count_states(int((~own).sum())) for own in known]
        is_listed = np.array([count <= _MOST_GAP_STATES * boost for count in counts])
        if n_states <= _MOST_HIDDEN_STATES * min(boost, 4):
            even = visible.mean(0 * rows)  # a category that is partly known is not summed alike
            is_whole = (known | (visible.mean(visible.given(0 * rows, known)) == even)).all(axis=1)
            is_quicker = np.array([n_states <= 500 * count + 10_000 for count in counts])
            if (by_hidden := is_whole & (is_quicker | ~is_listed)).any():
                means[by_hidden] = self._listing_hidden(rows[by_hidden], known[by_hidden])
        else:
            by_hidden = np.zeros(len(rows), np.bool_)
        for row in np.flatnonzero(is_listed & ~by_hidden):
            means[row] = self._listing_gaps(rows[row], ~known[row])
        if (rest := ~(is_listed | by_hidden)).any():
            means[rest] = self._tempering(rows[rest].astype(weights.dtype), known[rest])
        return means if self.of_hidden else np.where(known, rows, means)

    @delaying_forks
    def _listing_hidden(self, rows: Array, known: Mask) -> Array:
        machine = self.machine.astype(np.float64)
        (weights, hidden_bias, visible_bias), visible, hidden = machine
        drives, gaps, average = machine.hidden_drive(rows), 1.0 - known, _Average()
        for states in hidden.states(len(hidden_bias), max(machine.width, len(rows))):
            pushes = states @ weights.T
            logs = drives @ states.T + gaps @ visible.log_normalisers(visible_bias, pushes).T
            logs -= hidden.energy(states, hidden_bias)
            average.add(logs, states if self.of_hidden else visible.mean(pushes + visible_bias))
        return average.means

    @delaying_forks
    def _listing_gaps(self, row: Array, gaps: Mask) -> Array:
        (weights, hidden_bias, visible_bias), visible, hidden = self.machine
        inputs, own, average = row @ weights + hidden_bias, visible.select(gaps), _Average()
        for states in own.states(int(gaps.sum()), self.machine.width):
            drives = states @ weights[gaps]
            logs = hidden.log_normaliser(inputs, drives) + states @ visible_bias[gaps]
            average.add(logs[None], hidden.mean(inputs + drives) if self.of_hidden else states)
        if self.of_hidden:
            return average.means
        means = row.copy()
        means[gaps] = average.means[0]
        return means

    def _tempering(self, rows: Array, known: Mask) -> Array:
        if self.n_steps is None:
            return self._settle(rows, known, None, _FIRST_CHAINS, _FIRST_STEPS, _FIRST_STEPS)
        n_chains = math.isqrt(self.n_steps)
        half = max(1, self.n_steps // n_chains // 2)
        return self._estimate(rows, known, None, n_chains, half, half)[0]

    def _settle(
        self,
        rows: Array,
        known: Mask,
        found: Array | None,
        n_chains: int,
        n_steps: int,
        n_kept: int,
    ) -> Array:
        """Rows with few effective chains get a longer path, and noisy ones more sweeps after it."""
        if n_chains * (n_steps + n_kept) > _MOST_SWEEPS:
            raise ValueError(
                f"the chains of {len(rows)} rows with gaps have not settled in {_MOST_SWEEPS:,} "
                f"sweeps each; give the machine's impute or transform a number as n_steps for an "
                f"unchecked answer, and the larger the better"
            )
        means, errors, ess, found = self._estimate(rows, known, found, n_chains, n_steps, n_kept)
        is_noisy, is_few = errors > _MOST_ERROR, ess < _LEAST_EFFECTIVE
        share = _LEAST_EFFECTIVE_SHARE / (1 if n_steps < _LONG_WALK else 3)
        is_uneven = is_noisy & (ess < share * n_chains)
        # Long chains that are still noisy do not mix, and only more of them will help.
        widened = (2, 1, 2) if n_kept < _LONG_WALK else (4, 1, 1)
        longer = is_few | is_uneven
        for again, work in (longer, (2, 3, 1)), (is_noisy & ~longer, widened):
            if again.any():
                more = map(int, np.multiply((n_chains, n_steps, n_kept), work))
                means[again] = self._settle(rows[again], known[again], found[again], *more)
        return means

    def _estimate(
        self,
        rows: Array,
        known: Mask,
        found: Array | None,
        n_chains: int,
        n_steps: int,
        n_kept: int,
    ) -> tuple[Array, ...]:
        """Each row's means, their largest standard error, its effective chains, and the heaviest.

        Those were `found` where the last base had too little mass, so this one covers them.
        """
        machine, rng, results = self.machine, self.rng, []
        which = rng.permutation(max(len(rows), _N_SCOUTS))[:_N_SCOUTS] % len(rows)
        scouts = np.where(known[which], rows[which], scatter(machine, _N_SCOUTS, rng))
        scouts = machine.gibbs(scouts, _SCOUTING_STEPS, rng, known[which])
        if found is not None:
            scouts[::4] = found[which[::4], rng.integers(_N_HEAVIEST, size=len(which[::4]))]
        places = machine.decode(machine.encode(scouts))
        base = Base.around(machine.visible, places, tempering.MOST_COMPONENTS)
        spreads = np.maximum(self.variances, machine.visible.variance + places.var(axis=0))
        is_real = machine.visible.is_real & (not self.of_hidden)
        deviations = np.sqrt(np.where(is_real, spreads, 0.25)) if np.any(is_real) else 0.5
        for part in blocks(len(rows), 4 * n_chains * machine.width):
            shape, own = (len(rows[part]), n_chains), base.given(rows[part], known[part], n_chains)
            states = own.sample(spread_levels(shape, rng), rng, rows[part].repeat(n_chains, axis=0))
            states, logs = anneal(machine, own, states, n_steps, rng)
            values = self._time_average(own, states, n_kept).reshape(*shape, -1)
            shares = softmax(logs.reshape(shape))[0][..., None]
            means = np.sum(shares * values, axis=1)
            errors = np.linalg.norm(shares * (values - means[:, None]), axis=1) / deviations
            errors *= self.of_hidden or ~known[part]
            ess, order = 1 / np.square(shares).sum(axis=(1, 2)), shares.argsort(axis=1)
            heaviest = np.take_along_axis(states.reshape(*shape, -1), order[:, -_N_HEAVIEST:], 1)
            results.append((means, errors.max(axis=1), ess, heaviest))
        return tuple(map(np.concatenate, zip(*results, strict=True)))

    def _time_average(self, base: Base, states: Array, n_steps: int) -> Array:
        """Over Gibbs chains. It averages the means, which have less noise than the draws."""
        (parameters, visible, hidden), known = self.machine, base.known
        sums = np.zeros((len(states), parameters.weights.shape[self.of_hidden]))
        assert known is not None
        for _ in range(n_steps):
            means, draws = hidden.mean_and_sample(parameters.hidden_input(states, 1.0), self.rng)
            inputs = parameters.visible_input(draws)
            sums += means if self.of_hidden else visible.mean(visible.given(inputs, known))
            states = visible.redraw(inputs, states, known, self.rng)
        return sums / n_steps


class _Average:
    """A running mean of values, under a row of log weights for each of some rows."""

    log_total: Array | float = -np.inf
    means: Array = np.zeros(())

    def add(self, logs: Array, values: Array) -> None:
        shares, own = softmax(logs)
        self.log_total = np.logaddexp(self.log_total, own)
        self.means = self.means + np.exp(own - self.log_total)[:, None] * (
            shares @ values - self.means
        )
