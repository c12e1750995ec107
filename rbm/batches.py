"""Reading data a few rows at a time, so that it is never copied or densified whole."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from .arrays import Array, Indices, blocks
from .machine import Machine
from .products import dense

_SHUFFLED_ROWS = 1 << 14
_GOLDEN_SHARE = (math.sqrt(5) - 1) / 2


class Average(NamedTuple):
    """Where some rows lie."""

    n_rows: int
    means: Array
    spread: float  # the mean of ‖v - means‖²

    @classmethod
    def empty(cls, n_features: int) -> "Average":
        """The average of no rows."""
        return cls(0, np.zeros(n_features), 0.0)

    def join(self, other: "Average") -> "Average":
        """The average of both sets of rows."""
        n_rows, gap = self.n_rows + other.n_rows, other.means - self.means
        share = other.n_rows / n_rows
        spread = (1 - share) * (self.spread + share * float(gap @ gap)) + share * other.spread
        return Average(n_rows, self.means + share * gap, spread)


class Summary(NamedTuple):
    """What one pass over the data tells."""

    lowest: float
    highest: float
    average: Average


@dataclass(frozen=True)
class Rows:
    """An array or CSR matrix, read as floats, thresholded, or as the output of lower layers."""

    source: Any  # an array, a CSR matrix, or the rows that `encoder` reads
    dtype: type[np.floating[Any]]
    threshold: float | None = None  # if given, rows are read as `row > threshold`
    encoder: Machine | None = None

    @classmethod
    def check(cls, X: Any, estimator: Any, name: str = "X") -> "Rows":
        """A user's data. float32 stays float32, and everything else is read as float64."""
        if np.ma.is_masked(X):
            raise ValueError(f"{name} has masked entries; fill them, or leave out their rows")
        checked = check_array(X, accept_sparse="csr", estimator=estimator, input_name=name)
        return cls(checked, np.float32 if checked.dtype.type is np.float32 else np.float64)

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and of features."""
        if self.encoder is None:
            return int(self.source.shape[0]), int(self.source.shape[1])
        return len(self.source), self.encoder.parameters.weights.shape[1]

    @property
    def width(self) -> int:
        """The widest row that reading makes."""
        if self.encoder is None:
            return self.shape[1]
        return max(int(self.source.width), self.encoder.width)

    def __len__(self) -> int:
        return self.shape[0]

    def read_as(self, threshold: float | None, dtype: Any = None) -> "Rows":
        """The same rows under a threshold, and perhaps in another precision."""
        return replace(self, threshold=threshold, dtype=np.dtype(dtype or self.dtype).type)

    def through(self, encoder: Machine) -> "Rows":
        """The hidden means of these rows, computed whenever they are read."""
        return Rows(self, self.dtype, encoder=encoder)

    def block(self, rows: slice | Indices) -> Any:
        """Some rows, which stay sparse if they can."""
        if self.encoder is None:
            block = self.source[rows]
        else:
            block = self.encoder.encode(self.source.block(rows))
        if sparse.issparse(block) and (self.threshold is None or self.threshold >= 0):
            block = block.copy()  # the caller's matrix is left as it is
            block.sum_duplicates()
            block.data = self._convert(block.data)
            block.eliminate_zeros()
            return block
        return self._convert(dense(block))

    def __getitem__(self, rows: slice | Indices) -> Array:
        return dense(self.block(rows))

    def chunks(self, *, least: int = 1) -> Iterator[Array]:
        """All rows, dense and in order."""
        return (self[rows] for rows in blocks(len(self), self.width, least=least))

    def map(self, function: Callable[[Any], Array], shape: tuple[int, ...] = ()) -> Array:
        """Apply a function to dense or sparse blocks, and gather its result for each row."""
        results = np.empty((len(self), *shape), self.dtype)
        for rows in blocks(len(self), max((self.width, *shape))):
            results[rows] = function(self.block(rows))
        return results

    def summarise(self) -> Summary:
        """The range and the moments."""
        lowest, highest, average = math.inf, -math.inf, Average.empty(self.shape[1])
        for chunk in self.chunks():
            lowest, highest = min(lowest, float(chunk.min())), max(highest, float(chunk.max()))
            with np.errstate(over="ignore", invalid="ignore"):  # the range shows what went wrong
                means = chunk.mean(axis=0, dtype=np.float64)
                centred = chunk - means.astype(self.dtype)
                spread = float(np.vdot(centred, centred)) / len(chunk)
                average = average.join(Average(len(chunk), means, spread))
        return Summary(lowest, highest, average)

    def _convert(self, values: Any) -> Array:
        if self.threshold is not None:
            values = values > self.threshold
        return np.ascontiguousarray(values, self.dtype)


def shuffled_batches(n_rows: int, size: int, rng: np.random.Generator) -> Iterator[Indices]:
    """Every row number once, in batches of near equal size and at most `size`.

    A whole permutation would grow with the rows. So they are dealt into groups by a stride that
    spreads each group evenly over the data, from a random start, and each group is shuffled.
    """
    n_batches, per_group = -(-n_rows // size), max(1, _SHUFFLED_ROWS // size)
    strides = range(int(_GOLDEN_SHARE * n_rows), n_rows + 1)
    stride = next(stride for stride in strides if math.gcd(stride, n_rows) == 1)
    offset = int(rng.integers(n_rows))
    for first in range(0, n_batches, per_group):
        last = min(first + per_group, n_batches)
        start, end = first * n_rows // n_batches, last * n_rows // n_batches
        group = (offset + start * stride) % n_rows + rng.permutation(end - start) * stride
        yield from np.array_split(group % n_rows, last - first)
