"""The estimates, and what follows from their covariance."""

import math
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from ..._kernels.numerics.arrays import Floats
from ..._runtime.lazy import lazy
from .profile import LikelihoodRatio


class Tally(NamedTuple):
    """What went into a fit, and what was wrong with it."""

    n_rows: int
    n_strata: int
    n_dropped_strata: int
    problems: tuple[str, ...]


class ConditionalLogitResult:
    """What `conditional_logit` returns, under the names that statsmodels uses.

    Vectors and matrices are labelled pandas objects if `X` was one, and otherwise arrays. Standard
    errors come from the observed information, and tests and intervals are Wald's. Under separation,
    or very near it, they come from the likelihood ratio, and are computed when they are asked for.

    Attributes
    ----------
    params : ndarray or Series of shape (n_columns,)
        The log odds ratios. Under separation some are infinite, or NaN if any value does as well.
    bse : ndarray or Series of shape (n_columns,)
        Their standard errors.
    llf : float
        The conditional log-likelihood, or under separation its limit.
    converged : bool
        Whether the maximum is at finite values, which it is except under separation.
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
        ratio: LikelihoodRatio | None,
        tally: Tally,
        names: list[Any],
        is_pandas: bool,
    ) -> None:
        self._covariance, self._names, self._is_pandas = covariance, names, is_pandas
        self.llf, self._ratio = llf, ratio
        self.converged = ratio is None or bool(np.isfinite(ratio.params).all())
        self.nobs, self.n_strata, self.n_dropped_strata, self._problems = tally
        self.params, self.bse = map(self._labelled, (params, np.sqrt(covariance.diagonal())))

    @lazy
    def tvalues(self) -> Any:
        """``params / bse``; under separation, the signed root of the likelihood-ratio statistic."""
        if self._ratio is None:
            return self.params / self.bse
        return self._labelled(self._for_all_columns(self._ratio.signed_roots()))

    @lazy
    def pvalues(self) -> Any:
        """The two-sided p-values of `tvalues`, as standard normals."""
        return self._labelled(np.array([math.erfc(abs(z) / math.sqrt(2)) for z in self.tvalues]))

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
        z = -NormalDist().inv_cdf(alpha / 2)
        if self._ratio is None:
            ends = np.asarray(self.params)[:, None] + np.outer(self.bse, [-z, z])
        else:
            ends = self._for_all_columns(self._ratio.intervals(z))
        return self._labelled(ends, [0, 1])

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
            f"Log-likelihood: {self.llf:.4f}" + ("" if self.converged else ", in the limit"),
            *([] if self._ratio is None else ["Tests and intervals are from the likelihood ratio"]),
            "",
            " " * width + "".join(f"{title:>12}" for title in titles),
        ]
        for name, row in zip(names, np.column_stack(numbers), strict=True):
            lines.append(name.ljust(width) + "".join(f"{value:#12.4g}" for value in row))
        return "\n".join([*lines, *(f"Warning: {problem}" for problem in self._problems)])

    def __repr__(self) -> str:
        return self.summary()

    def _for_all_columns(self, values: Floats) -> Floats:
        """With NaN for the columns that were left out."""
        spread = np.full((len(self._names), *values.shape[1:]), np.nan)
        spread[~np.isnan(self._covariance.diagonal())] = values
        return spread

    def _labelled(self, values: Floats, columns: list[Any] | None = None) -> Any:
        if not self._is_pandas:
            return values
        import pandas as pd

        if columns is None:
            return pd.Series(values, self._names)
        return pd.DataFrame(values, self._names, columns)
