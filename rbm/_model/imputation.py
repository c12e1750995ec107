"""E[missing values | the rest of their row] = Σ_h p(h | the rest) E[missing values | h]."""

import numpy as np
from numpy.typing import NDArray

from cardinf._runtime.forks import delaying_forks

from .._linalg.arrays import Array
from .machine import Machine

# Listing a hidden state costs a row about as much as this share of a Gibbs step.
_STATES_PER_STEP = 64
_BURN_IN = 0.2


def conditional_means(
    machine: Machine, rows: Array, known: NDArray[np.bool_], n_steps: int, rng: np.random.Generator
) -> Array:
    """The means of the visible units. `rows` holds zeros where they are not known."""
    n_states = machine.hidden.count_states(len(machine.parameters.hidden_bias))
    if n_states <= _STATES_PER_STEP * n_steps:
        return _by_enumeration(machine.astype(np.float64), rows, known)
    return _by_sampling(machine, rows.astype(machine.parameters.weights.dtype), known, n_steps, rng)


@delaying_forks
def _by_enumeration(machine: Machine, rows: Array, known: NDArray[np.bool_]) -> Array:
    (weights, hidden_bias, visible_bias), visible, hidden = machine
    drives, missing = machine.hidden_drive(rows), 1.0 - known
    peaks, totals, sums = np.full((len(rows), 1), -np.inf), np.zeros((len(rows), 1)), 0.0 * missing
    for states in hidden.states(len(hidden_bias), max(machine.width, len(rows))):
        pushes = states @ weights.T
        summed_out = visible.log_normaliser(visible_bias[:, None], pushes[..., None])
        logs = drives @ states.T + missing @ summed_out.T - hidden.energy(states, hidden_bias)
        new_peaks = np.maximum(peaks, logs.max(axis=1, keepdims=True))
        earlier, chances, peaks = np.exp(peaks - new_peaks), np.exp(logs - new_peaks), new_peaks
        totals = earlier * totals + chances.sum(axis=1, keepdims=True)
        sums = earlier * sums + chances @ visible.mean(pushes + visible_bias)
    means: Array = sums / totals
    return means


def _by_sampling(
    machine: Machine, rows: Array, known: NDArray[np.bool_], n_steps: int, rng: np.random.Generator
) -> Array:
    """A chain for each row. It averages the means, which have less noise than the draws."""
    parameters, visible, hidden = machine
    states = np.where(known, rows, visible.mean(parameters.visible_bias[None]))
    sums, n_discarded = np.zeros(rows.shape), int(_BURN_IN * n_steps)
    for step in range(n_steps):
        inputs = parameters.visible_input(hidden.sample(machine.hidden_input(states), rng))
        if step >= n_discarded:
            sums += visible.mean(inputs)
        states = visible.redraw(inputs, rows, known, rng)
    return sums / (n_steps - n_discarded)
