"""A layer whose units are of several kinds, for the columns of a table."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ..._linalg.arrays import Array, Indices
from .base import VisibleUnits
from .bernoulli import BernoulliUnits
from .categorical import CategoricalUnits
from .gaussian import GaussianUnits


@dataclass(frozen=True, eq=False)
class MixedUnits(VisibleUnits):
    """Each method is that of each kind, on its own units."""

    name = "mixed"
    kinds: NDArray[np.str_]  # for each unit, the name of its kind
    groups: Indices  # and a number that it shares with the other units of its category
    parts: tuple[tuple[Indices, VisibleUnits], ...]
    variance: Any = 1.0

    @classmethod
    def of(cls, kinds: NDArray[np.str_], groups: Indices) -> Self:
        """The layer, with variances of 1."""
        sizes = np.unique(groups[kinds == CategoricalUnits.name], return_counts=True)[1]
        each = BernoulliUnits(), CategoricalUnits(sizes), GaussianUnits()
        parts = ((np.flatnonzero(kinds == units.name), units) for units in each)
        return cls(
            kinds, groups, tuple(part for part in parts if part[0].size), np.ones(len(kinds))
        )

    @property
    def is_real(self) -> Any:
        return self.kinds == GaussianUnits.name

    def with_variance(self, variance: Any) -> Self:
        parts = tuple((at, units.with_variance(variance[at])) for at, units in self.parts)
        return replace(self, parts=parts, variance=variance)

    def select(self, units: Any) -> Self:
        return self.of(self.kinds[units], self.groups[units]).with_variance(self.variance[units])

    def mean(self, inputs: Array) -> Array:
        return self._joined(lambda units: units.mean, inputs)

    def sample(self, inputs: Array, rng: np.random.Generator) -> Array:
        return self._joined(lambda units: lambda own: units.sample(own, rng), inputs)

    def given(self, inputs: Array, known: NDArray[np.bool_]) -> Array:
        return self._joined(lambda units: units.given, *np.broadcast_arrays(inputs, known))

    def settled(self, states: Array, known: NDArray[np.bool_]) -> NDArray[np.bool_]:
        return self._joined(lambda units: units.settled, states, known) > 0

    def energy(self, states: Array, bias: Array) -> Array:
        energies: Any = sum(
            units.energy(states[..., at], bias[..., at]) for at, units in self.parts
        )
        return np.asarray(energies)

    def log_normalisers(self, bias: Array, drive: Array) -> Array:
        return self._joined(lambda units: units.log_normalisers, *np.broadcast_arrays(bias, drive))

    def count_states(self, n_units: int) -> float:
        counts = [units.count_states(len(at)) for at, units in self.parts]
        return math.inf if math.inf in counts else math.prod(counts)

    def states_at(self, numbers: Indices, n_units: int) -> Array:
        states = np.empty((len(numbers), n_units))
        for at, units in self.parts:
            numbers, own = np.divmod(numbers, int(units.count_states(len(at))))
            states[:, at] = units.states_at(own, len(at))
        return states

    def check_range(self, lowest: float, highest: float, overshoot: float = 0.0) -> None:
        """The other kinds are checked as a table is read."""
        GaussianUnits(self.variance).check_range(lowest, highest)

    def check_states(self, values: Array) -> None:
        BernoulliUnits().check_states(values[:, ~self.is_real])

    def variances(self, means: Array) -> Array:
        return self._joined(lambda units: units.variances, means)

    def most_rate(self, n_hidden: int, mean_square: float) -> float:
        return min(units.most_rate(n_hidden, mean_square) for _, units in self.parts)

    def bias_for(self, means: Array, n_rows: float) -> Array:
        return self._joined(lambda units: lambda own: units.bias_for(own, n_rows), means)

    def _joined(self, method: Callable[[VisibleUnits], Any], *arrays: NDArray[Any]) -> Array:
        joined: Array = np.empty(arrays[0].shape, np.result_type(*arrays))
        for at, units in self.parts:
            joined[..., at] = method(units)(*(array[..., at] for array in arrays))
        return joined
