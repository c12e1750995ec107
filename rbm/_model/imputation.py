"""The means of a machine's units, given the part of each row that is known.

A row's gaps are summed over if they have few states, or else the hidden layer is. Any other row
gets tempered chains.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cardinf._runtime.forks import delaying_forks

from .._linalg.arrays import Array
from .._linalg.products import dense, has_gaps
from .conditional_chains import ConditionalChains, Effort
from .machine import Machine
from .tempering import Flags, softmax

# At so many hidden states, or states of a row's gaps, enumeration costs as much as chains would.
# With only a few rows the limits are raised, since an exact answer is then cheap in all.
_MOST_HIDDEN_STATES, _MOST_GAP_STATES, _FEW_ROWS = 1 << 20, 1 << 11, 64
_MOST_BOOST = 4  # the most that the limit on hidden states is raised
# Hidden states are listed for all rows at once. So many cost as much as one state of a row's
# gaps, and so many as starting on the row.
_STATES_PER_GAP_STATE, _STATES_PER_ROW = 500, 10_000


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
        weights, known = self.machine.parameters.weights, ~np.isnan(rows)
        rows = np.where(known, rows, 0).astype(np.float64)
        known = self.machine.visible.settled(rows, known)
        means = np.empty((len(rows), weights.shape[self.of_hidden]))
        by_hidden, by_gaps = self._routes(known)
        if by_hidden.any():
            means[by_hidden] = self._listing_hidden(rows[by_hidden], known[by_hidden])
        for row in np.flatnonzero(by_gaps):
            means[row] = self._listing_gaps(rows[row], ~known[row])
        if (rest := ~(by_hidden | by_gaps)).any():
            means[rest] = self._tempering(rows[rest].astype(weights.dtype), known[rest])
        return means if self.of_hidden else np.where(known, rows, means)

    def _routes(self, known: Flags) -> tuple[Flags, Flags]:
        """The rows that are summed over the hidden states, and those summed over their gaps'."""
        parameters, visible, hidden = self.machine
        boost = max(1, _FEW_ROWS // len(known))
        counts = [visible.select(~own).count_states(int((~own).sum())) for own in known]
        by_gaps = np.array([count <= _MOST_GAP_STATES * boost for count in counts])
        n_states = hidden.count_states(len(parameters.hidden_bias))
        if n_states > _MOST_HIDDEN_STATES * min(boost, _MOST_BOOST):
            return np.zeros_like(by_gaps), by_gaps
        # That sum cannot rule out some of a category's values.
        flat = np.zeros(known.shape)
        is_whole = (known | (visible.mean(visible.given(flat, known)) == visible.mean(flat))).all(1)
        is_quicker = np.array(
            [n_states <= _STATES_PER_GAP_STATE * count + _STATES_PER_ROW for count in counts]
        )
        by_hidden = is_whole & (is_quicker | ~by_gaps)
        return by_hidden, by_gaps & ~by_hidden

    @delaying_forks
    def _listing_hidden(self, rows: Array, known: Flags) -> Array:
        machine = self.machine.astype(np.float64)
        (weights, hidden_bias, visible_bias), visible, hidden = machine
        drives, gaps, average = machine.hidden_drive(rows), 1.0 - known, _RunningMean()
        for states in hidden.states(len(hidden_bias), max(machine.width, len(rows))):
            pushes = states @ weights.T
            logs = drives @ states.T + gaps @ visible.log_normalisers(visible_bias, pushes).T
            logs -= hidden.energy(states, hidden_bias)
            average.add(logs, states if self.of_hidden else visible.mean(pushes + visible_bias))
        return average.means

    @delaying_forks
    def _listing_gaps(self, row: Array, gaps: Flags) -> Array:
        (weights, hidden_bias, visible_bias), visible, hidden = self.machine
        inputs, own, average = row @ weights + hidden_bias, visible.select(gaps), _RunningMean()
        for states in own.states(int(gaps.sum()), self.machine.width):
            drives = states @ weights[gaps]
            logs = hidden.log_normaliser(inputs, drives) + states @ visible_bias[gaps]
            average.add(logs[None], hidden.mean(inputs + drives) if self.of_hidden else states)
        if self.of_hidden:
            return average.means
        means = row.copy()
        means[gaps] = average.means[0]
        return means

    def _tempering(self, rows: Array, known: Flags) -> Array:
        chains = ConditionalChains(self.machine, self.of_hidden, self.variances, self.rng)
        if self.n_steps is None:
            return chains.checked(rows, known, Effort())
        return chains.unchecked(rows, known, self.n_steps)


class _RunningMean:
    """A running mean of values, under a row of log weights for each of some rows."""

    log_total: Array | float = -np.inf
    means: Array = np.zeros(())

    def add(self, logs: Array, values: Array) -> None:
        shares, own = softmax(logs)
        self.log_total = np.logaddexp(self.log_total, own)
        self.means = self.means + np.exp(own - self.log_total)[:, None] * (
            shares @ values - self.means
        )
