"""The public function: it prepares the strata, climbs, and reports what could not be estimated."""

import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..._kernels.numerics.arrays import Floats
from ..._runtime.floats import ignoring_float_errors
from ..._runtime.forks import delaying_forks
from .identification import orthonormal_basis
from .inputs import Data, check_data
from .newton import Iterate, climb
from .profile import LikelihoodRatio
from .result import ConditionalLogitResult, Tally
from .separation import Cone, overlap
from .strata import Strata, cut_into_blocks, informative_strata

# The variance of an orthonormal column's coefficient is near 1 / P(case), and under separation it
# grows without bound. Past this one, separation is looked for, and Wald's tests are given up.
_SUSPECT_VARIANCE = 1e6


def conditional_logit(
    y: ArrayLike, X: ArrayLike, groups: ArrayLike, *, offset: ArrayLike | None = None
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
        The covariates, without an intercept. A pandas DataFrame's columns label the results. Those
        of an array are called x1, x2 and so on. A categorical or text column becomes contrasts
        against its first level, such as ``town[T.York]``. Text has its levels in sorted order.
    groups : array_like of shape (n_rows,)
        Each row's stratum, under any label. The rows may come in any order.
    offset : array_like of shape (n_rows,), optional
        Added to each row's log-odds.

    Returns
    -------
    ConditionalLogitResult

    Warns
    -----
    UserWarning
        If a column is constant within every stratum, or a combination of earlier ones. It gets NaN,
        and the others are fitted without it. Also if columns separate the cases from the controls.
        Their estimates are then infinite, `converged` is False, and all tests and intervals come
        from the likelihood ratio.

    References
    ----------
    M. Gail, J. Lubin and L. Rubinstein, "Likelihood calculations for matched case-control studies
    and survival studies with tied death times", 1981.

    Examples
    --------
    In three of four pairs only the case was exposed, and in one only the control:

    >>> is_case, is_exposed = [1, 0] * 4, [1, 0, 1, 0, 1, 0, 0, 1]
    >>> fit = conditional_logit(is_case, is_exposed, groups=list("aabbccdd"))
    >>> np.exp(fit.params)
    array([3.])
    """
    result, problems = _fit(check_data(y, X, groups, offset))
    for problem in problems:
        warnings.warn(problem, stacklevel=2)
    return result


@ignoring_float_errors
@delaying_forks
def _fit(data: Data) -> tuple[ConditionalLogitResult, list[str]]:
    strata = informative_strata(data)
    if not (n_strata := len(strata.sizes)):
        raise ValueError(
            "no stratum has both a case and a control, so there is nothing to estimate; check that "
            "groups gives the same label to the rows that are matched"
        )
    basis, omitted = orthonormal_basis(strata)
    problems = [_omission(data.names, j, others) for j, others in omitted.items()]
    kept, ratio = [j for j in range(len(data.names)) if j not in omitted], None
    last = climb(cut_into_blocks(strata, basis), np.zeros(len(kept)), _SUSPECT_VARIANCE)
    if last.has_converged and last.variance <= _SUSPECT_VARIANCE:
        params, covariance = _estimates(last, strata, basis, data.names)
    else:
        last, limit, own = _fit_in_the_limit(data.take(columns=kept))
        params, covariance = np.empty(len(basis)), np.empty((len(basis), len(basis)))
        params[kept], covariance[np.ix_(kept, kept)] = limit.params, own
        if is_separated := not np.isfinite(limit.params).all():
            problems.append(_separation(limit.data.names, limit.params))
        ratio = limit if is_separated or last.variance > _SUSPECT_VARIANCE else None
    params[list(omitted)] = covariance[list(omitted)] = covariance[:, list(omitted)] = np.nan
    tally = Tally(len(strata.X), n_strata, int(data.strata.max()) + 1 - n_strata, tuple(problems))
    fit = params, covariance, last.log_likelihood, ratio
    return ConditionalLogitResult(*fit, tally, data.names, data.is_pandas), problems


def _fit_in_the_limit(data: Data) -> tuple[Iterate, LikelihoodRatio, Floats]:
    """Fit the rows that no direction separates. The coefficients that they leave open diverge."""
    strata = informative_strata(tied := overlap(data))
    basis, omitted = orthonormal_basis(strata)
    last = climb(cut_into_blocks(strata, basis), np.zeros(basis.shape[1]))
    beta, covariance = _estimates(last, strata, basis, data.names)
    params, cone = beta.copy(), Cone(informative_strata(data))
    for j in sorted(set(omitted).union(*omitted.values())):
        params[j], covariance[j], covariance[:, j] = cone.limit(j), np.nan, np.nan
        covariance[j, j] = np.inf
    errors = np.sqrt(covariance.diagonal())
    return last, LikelihoodRatio(data, tied, params, errors, beta, last.log_likelihood), covariance


def _estimates(
    last: Iterate, strata: Strata, basis: Floats, names: list[Any]
) -> tuple[Floats, Floats]:
    """The coefficients and their covariance, in the columns' own units."""
    if not last.has_converged:
        moves = np.abs(basis @ last.step) * np.linalg.norm(strata.X, axis=0)
        raise ValueError(
            f"the estimates of {_listed(names, np.flatnonzero(moves > moves.max() / 100))} did not "
            f"settle, as happens near separation; drop a column, merge rare categories, or look "
            f"for extreme values"
        )
    return basis @ last.beta, basis @ last.covariance @ basis.T


def _listed(names: list[Any], columns: Iterable[int]) -> str:
    return ", ".join(repr(names[j]) for j in columns)


def _omission(names: list[Any], column: int, others: list[int]) -> str:
    cause = f"is collinear with {_listed(names, others)}" if others else "is constant"
    return (
        f"column {names[column]!r} {cause} within the strata that have cases and controls, so it "
        f"gets NaN and the others are fitted without it; drop it"
    )


def _separation(names: list[Any], params: Floats) -> str:
    columns = np.flatnonzero(np.isinf(params) if np.isinf(params).any() else np.isnan(params))
    return (
        f"separation by {_listed(names, columns)}: no control outranks a case of its stratum, so "
        f"the likelihood is highest at infinity, and an estimate is NaN if any value does as well; "
        f"tests and intervals come from the likelihood ratio. For finite estimates drop a column, "
        f"merge rare categories, or add data"
    )
