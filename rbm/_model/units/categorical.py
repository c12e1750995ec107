"""Categories: each is a group of neighbouring units of which exactly one is on."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cardinf._runtime.lazy import lazy

from ..._linalg.arrays import Array, Indices
from .base import LARGEST_EXPONENT, VisibleUnits

_RULED_OUT = -1e30


@dataclass(frozen=True, eq=False)
class CategoricalUnits(VisibleUnits):
    """A softmax for each group."""

    name = "categorical"
    sizes: Indices

    @lazy
    def starts(self) -> Indices:
        """Each group's first unit."""
        starts: Indices = self.sizes.cumsum() - self.sizes
        return starts

    def mean(self, inputs: Array) -> Array:
        return self._softmax(inputs)[0]

    def sample(self, inputs: Array, rng: np.random.Generator) -> Array:
        """One uniform number for each group, against its running sum of chances."""
        ends = self.mean(inputs).cumsum(axis=1, dtype=np.float64)
        highs = ends[:, self.starts + self.sizes - 1]
        lows = np.column_stack([np.zeros(len(ends)), highs[:, :-1]])
        levels = highs - rng.random(highs.shape) * (highs - lows)
        chosen = self.starts + np.add.reduceat(ends < self._spread(levels), self.starts, axis=1)
        states = np.zeros_like(inputs)
        states[np.arange(len(states))[:, None], chosen] = 1
        return states

    def given(self, inputs: Array, known: NDArray[np.bool_]) -> Array:
        """In a group that has a gap the known units are off, so the others share its chance."""
        return np.where(known, _RULED_OUT, inputs)

    def settled(self, states: Array, known: NDArray[np.bool_]) -> NDArray[np.bool_]:
        is_found = np.logical_or.reduceat(known & (states == 1), self.starts, axis=-1)
        settled: NDArray[np.bool_] = known | self._spread(is_found)
        return settled

    def energy(self, states: Array, bias: Array) -> Array:
        energies: Array = -np.vecdot(states, bias)
        return energies

    def log_normalisers(self, bias: Array, drive: Array) -> Array:
        """A group's term is shared among its units by their chances."""
        chances, logs = self._softmax(bias + drive)
        terms: Array = chances * self._spread(logs)
        return terms

    def count_states(self, n_units: int) -> float:
        return math.prod(self.sizes.tolist())

    def states_at(self, numbers: Indices, n_units: int) -> Array:
        """The digits of a number choose a unit in each group."""
        digits = numbers[:, None] // (self.sizes.cumprod() // self.sizes) % self.sizes
        states = np.zeros((len(numbers), n_units))
        np.put_along_axis(states, self.starts + digits, 1, axis=1)
        return states

    def check_range(self, lowest: float, highest: float, overshoot: float = 0.0) -> None:
        """A table's values are checked as it is read."""

    def check_states(self, values: Array) -> None:
        """The same."""

    def variances(self, means: Array) -> Array:
        return np.maximum(means * (1 - means), 0)

    def bias_for(self, means: Array, n_rows: float) -> Array:
        """The log frequencies, after one imagined row of each category."""
        logs: Array = np.log(means.clip(0) * n_rows + 1)
        logs -= self._spread(np.maximum.reduceat(logs, self.starts, axis=-1))
        return logs

    def _softmax(self, inputs: Array) -> tuple[Array, Array]:
        """The chances, and each group's log normaliser."""
        peaks = np.maximum.reduceat(inputs, self.starts, axis=-1)
        chances = np.exp((inputs - self._spread(peaks)).clip(-LARGEST_EXPONENT[inputs.itemsize]))
        totals = np.add.reduceat(chances, self.starts, axis=-1)
        return chances / self._spread(totals), peaks + np.log(totals)

    def _spread(self, of_groups: NDArray[Any]) -> Any:
        return np.repeat(of_groups, self.sizes, axis=-1)
