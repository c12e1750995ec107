"""A batch of distributions on 0, 1, 2 and so on, with their tails, quantiles and moments."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._kernels.numerics.arrays import Floats, Integers
from .._runtime.floats import ignoring_float_errors
from .._runtime.lazy import lazy
from .logs import accumulate, normalised, pieces


class PmfTable:
    """Log-probabilities as flat rows, normalised from log-weights of shape (..., width)."""

    def __init__(self, logs: Floats) -> None:
        self.shape, self.width = logs.shape[:-1], logs.shape[-1]
        self.log_pmf = normalised(logs.reshape(-1, self.width))
        self.rows = np.arange(len(self.log_pmf)).reshape(self.shape)

    @lazy
    @ignoring_float_errors
    def log_tails(self) -> Floats:
        """The log of cdf and of sf, from one step below 0 on."""
        tails = np.empty((2, len(self.log_pmf), self.width + 1))
        cdf, sf = tails
        cdf[:, 0] = sf[:, -1] = -np.inf
        accumulate(np.logaddexp, self.log_pmf, cdf)
        accumulate(np.logaddexp, self.log_pmf[:, ::-1], sf[:, ::-1])
        for piece in pieces(tails.shape):
            # A sum near 1 has lost the digits that the other tail still has.
            is_lower, smaller = cdf[piece] < sf[piece], tails[piece].min(axis=0)
            tails[piece] = np.where([is_lower, ~is_lower], smaller, np.log1p(0.0 - np.exp(smaller)))
        accumulate(np.maximum, cdf[:, 1:], cdf)  # rounding, where the two meet
        accumulate(np.minimum, sf[:, 1:], sf)
        return tails

    @lazy
    @ignoring_float_errors
    def tails(self) -> Floats:
        tails = np.empty(self.log_tails.shape)
        for piece in pieces(tails.shape):
            np.exp(self.log_tails[piece], out=tails[piece])
        return tails

    def search(self, shares: Floats, *, is_upper: bool = False) -> Integers:
        """The first indices at which the cdf, or with `is_upper` -sf, reaches these values."""
        keys = self._sf_keys if is_upper else self._cdf_keys
        places: Integers = (
            keys.searchsorted(self._keyed(self.rows, shares)) - self.width * self.rows
        )
        return places

    @ignoring_float_errors
    def mean_of(self, values: NDArray[Any]) -> Floats:
        """The expectation of a function, given its value at each index."""
        return self.shaped((np.exp(self.log_pmf) * values).sum(axis=1))

    @ignoring_float_errors
    def mean_power(self, values: Floats, order: int) -> Floats:
        """E[values**order], in logs, since a high power may outweigh a chance that underflows."""
        logs = self.log_pmf + (order * np.log(np.abs(values)) if order else 0.0)
        terms = np.exp(logs) * np.sign(values) ** (order % 2)
        return self.shaped(terms.sum(axis=1, where=self.log_pmf > -np.inf))

    def deviations(self) -> Floats:
        """Each index less the mean."""
        # About the mode first, since the mean's own rounding may exceed a tiny variance.
        gaps: Floats = (
            np.arange(self.width, dtype=np.float64) - self.log_pmf.argmax(axis=1)[:, None]
        )
        return gaps - np.reshape(self.mean_of(gaps), (-1, 1))

    def shaped(self, values: Floats) -> Floats:
        """A value for each flat row, in the shape of the array of laws."""
        return values.reshape(self.shape)[()]

    @lazy
    def _cdf_keys(self) -> NDArray[Any]:
        return self._keyed(self.rows.reshape(-1, 1), self.tails[0, :, 1:]).ravel()

    @lazy
    def _sf_keys(self) -> NDArray[Any]:
        return self._keyed(self.rows.reshape(-1, 1), -self.tails[1, :, 1:]).ravel()

    def _keyed(self, rows: Integers, values: Floats) -> NDArray[Any]:
        """Sort keys (row, value), as complex numbers, so that one search serves all the rows."""
        return rows + 1j * values if self.shape else values
