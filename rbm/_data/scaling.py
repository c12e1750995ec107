"""Reading features in other units, and the parameters that read them so."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse

from cardinf._runtime.forks import delaying_forks

from .._linalg.arrays import Array
from .._linalg.products import dense
from .._model.machine import Machine, Parameters
from .rows import Average, Summary


@dataclass(frozen=True)
class Scaling:
    """(x - lows) / spans for each feature."""

    lows: Array
    spans: Array

    @classmethod
    def to_range(cls, summary: Summary) -> Self:
        """To [0, 1]."""
        lows, highs = summary.lows, summary.highs
        return cls(lows, np.where(highs > lows, highs - lows, 1))

    @classmethod
    def standardising(cls, seen: Average, which: Any) -> Self:
        """To mean 0 and variance 1, for some of the features."""
        spans = np.where(which & (seen.variances > 0), np.sqrt(seen.variances), 1)
        return cls(np.where(which, seen.means, 0), spans)

    @property
    def inverse(self) -> "Scaling":
        """The way back."""
        return Scaling(-self.lows / self.spans, 1 / self.spans)

    def __call__(self, block: Any) -> Any:
        """A sparse block, which is a copy already, stays sparse if its zeros do."""
        if sparse.issparse(block) and not self.lows.any():
            block.data /= self.spans[block.indices]
            return block
        return ((dense(block) - self.lows) / self.spans).astype(block.dtype, copy=False)

    def average(self, seen: Average) -> Average:
        """The average of the scaled rows."""
        return seen._replace(means=self(seen.means), variances=seen.variances / self.spans**2)

    @delaying_forks
    def layer(self, weights: Array, bias: Array) -> tuple[Array, Array]:
        """The layer that reads scaled rows as this one reads raw ones."""
        scaled = (weights * self.spans[:, None]).astype(weights.dtype)
        return scaled, (bias + self.lows @ weights).astype(bias.dtype)

    def machine(self, machine: Machine) -> Machine:
        """The same distribution over scaled rows. Only real units may be scaled."""
        (weights, hidden_bias, bias), visible, hidden = machine
        bias = (self.spans * (bias - self.lows / visible.variance)).astype(bias.dtype)
        visible = visible.with_variance((visible.variance / self.spans**2).astype(bias.dtype))
        return Machine(Parameters(*self.layer(weights, hidden_bias), bias), visible, hidden)
