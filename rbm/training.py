"""The one training loop: contrastive divergence, for any units and penalties."""

import copy
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import DTypeLike

from . import kernels
from .arrays import Array
from .batches import Average, Rows
from .masks import Topology
from .parameters import Parameters
from .penalties import LifetimeSparsity, WeightPenalty, track_activity
from .products import write_product
from .threads import sharing
from .units import HiddenUnits, VisibleUnits

# No useful model comes near these, and they are met long before anything overflows.
LARGEST_WEIGHT = 1e6
_LARGEST_ERROR_RATIO = 1e4  # of the squared error to the data's mean square plus 1
# Persistent chains give no reconstruction, so one batch in so many pays for an extra product.
_BATCHES_PER_PROBE = 8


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

    def run_epoch(
        self, parameters: Parameters, state: State, data: Rows, rate: float, momentum: float
    ) -> dict[str, float]:
        """Pass once over the data, in place, and return the epoch's averages."""
        work = min(self.batch_size, len(data)) * parameters.weights.size
        try:
            with np.errstate(over="raise", invalid="raise"), sharing(work):
                averages = _Epoch(self, parameters, state, rate, momentum).run(data)
        except FloatingPointError as error:
            raise DivergenceError from error
        if not parameters.is_finite():
            raise DivergenceError
        return averages


class _Epoch:
    def __init__(
        self, trainer: Trainer, parameters: Parameters, state: State, rate: float, momentum: float
    ) -> None:
        self.trainer, self.parameters, self.state = trainer, parameters, state
        self.rate, self.momentum = rate, momentum
        weights = parameters.weights
        self.shrinkage = trainer.weight_penalty.shrinkage(rate, momentum, weights.dtype.type)
        self.inside = state.topology.inside() if state.topology else np.zeros(weights.shape, bool)
        self.gradient = np.empty_like(weights)
        self.centre = None
        if trainer.centred:
            self.centre = state.seen.means.astype(weights.dtype)
            self.centre_drive = self.centre @ weights

    def run(self, data: Rows) -> dict[str, float]:
        trainer, rng = self.trainer, self.state.rng
        squared_error = activity = 0.0
        n_probed = 0
        for step, rows in enumerate(data.batches(trainer.batch_size, rng)):
            batch = data[rows]
            means, states = trainer.hidden.mean_and_sample(self.parameters.hidden_input(batch), rng)
            fantasies, fantasy_means = self._fantasise(states)
            if not trainer.persistent:
                squared_error += _squared_error(batch, fantasies)
                n_probed += batch.size
            elif step % _BATCHES_PER_PROBE == 0:
                inputs = self.parameters.visible_input(states)
                squared_error += _squared_error(batch, trainer.visible.mean(inputs))
                n_probed += batch.size
            activity += float(means.sum())
            self._update(batch, means, fantasies, fantasy_means)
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

    def _update(self, batch: Array, means: Array, fantasies: Array, fantasy_means: Array) -> None:
        parameters, state = self.parameters, self.state
        positive, negative = means * (1 / len(batch)), fantasy_means * (-1 / len(fantasies))
        hidden_gradient = positive.sum(axis=0) + negative.sum(axis=0)
        visible_gradient = batch.mean(axis=0) - fantasies.mean(axis=0)
        if self.centre is not None:  # one more row centres both phases, and the batch stays sparse
            fantasies = np.vstack([fantasies, self.centre])
            negative = np.vstack([negative, -hidden_gradient])
        write_product(self.gradient, fantasies.T, negative)
        write_product(self.gradient, batch.T, positive, add=True)
        self._step_weights()

        if self.trainer.sparsity is not None:
            state.activity = track_activity(state.activity, means)
            hidden_gradient += self.trainer.sparsity.gradient(state.activity)
        gradients = hidden_gradient, visible_gradient
        for bias, velocity, gradient in zip(
            parameters[1:], state.velocity[1:], gradients, strict=True
        ):
            velocity *= self.momentum
            velocity += self.rate * gradient
            bias += velocity

    def _step_weights(self) -> None:
        weights, hidden_bias, _ = self.parameters
        cast = weights.dtype.type
        is_bounded = kernels.update_weights(
            weights.reshape(-1),
            self.state.velocity.weights.reshape(-1),
            self.gradient.reshape(-1),
            self.inside.reshape(-1).view(np.uint8),
            cast(self.momentum),
            cast(self.rate),
            *self.shrinkage,
            cast(LARGEST_WEIGHT),
        )
        if not is_bounded:
            raise DivergenceError
        if self.centre is not None:  # the step leaves the hidden input at the centre as it was
            before, self.centre_drive = self.centre_drive, self.centre @ weights
            hidden_bias += before - self.centre_drive


def _squared_error(batch: Array, reconstruction: Array) -> float:
    difference = batch - reconstruction
    error = float(np.vdot(difference, difference))
    if not error <= _LARGEST_ERROR_RATIO * (batch.size + float(np.vdot(batch, batch))):
        raise DivergenceError
    return error
