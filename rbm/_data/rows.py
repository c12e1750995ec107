"""Reading data a few rows at a time, so that it is never copied or densified whole."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from cardinf._runtime.floats import ignoring_float_errors
from cardinf._runtime.forks import delaying_forks

from .._linalg.arrays import Array, Indices, blocks
from .._linalg.products import dense
from .._model.machine import Machine
from .._model.units import VisibleUnits
from .dask_chunks import Chunks, as_dask_array

Result = TypeVar("Result")

_SHUFFLED_ROWS = 1 << 14
_LEAST_SUBSAMPLE, _SUBSAMPLE_ENTRIES = 16, 1 << 22
_GOLDEN_SHARE = (math.sqrt(5) - 1) / 2


class Average(NamedTuple):
    """Where some rows lie."""

    n_rows: float  # or their total weight
    means: Array
    total_variance: float  # the mean of ‖v - means‖²

    @classmethod
    def empty(cls, n_features: int) -> "Average":
        """The average of no rows."""
        return cls(0, np.zeros(n_features), 0.0)

    def join(self, other: "Average") -> "Average":
        """The average of both sets of rows."""
        n_rows, gap = self.n_rows + other.n_rows, other.means - self.means
        share = other.n_rows / (n_rows or 1)
        own = (1 - share) * (self.total_variance + share * float(gap @ gap))
        return Average(n_rows, self.means + share * gap, own + share * other.total_variance)


class Summary(NamedTuple):
    """What one pass over the data tells."""

    lowest: float
    highest: float
    average: Average

    def join(self, other: "Summary") -> "Summary":
        """The summary of both sets of rows."""
        average = self.average.join(other.average)
        return Summary(min(self.lowest, other.lowest), max(self.highest, other.highest), average)


@dataclass(frozen=True)
class Rows:
    """A matrix, read as floats, thresholded, or as the output of lower layers."""

    source: Any  # an array, a CSR matrix, `Chunks`, or the rows that `encoder` reads
    dtype: type[np.floating[Any]]
    threshold: float | None = None  # if given, rows are read as `row > threshold`
    encoder: Machine | None = None
    cluster: Any = None  # the `Cluster` that holds shards of the root, during a fit
    weights: Array | None = None  # how often an epoch reads each row, on average
    prepare: Callable[[Any], Any] | None = None  # applied last, to each dense or sparse block

    @classmethod
    def check(cls, X: Any, estimator: Any, name: str = "X") -> "Rows":
        """A user's data. float32 stays float32, and everything else is read as float64."""
        if (lazy := as_dask_array(X)) is not None:
            who = estimator if isinstance(estimator, str) else type(estimator).__name__
            source, dtype = Chunks(lazy, functools.partial(_checked, who, name), name), lazy.dtype
        else:
            source = _checked(estimator, name, X)
            dtype = source.dtype
        return cls(source, np.float32 if dtype.type is np.float32 else np.float64)

    @property
    def root(self) -> Any:
        """The matrix at the bottom."""
        return self.source if self.encoder is None else self.source.root

    def over(self, root: Any, weights: Array | None = None) -> "Rows":
        """The same reading of another matrix, here."""
        source = root if self.encoder is None else self.source.over(root)
        return replace(self, source=source, cluster=None, weights=weights)

    def weighted(self, factors: Any) -> "Rows":
        """The same rows with their weights multiplied, unless `factors` is None.

        Weights are scaled so that an epoch reads as many rows as have any.
        """
        if factors is None:
            return self
        weights = np.asarray(factors, np.float64) * (1.0 if self.weights is None else self.weights)
        weights /= weights.max()
        weights *= np.count_nonzero(weights) / weights.sum()
        return replace(self, weights=None if (weights == 1).all() else weights)

    def weights_of(self, rows: slice | Indices) -> Array | None:
        """The weights of some rows, or None if all rows weigh alike."""
        return None if self.weights is None else self.weights[rows]

    def weighted_blocks(self, width: int = 0, *, least: int = 1) -> Iterator[tuple[Any, Array]]:
        """The numbers and the weights of the rows that have any, in order."""
        numbers = None if self.weights is None else np.flatnonzero(self.weights)
        n_rows = len(self) if numbers is None else len(numbers)
        for part in blocks(n_rows, max(width, self.width), least=least):
            rows = part if numbers is None else numbers[part]
            weights = self.weights_of(rows)
            yield rows, np.ones(part.stop - part.start) if weights is None else weights

    def each(self, function: Callable[["Rows"], Result]) -> Iterator[Result]:
        """The function's result for each shard on the cluster, or else for the whole."""
        yield from [function(self)] if self.cluster is None else self.cluster.each(self, function)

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

    @property
    def n_weighted(self) -> int:
        """The number of rows that have any weight."""
        return len(self) if self.weights is None else int(np.count_nonzero(self.weights))

    def __len__(self) -> int:
        return self.shape[0]

    def read_as(self, threshold: float | None, dtype: Any = None) -> "Rows":
        """The same rows under a threshold, and perhaps in another precision."""
        return replace(self, threshold=threshold, dtype=np.dtype(dtype or self.dtype).type)

    def through(self, encoder: Machine) -> "Rows":
        """The hidden means of these rows, computed whenever they are read."""
        return Rows(self, self.dtype, encoder=encoder, cluster=self.cluster, weights=self.weights)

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
        else:
            block = self._convert(dense(block))
        return block if self.prepare is None else self.prepare(block)

    def __getitem__(self, rows: slice | Indices) -> Array:
        return dense(self.block(rows))

    def chunks(self) -> Iterator[Array]:
        """All rows, dense and in order."""
        return (self[rows] for rows in blocks(len(self), self.width))

    def batches(self, size: int, rng: np.random.Generator) -> Iterator[Indices]:
        """An epoch's row numbers in shuffled batches, chunk after chunk."""
        spans = self.root.spans(rng) if isinstance(self.root, Chunks) else [(0, len(self))]
        for start, stop in spans:
            if self.weights is None:
                yield from (start + rows for rows in shuffled_batches(stop - start, size, rng))
            elif (drawn := _resample(self.weights[start:stop], rng)).size:
                yield from (start + drawn[at] for at in shuffled_batches(drawn.size, size, rng))

    def subsample(self, most: int, rng: np.random.Generator) -> Array:
        """Some rows at random, dense; fewer if they are wide, or if a chunk has few."""
        most = max(_LEAST_SUBSAMPLE, min(most, _SUBSAMPLE_ENTRIES // self.width))
        return self[np.sort(next(self.batches(most, rng)))]

    def lazy_map(self, function: Callable[[Any], Array], width: int) -> Any:
        """`map` to rows of this width, as a Dask array if the root is one."""
        if not isinstance(root := self.root, Chunks):
            return self.map(function, (width,))
        on_chunk = functools.partial(_map_chunk, self.over(None), root.check, function, width)
        meta = np.empty((0, 0), self.dtype)
        return root.array.map_blocks(on_chunk, chunks=(root.sizes, (width,)), meta=meta)

    @ignoring_float_errors
    def map(self, function: Callable[[Any], Array], shape: tuple[int, ...] = ()) -> Array:
        """Apply a function to dense or sparse blocks, and gather its result for each row."""
        results = np.empty((len(self), *shape), self.dtype)
        for rows in blocks(len(self), max((self.width, *shape))):
            results[rows] = function(self.block(rows))
        return results

    @ignoring_float_errors
    def mean_of(self, function: Callable[[Any], Array]) -> float:
        """The weighted mean of a function that gives a number for each row of a block."""
        parts = self.weighted_blocks()
        return float(sum(weights @ function(self.block(rows)) for rows, weights in parts)) / (
            self.n_weighted
        )

    def lengths(self, units: VisibleUnits) -> Array:
        """Each row's `length` under these units."""
        wide = replace(self, dtype=np.float64)
        return wide.map(lambda block: np.ravel(units.like(block).length))

    def is_binary(self) -> bool:
        """Whether every value is 0 or 1."""
        return all(((chunk == 0) | (chunk == 1)).all() for chunk in self.chunks())

    def summarise(self) -> Summary:
        """The range and the moments."""
        summary = functools.reduce(Summary.join, self.each(_summarise))
        return summary._replace(average=summary.average._replace(n_rows=self.n_weighted))

    def _convert(self, values: Any) -> Array:
        if self.threshold is not None:
            values = values > self.threshold
        return np.ascontiguousarray(values, self.dtype)


def refuse_masked(value: Any, name: str) -> None:
    """NumPy and scikit-learn would read the values under a mask, also in a list of rows."""
    parts = value if isinstance(value, list | tuple) else [value]
    if any(isinstance(part, np.ma.MaskedArray) and np.ma.is_masked(part) for part in parts):
        raise ValueError(f"{name} has masked entries; fill them, or leave them out")


def _checked(estimator: Any, name: str, X: Any) -> Any:
    refuse_masked(X, name)
    return check_array(X, accept_sparse="csr", estimator=estimator, input_name=name)


def _map_chunk(
    reader: Rows, check: Callable[[Any], Any], function: Callable[[Any], Array], width: int, X: Any
) -> Array:
    return reader.over(check(X)).map(function, (width,))


def _summarise(rows: Rows) -> Summary:
    summary = Summary(math.inf, -math.inf, Average.empty(rows.shape[1]))
    for numbers, weights in rows.weighted_blocks():
        chunk, total = rows[numbers], float(weights.sum())
        # About the first row, so that an offset costs no digits and a constant stays one.
        origin, shares = chunk[0], (weights / total).astype(rows.dtype)
        gaps = chunk - origin
        with delaying_forks:
            shift = shares @ gaps
            gaps -= shift
            variance = float(shares @ np.vecdot(gaps, gaps))
        average = Average(total, np.add(origin, shift, dtype=np.float64), variance)
        summary = summary.join(Summary(float(chunk.min()), float(chunk.max()), average))
    return summary


def _resample(weights: Array, rng: np.random.Generator) -> Indices:
    """Each row as often as its weight, rounded up or down at random.

    One draw for all rows would be less noisy, but falls in step with periodic weights.
    """
    counts, is_fractional = weights.astype(np.intp), weights % 1 > 0
    counts[is_fractional] += rng.random(is_fractional.sum()) < weights[is_fractional] % 1
    return np.repeat(np.arange(len(weights)), counts)


def interleaved_rows(n_rows: int, start: int, stop: int, offset: int = 0) -> Indices:
    """Places `start` to `stop` of an order of the rows in which every stretch is spread evenly.

    Its stride is the golden share of the rows, so it does not fall in step with a cycle of labels.
    """
    strides = range(int(_GOLDEN_SHARE * n_rows), n_rows + 1)
    stride = next(stride for stride in strides if math.gcd(stride, n_rows) == 1)
    return ((offset + start * stride) % n_rows + np.arange(stop - start) * stride) % n_rows


def shuffled_batches(n_rows: int, size: int, rng: np.random.Generator) -> Iterator[Indices]:
    """Every row number once, in batches of near equal size and at most `size`.

    A whole permutation would grow with the rows. So they are dealt into evenly spread groups, from
    a random start, and each group is shuffled.
    """
    n_batches, per_group = -(-n_rows // size), max(1, _SHUFFLED_ROWS // size)
    offset = int(rng.integers(n_rows))
    for first in range(0, n_batches, per_group):
        last = min(first + per_group, n_batches)
        start, end = first * n_rows // n_batches, last * n_rows // n_batches
        group = interleaved_rows(n_rows, start, end, offset)[rng.permutation(end - start)]
        yield from np.array_split(group, last - first)
