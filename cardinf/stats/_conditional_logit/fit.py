"""The public function: it prepares the strata, climbs, and reports what could not be estimated."""

import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..._runtime.floats import ignoring_float_errors
from .identification import orthonormal_basis, separating_columns
from .inputs import Data, check_data
from .newton import iterates
from .result import ConditionalLogitResult, Tally
from .strata import cut_into_blocks, informative_strata

_FLAT = 1e-10  # a gain so small, from a step that is not, is the mark of separation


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
        The covariates, as numbers and without an intercept. A pandas DataFrame's columns label the
        results. Those of an array are called x1, x2 and so on.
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
        and the others are fitted without it. Also if columns separate the cases from the controls,
        so that no finite estimate exists; `converged` is then False.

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
def _fit(data: Data) -> tuple[ConditionalLogitResult, list[str]]:
    strata = informative_strata(data)
    raw_lengths = np.array([np.linalg.norm(column) for column in strata.X.T])
    for column in (*strata.X.T, strata.offset):
        column[:] = strata.centred(column)
    basis, omitted = orthonormal_basis(strata.X, raw_lengths)
    problems = [_omission(data.names, j, others) for j, others in omitted.items()]
    separating: list[int] = []
    for last in iterates(cut_into_blocks(strata, basis)):
        is_suspect = last.gain < _FLAT and not last.has_converged
        directions = basis @ last.step, basis @ last.beta
        if is_suspect and (separating := separating_columns(strata, *directions)):
            break
    if not last.has_converged:
        separating = separating or separating_columns(strata, *directions)
        moves = np.abs(directions[0]) * np.linalg.norm(strata.X, axis=0)
        problems.append(_failure(data.names, separating, np.flatnonzero(moves > moves.max() / 100)))
    params, covariance = basis @ last.beta, basis @ last.covariance @ basis.T
    params[list(omitted)] = covariance[list(omitted)] = covariance[:, list(omitted)] = np.nan
    n_strata = len(strata.sizes)
    tally = Tally(len(strata.X), n_strata, int(data.strata.max()) + 1 - n_strata, tuple(problems))
    fit = params, covariance, last.log_likelihood, last.has_converged
    return ConditionalLogitResult(*fit, tally, data.names, data.is_pandas), problems


def _listed(names: list[Any], columns: Iterable[int]) -> str:
    return ", ".join(repr(names[j]) for j in columns)


def _omission(names: list[Any], column: int, others: list[int]) -> str:
    cause = f"is collinear with {_listed(names, others)}" if others else "is constant"
    return (
        f"column {names[column]!r} {cause} within the strata that have cases and controls, so it "
        f"gets NaN and the others are fitted without it; drop it"
    )


def _failure(names: list[Any], separating: list[int], moving: Iterable[int]) -> str:
    if separating:
        return (
            f"separation by {_listed(names, separating)}: no control outranks a case of its "
            f"stratum, so no finite estimate exists, and the values are only where the search "
            f"stopped; drop a column, merge rare categories, or add data"
        )
    return (
        f"the estimates of {_listed(names, moving)} did not settle, as happens near separation; "
        f"drop a column, merge rare categories, or look for extreme values"
    )
