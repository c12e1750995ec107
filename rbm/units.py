"""Layers of units: how their input becomes a mean or a sample. Only this module runs cardinf."""

from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

import cardinf as ci

Array: TypeAlias = NDArray[np.floating[Any]]


class Units(Protocol):
    """A layer's distribution given its input, one row for each example."""

    def mean(self, inputs: Array) -> Array:
        """The expected state."""

    def sample(self, inputs: Array, rng: np.random.Generator) -> Array:
        """An exact draw."""


class BernoulliUnits:
    """Independent binary units."""

    def mean(self, inputs: Array) -> Array:
        """The expected state."""
        probabilities: Array = expit(inputs)
        return probabilities

    def sample(self, inputs: Array, rng: np.random.Generator) -> Array:
        """An exact draw."""
        return (rng.random(inputs.shape) < self.mean(inputs)).astype(inputs.dtype)


@dataclass(frozen=True)
class CardinalityUnits:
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
        """The expected state."""
        return ci.Cardinality(inputs, self.table).marginals()

    def sample(self, inputs: Array, rng: np.random.Generator) -> Array:
        """An exact draw."""
        return ci.Cardinality(inputs, self.table).sample(rng=rng)
