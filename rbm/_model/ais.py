"""log Z by annealed importance sampling (Neal 2001; Salakhutdinov and Murray 2008).

The path leads from independent layers to the machine by mixing their energies. A cardinality
potential holds all along it, so the start counts only the allowed states.

The mean of log Z's estimate is too low, which flatters a likelihood. Chains that walk the path
backwards from data err the other way (Burda, Grosse and Salakhutdinov 2015).
"""

import itertools
import math
import warnings
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from cardinf._runtime.progress import Bar

from .._linalg.arrays import Array, blocks
from .enumeration import log_hidden_weight
from .machine import Machine

_N_SCOUTS, _SCOUTING_SHARE = 200, 0.05
_SEARCH_STEPS = 10
_LEAST_EFFECTIVE_CHAINS = 10
_BOUND_SLACK = 0.02  # nats; a smaller miss is not worth a warning
# Chains mix worst near the machine: (share of the steps taken, inverse temperature reached).
_KNOTS = [0, 0.15, 0.45, 1], [0, 0.5, 0.9, 1]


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


class Annealing(NamedTuple):
    """The options of a run."""

    n_temperatures: int
    rng: np.random.Generator
    verbose: bool
    means: Array | None  # the machine's visible means, if they are known


def estimate_log_partition(machine: Machine, n_chains: int, options: Annealing) -> LogPartition:
    """Anneal some chains, average their estimates of Z, and warn if that is too low."""
    start_bias = _start_bias(machine, options)
    states = machine.visible.sample(np.tile(start_bias, (n_chains, 1)), options.rng)
    log_weights = _anneal(machine, start_bias, states, options, is_reversed=False)
    shares = softmax(log_weights)
    result = LogPartition(
        value=float(logsumexp(log_weights)) - math.log(n_chains),
        stderr=float(shares.std(ddof=1)) * math.sqrt(n_chains),
        exact=False,
        ess=1 / float(shares @ shares),
    )
    bound = _lower_bound(machine.astype(np.float64), options.rng)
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
    warnings.warn(problem, RuntimeWarning, stacklevel=5)
    return result


def reverse_log_partitions(
    machine: Machine, rows: Array, n_chains: int, options: Annealing
) -> Array:
    """For each row, the log Z that gives its conservative log p, from so many chains."""
    typical = machine._replace(visible=machine.visible.like(rows.mean(axis=0, keepdims=True)))
    start_bias = _start_bias(typical, options)
    states = machine.gibbs(np.repeat(rows, n_chains, axis=0), 1, options.rng)
    logs = _anneal(machine.like(states), start_bias, states, options, is_reversed=True)
    estimates: Array = math.log(n_chains) - logsumexp(-logs.reshape(-1, n_chains), axis=1)
    return estimates


def _lower_bound(machine: Machine, rng: np.random.Generator) -> float:
    """A sure lower bound on log Z: the weight of the hidden states that short chains visit.

    Annealing can miss a narrow mode without any sign, but chains from random starts may not.
    """
    inputs: Array = np.zeros((_N_SCOUTS, len(machine.parameters.hidden_bias)))
    visited = []
    for _ in range(_SEARCH_STEPS):
        states = machine.hidden.sample(inputs, rng)
        visited.append(states.astype(np.bool_))
        inputs = machine.hidden_input(machine.sample_visible(states, rng))
    distinct = np.unique(np.concatenate(visited), axis=0)
    parts = (distinct[rows].astype(np.float64) for rows in blocks(len(distinct), machine.width))
    return float(log_hidden_weight(machine, parts))


def _start_bias(machine: Machine, options: Annealing) -> Array:
    """A visible bias that covers the machine's modes: that of its means, or of scouts' means.

    Gibbs chains from scattered starts fall into many modes. Annealed ones would crowd into a few.
    """
    bias, (n_temperatures, rng, _, means) = machine.parameters.visible_bias, options
    if means is None:
        inputs = np.linspace(0 * bias, bias, _N_SCOUTS, dtype=bias.dtype)
        n_steps = math.ceil(_SCOUTING_SHARE * n_temperatures)
        ends = machine.gibbs(machine.visible.sample(inputs, rng), n_steps, rng)
        means = machine.decode(machine.encode(ends)).mean(axis=0, dtype=np.float64)
    return machine.visible.bias_for(means, _N_SCOUTS).astype(bias.dtype)


def _anneal(
    machine: Machine, start_input: Array, states: Array, options: Annealing, *, is_reversed: bool
) -> Array:
    """Each chain's estimate of log Z, from walking the path in either direction.

    It is summed in float64, whatever precision the chains have.
    """
    parameters, visible, hidden = machine
    start_bias = start_input.astype(np.float64)
    end_bias = parameters.visible_bias.astype(np.float64)
    no_bias = np.zeros(len(parameters.hidden_bias))
    log_z = visible.log_normaliser(start_bias, 0 * start_bias)
    log_z = np.ravel(log_z + hidden.log_normaliser(no_bias, no_bias))
    (n_steps, rng, verbose, _), log_ratios = options, np.zeros(len(states))
    steps = range(n_steps, -1, -1) if is_reversed else range(n_steps + 1)
    betas = (float(np.interp(step / n_steps, *_KNOTS)) for step in steps)
    name = "Reverse AIS" if is_reversed else "AIS"
    with Bar(name, n_steps, unit="step", disable=not verbose) as bar:
        for before, beta in bar.track(itertools.pairwise(betas)):
            gap = visible.energy(states, start_bias) - visible.energy(states, end_bias)
            logits = parameters.hidden_input(states, visible.length)
            precise = logits.astype(np.float64)
            log_ratios += (beta - before) * gap + hidden.log_normaliser(no_bias, beta * precise)
            log_ratios -= hidden.log_normaliser(no_bias, before * precise)
            inputs = beta * parameters.visible_input(hidden.sample(beta * logits, rng))
            inputs += (1 - beta) * start_input
            states = visible.sample(inputs, rng)
    estimates: Array = log_z + steps.step * log_ratios
    return estimates
