"""Independent real visible units.

A unit of variance σ² has p(v) ∝ exp(input·v - v² / 2σ²), so its mean is σ²·input. The hidden units
then read the raw values, as they do those of every other kind of unit.
"""

import math
import warnings
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ..._linalg.arrays import Array
from .base import IndependentUnits

# The trapezoid rule integrates a unit Gaussian to 1e-13 with this spacing and margin.
_NODE_SPACING, _NODE_MARGIN = 0.8, 8.0
_MOST_NODES = 10_000
_LARGEST_GAUSSIAN, _USUAL_DEVIATION = 1e12, 10.0  # in the units' standard deviations


@dataclass(frozen=True, eq=False)
class GaussianUnits(IndependentUnits):
    """Independent real units."""

    name = "gaussian"
    variance: Any = 1.0

    @property
    def is_real(self) -> Any:
        return True

    def with_variance(self, variance: Any) -> Self:
        return replace(self, variance=variance)

    def select(self, units: Any) -> Self:
        return self.with_variance(self.variance[units]) if np.ndim(self.variance) else self

    def mean(self, inputs: Array) -> Array:
        means: Array = np.multiply(inputs, self.variance, dtype=inputs.dtype)
        return means

    def sample(self, inputs: Array, rng: np.random.Generator) -> Array:
        draws: Array = rng.standard_normal(inputs.shape, inputs.dtype)
        draws *= np.sqrt(self.variance)
        draws += self.mean(inputs)
        return draws

    def energy(self, states: Array, bias: Array) -> Array:
        gaps = states - self.mean(bias)
        energies: Array = np.vecdot(gaps, gaps / self.variance) / 2
        return energies

    def log_normalisers(self, bias: Array, drive: Array) -> Array:
        """The Gaussian integral."""
        logs: Array = self.mean(drive) * (bias + drive / 2) + np.log(2 * np.pi * self.variance) / 2
        return logs

    def count_states(self, n_units: int) -> float:
        return math.inf if n_units else 1

    def check_range(self, lowest: float, highest: float, overshoot: float = 0.0) -> None:
        if max(-lowest, highest) > _LARGEST_GAUSSIAN * max(1, self._deviation()):
            raise ValueError(
                f"X holds values from {lowest:g} to {highest:g}, but the Gaussian units have a "
                f"standard deviation of {self._deviation():.3g}; standardise X, as StandardScaler "
                f"does, or scale it as in training"
            )

    def check_spread(self, deviation: float) -> None:
        if deviation > _USUAL_DEVIATION * self._deviation():
            warnings.warn(
                f"X has a standard deviation of {deviation:.3g}, but the Gaussian units' is fixed "
                f'at {self._deviation():.3g}; standardise X, or set variance="auto"',
                stacklevel=7,
            )

    def check_states(self, values: Array) -> None:
        """Every value has a density."""

    def variances(self, means: Array) -> Array:
        variances: Array = self.variance * np.ones_like(means)
        return variances

    def most_rate(self, n_hidden: int, mean_square: float) -> float:
        """Nothing saturates these units, and they diverge once rate × hidden units nears 12."""
        return min(0.02, 4 / max(n_hidden, mean_square))

    def bias_for(self, means: Array, n_rows: float) -> Array:
        bias: Array = means / self.variance
        return bias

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

    def _deviation(self) -> float:
        return math.sqrt(np.max(self.variance))
