"""The public function."""

import warnings
from typing import Literal

from numpy.typing import ArrayLike

from ..._checks import check_choice
from .data.inputs import check_data
from .estimation.model import fit_model
from .result import ConditionalLogitResult


def conditional_logit(
    y: ArrayLike,
    X: ArrayLike,
    groups: ArrayLike,
    *,
    offset: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    cov_type: Literal["nonrobust", "robust", "HC0", "cluster"] = "nonrobust",
    clusters: ArrayLike | None = None,
) -> ConditionalLogitResult:
    """Fit a logistic regression within matched sets, by the exact conditional likelihood.

    Each stratum has an intercept of its own, which is not estimated. Strata may have any sizes and
    any numbers of cases, and the time is in proportion to the rows. Those without a case or without
    a control tell nothing, so they are left out and counted.

    Parameters
    ----------
    y : array_like of shape (n_rows,)
        1 or True for a case, and 0 or False for a control.
    X : array_like or DataFrame of shape (n_rows, n_columns) or (n_rows,)
        The covariates, without an intercept. The columns of a pandas, polars or Arrow table label
        the results. Those of an array are called x1, x2 and so on. A categorical or text column
        becomes contrasts against its first level, such as ``town[T.York]``. Text has its levels in
        sorted order.
    groups : array_like or DataFrame of shape (n_rows,) or (n_rows, n_keys), or a list of columns
        Each row's stratum, under any label. With several columns, a stratum is the rows that agree
        in all. The rows may come in any order.
    offset : array_like of shape (n_rows,), optional
        Added to each row's log-odds.
    weights : array_like of shape (n_rows,), optional
        From 0 up, and constant within a stratum, whose log-likelihood they multiply. Without
        sandwich errors a weight of 2 counts as two such strata, so sampling weights need them.
    cov_type : {"nonrobust", "robust", "HC0", "cluster"}
        The covariance is the inverse of the information, or else the sandwich: by stratum, under
        either of statsmodels' names "robust" and "HC0", or by cluster. As in R's ``survival``, the
        sandwich has no correction for few clusters.
    clusters : array_like of shape (n_rows,), optional
        Each row's cluster for the sandwich, such as the person who made several choices. A stratum
        must lie within one cluster.

    Returns
    -------
    ConditionalLogitResult

    Raises
    ------
    ValueError
        If values are missing. It counts the rows, and gives a line of code that drops them.

    Warns
    -----
    UserWarning
        If a column is constant within every stratum, or a combination of earlier ones. It gets NaN,
        and the others are fitted without it. Also if columns separate the cases from the controls.
        Their estimates are then infinite, `converged` is False, and all tests and intervals come
        from the likelihood ratio. A column that varies in only one cluster gets a sandwich error of
        NaN.

    References
    ----------
    M. Gail, J. Lubin and L. Rubinstein, "Likelihood calculations for matched case-control studies
    and survival studies with tied death times", 1981.

    Examples
    --------
    In three of four pairs only the case was exposed, and in one only the control:

    >>> is_case, is_exposed = [1, 0] * 4, [1, 0, 1, 0, 1, 0, 0, 1]
    >>> import numpy as np
    >>> fit = conditional_logit(is_case, is_exposed, groups=list("aabbccdd"))
    >>> np.exp(fit.params)
    array([3.])
    """
    check_choice(cov_type, "cov_type", "nonrobust", "robust", "HC0", "cluster")
    if cov_type == "cluster" and clusters is None:
        raise ValueError("cov_type='cluster' needs clusters=; for errors by stratum use 'robust'")
    if cov_type == "nonrobust" and clusters is not None:
        raise ValueError("clusters would be ignored; pass cov_type='cluster' with them")
    data, design = check_data(
        y=y, X=X, groups=groups, offset=offset, weights=weights, clusters=clusters
    )
    model = fit_model(data, design, cov_type != "nonrobust")
    for problem in model.problems:
        warnings.warn(problem, stacklevel=2)
    return ConditionalLogitResult(model, cov_type)
