"""Word counts, as a replicated softmax (Salakhutdinov and Hinton 2009).

A document of D words is D draws from one softmax, and the hidden bias counts D times. So each
length has a distribution, and a log Z, of its own.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln, logsumexp, softmax

from ..._linalg.arrays import Array
from ..._linalg.products import has_gaps
from .base import LARGEST_EXPONENT, VisibleUnits

_LARGEST_COUNT = 1e9


@dataclass(frozen=True, eq=False)
class MultinomialUnits(VisibleUnits):
    """Counts that sum to `n_words`: one number, or a column with one for each row."""

    name = "multinomial"
    n_words: Any = 1.0

    @property
    def length(self) -> Any:
        return self.n_words

    def like(self, block: Any) -> Self:
        return replace(self, n_words=np.asarray(block.sum(axis=1)).reshape(-1, 1))

    def spread_over(self, n_rows: int) -> Self:
        """Sorted, so that a chain's length changes little from one minibatch to the next."""
        ranks = (2 * np.arange(n_rows) + 1) * len(self.n_words) // (2 * n_rows)
        return replace(self, n_words=np.rint(np.sort(self.n_words, axis=0)[ranks]))

    def mean(self, inputs: Array) -> Array:
        weights: Array = inputs - inputs.max(axis=1, keepdims=True)
        np.maximum(weights, -LARGEST_EXPONENT[weights.itemsize], out=weights)
        np.exp(weights, out=weights)
        weights *= self.n_words / weights.sum(axis=1, keepdims=True)
        return weights

    def sample(self, inputs: Array, rng: np.random.Generator) -> Array:
        """A length that is not whole is rounded."""
        n_words = np.rint(np.ravel(self.n_words)).astype(np.int64)
        chances = softmax(inputs.astype(np.float64), axis=1)
        return rng.multinomial(n_words, chances).astype(inputs.dtype)

    def redraw(
        self, inputs: Array, states: Array, clamp: NDArray[np.bool_], rng: np.random.Generator
    ) -> Array:
        """The free words share out the count that they had."""
        free = self.like(np.where(clamp, 0, states))
        inputs = np.where(clamp, np.finfo(inputs.dtype).min, inputs)
        return np.where(clamp, states, free.sample(inputs, rng))

    def energy(self, states: Array, bias: Array) -> Array:
        """It counts the orders that the words can come in."""
        energies: Array = -np.vecdot(states, bias) - log_orders(states)
        return energies

    def log_normaliser(self, bias: Array, drive: Array) -> Array:
        sums: Array = self.n_words * logsumexp(bias + drive, axis=-1)
        return sums

    def count_states(self, n_units: int) -> float:
        """They are never listed."""
        return math.inf

    def in_range(self, block: Any, overshoot: float = 0.0) -> Any:
        if has_gaps(block):
            raise ValueError(
                "X holds NaN, but a missing count leaves the document's length unknown, so "
                "multinomial units cannot read or impute it; use Bernoulli or Gaussian units"
            )
        return super().in_range(block, overshoot)

    def check_range(self, lowest: float, highest: float, overshoot: float = 0.0) -> None:
        if lowest < 0 or highest > _LARGEST_COUNT:
            raise ValueError(
                f"Negative values in data, or huge ones: X runs from {lowest:g} to {highest:g}, "
                f"but must hold counts from 0 to {_LARGEST_COUNT:g}, as CountVectorizer gives"
            )

    def check_states(self, values: Array) -> None:
        if ((values < 0) | (values != np.rint(values))).any():
            raise ValueError(
                "X has values that are not counts, which have no probability under multinomial "
                "visible units; pass whole numbers from 0"
            )

    def variances(self, means: Array) -> Array:
        """Those of Poisson counts, which is near enough for a vocabulary."""
        return means

    def bias_for(self, means: Array, n_rows: float) -> Array:
        """The log frequencies, after one imagined use of each word."""
        counts = means * n_rows + 1
        logs: Array = np.log(counts / counts.sum(axis=-1, keepdims=True))
        return logs


def log_orders(counts: Array) -> Array:
    """The log of the number of word sequences that have each row's counts."""
    rows, columns = (counts > 0).nonzero()
    repeats = np.bincount(rows, gammaln(counts[rows, columns] + 1.0), len(counts))
    logs: Array = gammaln(counts.sum(axis=1, dtype=np.float64) + 1) - repeats
    return logs
