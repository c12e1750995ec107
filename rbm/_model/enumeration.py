"""log Z by listing the states of one layer, and summing out the other."""

import functools
from collections.abc import Iterable

import numpy as np
from scipy.special import logsumexp

from cardinf._runtime.forks import delaying_forks

from .._linalg.arrays import Array
from .machine import Machine


def enumeration_cost(machine: Machine) -> float:
    """The states of the layer that has fewer, times the units of both."""
    return min(_state_counts(machine)) * sum(machine.parameters.weights.shape)


def exact_log_partition(machine: Machine) -> Array:
    """log Z, for each length if the visible units have a column of them."""
    n_visible, n_hidden = machine.parameters.weights.shape
    n_visible_states, n_hidden_states = _state_counts(machine)
    if n_visible_states < n_hidden_states:
        states = machine.visible.states(n_visible, machine.width)
        return _log_total(-machine.free_energy(block) for block in states)
    width = max(machine.width, np.size(machine.visible.length))
    return log_hidden_weight(machine, machine.hidden.states(n_hidden, width))


@delaying_forks
def log_hidden_weight(machine: Machine, states: Iterable[Array]) -> Array:
    """The log of the part of Z that some blocks of distinct hidden states hold."""
    (weights, hidden_bias, visible_bias), visible, hidden = machine
    return _log_total(
        visible.log_normaliser(visible_bias, block @ weights.T)
        + visible.length * (block @ hidden_bias)
        - hidden.energy(block, 0 * hidden_bias)
        for block in states
    )


def _log_total(log_weights: Iterable[Array]) -> Array:
    total: Array = functools.reduce(np.logaddexp, (logsumexp(x, axis=-1) for x in log_weights))
    return total


def _state_counts(machine: Machine) -> tuple[float, float]:
    n_visible, n_hidden = machine.parameters.weights.shape
    return machine.visible.count_states(n_visible), machine.hidden.count_states(n_hidden)
