"""The highest likelihood, or under separation its limit."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from ...._kernels.numerics.arrays import Floats
from ..data.inputs import Data
from .identification import orthonormal_basis
from .newton import Iterate, newton_ascent
from .sandwich import sandwich
from .separation import Cone, overlap
from .strata import Strata, cut_into_blocks, informative_strata

# The variance of an orthonormal column's coefficient is near 1 / P(case), and under separation it
# grows without bound. Past this one, separation is looked for, and Wald's tests are given up.
_SUSPECT_VARIANCE = 1e6


class Maximum(NamedTuple):
    """A fit of columns that are not collinear."""

    data: Data
    tied: Data  # the rows that no direction separates
    params: Floats
    beta: Floats  # finite values that maximise the likelihood of the tied rows
    llf: float
    errors: Floats  # from the information alone
    covariance: Floats
    is_robust: bool  # whether that is the sandwich
    is_singular: bool  # whether it is at or near separation


def maximise(
    data: Data, strata: Strata, basis: Floats, names: list[Any], is_robust: bool
) -> Maximum:
    """Fit in an orthonormal basis. Under separation, fit again on the rows that stay tied."""
    blocks, tied, open_columns = cut_into_blocks(strata, basis), data, set[int]()
    last = newton_ascent(blocks, np.zeros(len(basis)), _SUSPECT_VARIANCE)
    if not last.has_converged or last.variance > _SUSPECT_VARIANCE:
        # The coefficients that the tied rows do not identify diverge.
        cone, strata = Cone(strata), informative_strata(tied := overlap(data))
        basis, omitted = orthonormal_basis(strata)
        blocks, open_columns = cut_into_blocks(strata, basis), set(omitted).union(*omitted.values())
        last = newton_ascent(blocks, np.zeros(basis.shape[1]))
        _require_settled(last, strata, basis, names)
    beta, covariance = basis @ last.beta, basis @ last.covariance @ basis.T
    params, errors = beta.copy(), np.sqrt(covariance.diagonal())
    if is_robust:
        covariance = basis @ sandwich(blocks, last.beta, last.covariance) @ basis.T
    for j in sorted(open_columns):
        params[j], covariance[j], covariance[:, j] = cone.limit(j), np.nan, np.nan
        covariance[j, j] = errors[j] = np.inf
    is_singular = bool(open_columns) or last.variance > _SUSPECT_VARIANCE
    fit = params, beta, last.log_likelihood, errors, covariance
    return Maximum(data, tied, *fit, is_robust, is_singular)


def listed(names: list[Any], columns: Iterable[int]) -> str:
    """Some columns' names, for a message."""
    return ", ".join(repr(names[j]) for j in columns)


def _require_settled(last: Iterate, strata: Strata, basis: Floats, names: list[Any]) -> None:
    if not last.has_converged:
        moves = np.abs(basis @ last.step) * np.linalg.norm(strata.X, axis=0)
        raise ValueError(
            f"the estimates of {listed(names, np.flatnonzero(moves > moves.max() / 100))} did not "
            f"settle, as happens near separation; drop a column, merge rare categories, or look "
            f"for extreme values"
        )
