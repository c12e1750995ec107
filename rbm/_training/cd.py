"""The one training loop: contrastive divergence, for any units and penalties."""

import copy
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from cardinf._runtime.floats import ignoring_float_errors
from cardinf._runtime.forks import delaying_forks

from .._data.rows import Average, Rows, fill_gaps
from .._linalg import kernels
from .._linalg.arrays import Array, scratch
from .._linalg.products import Factor, compact, dense, multiply, multiply_dense, rows_of
from .._linalg.threads import share, sharing
from .._model.machine import Machine, Parameters
from .._model.units import HiddenUnits, MultinomialUnits, VisibleUnits
from .masks import Topology
from .mixing import NARROW_RESAMPLING, RESAMPLING, Jumps
from .penalties import LifetimeSparsity, WeightPenalty, track_activity

# No useful model comes near these, and they are met long before anything overflows.
LARGEST_WEIGHT, _LARGEST_BIAS = 1e6, 1e30
_LARGEST_ERROR_RATIO = 1e4  # of the squared error to the data's mean square plus 1
# With persistent chains, the reconstruction error is measured on one batch in so many.
_BATCHES_PER_PROBE = 8
# The Gibbs sweeps that fill gaps, beyond `gibbs_steps`, and the rows that are filled at once.
FILLING_SWEEPS, _FILLED_ROWS = 12, 200
_LEAST_VARIANCE = 0.005  # of a real unit, as a share of its feature's
_MOST_STRETCH = 0.05  # the most that one step changes the log of a real unit's scale
_STRETCH = 4.0  # the learning rate of the log scales, as a multiple of the weights'
# Weights take their step in blocks of rows, while the block's gradient is still in the cache.
_LEAST_BLOCK_ROWS, _LEAST_BLOCK = 192, 1 << 17


class DivergenceError(ArithmeticError):
    """The parameters have left any useful range."""


@dataclass
class State:
    """All that training carries from one step to the next, beside the parameters."""

    velocity: Parameters
    rng: np.random.Generator
    seen: Average  # of all the data so far
    activity: Array | None = None  # the hidden units' running mean
    chains: Array | None = None  # the hidden states of the persistent chains
    topology: Topology | None = None
    full_weight: float = 0.0  # the sample weight at which a row is read once in an epoch
    variance: Array | None = None  # of the visible units, while an epoch learns them

    def copy(self, dtype: DTypeLike) -> "State":
        """A state that can be advanced while this one stays as it is."""
        velocity = self.velocity.astype(dtype, copy=True)
        return replace(self, velocity=velocity, rng=copy.deepcopy(self.rng))


class Step(NamedTuple):
    """How an epoch's updates are made."""

    rate: float
    momentum: float
    batch_size: int
    n_chains: int  # if they are persistent
    penalty: WeightPenalty
    noise: float  # the share of their sampling noise that the hidden states keep
    draws_visible: bool  # at the end of a chain from the data; otherwise it takes means
    centres_visible: bool
    centres_hidden: bool
    visible_gains: Array | float = 1.0  # of the rate, for each visible unit's weights and bias
    hidden_gain: float = 1.0  # and for the hidden biases


@dataclass(frozen=True)
class Trainer:
    """Gradient ascent with momentum."""

    visible: VisibleUnits
    hidden: HiddenUnits
    sparsity: LifetimeSparsity | None
    gibbs_steps: int
    persistent: bool
    learns_variance: bool  # of standardised data

    @ignoring_float_errors
    def run_epoch(
        self, parameters: Parameters, state: State, data: Rows, step: Step
    ) -> dict[str, float]:
        """Pass once over the data, in place, and return the epoch's averages."""
        if not max(parameters.weights.max(), -parameters.weights.min()) < LARGEST_WEIGHT:
            raise DivergenceError
        with sharing(min(step.batch_size, len(data)) * parameters.weights.size):
            return _Epoch(self, parameters, state, step).run(data)


class _Phase(NamedTuple):
    """Visible states, of the data or of the chains, and the hidden means that they give."""

    visible: Array
    factor: Factor  # the same, in the form that multiplies faster
    length: Any
    means: Array


class _Epoch:
    def __init__(self, trainer: Trainer, parameters: Parameters, state: State, step: Step) -> None:
        self.trainer, self.parameters, self.state, self.step = trainer, parameters, state, step
        weights = parameters.weights
        (n_visible, n_hidden), dtype = weights.shape, weights.dtype
        shrinkage, self.inside = step.penalty.shrinkage(step.rate, step.momentum), None
        if not shrinkage.is_even_decay():
            inside = state.topology.inside() if state.topology else np.zeros(weights.shape, bool)
            self.inside = inside.view(np.uint8)
        self.constants = np.array([step.momentum, 0, LARGEST_WEIGHT, *np.ravel(shrinkage)], dtype)
        self.bias_constants = np.array([step.momentum, _LARGEST_BIAS], dtype)
        self.length = mean_length(trainer.visible, state.seen)
        self.centre = (state.seen.means * (step.centres_visible / self.length)).astype(dtype)
        self.visible, self.jumps = trainer.visible, Jumps(state.rng) if trainer.persistent else None
        self.gains = np.full(n_visible, step.visible_gains, dtype)
        if trainer.learns_variance:  # a constant has no scale, and must not move the hidden units
            self.gains[trainer.visible.is_real & (state.seen.variances == 0)] = 0
            self.visible = trainer.visible.with_variance(state.variance)
        self.visible_rates = step.rate * self.gains
        self.hidden_rates = np.full(n_hidden, step.rate * step.hidden_gain, dtype)
        n_blocks = max(1, min(n_visible // _LEAST_BLOCK_ROWS, weights.size // _LEAST_BLOCK))
        ends = (n_visible * i // n_blocks for i in range(n_blocks + 1))
        self.blocks = list(itertools.starmap(slice, itertools.pairwise(ends)))

    def run(self, data: Rows) -> dict[str, float]:
        trainer, parameters = self.trainer, self.parameters
        squared_error = activity = 0.0
        n_probed = n_rows = 0
        if trainer.persistent:
            self._resample_chains(data)
        for number, block in enumerate(self._batches(data)):
            batch, factor = dense(block), compact(block, parameters.weights)
            units = self.visible.like(batch)
            means, states = self._infer(parameters.hidden_input(factor, units.length))
            stretches = self._stretches(batch, means) if trainer.learns_variance else None
            if trainer.persistent:
                negative = self._advance_chains(states, batch, means, number)
                if number % _BATCHES_PER_PROBE == 0:
                    reconstruction = units.mean(parameters.visible_input(states))
                    squared_error += _compare(batch, reconstruction)[0]
                    n_probed += batch.size
            else:
                reconstruction, negative = self._reconstruct(states, units)
                error, visible_gradient = _compare(batch, reconstruction)
                squared_error, n_probed = squared_error + error, n_probed + batch.size
            if trainer.persistent or self.step.draws_visible:
                visible_gradient = _column_means(batch) - _column_means(negative.visible)
            activity += self._update(
                _Phase(batch, factor, units.length, means), negative, visible_gradient
            )
            if stretches is not None:
                self._stretch(stretches)
            n_rows += len(batch)
        if not n_rows:  # their weights are too small
            return {}
        return {"reconstruction_error": squared_error / n_probed, "active_units": activity / n_rows}

    def _batches(self, data: Rows) -> Iterator[Any]:
        """A gap gets a draw from a short chain, which makes the step one of stochastic EM."""
        state, size = self.state, self.step.batch_size
        batches = data.batches(size, state.rng)
        if not data.has_gaps:
            yield from map(data.block, batches)
        while group := list(itertools.islice(batches, max(1, _FILLED_ROWS // size))):
            gaps = np.isnan(block := data[np.concatenate(group)])
            block = fill_gaps(state.seen.means, block)
            if (rows := np.flatnonzero(gaps.any(axis=1))).size:
                machine = Machine(self.parameters, self.visible, self.trainer.hidden)
                n_steps = FILLING_SWEEPS + self.trainer.gibbs_steps
                block[rows] = machine.gibbs(block[rows], n_steps, state.rng, ~gaps[rows])
            yield from np.split(block, np.cumsum([*map(len, group)])[:-1])

    def _resample_chains(self, data: Rows) -> None:
        """Sometimes replace chains by annealed ones. Annealing cannot mix lengths of document."""
        state, trainer = self.state, self.trainer
        if state.chains is None or isinstance(self.visible, MultinomialUnits):
            return
        resampling = NARROW_RESAMPLING if trainer.learns_variance else RESAMPLING
        if state.rng.random() < data.n_weighted / self.step.batch_size / resampling.interval:
            machine = Machine(self.parameters, self.visible, trainer.hidden)
            state.chains = resampling.apply(
                machine, state.chains, data, state.seen.means, state.rng
            )

    def _stretches(self, batch: Array, means: Array) -> Array:
        """The likelihood's gradient in the log of each real unit's scale.

        Scaling the unit's whole distribution, weights and all, is far better conditioned than
        changing its variance alone. The negative phase of this gradient is exactly 1.
        """
        slopes = batch / self.visible.variance - self.parameters.visible_input(means)
        return _column_means(batch * slopes) - 1

    def _stretch(self, gradient: Array) -> None:
        (weights, _, bias), variance = self.parameters, self.visible.variance
        logs = (_STRETCH * self.visible_rates * gradient).clip(-_MOST_STRETCH, _MOST_STRETCH)
        logs = np.maximum(logs, np.minimum(np.log(_LEAST_VARIANCE / variance) / 2, _MOST_STRETCH))
        factors = np.exp(-logs * self.visible.is_real)
        weights *= factors[:, None]
        bias *= factors
        self.state.variance = variance / factors**2
        self.visible = self.visible.with_variance(self.state.variance)

    def _infer(self, inputs: Array) -> tuple[Array, Array]:
        """The hidden means, and the states that the chains start from."""
        hidden, noise = self.trainer.hidden, self.step.noise
        if not noise and not self.trainer.persistent:
            return (means := hidden.mean(inputs)), means
        means, states = hidden.mean_and_sample(inputs, self.state.rng)
        if noise == 1 or self.trainer.persistent:
            return means, states
        states -= means
        states *= noise
        states += means
        return means, states

    def _sweep(self, states: Array, units: VisibleUnits) -> Array:
        """Run all but the last Gibbs step, and return the visible units' input to that one."""
        parameters, rng = self.parameters, self.state.rng
        for _ in range(self.trainer.gibbs_steps - 1):
            visible = units.sample(parameters.visible_input(states), rng)
            states = self.trainer.hidden.sample(parameters.hidden_input(visible, units.length), rng)
        return parameters.visible_input(states)

    def _reconstruct(self, states: Array, units: VisibleUnits) -> tuple[Array, _Phase]:
        """The visible means at the chains' ends, and the phase that the step takes from there."""
        parameters, inputs = self.parameters, self._sweep(states, units)
        if self.step.draws_visible:
            means, visible = units.mean_and_sample(inputs, self.state.rng)
            factor = compact(visible, parameters.weights)
            inputs = parameters.hidden_input(factor, units.length)
        else:
            means = visible = factor = units.mean(inputs)
            inputs = multiply_dense(visible, parameters.weights)
            inputs += units.length * parameters.hidden_bias
        return means, _Phase(visible, factor, units.length, self.trainer.hidden.mean(inputs))

    def _advance_chains(self, starts: Array, batch: Array, means: Array, number: int) -> _Phase:
        """New chains, where there are too few, take their hidden states from `starts`."""
        state, parameters, n_chains = self.state, self.parameters, self.step.n_chains
        states = starts[:0] if state.chains is None else state.chains[:n_chains]
        if len(states) < n_chains:
            new = np.resize(starts, (n_chains - len(states), starts.shape[1]))
            states = np.concatenate([states, new])
        units = self.visible.like(batch).spread_over(n_chains)
        visible = units.sample(self._sweep(states, units), state.rng)
        if self.jumps and number >= self.jumps.next_batch:
            machine = Machine(parameters, units, self.trainer.hidden)
            visible = self.jumps.move(machine, visible, batch, means)
        factor = compact(visible, parameters.weights)
        inputs = parameters.hidden_input(factor, units.length)
        means, state.chains = self.trainer.hidden.mean_and_sample(inputs, state.rng)
        return _Phase(visible, factor, units.length, means)

    def _update(self, positive: _Phase, negative: _Phase, visible_gradient: Array) -> float:
        """Take a step, and return the sum of the data's hidden means, which it overwrites."""
        state, (_, hidden_bias, visible_bias) = self.state, self.parameters
        dtype, n_rows, n_chains = hidden_bias.dtype, len(positive.means), len(negative.means)
        centre = np.zeros_like(hidden_bias)
        if self.step.centres_hidden:
            centre[:] = positive.means.mean(axis=0) if state.activity is None else state.activity
        # Both phases are scaled to `n_chains` rows, so that their products can share one sum.
        sums = np.zeros((2, 2, len(centre)), dtype)
        for phase, weight, own in (positive, n_chains / n_rows, sums[0]), (negative, -1, sums[1]):
            factors = np.empty((2, len(phase.means)), dtype)
            factors[0], factors[1, :, None] = weight, phase.length
            kernels.weigh_means(phase.means, centre, factors, own)
        gradient = (sums[0, 1] + sums[1, 1]) / n_chains
        hidden_drift, visible_drift = self._update_weights(positive, negative, gradient, centre)
        state.activity = track_activity(state.activity, sums[0, 0] / n_rows, self.step.batch_size)
        if self.trainer.sparsity is not None:
            gradient += self.length * self.trainer.sparsity.gradient(state.activity)
        for bias, velocity, slope, rates, drift in (
            (hidden_bias, state.velocity[1], gradient, self.hidden_rates, hidden_drift),
            (visible_bias, state.velocity[2], visible_gradient, self.visible_rates, visible_drift),
        ):
            if not kernels.update_bias(bias, velocity, slope, rates, drift, self.bias_constants):
                raise DivergenceError
        return float(sums[0, 0].sum())

    @delaying_forks
    def _update_weights(
        self, positive: _Phase, negative: _Phase, hidden_gradient: Array, hidden_centre: Array
    ) -> tuple[Array, Array]:
        """Step the weights, and return what that adds to each layer's input at the other's mean.

        Taking that from the biases makes the step a centred one.
        """
        weights, velocity = self.parameters.weights, self.state.velocity.weights
        (n_visible, n_hidden), dtype = weights.shape, weights.dtype
        data, chains = positive.factor.transpose(), negative.factor.transpose()
        self.constants[1] = self.step.rate / len(negative.means)
        centre_step = hidden_gradient * self.step.rate
        hidden_drifts = np.zeros((len(self.blocks), n_hidden), dtype)
        visible_drift = np.zeros(n_visible, dtype)

        def update(part: slice) -> None:
            buffer = scratch((-(-n_visible // len(self.blocks)), n_hidden), dtype)
            for rows, drift in zip(self.blocks[part], hidden_drifts[part], strict=True):
                sums, centre = buffer[: rows.stop - rows.start], self.centre[rows]
                multiply(sums, rows_of(chains, rows), negative.means)
                multiply(sums, rows_of(data, rows), positive.means, adds=True)
                inside = None if self.inside is None else self.inside[rows]
                own = weights[rows], velocity[rows], sums, inside, self.gains[rows], centre
                if not kernels.update_weights(*own, centre_step, drift, self.constants):
                    raise DivergenceError
                if self.step.centres_hidden:
                    np.matmul(sums, hidden_centre, out=visible_drift[rows])

        share(update, len(self.blocks))
        return hidden_drifts.sum(axis=0), visible_drift


def mean_length(units: VisibleUnits, seen: Average) -> float:
    """What multiplies the hidden bias, for the average row."""
    return float(np.squeeze(units.like(seen.means[None]).length)) or 1.0


@delaying_forks
def _column_means(matrix: Array) -> Array:
    """Several times as fast as ``matrix.mean(axis=0)``."""
    return np.ones(len(matrix), matrix.dtype) @ matrix / len(matrix)


def _compare(batch: Array, reconstruction: Array) -> tuple[float, Array]:
    """The squared error, and the mean difference in each column."""
    kernels.compare(batch, reconstruction, sums := np.zeros((2, batch.shape[1]), batch.dtype))
    error = float(sums[1].sum())
    excess = error / _LARGEST_ERROR_RATIO - batch.size
    if not (excess <= 0 or excess <= float(np.vdot(batch, batch))):
        raise DivergenceError
    return error, sums[0] / len(batch)
