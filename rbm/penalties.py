"""Penalties: each adjusts a minibatch's gradient, which points towards higher likelihood."""

from dataclasses import dataclass
from typing import Protocol

from .parameters import Parameters
from .units import Array

_ACTIVITY_DECAY = 0.9


class Penalty(Protocol):
    """A term of the training objective."""

    def adjust(self, gradient: Parameters, parameters: Parameters, hidden_means: Array) -> None:
        """Add this term's part to the gradient, in place."""


@dataclass(frozen=True)
class WeightDecay:
    """strength·‖W‖², which leaves the biases alone."""

    strength: float

    def adjust(self, gradient: Parameters, parameters: Parameters, hidden_means: Array) -> None:
        """Add this term's part to the gradient, in place."""
        gradient.weights[...] -= 2 * self.strength * parameters.weights


@dataclass
class LifetimeSparsity:
    """Pulls each hidden unit's running mean activity towards a target, through its bias.

    With no target it is the mean over units. A fixed k / n would be out of reach under a bound
    of k, and would push every bias up for ever.
    """

    target: float | None
    cost: float
    _activity: Array | None = None

    def adjust(self, gradient: Parameters, parameters: Parameters, hidden_means: Array) -> None:
        """Add this term's part to the gradient, in place."""
        activity = hidden_means.mean(axis=0)
        if self._activity is not None:
            activity += _ACTIVITY_DECAY * (self._activity - activity)
        self._activity = activity
        target = activity.mean() if self.target is None else self.target
        gradient.hidden_bias[...] += self.cost * (target - activity)
