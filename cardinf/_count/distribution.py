"""The public class, under SciPy's names. It maps counts to the indices of its table, and back."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .. import _checks
from .._kernels.numerics.arrays import Floats, Integers
from .._runtime.floats import ignoring_float_errors
from .._runtime.memory import require_memory
from .logs import normalised
from .table import PmfTable

# Quantiles allow for this relative rounding error in a tail probability.
_SLACK = 1e-12
_BYTES_PER_VALUE = 64  # of a result or of the table, with what is derived from it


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

    def __init__(
        self, logs: Floats, step: int = 1, origin: ArrayLike = 0, highest: Integers | None = None
    ) -> None:
        # `logs[..., i]` is the log-weight of the count origin + step·i. The support is what can
        # occur, or else 0..highest, which is how SciPy has it even for certain trials.
        require_memory(_BYTES_PER_VALUE * logs.size, "the distribution")
        self._table, self._shape, self._step = PmfTable(logs), logs.shape[:-1], step
        self._origin: Integers = np.full(self._shape, origin, np.int64)
        self._low: Integers = self._origin
        if highest is None:
            is_possible = logs > -np.inf
            self._low = self._count_at(is_possible.argmax(axis=-1))
            highest = self._count_at(logs.shape[-1] - 1 - is_possible[..., ::-1].argmax(axis=-1))
        self._high = np.full(self._shape, highest)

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
        table, places = self._table, self._places(values, 0)
        logs = np.where(
            self._count_at(places) == values, table.log_pmf[table.rows, places], -np.inf
        )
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
        return self._look_up(self._table.tails[0], x)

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
        return self._look_up(self._table.log_tails[0], x)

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
        return self._look_up(self._table.tails[1], x)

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
        return self._look_up(self._table.log_tails[1], x)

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
        return self._origin + self._step * self._table.mean_of(np.arange(self._table.width))

    @ignoring_float_errors
    def var(self) -> Floats:
        """The variance of the count.

        Returns
        -------
        float or ndarray
        """
        return self._step**2 * self._table.mean_of(self._table.deviations() ** 2)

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
        logs = self._table.log_pmf
        return self._table.mean_of(np.where(logs > -np.inf, 0.0 - logs, 0.0))

    @ignoring_float_errors
    def stats(self, moments: str = "mv") -> Any:
        """The mean, the variance, the skewness and the excess kurtosis, or some of them.

        Parameters
        ----------
        moments : str
            Letters from "mvsk". As in SciPy, the results come in that order whatever theirs is.

        Returns
        -------
        float or ndarray, or a tuple of them for several letters
            A count that is certain has NaN for its skewness and kurtosis.
        """
        if not isinstance(moments, str) or not moments or set(moments) - set("mvsk"):
            raise ValueError(f"moments must be letters from 'mvsk', such as 'mv', not {moments!r}")
        results = [
            own() for letter, own in (("m", self.mean), ("v", self.var)) if letter in moments
        ]
        if shapes := [shape for shape in (("s", 3, 0), ("k", 4, 3)) if shape[0] in moments]:
            gaps = self._table.deviations()
            scores = gaps / np.sqrt(self._table.mean_of(gaps**2)).reshape(-1, 1)
            results += [
                self._table.mean_power(scores, order) - normal for _, order, normal in shapes
            ]
        return results[0] if len(results) == 1 else tuple(results)

    def moment(self, order: int) -> Floats:
        """The mean of a power of the count.

        Parameters
        ----------
        order : int
            The power, from 0 up.

        Returns
        -------
        float or ndarray
        """
        power = _checks.as_real_array(order, "order")
        if power.ndim or not (0 <= power < np.inf and power == np.floor(power)):
            raise ValueError(
                f"order must be a whole number from 0 up, not {order!r}; or use expect"
            )
        return self._table.mean_power(self._counts(), int(power))

    def expect(
        self,
        func: Callable[[Floats], ArrayLike] | None = None,
        lb: ArrayLike | None = None,
        ub: ArrayLike | None = None,
        conditional: bool = False,
    ) -> Floats:
        """The mean of a function of the count.

        Parameters
        ----------
        func : callable, optional
            It is called once, with the counts that have any chance as a vector of float64, and
            returns a value for each. By default that is the count itself.
        lb, ub : number or array_like of shape `batch_shape`, optional
            The least and the greatest count to sum over.
        conditional : bool
            Whether to divide by the chance of that range, however small. A chance of 0 gives NaN.

        Returns
        -------
        float or ndarray
        """
        counts = self._counts()
        is_outside = (counts < self._limit(lb, "lb", -np.inf)) | (
            counts > self._limit(ub, "ub", np.inf)
        )
        logs = np.where(is_outside, -np.inf, self._table.log_pmf)
        with np.errstate(under="ignore"):
            chances = np.exp(normalised(logs) if conditional else logs)
        values = counts[is_used := chances > 0]
        results = values if func is None else _checks.as_real_array(func(values), "func's result")
        if results.shape not in ((), values.shape):
            raise ValueError(
                f"func must return one value for each of the {len(values)} counts, not the shape "
                f"{results.shape}; wrap it in np.vectorize, and ask for one mean at a time"
            )
        with np.errstate(all="ignore"):
            chances[is_used] *= results
            means = np.where(conditional & ~is_used.any(axis=1), np.nan, chances.sum(axis=1))
        return self._table.shaped(means)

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
        return self._count_at(self._table.search(1 - random_state.random(shape)))

    def __repr__(self) -> str:
        if self._shape:
            return f"<Count with batch shape {self._shape}>"
        return f"<Count on {self._low}..{self._high}, mean {self.mean():.6g}, std {self.std():.6g}>"

    def _argument(self, value: ArrayLike, name: str) -> Floats:
        array = _checks.as_real_array(value, name)
        shape = _checks.broadcast(**{name: array.shape}, distribution=self._shape)
        require_memory(_BYTES_PER_VALUE * math.prod(shape), "the result", "ask for fewer at a time")
        return array.astype(np.float64, copy=False)

    def _limit(self, value: ArrayLike | None, name: str, default: float) -> Floats:
        limit = self._argument(default if value is None else value, name)
        if np.isnan(limit).any() or np.broadcast_shapes(limit.shape, self._shape) != self._shape:
            raise ValueError(f"{name} must be a number, or one for each law, not {value!r}")
        return np.broadcast_to(limit, self._shape).reshape(-1, 1)

    def _count_at(self, places: Integers) -> Integers:
        return self._origin + self._step * places

    def _counts(self) -> Floats:
        """The count at each index of the table."""
        steps: Floats = self._step * np.arange(self._table.width, dtype=np.float64)
        return steps + self._origin.reshape(-1, 1)

    def _places(self, counts: Floats, lowest: int) -> Integers:
        """The table's indices at or below these counts, clipped to `lowest` and to its end."""
        places = np.floor((np.floor(counts) - self._origin) / self._step)
        return np.asarray(np.fmin(np.fmax(places, lowest), self._table.width - 1), np.int64)

    @ignoring_float_errors
    def _look_up(self, tail: Floats, x: ArrayLike) -> Floats:
        values = self._argument(x, "x")
        found = tail[self._table.rows, self._places(values, -1) + 1]
        return np.where(np.isnan(values), np.nan, found)[()]

    @ignoring_float_errors
    def _quantile(self, q: ArrayLike, *, is_upper: bool) -> Floats:
        shares = self._argument(q, "q")
        smaller = np.minimum(shares, 1 - shares)
        sought = (-shares if is_upper else shares) - _SLACK * smaller
        counts = self._count_at(self._table.search(sought, is_upper=is_upper))
        ends = np.where(shares == is_upper, self._low - 1, self._high)
        return np.where(smaller > 0, counts, np.where(smaller == 0, ends, np.nan))[()]
