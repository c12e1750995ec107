"""The estimates, and what follows from their covariance."""

import math
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from ..._kernels.numerics.arrays import Floats


class Tally(NamedTuple):
    """What went into a fit, and what was wrong with it."""

    n_rows: int
    n_strata: int
    n_dropped_strata: int
    problems: tuple[str, ...]


class ConditionalLogitResult:
    """What `conditional_logit` returns, under the names that statsmodels uses.

    Vectors and matrices are labelled pandas objects if `X` was one, and otherwise arrays. Standard
    errors come from the observed information, and tests and intervals are Wald's.

    Attributes
    ----------
    params : ndarray or Series of shape (n_columns,)
        The log odds ratios.
    bse, tvalues, pvalues : ndarray or Series of shape (n_columns,)
        Their standard errors, their ratios to those, and two-sided p-values.
    llf : float
        The conditional log-likelihood.
    converged : bool
        Whether the maximum was found. If not, a warning has said why.
    nobs, n_strata : int
        The rows and the strata that were used.
    n_dropped_strata : int
        The strata that were left out, for want of a case or of a control.
    """

    def __init__(
        self,
        params: Floats,
        covariance: Floats,
        llf: float,
        converged: bool,
        tally: Tally,
        names: list[Any],
        is_pandas: bool,
    ) -> None:
        self._covariance, self._names, self._is_pandas = covariance, names, is_pandas
        self.llf, self.converged = llf, converged
        self.nobs, self.n_strata, self.n_dropped_strata, self._problems = tally
        errors = np.sqrt(covariance.diagonal())
        chances = np.array([math.erfc(abs(z) / math.sqrt(2)) for z in params / errors])
        columns = params, errors, params / errors, chances
        self.params, self.bse, self.tvalues, self.pvalues = map(self._labelled, columns)

    def cov_params(self) -> Any:
        """The covariance of the estimates.

        Returns
        -------
        ndarray or DataFrame of shape (n_columns, n_columns)
        """
        return self._labelled(self._covariance.copy(), self._names)

    def conf_int(self, alpha: float = 0.05) -> Any:
        """The lower and the upper end of each estimate's confidence interval.

        Parameters
        ----------
        alpha : float
            The chance of missing the true value; 0.05 gives 95% intervals.

        Returns
        -------
        ndarray or DataFrame of shape (n_columns, 2)
        """
        if not 0 < alpha < 1:
            raise ValueError(f"alpha must lie between 0 and 1, as 0.05 does, but is {alpha!r}")
        reach = NormalDist().inv_cdf(alpha / 2) * np.asarray(self.bse)
        return self._labelled(np.asarray(self.params)[:, None] + np.outer(reach, [1, -1]), [0, 1])

    def summary(self, alpha: float = 0.05) -> str:
        """A table of the estimates to print, with any warnings below it.

        Parameters
        ----------
        alpha : float
            As for `conf_int`.

        Returns
        -------
        str
        """
        titles = "coef", "std err", "z", "P>|z|", f"[{alpha / 2:g}", f"{1 - alpha / 2:g}]"
        numbers = self.params, self.bse, self.tvalues, self.pvalues, self.conf_int(alpha)
        names = [" ".join(str(name).split()) for name in self._names]
        width = max(map(len, names))
        lines = [
            f"Conditional logit on {self.nobs:,} rows in {self.n_strata:,} strata",
            f"Strata left out, without a case or without a control: {self.n_dropped_strata:,}",
            f"Log-likelihood: {self.llf:.4f}" + ("" if self.converged else ", not converged"),
            "",
            " " * width + "".join(f"{title:>12}" for title in titles),
        ]
        for name, row in zip(names, np.column_stack(numbers), strict=True):
            lines.append(name.ljust(width) + "".join(f"{value:#12.4g}" for value in row))
        return "\n".join([*lines, *(f"Warning: {problem}" for problem in self._problems)])

    def __repr__(self) -> str:
        return self.summary()

    def _labelled(self, values: Floats, columns: list[Any] | None = None) -> Any:
        if not self._is_pandas:
            return values
        import pandas as pd

        if columns is None:
            return pd.Series(values, self._names)
        return pd.DataFrame(values, self._names, columns)
