"""Layers of units, as distributions given their input. Only this module runs cardinf's inference.

A layer with bias b has p(s) ∝ exp(-energy(s, b) + s·drive), and its input is b + drive. Arrays
have one row for each example.
"""

import functools
import itertools
import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, TypeAlias

import numpy as np
from scipy.special import logit

import cardinf as ci
from cardinf import Bounds as Bounds  # for storing a potential
from cardinf import __version__ as __version__  # which both packages share

from .._linalg.arrays import Array, blocks

Scheme: TypeAlias = Literal["analytic", "finite_difference"]

# Past this input a probability is 0 or 1 to any precision, and soon denormal, which slows products.
_LARGEST_EXPONENT = {4: 60.0, 8: 600.0}
_FACTORS_PER_LOG = 1000  # each is at most 2
# The trapezoid rule integrates a unit Gaussian to 1e-13 with this spacing and margin.
_NODE_SPACING, _NODE_MARGIN = 0.8, 8.0
_MOST_NODES = 10_000
_RANGE_SLACK = 1e-6  # scalers overshoot [0, 1] by a rounding error
_LARGEST_GAUSSIAN, _USUAL_DEVIATION = 1e12, 10.0


class Units(ABC):
    """What every layer can do."""

    @abstractmethod
    def mean(self, inputs: Array) -> Array:
        """The expected state."""

    @abstractmethod
    def sample(self, inputs: Array, rng: np.random.Generator) -> Array:
        """An exact draw."""

    @abstractmethod
    def energy(self, states: Array, bias: Array) -> Array:
        """The layer's own term of the energy."""

    @abstractmethod
    def log_normaliser(self, bias: Array, drive: Array) -> Array:
        """log Σ exp(-energy(s, bias) + s·drive) over the states s."""

    @abstractmethod
    def count_states(self, n_units: int) -> float:
        """The number of allowed states, which may be infinite."""

    def states(self, n_units: int, width: int) -> Iterator[Array]:
        """All allowed states, in blocks that suit temporaries of this width."""
        raise NotImplementedError("only finitely many states can be listed")


class VisibleUnits(Units):
    """Independent units that hold the data."""

    name: ClassVar[str]
    is_binary: ClassVar[bool]

    @abstractmethod
    def check_range(self, lowest: float, highest: float, deviation: float) -> None:
        """Refuse training data that the units cannot hold, and warn if it would saturate them."""

    @abstractmethod
    def auto_rate(self, is_persistent: bool, n_hidden: int, mean_square: float) -> float:
        """The "auto" learning rate, given the mean of ‖v‖² as the step sees the data."""

    @abstractmethod
    def bias_for(self, means: Array, n_rows: float) -> Array:
        """The bias that alone would explain the means of so many rows."""

    @abstractmethod
    def nodes(self, bias: Array, weights: Array) -> tuple[Array, Array]:
        """Values and log widths, a row for each unit, that sum or integrate its conditional."""


class HiddenUnits(Units):
    """Binary units that describe the data."""

    def mean_and_sample(self, inputs: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Both, sharing what work they can."""
        return self.mean(inputs), self.sample(inputs, rng)

    @abstractmethod
    def backward(self, inputs: Array, means: Array, cotangent: Array, scheme: Scheme) -> Array:
        """The gradient of Σ cotangent·means in the inputs."""


@dataclass(frozen=True)
class BernoulliUnits(VisibleUnits, HiddenUnits):
    """Independent binary units."""

    name = "bernoulli"
    is_binary = True

    def mean(self, inputs: Array) -> Array:
        """The sigmoid. NumPy's vectorised exp makes it twice as fast as SciPy's expit."""
        odds: Array = np.negative(inputs)
        limit = _LARGEST_EXPONENT[odds.itemsize]
        odds.clip(-limit, limit, out=odds)
        np.exp(odds, out=odds)
        odds += 1
        return np.divide(1, odds, out=odds)

    def sample(self, inputs: Array, rng: np.random.Generator) -> Array:
        return self.mean_and_sample(inputs, rng)[1]

    def mean_and_sample(self, inputs: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        means = self.mean(inputs)
        return means, (rng.random(means.shape) < means).astype(means.dtype)

    def energy(self, states: Array, bias: Array) -> Array:
        energies: Array = -np.vecdot(states, bias)
        return energies

    def log_normaliser(self, bias: Array, drive: Array) -> Array:
        """The sum of softplus, with one log for many units."""
        inputs = bias + drive
        factors = np.copysign(inputs, -1)
        np.exp(factors, out=factors)
        factors += 1
        starts = np.arange(0, inputs.shape[-1], _FACTORS_PER_LOG)
        products = np.multiply.reduceat(factors, starts, axis=-1, dtype=np.float64)
        sums: Array = np.maximum(inputs, 0, out=inputs).sum(axis=-1) + np.log(products).sum(axis=-1)
        return sums

    def count_states(self, n_units: int) -> float:
        return 1 << n_units

    def states(self, n_units: int, width: int) -> Iterator[Array]:
        """The binary digits of 0 to 2ⁿ - 1."""
        for rows in blocks(1 << n_units, width):
            numbers = np.arange(rows.start, rows.stop)[:, None]
            yield (numbers >> np.arange(n_units) & 1).astype(np.float64)

    def check_range(self, lowest: float, highest: float, deviation: float) -> None:
        if lowest < -_RANGE_SLACK or highest > 1 + _RANGE_SLACK:
            raise ValueError(
                f"X holds values from {lowest:g} to {highest:g}, but Bernoulli visible units need "
                f"[0, 1]; scale X to that range, set the threshold binarize=, or standardise X "
                f'and pass visible="gaussian"'
            )

    def auto_rate(self, is_persistent: bool, n_hidden: int, mean_square: float) -> float:
        """The units saturate, so one rate serves any size."""
        return 0.1 if is_persistent else 0.05

    def bias_for(self, means: Array, n_rows: float) -> Array:
        """The log-odds. One imagined row of each value keeps a constant unit's finite."""
        log_odds: Array = logit((means.clip(0, 1) * n_rows + 1) / (n_rows + 2))
        return log_odds

    def nodes(self, bias: Array, weights: Array) -> tuple[Array, Array]:
        return np.tile([0.0, 1.0], (len(bias), 1)), np.zeros((len(bias), 1))

    def backward(self, inputs: Array, means: Array, cotangent: Array, scheme: Scheme) -> Array:
        """The sigmoid's derivative, under either scheme."""
        return cotangent * means * (1 - means)


@dataclass(frozen=True)
class GaussianUnits(VisibleUnits):
    """Independent real units of variance 1."""

    name = "gaussian"
    is_binary = False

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
        return exponents + len(bias) / 2 * math.log(2 * math.pi)

    def count_states(self, n_units: int) -> float:
        return math.inf

    def check_range(self, lowest: float, highest: float, deviation: float) -> None:
        cure = "Gaussian visible units have variance 1; standardise X, as StandardScaler does"
        if max(-lowest, highest) > _LARGEST_GAUSSIAN:
            raise ValueError(f"X holds values from {lowest:g} to {highest:g}, but {cure}")
        if deviation > _USUAL_DEVIATION:
            message = f"X has a standard deviation of {deviation:.3g}, but {cure}"
            warnings.warn(message, stacklevel=7)

    def auto_rate(self, is_persistent: bool, n_hidden: int, mean_square: float) -> float:
        """Nothing saturates these units, and they diverge once rate × hidden units nears 12."""
        return min(0.02, 4 / max(n_hidden, mean_square))

    def bias_for(self, means: Array, n_rows: float) -> Array:
        return means

    def nodes(self, bias: Array, weights: Array) -> tuple[Array, Array]:
        """A grid over the means that the hidden units can give: the conditional mixes them."""
        lows = bias + np.minimum(weights, 0).sum(axis=1) - _NODE_MARGIN
        highs = bias + np.maximum(weights, 0).sum(axis=1) + _NODE_MARGIN
        span = (highs - lows).max()
        if span > _NODE_SPACING * _MOST_NODES:
            raise ValueError(
                f"a visible unit's mean ranges over {span:.3g} standard deviations, too many to "
                f"integrate for the pseudo-likelihood; train on standardised data"
            )
        grid, spacing = np.linspace(
            lows, highs, math.ceil(span / _NODE_SPACING) + 1, retstep=True, axis=1
        )
        return grid, np.log(spacing)[:, None]


@dataclass(frozen=True, eq=False)
class CardinalityUnits(HiddenUnits):
    """Binary units that compete through a potential on their count."""

    table: Array

    @classmethod
    def create(cls, n_units: int, k: int | None, potential: Any) -> "CardinalityUnits":
        """At most `k` units on, or any unbatched potential; by default a tenth of the units."""
        if k is not None and potential is not None:
            raise ValueError("k and potential are both given; pass one, as k means at_most(k)")
        if potential is None:
            potential = ci.at_most(max(1, n_units // 10) if k is None else k)
        table = ci.potential_table(potential, n_units)
        if table.ndim != 1:
            raise ValueError(
                f"potential has batch shape {table.shape[:-1]}, but all examples share one; "
                f"pass scalar bounds or a single table"
            )
        if not np.isfinite(table).any():
            raise ValueError(
                f"potential forbids every count of {n_units} units; allow at least one"
            )
        return cls(table)

    def mean(self, inputs: Array) -> Array:
        return ci.Cardinality(inputs, self._potential).marginals()

    def sample(self, inputs: Array, rng: np.random.Generator) -> Array:
        return ci.Cardinality(inputs, self._potential).sample(rng=rng)

    def mean_and_sample(self, inputs: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        distribution = ci.Cardinality(inputs, self._potential)
        return distribution.marginals(), distribution.sample(rng=rng)

    def energy(self, states: Array, bias: Array) -> Array:
        energies: Array = -np.vecdot(states, bias) - self.table[states.sum(axis=-1).astype(int)]
        return energies

    def log_normaliser(self, bias: Array, drive: Array) -> Array:
        return ci.Cardinality(bias + drive, self._potential).log_partition()

    def count_states(self, n_units: int) -> float:
        """The sum of binomial coefficients, or infinity once no one could list them."""
        total = 0
        for count in self._counts():
            total += math.comb(n_units, count)
            if total > 1 << 64:
                return math.inf
        return total

    def states(self, n_units: int, width: int) -> Iterator[Array]:
        """The subsets of each allowed size, listed by their rarer value."""
        for count in self._counts():
            is_mostly_on = 2 * count > n_units
            subsets = itertools.combinations(range(n_units), min(count, n_units - count))
            for rows in blocks(math.comb(n_units, count), width):
                rare = np.array(list(itertools.islice(subsets, rows.stop - rows.start)), np.intp)
                states = np.full((len(rare), n_units), float(is_mostly_on))
                np.put_along_axis(states, rare, float(not is_mostly_on), axis=1)
                yield states

    def backward(self, inputs: Array, means: Array, cotangent: Array, scheme: Scheme) -> Array:
        """The covariance times the cotangent."""
        return ci.Cardinality(inputs, self._potential).marginals_vjp(cotangent, scheme=scheme)

    @functools.cached_property
    def _potential(self) -> Bounds | Array:
        """The table as bounds if it is no more, which spares checking it at every call."""
        counts = self._counts()
        bounds = ci.between(counts[0], counts[-1])
        is_bounds = np.array_equal(ci.potential_table(bounds, len(self.table) - 1), self.table)
        return bounds if is_bounds else self.table

    def _counts(self) -> list[int]:
        return [int(count) for count in np.flatnonzero(self.table > -np.inf)]


Visible: TypeAlias = Literal["bernoulli", "gaussian"]
VISIBLE_UNITS: dict[str, VisibleUnits] = {
    units.name: units for units in (BernoulliUnits(), GaussianUnits())
}
