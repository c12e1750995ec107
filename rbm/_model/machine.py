"""A machine: two layers of units and the parameters that join them."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .._linalg.arrays import Array
from .._linalg.products import dense, product
from .units import HiddenUnits, VisibleUnits


class Parameters(NamedTuple):
    """Weights and biases, or a gradient or velocity of the same shapes."""

    weights: Array  # (visible, hidden), so that a zero in the data skips a whole row
    hidden_bias: Array
    visible_bias: Array

    def hidden_input(self, visible: Any, length: Any) -> Array:
        """The hidden units' logits, from dense or sparse rows and their units' `length`."""
        inputs = product(visible, self.weights)
        inputs += length * self.hidden_bias
        return inputs

    def visible_input(self, hidden: Any) -> Array:
        """The visible units' input."""
        inputs = product(hidden, self.weights.T)
        inputs += self.visible_bias
        return inputs

    def astype(self, dtype: DTypeLike, *, copy: bool = False) -> "Parameters":
        """The same values, contiguous and in this precision."""
        return Parameters(*(np.array(part, dtype, copy=copy or None, order="C") for part in self))

    def is_finite(self) -> bool:
        """Whether no value is NaN or infinite."""
        return all(np.isfinite(part).all() for part in self)


class Machine(NamedTuple):
    """p(v, h) ∝ exp(vᵀWh - energy(v, a) - energy(h, b)). Its methods take a block of rows."""

    parameters: Parameters
    visible: VisibleUnits
    hidden: HiddenUnits

    @property
    def width(self) -> int:
        """The size of the wider layer."""
        return int(max(self.parameters.weights.shape))

    @property
    def hidden_bias(self) -> Array:
        """The hidden bias, times the length of the visible units' states."""
        bias: Array = self.visible.length * self.parameters.hidden_bias
        return bias

    def like(self, visible: Any) -> "Machine":
        """The machine for states that are comparable with these rows."""
        return self._replace(visible=self.visible.like(visible))

    def astype(self, dtype: DTypeLike, *, copy: bool = False) -> "Machine":
        """The same machine in another precision."""
        visible = self.visible.with_variance(np.asarray(self.visible.variance, dtype))
        return Machine(self.parameters.astype(dtype, copy=copy), visible, self.hidden)

    def hidden_drive(self, visible: Any) -> Array:
        """What dense or sparse rows add to the hidden units' bias."""
        drive = product(visible, self.parameters.weights)
        if not np.isfinite(drive).all():
            raise ValueError(
                f"the hidden units' input is not finite in {drive.dtype}; scale X as the training "
                f"data was scaled, and check any parameters that were set by hand"
            )
        return drive

    def hidden_input(self, visible: Any) -> Array:
        """The hidden units' logits."""
        return self.hidden_drive(visible) + self.like(visible).hidden_bias

    def encode(self, visible: Any) -> Array:
        """E[h | v]."""
        return self.hidden.mean(self.hidden_input(visible))

    def decode(self, hidden: Any) -> Array:
        """E[v | h]."""
        return self.visible.mean(self.parameters.visible_input(hidden))

    def sample_visible(self, hidden: Array, rng: np.random.Generator) -> Array:
        """A draw from p(v | h)."""
        return self.visible.sample(self.parameters.visible_input(hidden), rng)

    def free_energy(self, visible: Any) -> Array:
        """F(v), where p(v) = exp(-F(v)) / Z."""
        bias, drive = self.like(visible).hidden_bias, self.hidden_drive(visible)
        own = self.visible.energy(dense(visible), self.parameters.visible_bias)
        return own - self.hidden.log_normaliser(bias, drive)

    def gibbs(
        self,
        start: Array,
        n_steps: int,
        rng: np.random.Generator,
        clamp: NDArray[np.bool_] | None = None,
    ) -> Array:
        """The visible states after some sweeps. Those marked in `clamp` stay as they start."""
        visible, units = start, self.visible.like(start)
        for _ in range(n_steps):
            hidden = self.hidden.sample(self.hidden_input(visible), rng)
            inputs = self.parameters.visible_input(hidden)
            if clamp is None:
                visible = units.sample(inputs, rng)
            else:
                visible = units.redraw(inputs, start, clamp, rng)
        return visible
