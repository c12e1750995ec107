"""Reading dense or sparse data a few rows at a time, so that it is never copied whole."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from .units import Array

_CHUNK_ROWS = 1024


@dataclass(frozen=True)
class Rows:
    """An array or CSR matrix, seen as dense floats. float32 stays float32."""

    data: Any
    threshold: float | None = None  # if given, rows are read as `data > threshold`

    @property
    def dtype(self) -> type[np.floating[Any]]:
        """The precision of what is read."""
        return np.float32 if self.data.dtype.type is np.float32 else np.float64

    def __len__(self) -> int:
        return int(self.data.shape[0])

    def __getitem__(self, rows: slice | NDArray[np.intp]) -> Array:
        block = self.data[rows]
        if sparse.issparse(block):
            block = block.toarray()
        if self.threshold is not None:
            block = block > self.threshold
        return np.ascontiguousarray(block, dtype=self.dtype)

    def chunks(self) -> Iterator[tuple[slice, Array]]:
        """All rows, in order."""
        for start in range(0, len(self), _CHUNK_ROWS):
            rows = slice(start, start + _CHUNK_ROWS)
            yield rows, self[rows]

    def minibatches(self, size: int, rng: np.random.Generator) -> Iterator[Array]:
        """All rows, shuffled, in batches of near equal size and at most `size`."""
        for rows in np.array_split(rng.permutation(len(self)), -(-len(self) // size)):
            yield self[rows]
