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

from .._linalg import kernels
from .._linalg.arrays import Array, Indices, blocks, scratch
from .._linalg.products import dense, has_gaps
from .._model.machine import Machine
from .._model.units import VisibleUnits
from .dask_chunks import Chunks, as_dask_array

Result = TypeVar("Result")

_SHUFFLED_ROWS, _CACHED_ENTRIES = 1 << 14, 1 << 20
_LEAST_SUBSAMPLE, _SUBSAMPLE_ENTRIES = 16, 1 << 22
_GOLDEN_SHARE = (math.sqrt(5) - 1) / 2


class Average(NamedTuple):
    """Each feature's mean and variance over some rows."""

    n_rows: float  # or their total weight
    counts: Array  # the same for each feature, without the rows that lack it
    means: Array
    variances: Array

    @classmethod
    def empty(cls, n_features: int) -> "Average":
        """The average of no rows."""
        return cls(0, *np.zeros((3, n_features)))

    @property
    def total_variance(self) -> float:
        """The mean of ‖v - means‖²."""
        return float(self.variances.sum())

    def times(self, weight: float) -> "Average":
        """The same rows, each counted so often."""
        return self._replace(n_rows=weight * self.n_rows, counts=weight * self.counts)

    def join(self, other: "Average") -> "Average":
        """The average of both sets of rows."""
        counts, gaps = self.counts + other.counts, other.means - self.means
        shares = other.counts / np.where(counts > 0, counts, 1)
        variances = (1 - shares) * (self.variances + shares * gaps**2) + shares * other.variances
        return Average(self.n_rows + other.n_rows, counts, self.means + shares * gaps, variances)


class Summary(NamedTuple):
    """What one pass over the data tells."""

    lows: Array
    highs: Array
    zeros: Array  # the weight of the rows in which each feature is 0
    has_gaps: bool
    average: Average

    def join(self, other: "Summary") -> "Summary":
        """The summary of both sets of rows."""
        ends = np.minimum(self.lows, other.lows), np.maximum(self.highs, other.highs)
        zeros, has_gaps = self.zeros + other.zeros, self.has_gaps or other.has_gaps
        return Summary(*ends, zeros, has_gaps, self.average.join(other.average))


@dataclass(frozen=True)
class Rows:
    """A matrix, read as floats, thresholded, or as the output of lower layers."""

    source: Any  # an array, a CSR matrix, `Chunks`, or the rows that `encoder` reads
    dtype: type[np.floating[Any]]
    threshold: float | None = None  # if given, rows are read as `row > threshold`
    encoder: Machine | None = None
    encode: Callable[[Any], Array] | None = None  # what gives that machine's hidden means
    cluster: Any = None  # the `Cluster` that holds shards of the root, during a fit
    weights: Array | None = None  # how often an epoch reads each row, on average
    prepare: Callable[[Any], Any] | None = None  # applied last, to each dense or sparse block
    mean_weight: float = 1.0  # as the user gave it, since `weights` have a mean of 1
    has_gaps: bool = False  # as training has found
    schema: Any = None  # the `Schema` of the table from which the source was encoded

    @classmethod
    def check(cls, X: Any, estimator: Any, name: str = "X", *, gaps: bool = False) -> "Rows":
        """A user's data. float32 stays float32, and everything else is read as float64."""
        if (lazy := as_dask_array(X)) is not None:
            who = estimator if isinstance(estimator, str) else type(estimator).__name__
            check = functools.partial(_checked, who, name, gaps)
            source, dtype = Chunks(lazy, check, name), lazy.dtype
        else:
            source = _checked(estimator, name, gaps, X)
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
        largest = weights.max()
        mean = (weights := weights / largest).sum() / np.count_nonzero(weights)
        own = None if (weights == 1).all() else weights / mean
        return replace(self, weights=own, mean_weight=self.mean_weight * float(largest * mean))

    def thinned(self, share: float) -> "Rows":
        """The same rows, of which an epoch reads only this share."""
        if share == 1:
            return self
        return replace(
            self, weights=share * (np.ones(len(self)) if self.weights is None else self.weights)
        )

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

    def then(self, function: Callable[[Any], Any]) -> "Rows":
        """The same rows, with one more step in the preparation of each block."""
        if self.prepare is not None:
            function = functools.partial(_in_turn, self.prepare, function)
        return replace(self, prepare=function)

    def cached(self) -> "Rows":
        """Rows that are prepared once and for all, if they are few enough to keep."""
        if self.prepare is None or len(self) * self.width > _CACHED_ENTRIES:
            return self
        return Rows(self[:], self.dtype, weights=self.weights)

    def through(self, encoder: Machine, encode: Callable[[Any], Array]) -> "Rows":
        """The hidden means of these rows, computed whenever they are read."""
        return Rows(self, self.dtype, None, encoder, encode, self.cluster, self.weights)

    def block(self, rows: slice | Indices) -> Any:
        """Some rows, which stay sparse if they can."""
        if self.encode is not None:
            block: Any = self.encode(self.source.block(rows))
        else:
            block = take_rows(self.source, rows)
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
            values = np.where(values == values, values > self.threshold, values)
        return np.ascontiguousarray(values, self.dtype)


def refuse_masked(value: Any, name: str) -> None:
    """NumPy and scikit-learn would read the values under a mask, also in a list of rows."""
    parts = value if isinstance(value, list | tuple) else [value]
    if any(isinstance(part, np.ma.MaskedArray) and np.ma.is_masked(part) for part in parts):
        raise ValueError(f"{name} has masked entries; fill them, or leave them out")


def fill_gaps(values: Array, block: Any) -> Any:
    """A block with each feature's value in its gaps; the very same if it has none."""
    if not has_gaps(block):
        return block
    block = dense(block)
    return np.where(np.isnan(block), values.astype(block.dtype), block)


def take_rows(matrix: Any, rows: slice | Indices) -> Any:
    """``matrix[rows]``. Rows that are copied from an array go to memory that is used again."""
    # `take` would copy the whole of an array that is not contiguous.
    is_contiguous = isinstance(matrix, np.ndarray) and matrix.flags.c_contiguous
    if isinstance(rows, slice) or not is_contiguous:
        return matrix[rows]
    return matrix.take(rows, 0, scratch((len(rows), matrix.shape[1]), matrix.dtype), "clip")


def _in_turn(first: Callable[[Any], Any], second: Callable[[Any], Any], block: Any) -> Any:
    return second(first(block))


def _checked(estimator: Any, name: str, gaps: bool, X: Any) -> Any:
    if gaps and np.ma.isMaskedArray(X):
        X = np.ma.filled(X.astype(np.float32 if X.dtype == np.float32 else np.float64), np.nan)
    refuse_masked(X, name)
    finite = "allow-nan" if gaps else True
    check = functools.partial(
        check_array, ensure_all_finite=finite, estimator=estimator, input_name=name
    )
    array = check(X, "csr")
    # scikit-learn 1.6 leaves a DataFrame with text as objects.
    return check(array.astype(np.float64)) if array.dtype == object else array


def _map_chunk(
    reader: Rows, check: Callable[[Any], Any], function: Callable[[Any], Array], width: int, X: Any
) -> Array:
    return reader.over(check(X)).map(function, (width,))


@ignoring_float_errors
def _summarise(rows: Rows) -> Summary:
    ends = np.full(rows.shape[1], math.inf)
    summary = Summary(ends, -ends, np.zeros(len(ends)), False, Average.empty(len(ends)))
    for numbers, weights in rows.weighted_blocks():
        chunk, sums = (
            rows[numbers],
            np.vstack([np.zeros((3, len(ends))), ends, -ends, np.zeros(len(ends))]),
        )
        # About one of the values, so that an offset costs no digits and a constant stays one.
        origin = np.fmax.reduce(chunk) if np.isnan(chunk[0]).any() else chunk[0]
        kernels.tally(chunk, weights, origin := np.nan_to_num(origin).astype(np.float64), sums)
        counts, total = sums[0], float(weights.cumsum()[-1])  # in the kernel's order
        shifts, squares = sums[1:3] / np.where(counts > 0, counts, 1)
        average = Average(total, counts, origin + shifts, np.maximum(squares - shifts**2, 0))
        summary = summary.join(
            Summary(sums[3], sums[4], sums[5], bool(counts.min() < total), average)
        )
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

    The stride is the rows over the golden ratio, so it cannot fall in step with a cycle of labels.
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
