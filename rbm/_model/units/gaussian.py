"""Independent real visible units."""

import math
import warnings
from dataclasses import dataclass

import numpy as np

from ..._linalg.arrays import Array
from .base import IndependentUnits

# The trapezoid rule integrates a unit Gaussian to 1e-13 with this spacing and margin.
_NODE_SPACING, _NODE_MARGIN = 0.8, 8.0
_MOST_NODES = 10_000
_LARGEST_GAUSSIAN, _USUAL_DEVIATION = 1e12, 10.0
_CURE = "Gaussian visible units have variance 1; standardise X, as StandardScaler does"


@dataclass(frozen=True)
class GaussianUnits(IndependentUnits):
    """Independent real units of variance 1."""

    name = "gaussian"

    def mean(self, inputs: Array) -> Array:
        return inputs

    def sample(self, inputs: Array, rng: np.random.Generator) -> Array:
        draws: Array = inputs + rng.standard_normal(inputs.shape, inputs.dtype)
        return draws

    def energy(self, states: Array, bias: Array) -> Array:
        energies: Array = np.square(states - bias).sum(axis=-1) / 2
        return energies

    def log_normaliser(self, bias: Array, drive: Array) -> Array:
        """The Gaussian integral."""
        exponents: Array = np.vecdot(drive, bias + drive / 2)
        return exponents + int(bias.shape[-1]) / 2 * math.log(2 * math.pi)

    def count_states(self, n_units: int) -> float:
        return math.inf

    def check_range(self, lowest: float, highest: float, overshoot: float = 0.0) -> None:
        if max(-lowest, highest) > _LARGEST_GAUSSIAN:
            raise ValueError(f"X holds values from {lowest:g} to {highest:g}, but {_CURE}")

    def check_spread(self, deviation: float) -> None:
        if deviation > _USUAL_DEVIATION:
            message = f"X has a standard deviation of {deviation:.3g}, but {_CURE}"
            warnings.warn(message, stacklevel=7)

    def check_states(self, values: Array) -> None:
        """Every value has a density."""

    def variances(self, means: Array) -> Array:
        return np.ones_like(means)

    def most_rate(self, n_hidden: int, mean_square: float) -> float:
        """Nothing saturates these units, and they diverge once rate × hidden units nears 12."""
        return min(0.02, 4 / max(n_hidden, mean_square))

    def bias_for(self, means: Array, n_rows: float) -> Array:
        return means

    def nodes(self, bias: Array, weights: Array) -> tuple[Array, float]:
        """A grid over the means that the hidden units can give: the conditional mixes them."""
        lows = bias + np.minimum(weights, 0).sum(axis=1) - _NODE_MARGIN
        highs = bias + np.maximum(weights, 0).sum(axis=1) + _NODE_MARGIN
        span = (highs - lows).max()
        if span > _NODE_SPACING * _MOST_NODES:
            raise ValueError(
                f"a visible unit's mean ranges over {span:.3g} standard deviations, too many to "
                f"integrate for the pseudo-likelihood; train on standardised data"
            )
        places = np.arange(math.ceil(span / _NODE_SPACING) + 2)
        return lows[:, None] + _NODE_SPACING * places, _NODE_SPACING

    def steps(self, nodes: Array, values: Array) -> Array:
        """The grid is moved to pass through the value, so that all rows take the same few steps."""
        firsts = np.floor((nodes[:, :1] - values[:, None]) / _NODE_SPACING)
        steps: Array = _NODE_SPACING * (firsts + np.arange(nodes.shape[1]))
        return steps
