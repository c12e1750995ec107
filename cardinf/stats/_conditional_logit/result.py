"""What a fit returns: the estimates, their tests and intervals, and predictions."""

import math
from statistics import NormalDist
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from ..._checks import check_choice
from ..._display import Displayed, Table
from ..._kernels.numerics.arrays import Floats
from ..._runtime.lazy import lazy
from . import report
from .estimation.model import Model
from .inference import ratio
from .inference.prediction import chances


class ConditionalLogitResult(Displayed):
    """What `conditional_logit` returns, under the names that statsmodels uses.

    Vectors and matrices are labelled pandas objects if `X` was a data frame or a series of any
    library, and pandas is installed. Otherwise they are arrays. Tests and intervals are Wald's.
    Under separation, or very near it, they come from the likelihood ratio, and are computed when
    they are asked for. With sandwich errors, likelihood ratios are scaled as by Rao and Scott.
    For those further fits it keeps a copy of the data, and so does its pickle.

    Attributes
    ----------
    params : ndarray or Series of shape (n_columns,)
        The log odds ratios. Under separation some are infinite, or NaN if any value does as well.
    bse : ndarray or Series of shape (n_columns,)
        Their standard errors.
    llf : float
        The conditional log-likelihood, or under separation its limit.
    df_model : int
        The number of coefficients that were fitted.
    aic : float
        ``2 * df_model - 2 * llf``.
    converged : bool
        Whether the maximum is at finite values, which it is except under separation.
    cov_type : str
        As it was given.
    nobs, n_strata : int
        The rows and the strata that were used.
    n_dropped_strata : int
        The strata that were left out, for want of a case, of a control or of weight.
    """

    def __init__(self, model: Model, cov_type: str) -> None:
        self._model, self._fit, self.cov_type = model, model.fit, cov_type
        self.llf, self.df_model = model.fit.llf, len(model.kept)
        self.aic = 2 * self.df_model - 2 * self.llf
        self.converged = bool(np.isfinite(model.fit.params).all())
        self.nobs, self.n_strata = model.n_rows, model.n_strata
        self.n_dropped_strata = model.n_dropped_strata
        self.params = self._labelled(model.fit.params)
        self.bse = self._labelled(np.sqrt(model.fit.covariance.diagonal()))

    @lazy
    def tvalues(self) -> Any:
        """``params / bse``; under separation, the signed root of the likelihood-ratio statistic."""
        if self._fit.is_singular:
            return self._labelled(ratio.signed_roots(self._fit))
        with np.errstate(all="ignore"):
            return self.params / self.bse

    @lazy
    def pvalues(self) -> Any:
        """The two-sided p-values of `tvalues`, as standard normals."""
        roots = np.asarray(self.tvalues)[self._model.kept]
        return self._labelled(np.array([math.erfc(abs(z) / math.sqrt(2)) for z in roots]))

    @property
    def llnull(self) -> float:
        """The log-likelihood with every coefficient at 0."""
        return self._null.llf

    @property
    def llr(self) -> float:
        """``2 * (llf - llnull)``, the likelihood-ratio statistic for all the coefficients."""
        return self._null.statistic(self.llf)

    @property
    def llr_pvalue(self) -> float:
        """The p-value of `llr`."""
        return self._null.p_value(self.llf)

    def compare_lr_test(self, restricted: "ConditionalLogitResult") -> tuple[float, float, int]:
        """Test this fit against a smaller one, such as one without a categorical column.

        Parameters
        ----------
        restricted : ConditionalLogitResult
            A fit to the same rows, whose columns are combinations of this one's.

        Returns
        -------
        statistic, p_value : float
            Twice the gain in log-likelihood, and its p-value under this fit's `cov_type`.
        df : int
            How many more coefficients this fit has.
        """
        if not isinstance(restricted, ConditionalLogitResult):
            raise ValueError(f"restricted must be a fit, not {type(restricted).__name__}")
        null = ratio.nested_null(self._fit, restricted._fit)
        return null.statistic(self.llf), null.p_value(self.llf), self.df_model - restricted.df_model

    def cov_params(self) -> Any:
        """The covariance of the estimates.

        Returns
        -------
        ndarray or DataFrame of shape (n_columns, n_columns)
        """
        return self._labelled(self._spread(self._fit.covariance).T, self._model.design.names)

    def conf_int(self, alpha: float = 0.05, *, method: Literal["wald", "profile"] = "wald") -> Any:
        """The lower and the upper end of each estimate's confidence interval.

        Parameters
        ----------
        alpha : float
            The chance of missing the true value; 0.05 gives 95% intervals.
        method : {"wald", "profile"}
            The second gives the values that a likelihood-ratio test accepts, which is better for
            few cases, and takes a few more fits for each column. Under separation both do that.

        Returns
        -------
        ndarray or DataFrame of shape (n_columns, 2)
        """
        check_choice(method, "method", "wald", "profile")
        if not 0 < alpha < 1:
            raise ValueError(f"alpha must lie between 0 and 1, as 0.05 does, but is {alpha!r}")
        fit, z = self._fit, -NormalDist().inv_cdf(alpha / 2)
        if method == "profile" or fit.is_singular:
            return self._labelled(ratio.intervals(fit, z), [0, 1])
        errors = np.sqrt(fit.covariance.diagonal())
        return self._labelled(fit.params[:, None] + np.outer(errors, [-z, z]), [0, 1])

    def predict(
        self,
        X: ArrayLike,
        groups: ArrayLike,
        n_cases: ArrayLike = 1,
        *,
        offset: ArrayLike | None = None,
    ) -> Any:
        """Each row's chance of being a case, given how many its stratum has.

        Parameters
        ----------
        X : array_like or DataFrame of shape (n_rows, n_columns) or (n_rows,)
            Covariates as for the fit. If both are data frames, they are matched by name, and other
            columns are ignored.
        groups : array_like
            As for `conditional_logit`. The strata need not be the fit's.
        n_cases : int or array_like of shape (n_rows,)
            The number of cases in each row's stratum.
        offset : array_like of shape (n_rows,), optional
            It is needed if the fit had one.

        Returns
        -------
        ndarray or Series of shape (n_rows,)
            A series of the library of `X`, if it has one. A stratum's chances sum to `n_cases`.

        Raises
        ------
        ValueError
            If a chance depends on a coefficient that is NaN, or on which infinite one is larger.
        """
        return report.like_rows(chances(self._model, X, groups, n_cases, offset), X)

    def to_frame(self, alpha: float = 0.05) -> Any:
        """The table of estimates, as a data frame of the library of `X`, or else of pandas.

        Parameters
        ----------
        alpha : float
            As for `conf_int`.

        Returns
        -------
        DataFrame
            With the columns "term", "coef", "std_err", "z", "p_value", "lower" and "upper".
        """
        return report.frame(self._model.design, self._estimates(alpha))

    def summary(self, alpha: float = 0.05) -> str:
        """A table of the estimates to print, with the test of the model and any warnings below it.

        Parameters
        ----------
        alpha : float
            As for `conf_int`.

        Returns
        -------
        str
            A notebook shows it as a table, as it does the fit itself.
        """
        return report.Summary.of(self._table(alpha))

    def _table(self, alpha: float = 0.05) -> Table:
        return report.table(self._model, self._estimates(alpha), alpha, self._null, self.aic)

    @lazy
    def _null(self) -> ratio.Null:
        return ratio.null_fit(self._fit.data, 0, self._fit.is_robust)

    def _estimates(self, alpha: float) -> Floats:
        columns = self.params, self.bse, self.tvalues, self.pvalues, self.conf_int(alpha)
        return np.column_stack(columns)

    def _spread(self, values: Floats) -> Floats:
        """With NaN for the columns that were left out."""
        spread = np.full((len(self._model.design.names), *values.shape[1:]), np.nan)
        spread[self._model.kept] = values
        return spread

    def _labelled(self, values: Floats, columns: list[Any] | None = None) -> Any:
        return report.labelled(self._model.design, self._spread(values), columns)
