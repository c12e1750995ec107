"""The one training loop: contrastive divergence, for any units and penalties."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from .batches import Rows
from .parameters import Parameters
from .penalties import Penalty
from .units import Array, Units


@dataclass
class Trainer:
    """Gradient ascent with momentum. `parameters` is replaced by each step, never changed."""

    parameters: Parameters
    visible: Units
    hidden: Units
    penalties: Sequence[Penalty]
    learning_rate: float
    momentum: float
    batch_size: int
    gibbs_steps: int
    rng: np.random.Generator
    _velocity: Parameters = field(init=False)

    def __post_init__(self) -> None:
        self._velocity = Parameters(*map(np.zeros_like, self.parameters))

    def run_epoch(self, data: Rows) -> dict[str, float]:
        """Pass once over the data, and return the epoch's averages."""
        squared_error = activity = 0.0
        for batch in data.minibatches(self.batch_size, self.rng):
            try:
                with np.errstate(over="raise", invalid="raise"):
                    hidden_means, reconstruction = self._step(batch)
            except FloatingPointError:
                raise ValueError(
                    f"training diverged at learning_rate={self.learning_rate}; lower it or the "
                    f"penalties. The model keeps the parameters of the last whole epoch"
                ) from None
            squared_error += float(np.square(batch - reconstruction).mean(axis=1).sum())
            activity += float(hidden_means.sum())
        return {
            "reconstruction_error": squared_error / len(data),
            "active_units": activity / len(data),
        }

    def _step(self, batch: Array) -> tuple[Array, Array]:
        hidden_inputs = self.parameters.hidden_input(batch)
        hidden_means = self.hidden.mean(hidden_inputs)
        reconstruction = self._reconstruct(hidden_inputs)
        model_means = self.hidden.mean(self.parameters.hidden_input(reconstruction))
        gradient = Parameters(
            (hidden_means.T @ batch - model_means.T @ reconstruction) / len(batch),
            (hidden_means - model_means).mean(axis=0),
            (batch - reconstruction).mean(axis=0),
        )
        for penalty in self.penalties:
            penalty.adjust(gradient, self.parameters, hidden_means)
        for velocity, part in zip(self._velocity, gradient, strict=True):
            velocity *= self.momentum
            velocity += self.learning_rate * part
        self.parameters = Parameters(*map(np.add, self.parameters, self._velocity))
        return hidden_means, reconstruction

    def _reconstruct(self, hidden_inputs: Array) -> Array:
        """Run the Gibbs chain. Its last visible state is a mean, which has less noise."""
        for _ in range(self.gibbs_steps - 1):
            visible = self.visible.sample(self._visible_input(hidden_inputs), self.rng)
            hidden_inputs = self.parameters.hidden_input(visible)
        return self.visible.mean(self._visible_input(hidden_inputs))

    def _visible_input(self, hidden_inputs: Array) -> Array:
        return self.parameters.visible_input(self.hidden.sample(hidden_inputs, self.rng))
