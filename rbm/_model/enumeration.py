"""Exact answers, by listing the states of one layer and summing out the other."""

import functools
from collections.abc import Iterator

import numpy as np
from scipy.special import logsumexp

from cardinf._runtime.forks import delaying_forks

from .._linalg.arrays import Array
from .machine import Machine

# The cost of enumeration is states × units: some seconds, and some minutes.
MOST_AUTOMATIC_COST, MOST_EXACT_COST = 2**30, 2**35


def enumeration_cost(machine: Machine) -> float:
    """The states of the layer that has fewer, times the units of both."""
    return min(_state_counts(machine)) * sum(machine.parameters.weights.shape)


@delaying_forks
def exact_log_partition(machine: Machine) -> Array:
    """log Z, for each length if the visible units have a column of them."""
    parts = (logsumexp(logs, axis=-1) for _, logs in _listing(machine.astype(np.float64)))
    total: Array = functools.reduce(np.logaddexp, parts)
    return total


@delaying_forks
def exact_samples(machine: Machine, n_samples: int, rng: np.random.Generator) -> Array:
    """Independent draws. Each block takes over its share of those made from the blocks before."""
    (n_visible, n_hidden), lists_visible = machine.parameters.weights.shape, _lists_visible(machine)
    dtype, log_total = machine.parameters.weights.dtype, -np.inf
    draws = np.empty((n_samples, n_visible if lists_visible else n_hidden), dtype)
    for states, logs in _listing(machine.astype(np.float64)):
        log_total = np.logaddexp(log_total, own := logsumexp(logs))
        n_taken = rng.binomial(n_samples, np.exp(own - log_total))
        chosen = rng.choice(len(states), n_taken, p=np.exp(logs - own))
        draws[rng.choice(n_samples, n_taken, replace=False)] = states[chosen]
    return draws if lists_visible else machine.sample_visible(draws, rng)


def _listing(machine: Machine) -> Iterator[tuple[Array, Array]]:
    """Blocks of states, with the log of the part of Z that each holds."""
    (weights, hidden_bias, visible_bias), visible, hidden = machine
    if _lists_visible(machine):
        for states in visible.states(len(visible_bias), machine.width):
            yield states, -machine.free_energy(states)
        return
    for states in hidden.states(len(hidden_bias), max(machine.width, np.size(visible.length))):
        own = visible.length * (states @ hidden_bias) - hidden.energy(states, 0 * hidden_bias)
        yield states, own + visible.log_normaliser(visible_bias, states @ weights.T)


def _lists_visible(machine: Machine) -> bool:
    n_visible_states, n_hidden_states = _state_counts(machine)
    return n_visible_states < n_hidden_states


def _state_counts(machine: Machine) -> tuple[float, float]:
    n_visible, n_hidden = machine.parameters.weights.shape
    return machine.visible.count_states(n_visible), machine.hidden.count_states(n_hidden)
