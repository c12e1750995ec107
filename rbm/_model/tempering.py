"""Carrying Markov chains between a machine's modes, by annealed importance sampling (Neal 2001).

A Gibbs chain stays in the mode that it first falls into. So chains start from a simple
distribution, follow a path that mixes its energy with the machine's, and are weighted by the work
that this took. The weights give log Z, samples and conditional means, and accept or reject the
jumps of persistent chains.

From independent units the path would cross a phase transition, at which chains choose a mode by
the size of its basin and not by its mass. So the base is a mixture, with a component in every mode
that is known. The choice of component is one more hidden unit, which fades as the machine's own
come in. A cardinality potential holds all along the path.
"""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from cardinf._runtime.forks import delaying_forks

from .._linalg.arrays import Array
from .._linalg.products import multiply_dense
from .machine import Machine
from .units import VisibleUnits

Flags: TypeAlias = NDArray[np.bool_]

MOST_COMPONENTS = 32
_EVEN_SHARE = 1 / 3  # of the base's mass is spread evenly, as a defensive mixture
_IMAGINED_ROWS = 100  # smooths each component's means, so that no state has probability 0
# Chains mix worst near the machine: (share of the steps taken, inverse temperature reached).
_KNOTS = [0, 0.15, 0.45, 1], [0, 0.5, 0.9, 1]


class Base(NamedTuple):
    """A mixture of layers of independent units, from which the path starts."""

    units: VisibleUnits
    bias: Array
    drives: Array  # what each component adds to the bias
    log_shares: Array  # of the components; here and below, perhaps a row for each chain
    log_normalisers: Array
    known: Flags | None = None  # the units that each chain holds fixed

    @classmethod
    @delaying_forks
    def around(cls, units: VisibleUnits, places: Array, n_components: int) -> Self:
        """The mixture that covers some rows of visible means."""
        dtype, places = places.dtype, places.astype(np.float64)
        centre = places.mean(axis=0)
        gaps = places - centre
        labels = _cluster(gaps / np.sqrt(units.variance), n_components)
        members = np.eye(labels.max() + 1)[labels].T
        sizes = members.sum(axis=1)
        shifts = members @ gaps / sizes[:, None]
        spread = np.square(gaps - shifts[labels]).mean(axis=0)
        units = units.with_variance((units.variance + units.is_real * spread).astype(dtype))
        bias = units.bias_for(centre, _IMAGINED_ROWS).astype(dtype)
        drives = (units.bias_for(centre + shifts, _IMAGINED_ROWS) - bias).astype(dtype)
        shares = (sizes / sizes.sum() + 1 / len(sizes)) / 2
        return cls(units, bias, drives, np.log(shares), units.log_normaliser(bias, drives))

    @delaying_forks
    def given(self, rows: Array, known: Flags, n_chains: int) -> Self:
        """The base for so many chains from each row, whose gaps hold zeros.

        Half of them choose a component without regard to the row, in case the mixture misjudges it.
        """
        drives = self.units.given(self.drives, known[:, None])
        logs = np.vecdot(self.units.log_normalisers(self.bias, drives), ~known[:, None])
        evidence = self.log_shares + rows @ self.drives.T + logs - self.log_normalisers
        shares = (softmax(evidence)[0] + 1 / len(self.drives)) / 2
        shares, logs = (own.repeat(n_chains, axis=0) for own in (np.log(shares), logs))
        return self._replace(
            log_shares=shares, log_normalisers=logs, known=known.repeat(n_chains, 0)
        )

    def reweighed(self, levels: Array, shares: Array) -> Self:
        """The base whose components are as common as the weights of a trial's chains suggest.

        Those started from these levels. The root allows for their noise, and a share that is spread
        evenly keeps a chain in every component.
        """
        n = len(self.drives)
        roots = np.sqrt(np.bincount(_choose(np.exp(self.log_shares), levels), shares, n))
        mixed = (1 - _EVEN_SHARE) * roots / roots.sum() + _EVEN_SHARE / n
        return self._replace(log_shares=np.log(mixed))

    def sample(self, levels: Array, rng: np.random.Generator, rows: Any = None) -> Array:
        """A draw for each of some uniform numbers, which choose the components."""
        inputs = self.bias + self.drives[_choose(np.exp(self.log_shares), levels)]
        return self.draw(self.units, inputs, rows, rng)

    def draw(
        self, units: VisibleUnits, inputs: Array, rows: Any, rng: np.random.Generator
    ) -> Array:
        """New states, of which the known ones stay as in `rows`."""
        if self.known is None:
            return units.sample(inputs, rng)
        return units.redraw(inputs, rows, self.known, rng)


def spread_levels(shape: tuple[int, int], rng: np.random.Generator) -> Array:
    """Uniform numbers, evenly spaced within each row, for systematic sampling."""
    return ((rng.random((shape[0], 1)) + np.arange(shape[1])) / shape[1]).ravel()


def anneal(
    machine: Machine,
    base: Base,
    states: Array,
    n_steps: int,
    rng: np.random.Generator,
    *,
    is_reversed: bool = False,
    advance: Callable[[], object] = lambda: None,
) -> tuple[Array, Array]:
    """Walk the path in either direction. Return the ends, and each chain's estimate of log Z."""
    parameters, visible, hidden = machine
    no_bias, is_real = np.zeros_like(parameters.hidden_bias), np.any(visible.is_real)
    steps = range(n_steps, -1, -1) if is_reversed else range(n_steps + 1)
    betas = (float(np.interp(step / n_steps, *_KNOTS)) for step in steps)
    work = np.zeros(len(states))
    for step, (before, beta) in enumerate(itertools.pairwise(betas), 1):
        logits = parameters.hidden_input(states, visible.length)
        free = states if base.known is None else np.where(base.known, 0, states)
        fits = (multiply_dense(free, base.drives.T) - base.log_normalisers).astype(np.float64)
        shares, log_mixture = softmax(base.log_shares + (1 - beta) * fits)
        work += log_mixture - softmax(base.log_shares + (1 - before) * fits)[1]
        work += (beta - before) * base.units.energy(states, base.bias)
        work -= (beta - before) * visible.energy(states, parameters.visible_bias)
        work -= hidden.log_normaliser(no_bias, before * logits)
        logits *= beta
        work += hidden.log_normaliser(no_bias, logits)
        if step < n_steps:
            inputs = beta * parameters.visible_input(hidden.sample(logits, rng))
            inputs += (1 - beta) * (base.bias + base.drives)[_choose(shares, rng.random(len(work)))]
            units = visible
            if is_real:
                precision = beta / visible.variance + (1 - beta) / base.units.variance
                units = visible.with_variance(1 / precision)
            states = base.draw(units, inputs, states, rng)
        advance()
    return states, steps.step * work + hidden.log_normaliser(*np.zeros((2, len(no_bias))))


def jump(
    machine: Machine, base: Base, states: Array, n_steps: int, rng: np.random.Generator
) -> tuple[Array, float]:
    """A tempered transition (Neal 1996): down to the base, a fresh draw there, and up again.

    It keeps the machine's distribution. Return the states, and the share of them that moved.
    """
    _, down = anneal(machine, base, states, n_steps, rng, is_reversed=True)
    proposals, up = anneal(machine, base, base.sample(rng.random(len(states)), rng), n_steps, rng)
    is_accepted = up - down > -rng.standard_exponential(len(states))
    return np.where(is_accepted[:, None], proposals, states), float(is_accepted.mean())


def scatter(machine: Machine, n_scouts: int, rng: np.random.Generator) -> Array:
    """Visible states from which chains fall into many modes: those of random hidden states."""
    (weights, _, visible_bias), visible, hidden = machine
    levels = rng.normal(0, 1, (n_scouts, 1)).astype(weights.dtype)
    inputs = machine.parameters.visible_input(hidden.sample(levels + 0 * weights[0], rng))
    if not np.any(visible.is_real):  # a third from noise, up to that which the bias alone makes
        inputs[::3] = np.linspace(0 * visible_bias, visible_bias, len(inputs[::3]))
    return visible.sample(inputs, rng)


def softmax(logs: Array) -> tuple[Array, Array]:
    """Shares along the last axis, and the log of their total. SciPy's calls cost far more."""
    peaks = logs.max(axis=-1, keepdims=True)
    shares = np.exp(logs - peaks)
    totals = shares.sum(axis=-1, keepdims=True)
    return shares / totals, (peaks + np.log(totals))[..., 0]


def _choose(shares: Array, levels: Array) -> Any:
    return np.sum(shares.cumsum(axis=-1)[..., :-1] < levels[:, None], axis=-1)


def _cluster(points: Array, n_clusters: int) -> Any:
    """Labels from k-means. It starts from the farthest points, so a lone one is not missed."""
    if n_clusters >= len(points):
        return np.arange(len(points))
    squares, nearest, chosen = np.vecdot(points, points), np.full(len(points), np.inf), [0]
    for _ in range(n_clusters - 1):
        last = chosen[-1]
        nearest = np.minimum(nearest, squares + squares[last] - 2 * points @ points[last])
        chosen.append(int(nearest.argmax()))
    centres = points[chosen]
    for _ in range(3):
        closest = np.argmin(np.vecdot(centres, centres) - 2 * points @ centres.T, axis=1)
        used, labels = np.unique(closest, return_inverse=True)
        members = np.eye(len(used))[labels].T
        centres = members @ points / members.sum(axis=1, keepdims=True)
    return labels
