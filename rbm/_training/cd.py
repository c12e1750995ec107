"""The one training loop: contrastive divergence, for any units and penalties."""

import copy
import itertools
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import DTypeLike

from cardinf._runtime.floats import ignoring_float_errors

from .._data.rows import Average, Rows
from .._linalg import kernels
from .._linalg.arrays import Array
from .._linalg.products import Factor, compact, dense, multiply, rows_of
from .._linalg.threads import share, sharing
from .._model.machine import Parameters
from .._model.units import HiddenUnits, VisibleUnits
from .masks import Topology
from .penalties import LifetimeSparsity, WeightPenalty, track_activity

# No useful model comes near these, and they are met long before anything overflows.
LARGEST_WEIGHT, _LARGEST_BIAS = 1e6, 1e30
_LARGEST_ERROR_RATIO = 1e4  # of the squared error to the data's mean square plus 1
# Persistent chains give no reconstruction, so one batch in so many pays for an extra product.
_BATCHES_PER_PROBE = 8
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

    def copy(self, dtype: DTypeLike) -> "State":
        """A state that can be advanced while this one stays as it is."""
        velocity = self.velocity.astype(dtype, copy=True)
        return replace(self, velocity=velocity, rng=copy.deepcopy(self.rng))


@dataclass(frozen=True)
class Trainer:
    """Gradient ascent with momentum."""

    visible: VisibleUnits
    hidden: HiddenUnits
    weight_penalty: WeightPenalty
    sparsity: LifetimeSparsity | None
    batch_size: int
    gibbs_steps: int
    persistent: bool
    centred: bool

    @ignoring_float_errors
    def run_epoch(
        self, parameters: Parameters, state: State, data: Rows, rate: float, momentum: float
    ) -> dict[str, float]:
        """Pass once over the data, in place, and return the epoch's averages."""
        if not max(parameters.weights.max(), -parameters.weights.min()) < LARGEST_WEIGHT:
            raise DivergenceError
        with sharing(min(self.batch_size, len(data)) * parameters.weights.size):
            return _Epoch(self, parameters, state, rate, momentum).run(data)


class _Epoch:
    def __init__(
        self, trainer: Trainer, parameters: Parameters, state: State, rate: float, momentum: float
    ) -> None:
        self.trainer, self.parameters, self.state = trainer, parameters, state
        self.rate, self.momentum = rate, momentum
        weights = parameters.weights
        shrinkage = trainer.weight_penalty.shrinkage(rate, momentum)
        self.shrinkage, self.inside = np.ravel(shrinkage), None
        if not shrinkage.is_even_decay():
            inside = state.topology.inside() if state.topology else np.zeros(weights.shape, bool)
            self.inside = inside.view(np.uint8)
        self.centre = (state.seen.means * trainer.centred).astype(weights.dtype)
        n_blocks = max(1, min(len(weights) // _LEAST_BLOCK_ROWS, weights.size // _LEAST_BLOCK))
        ends = (len(weights) * i // n_blocks for i in range(n_blocks + 1))
        self.blocks = list(itertools.starmap(slice, itertools.pairwise(ends)))

    def run(self, data: Rows) -> dict[str, float]:
        trainer, rng = self.trainer, self.state.rng
        squared_error = activity = 0.0
        n_probed = 0
        for step, rows in enumerate(data.batches(trainer.batch_size, rng)):
            block = data.block(rows)
            batch, factor = dense(block), compact(block, self.parameters.weights)
            inputs = self.parameters.hidden_input(factor)
            means, states = trainer.hidden.mean_and_sample(inputs, rng)
            fantasies, fantasy_means = self._fantasise(states)
            if not trainer.persistent:
                error, visible_gradient = _compare(batch, fantasies)
                squared_error, n_probed = squared_error + error, n_probed + batch.size
            else:
                visible_gradient = _column_means(batch) - _column_means(fantasies)
                if step % _BATCHES_PER_PROBE == 0:
                    inputs = self.parameters.visible_input(states)
                    squared_error += _compare(batch, trainer.visible.mean(inputs))[0]
                    n_probed += batch.size
            mean_activity = _column_means(means)
            activity += float(mean_activity.sum()) * len(batch)
            hidden_gradient = mean_activity - _column_means(fantasy_means)
            self._step_weights(factor, means, fantasies, fantasy_means, hidden_gradient)
            self._step_biases(hidden_gradient, visible_gradient, mean_activity)
        return {
            "reconstruction_error": squared_error / n_probed,
            "active_units": activity / len(data),
        }

    def _fantasise(self, states: Array) -> tuple[Array, Array]:
        """Run the Gibbs chains, and return their last visible states and hidden means."""
        visible, hidden = self.trainer.visible, self.trainer.hidden
        parameters, state, rng = self.parameters, self.state, self.state.rng
        if self.trainer.persistent and state.chains is not None:
            # There are as many chains as the largest batch had rows.
            states = np.concatenate([state.chains, states[len(state.chains) :]])
        for _ in range(self.trainer.gibbs_steps - 1):
            fantasies = visible.sample(parameters.visible_input(states), rng)
            states = hidden.sample(parameters.hidden_input(fantasies), rng)
        if not self.trainer.persistent:  # the chain ends here, and a mean has less noise
            fantasies = visible.mean(parameters.visible_input(states))
            return fantasies, hidden.mean(parameters.hidden_input(fantasies))
        fantasies = visible.sample(parameters.visible_input(states), rng)
        means, state.chains = hidden.mean_and_sample(parameters.hidden_input(fantasies), rng)
        return fantasies, means

    def _step_weights(
        self,
        batch: Factor,
        means: Array,
        fantasies: Array,
        fantasy_means: Array,
        hidden_gradient: Array,
    ) -> None:
        weights, hidden_bias, _ = self.parameters
        velocity, most_rows = self.state.velocity.weights, -(-len(weights) // len(self.blocks))
        positive, negative = batch.transpose(), compact(fantasies.T, fantasy_means)
        # The two phases are summed with the negative one's sign and weight.
        means, rate = means * (-len(fantasies) / len(means)), -self.rate / len(fantasies)
        constants = np.array([self.momentum, rate, LARGEST_WEIGHT, *self.shrinkage], weights.dtype)
        centre_step = hidden_gradient * weights.dtype.type(self.rate)
        drifts = np.zeros((len(self.blocks), len(hidden_bias)), weights.dtype)

        def step(part: slice) -> None:
            buffer = np.empty((most_rows, len(hidden_bias)), weights.dtype)
            for rows, drift in zip(self.blocks[part], drifts[part], strict=True):
                sums = buffer[: rows.stop - rows.start]
                multiply(sums, rows_of(negative, rows), fantasy_means)
                multiply(sums, rows_of(positive, rows), means, adds=True)
                inside = None if self.inside is None else self.inside[rows]
                own = weights[rows], velocity[rows], sums, inside, self.centre[rows]
                if not kernels.update_weights(*own, centre_step, drift, constants):
                    raise DivergenceError

        share(step, len(self.blocks))
        hidden_bias -= drifts.sum(axis=0)  # which leaves the hidden input at the centre as it was

    def _step_biases(
        self, hidden_gradient: Array, visible_gradient: Array, activity: Array
    ) -> None:
        parameters, state = self.parameters, self.state
        if self.trainer.sparsity is not None:
            state.activity = track_activity(state.activity, activity)
            hidden_gradient = hidden_gradient + self.trainer.sparsity.gradient(state.activity)
        gradients = hidden_gradient, visible_gradient
        for bias, velocity, gradient in zip(
            parameters[1:], state.velocity[1:], gradients, strict=True
        ):
            velocity *= self.momentum
            velocity += self.rate * gradient
            bias += velocity
            if not np.abs(bias).max() < _LARGEST_BIAS:
                raise DivergenceError


def _column_means(matrix: Array) -> Array:
    """Several times as fast as ``matrix.mean(axis=0)``."""
    return np.ones(len(matrix), matrix.dtype) @ matrix / len(matrix)


def _compare(batch: Array, reconstruction: Array) -> tuple[float, Array]:
    """The squared error, and the mean difference in each column."""
    difference = batch - reconstruction
    error = float(np.vdot(difference, difference))
    excess = error / _LARGEST_ERROR_RATIO - batch.size
    if not (excess <= 0 or excess <= float(np.vdot(batch, batch))):
        raise DivergenceError
    return error, _column_means(difference)
