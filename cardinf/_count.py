"""A distribution on whole numbers, given as a table of log-probabilities."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _checks
from ._kernels.numerics.arrays import Floats, Integers
from ._runtime.floats import ignoring_float_errors
from ._runtime.lazy import lazy
from ._runtime.memory import require_memory

# A tail that misses q by so small a share of itself does so by rounding, and counts as reaching it.
_SLACK = 1e-12
_BYTES_PER_VALUE = 64  # of a result or of the table, with what is derived from it
_VALUES_AT_ONCE = 1 << 22


def pieces(shape: tuple[int, ...]) -> Iterator[tuple[Any, slice]]:
    """Indices of stretches of a table's last axis, since NumPy ends a call before Ctrl-C acts."""
    step = max(1, _VALUES_AT_ONCE // max(1, math.prod(shape[:-1])))
    for start in range(0, shape[-1], step):
        yield ..., slice(start, min(start + step, shape[-1]))


@ignoring_float_errors
def normalised(logs: Floats) -> Floats:
    """Rows of log-weights as log-probabilities, right even near 0. A row without weight stays."""
    peaks = logs.argmax(axis=1)[:, None]
    tops = np.nan_to_num(np.take_along_axis(logs, peaks, 1), neginf=0.0)
    shifted, others = np.empty(logs.shape), np.zeros(tops.shape)
    for piece in pieces(logs.shape):
        shifted[piece] = logs[piece] - tops
        is_other = np.arange(piece[1].start, piece[1].stop) != peaks
        others += (np.exp(shifted[piece]) * is_other).sum(axis=1, keepdims=True)
    for piece in pieces(logs.shape):
        shifted[piece] -= np.log1p(others)
    return shifted


def _accumulate(function: np.ufunc, values: Floats, out: Floats) -> None:
    """Running totals along the rows, which go on from the first column of `out`."""
    for _, at in pieces(values.shape):
        part = out[:, at.start : at.stop + 1]
        part[:, 1:] = values[:, at]
        function.accumulate(part, axis=1, out=part)


class Count:
    """A distribution on the whole numbers, with the methods of a frozen one in `scipy.stats`.

    `poisson_binomial` and `cardinf.Cardinality.count_distribution` make one; the constructor is
    private. The whole law is computed once, so the methods only look values up. Both tails keep
    their relative accuracy, and the logarithms go on where a probability would underflow.

    Every argument broadcasts with `batch_shape`. Results are float64, and NaN for an argument that
    is NaN, or for a `q` outside [0, 1].

    Examples
    --------
    >>> from cardinf.stats import poisson_binomial
    >>> count = poisson_binomial([[0.1, 0.2, 0.3], [0.9, 0.8, 0.7]])
    >>> count.median(), count.mean()
    (array([0., 3.]), array([0.6, 2.4]))
    >>> count.cdf([[0], [1]])
    array([[0.504, 0.006],
           [0.902, 0.098]])
    """

    def __init__(self, log_pmf: Floats, step: int = 1, highest: Integers | None = None) -> None:
        # `log_pmf` is over the multiples of `step`. The support is from 0 to `highest` if that is
        # given, as SciPy has it for certain trials too, and otherwise what can occur.
        require_memory(_BYTES_PER_VALUE * log_pmf.size, "the distribution")
        self._shape, self._step, self._width = log_pmf.shape[:-1], step, log_pmf.shape[-1]
        self._log_pmf = normalised(log_pmf.reshape(-1, self._width))
        self._rows = np.arange(len(self._log_pmf)).reshape(self._shape)
        if highest is None:
            is_possible = log_pmf > -np.inf
            self._low = step * is_possible.argmax(axis=-1)
            self._high = step * (self._width - 1 - is_possible[..., ::-1].argmax(axis=-1))
        else:
            self._low, self._high = np.zeros_like(self._rows), np.broadcast_to(highest, self._shape)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """The shape of the array of distributions; ``()`` for one."""
        return self._shape

    @ignoring_float_errors
    def pmf(self, k: ArrayLike) -> Floats:
        """P(count = k), which is 0 for a `k` that is not a whole number.

        Parameters
        ----------
        k : array_like
            Values of the count.

        Returns
        -------
        float or ndarray
        """
        return np.exp(self.logpmf(k))

    @ignoring_float_errors
    def logpmf(self, k: ArrayLike) -> Floats:
        """log P(count = k).

        Parameters
        ----------
        k : array_like
            Values of the count.

        Returns
        -------
        float or ndarray
        """
        values = self._argument(k, "k")
        index = np.fmin(np.fmax(values // self._step, 0), self._width - 1).astype(np.intp)
        logs = np.where(index * self._step == values, self._log_pmf[self._rows, index], -np.inf)
        return np.where(np.isnan(values), np.nan, logs)[()]

    def cdf(self, x: ArrayLike) -> Floats:
        """P(count <= x).

        Parameters
        ----------
        x : array_like
            Any real numbers.

        Returns
        -------
        float or ndarray
        """
        return self._look_up(self._tails[0], x)

    def logcdf(self, x: ArrayLike) -> Floats:
        """log P(count <= x).

        Parameters
        ----------
        x : array_like
            Any real numbers.

        Returns
        -------
        float or ndarray
        """
        return self._look_up(self._log_tails[0], x)

    def sf(self, x: ArrayLike) -> Floats:
        """P(count > x). The chance of `k` or more is ``sf(k - 1)``.

        Parameters
        ----------
        x : array_like
            Any real numbers.

        Returns
        -------
        float or ndarray
        """
        return self._look_up(self._tails[1], x)

    def logsf(self, x: ArrayLike) -> Floats:
        """log P(count > x).

        Parameters
        ----------
        x : array_like
            Any real numbers.

        Returns
        -------
        float or ndarray
        """
        return self._look_up(self._log_tails[1], x)

    def ppf(self, q: ArrayLike) -> Floats:
        """The least k with ``cdf(k) >= q``. As in SciPy, ``ppf(0)`` is one below the support.

        Parameters
        ----------
        q : array_like
            Probabilities.

        Returns
        -------
        float or ndarray
        """
        return self._quantile(q, is_upper=False)

    def isf(self, q: ArrayLike) -> Floats:
        """The least k with ``sf(k) <= q``. As in SciPy, ``isf(1)`` is one below the support.

        Parameters
        ----------
        q : array_like
            Probabilities.

        Returns
        -------
        float or ndarray
        """
        return self._quantile(q, is_upper=True)

    def median(self) -> Floats:
        """``ppf(0.5)``.

        Returns
        -------
        float or ndarray
        """
        return self.ppf(0.5)

    def interval(self, confidence: ArrayLike) -> tuple[Floats, Floats]:
        """The quantiles that leave at most ``(1 - confidence) / 2`` beyond them on each side.

        Parameters
        ----------
        confidence : array_like
            In [0, 1].

        Returns
        -------
        low, high : float or ndarray
        """
        share = self._argument(confidence, "confidence")
        if ((share < 0) | (share > 1)).any():
            raise ValueError("confidence must lie in [0, 1]; write 95% as 0.95")
        return self.ppf((1 - share) / 2), self.ppf((1 + share) / 2)

    def support(self) -> tuple[Integers, Integers]:
        """The least and the greatest count.

        For independent trials they are 0 and the sum of the weights, as in SciPy, even where a
        trial is certain. Under a potential they are the ends of what can occur.

        Returns
        -------
        low, high : int or ndarray
        """
        return np.array(self._low)[()], np.array(self._high)[()]

    def mean(self) -> Floats:
        """The mean count.

        Returns
        -------
        float or ndarray
        """
        return self._step * self._expect(np.arange(self._width))

    def var(self) -> Floats:
        """The variance of the count.

        Returns
        -------
        float or ndarray
        """
        # About the mode first, since the mean's own rounding may exceed a tiny variance.
        gaps = np.arange(self._width, dtype=np.float64) - self._log_pmf.argmax(axis=1)[:, None]
        gaps -= np.reshape(self._expect(gaps), (-1, 1))
        return self._step**2 * self._expect(gaps**2)

    def std(self) -> Floats:
        """The standard deviation of the count.

        Returns
        -------
        float or ndarray
        """
        return np.sqrt(self.var())

    def entropy(self) -> Floats:
        """The entropy of the count, in nats.

        Returns
        -------
        float or ndarray
        """
        return self._expect(np.where(self._log_pmf > -np.inf, 0.0 - self._log_pmf, 0.0))

    def rvs(self, size: Any = None, random_state: Any = None) -> Integers:
        """Draw counts.

        Parameters
        ----------
        size : int or tuple of int, optional
            The shape of the result, which ends with `batch_shape`. By default it is that shape.
        random_state : numpy.random.Generator, RandomState or seed, optional
            By default the draws are unpredictable.

        Returns
        -------
        ndarray of int64
        """
        shape = self._shape if size is None else _checks.check_shape(size)
        if _checks.broadcast(size=shape, distribution=self._shape) != shape:
            raise ValueError(f"size must end with the batch shape {self._shape}, but is {shape}")
        require_memory(_BYTES_PER_VALUE * math.prod(shape), "the sample", "draw fewer at a time")
        if not isinstance(random_state, np.random.RandomState):
            random_state = _checks.check_rng(random_state, "random_state")
        return self._step * self._search(self._cdf_keys, 1 - random_state.random(shape))

    def __repr__(self) -> str:
        return f"<Count on 0..{self._step * (self._width - 1)} with batch shape {self._shape}>"

    def _argument(self, value: ArrayLike, name: str) -> Floats:
        array = _checks.as_real_array(value, name)
        shape = _checks.broadcast(**{name: array.shape}, distribution=self._shape)
        require_memory(_BYTES_PER_VALUE * math.prod(shape), "the result", "ask for fewer at a time")
        return array.astype(np.float64, copy=False)

    @ignoring_float_errors
    def _expect(self, values: NDArray[Any]) -> Floats:
        sums: Floats = (np.exp(self._log_pmf) * values).sum(axis=1)
        return sums.reshape(self._shape)[()]

    @lazy
    @ignoring_float_errors
    def _log_tails(self) -> Floats:
        """The log of cdf and of sf, from one step below 0 on."""
        tails = np.empty((2, len(self._log_pmf), self._width + 1))
        cdf, sf = tails
        cdf[:, 0] = sf[:, -1] = -np.inf
        _accumulate(np.logaddexp, self._log_pmf, cdf)
        _accumulate(np.logaddexp, self._log_pmf[:, ::-1], sf[:, ::-1])
        for piece in pieces(tails.shape):
            # A sum near 1 has lost the digits that the other tail still has.
            is_lower, smaller = cdf[piece] < sf[piece], tails[piece].min(axis=0)
            tails[piece] = np.where([is_lower, ~is_lower], smaller, np.log1p(0.0 - np.exp(smaller)))
        _accumulate(np.maximum, cdf[:, 1:], cdf)  # rounding, where the two meet
        _accumulate(np.minimum, sf[:, 1:], sf)
        return tails

    @lazy
    @ignoring_float_errors
    def _tails(self) -> Floats:
        tails = np.empty(self._log_tails.shape)
        for piece in pieces(tails.shape):
            np.exp(self._log_tails[piece], out=tails[piece])
        return tails

    @ignoring_float_errors
    def _look_up(self, tail: Floats, x: ArrayLike) -> Floats:
        values = self._argument(x, "x")
        index = np.fmin(np.fmax(np.floor(values / self._step) + 1, 0), self._width).astype(np.intp)
        return np.where(np.isnan(values), np.nan, tail[self._rows, index])[()]

    @lazy
    def _cdf_keys(self) -> NDArray[Any]:
        return self._keyed(self._rows.reshape(-1, 1), self._tails[0, :, 1:]).ravel()

    @lazy
    def _sf_keys(self) -> NDArray[Any]:
        return self._keyed(self._rows.reshape(-1, 1), -self._tails[1, :, 1:]).ravel()

    def _keyed(self, rows: Integers, values: Floats) -> NDArray[Any]:
        """Complex numbers sort by their real parts first, so one search serves all the rows."""
        return rows + 1j * values if self._shape else values

    def _search(self, keys: NDArray[Any], values: Floats) -> Integers:
        places = keys.searchsorted(self._keyed(self._rows, values))
        counts: Integers = places - self._width * self._rows
        return counts

    @ignoring_float_errors
    def _quantile(self, q: ArrayLike, *, is_upper: bool) -> Floats:
        shares = self._argument(q, "q")
        smaller = np.minimum(shares, 1 - shares)
        keys, sought = (self._sf_keys, -shares) if is_upper else (self._cdf_keys, shares)
        counts = self._step * self._search(keys, sought - _SLACK * smaller)
        ends = np.where(shares == is_upper, self._low - 1, self._high)
        return np.where(smaller > 0, counts, np.where(smaller == 0, ends, np.nan))[()]
