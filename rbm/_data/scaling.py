"""Reading features of any range as values in [0, 1]."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from cardinf._runtime.forks import delaying_forks

from .._linalg.arrays import Array
from .._linalg.products import dense
from .rows import Rows


@dataclass(frozen=True)
class Scaling:
    """(x - lows) / spans for each feature. It can be folded into the weights that read it."""

    lows: Array
    spans: Array

    @classmethod
    def of(cls, data: Rows) -> "Scaling | None":
        """The scaling by each feature's range, or None if all lie in [0, 1] already."""
        chunks = (data[rows] for rows, _ in data.weighted_blocks())
        lows, highs = functools.reduce(
            lambda a, b: (np.minimum(a[0], b[0]), np.maximum(a[1], b[1])),
            ((chunk.min(axis=0), chunk.max(axis=0)) for chunk in chunks),
        )
        if lows.min() >= 0 and highs.max() <= 1:
            return None
        return cls(lows, np.where(highs > lows, highs - lows, 1))

    def __call__(self, block: Any) -> Any:
        """A sparse block, which is a copy already, stays sparse if its zeros do."""
        if sparse.issparse(block) and not self.lows.any():
            block.data /= self.spans[block.indices]
            return block
        return ((dense(block) - self.lows) / self.spans).astype(block.dtype, copy=False)

    @delaying_forks
    def fold(self, weights: Array, bias: Array) -> tuple[Array, Array]:
        """The layer that reads raw rows as this one reads scaled ones."""
        folded = (weights / self.spans[:, None]).astype(weights.dtype)
        return folded, (bias - self.lows @ folded).astype(bias.dtype)

    @delaying_forks
    def unfold(self, weights: Array, bias: Array) -> tuple[Array, Array]:
        """Undo `fold`."""
        unfolded = (weights * self.spans[:, None]).astype(weights.dtype)
        return unfolded, (bias + self.lows @ weights).astype(bias.dtype)
