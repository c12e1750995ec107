"""log Z by annealed importance sampling (Neal 2001; Salakhutdinov and Murray 2008).

The path leads from independent layers to the machine by mixing their energies. A cardinality
potential holds all along it, so the start counts only the allowed states.
"""

import math
import warnings
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp, softmax

from cardinf._runtime.progress import Bar

from .._linalg.arrays import Array, blocks
from .likelihood import log_hidden_weight
from .machine import Machine

_N_SCOUTS, _SCOUTING_SHARE = 200, 0.05
_SEARCH_STEPS = 10
_LEAST_EFFECTIVE_CHAINS = 10
_BOUND_SLACK = 0.02  # nats; a smaller miss is not worth a warning
# Chains mix worst near the machine: (share of the steps taken, inverse temperature reached).
_KNOTS = [0, 0.2, 0.4, 1], [0, 0.5, 0.9, 1]


@dataclass(frozen=True)
class LogPartition:
    """log Z, and how well it is known.

    Attributes
    ----------
    value : float
        log Z in nats.
    stderr : float
        Its standard error as the chains' spread shows it; 0 if exact. It cannot show a mode that
        no chain found.
    exact : bool
        Whether the states were enumerated.
    ess : float
        The effective number of chains; infinite if exact.
    """

    value: float
    stderr: float
    exact: bool
    ess: float

    def __float__(self) -> float:
        return self.value


def estimate_log_partition(
    machine: Machine, n_chains: int, n_temperatures: int, rng: np.random.Generator, verbose: bool
) -> LogPartition:
    """Anneal some chains, average their estimates of Z, and warn if that is too low."""
    n_scouting_steps = math.ceil(_SCOUTING_SHARE * n_temperatures)
    start_bias = machine.visible.bias_for(_scout(machine, n_scouting_steps, rng), _N_SCOUTS)
    with Bar("AIS", n_temperatures, unit="step", disable=not verbose) as bar:
        steps = bar.track(range(1, n_temperatures + 1))
        betas = (float(np.interp(step / n_temperatures, *_KNOTS)) for step in steps)
        log_weights = _anneal(machine, start_bias, n_chains, betas, rng)
    shares = softmax(log_weights)
    result = LogPartition(
        value=float(logsumexp(log_weights)) - math.log(n_chains),
        stderr=float(shares.std(ddof=1)) * math.sqrt(n_chains),
        exact=False,
        ess=1 / float(shares @ shares),
    )
    bound = _lower_bound(machine.astype(np.float64), rng)
    if bound > result.value + 4 * result.stderr + _BOUND_SLACK:
        problem = (
            f"AIS missed a mode: it gives log Z = {result.value:.2f}, but states found by search "
            f"show that it is at least {bound:.2f}; raise n_temperatures and n_chains"
        )
    elif result.ess < _LEAST_EFFECTIVE_CHAINS:
        problem = (
            f"the effective sample size of AIS is {result.ess:.1f} of {n_chains} chains, so log Z "
            f"and its error may be too low; raise n_temperatures or n_chains"
        )
    else:
        return result
    warnings.warn(problem, RuntimeWarning, stacklevel=4)
    return result


def _lower_bound(machine: Machine, rng: np.random.Generator) -> float:
    """A sure lower bound on log Z: the weight of the hidden states that short chains visit.

    Annealing can miss a narrow mode without any sign, but chains from random starts may not.
    """
    inputs: Array = np.zeros((_N_SCOUTS, len(machine.parameters.hidden_bias)))
    visited = []
    for _ in range(_SEARCH_STEPS):
        states = machine.hidden.sample(inputs, rng)
        visited.append(states.astype(np.bool_))
        inputs = machine.parameters.hidden_input(machine.sample_visible(states, rng))
    distinct = np.unique(np.concatenate(visited), axis=0)
    parts = (distinct[rows].astype(np.float64) for rows in blocks(len(distinct), machine.width))
    return log_hidden_weight(machine, parts)


def _scout(machine: Machine, n_steps: int, rng: np.random.Generator) -> Array:
    """Visible means that cover the machine's modes, as the data's means would.

    Gibbs chains from scattered starts fall into many modes. Annealed ones would crowd into a few.
    """
    bias = machine.parameters.visible_bias
    starts = machine.visible.sample(np.linspace(0 * bias, bias, _N_SCOUTS, dtype=bias.dtype), rng)
    ends = machine.gibbs(starts, n_steps, rng)
    means: Array = machine.decode(machine.encode(ends)).mean(axis=0, dtype=np.float64)
    return means


def _anneal(
    machine: Machine,
    start_bias: Array,
    n_chains: int,
    betas: Iterable[float],
    rng: np.random.Generator,
) -> Array:
    """Each chain's estimate of log Z, summed in float64 whatever precision the chains have."""
    parameters, visible, hidden = machine
    start_input = start_bias.astype(parameters.weights.dtype)
    start_bias = start_input.astype(np.float64)
    end_bias = parameters.visible_bias.astype(np.float64)
    no_bias = np.zeros(len(parameters.hidden_bias))
    log_z = visible.log_normaliser(start_bias, 0 * start_bias)
    log_weights = np.full(n_chains, log_z + hidden.log_normaliser(no_bias, no_bias))
    inputs, before = np.tile(start_input, (n_chains, 1)), 0.0
    for beta in betas:
        states = visible.sample(inputs, rng)
        gap = visible.energy(states, start_bias) - visible.energy(states, end_bias)
        logits = parameters.hidden_input(states)
        precise = logits.astype(np.float64)
        log_weights += (beta - before) * gap + hidden.log_normaliser(no_bias, beta * precise)
        log_weights -= hidden.log_normaliser(no_bias, before * precise)
        inputs = beta * parameters.visible_input(hidden.sample(beta * logits, rng))
        inputs += (1 - beta) * start_input
        before = beta
    return log_weights
