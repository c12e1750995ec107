"""Hidden units that compete. Only this module runs cardinf's inference."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

import cardinf as ci
from cardinf import Bounds as Bounds  # for storing a potential
from cardinf import __version__ as __version__  # which both packages share
from cardinf._runtime.lazy import lazy

from ..._linalg.arrays import Array, blocks
from .base import HiddenUnits, Scheme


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

    def mode(self, inputs: Array) -> Array:
        return ci.Cardinality(inputs, self._potential).mode()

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

    @lazy
    def _potential(self) -> Bounds | Array:
        """The table as bounds if it is no more, which spares checking it at every call."""
        counts = self._counts()
        bounds = ci.between(counts[0], counts[-1])
        is_bounds = np.array_equal(ci.potential_table(bounds, len(self.table) - 1), self.table)
        return bounds if is_bounds else self.table

    def _counts(self) -> list[int]:
        return [int(count) for count in np.flatnonzero(self.table > -np.inf)]
