"""The weights and biases of one machine."""

from typing import NamedTuple

from .units import Array


class Parameters(NamedTuple):
    """Weights and biases, or a gradient or velocity of the same shapes."""

    weights: Array  # (hidden, visible)
    hidden_bias: Array
    visible_bias: Array

    def hidden_input(self, visible: Array) -> Array:
        """The hidden units' logits."""
        return visible @ self.weights.T + self.hidden_bias

    def visible_input(self, hidden: Array) -> Array:
        """The visible units' input."""
        return hidden @ self.weights + self.visible_bias
