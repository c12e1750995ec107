"""Tests and intervals from the likelihood ratio, which hold even where the estimates are infinite.

Under sandwich errors, twice the log of the ratio is a sum of χ² variables times *design effects*:
the eigenvalues of the sandwich over the information's inverse. It is scaled to a χ² with the same
mean and variance (Rao and Scott, 1984). Tests take the effects from the null hypothesis, where they
are finite under separation too.
"""

import math
from typing import NamedTuple

import numpy as np

from ...._kernels.numerics.arrays import Floats, Integers
from ...._runtime.floats import ignoring_float_errors
from ...._runtime.forks import delaying_forks
from ..data.inputs import Data
from ..estimation.identification import orthonormal_basis
from ..estimation.maximum import Maximum
from ..estimation.newton import evaluate, inverse
from ..estimation.sandwich import sandwich
from ..estimation.separation import overlap
from ..estimation.strata import cut_into_blocks, informative_strata
from .profile import Profile, best_with_fixed


class Null(NamedTuple):
    """The best fit with some coefficients at 0, and the χ² law of the ratio against it."""

    llf: float
    scale: float
    df: float

    def statistic(self, llf: float) -> float:
        """The likelihood-ratio statistic of a fit with this log-likelihood."""
        return 2 * max(llf - self.llf, 0.0)

    def p_value(self, llf: float) -> float:
        """The p-value of that statistic."""
        from scipy.special import chdtrc  # slow to import

        return float(chdtrc(self.df, self.statistic(llf) / self.scale)) if self.df else math.nan


@ignoring_float_errors
@delaying_forks
def null_fit(data: Data, n_free: int, is_robust: bool) -> Null:
    """Fit the first `n_free` columns, which must not separate the rows, with the rest at 0."""
    strata = informative_strata(data)
    basis, omitted = orthonormal_basis(strata)
    blocks, n_tested = cut_into_blocks(strata, basis), data.X.shape[1] - n_free
    first = n_free - sum(j < n_free for j in omitted)  # of the coordinates that are tested
    last = best_with_fixed(blocks, np.zeros(basis.shape[1]), basis.shape[1] - first)
    if is_robust:
        bread, tested = inverse(evaluate(blocks, last.beta)[2]), np.s_[first:, first:]
        effects = np.linalg.solve(bread[tested], sandwich(blocks, last.beta, bread)[tested])
        if (total := effects.trace()) > 0:
            scale = float(((effects / total) * effects.T).sum())
            return Null(last.log_likelihood, scale, total / scale)
    return Null(last.log_likelihood, 1.0, n_tested)


@ignoring_float_errors
@delaying_forks
def nested_null(fit: Maximum, restricted: Maximum) -> Null:
    """A restricted fit as a null hypothesis. It must be nested in `fit`, on the same rows."""
    data, n_free, p = fit.data, len(restricted.params), len(fit.params)
    for name, field in {"y": "is_case", "offset": "offset", "weights": "weights"}.items():
        if not np.array_equal(getattr(data, field), getattr(restricted.data, field)):
            raise ValueError(f"the two fits differ in {name}; fit both to the same rows, in order")
    if not _same_partition(data.strata, restricted.data.strata):
        raise ValueError("the two fits differ in groups; fit both to the same strata")
    both = data._replace(X=np.hstack([restricted.data.X, data.X]))
    omitted = orthonormal_basis(informative_strata(both))[1]
    if not len(omitted) == n_free < p:
        raise ValueError(
            "restricted must have fewer columns than this fit, each a combination of this fit's; "
            "call it on the larger fit, or compare fits that are not nested by their aic"
        )
    if not fit.is_robust:
        return Null(restricted.llf, 1.0, p - n_free)
    both = both.take(columns=[j for j in range(n_free + p) if j not in omitted])
    return null_fit(
        overlap(both, slice(n_free, None)) if restricted.is_singular else both, n_free, True
    )


@ignoring_float_errors
@delaying_forks
def signed_roots(fit: Maximum) -> Floats:
    """For each column, ±√(2·log ratio) against a coefficient of 0. It is a standard normal."""
    roots = np.zeros(len(fit.params))
    for j in np.flatnonzero(~np.isnan(fit.params)):
        null = null_fit(_with_column_last(fit, int(j))[0], len(roots) - 1, fit.is_robust)
        roots[j] = math.copysign(math.sqrt(null.statistic(fit.llf) / null.scale), fit.params[j])
    return roots


@ignoring_float_errors
@delaying_forks
def intervals(fit: Maximum, z: float) -> Floats:
    """For each column, the ends of the values whose signed roots lie within ±z."""
    ends = np.tile([-np.inf, np.inf], (len(fit.params), 1))
    for j in np.flatnonzero(~np.isnan(fit.params)):
        data, start = _with_column_last(fit, int(j))
        if fit.is_singular:
            effect = null_fit(data, len(ends) - 1, True).scale if fit.is_robust else 1.0
        elif np.isnan(effect := fit.covariance[j, j] / fit.errors[j] ** 2):
            ends[j] = np.nan
            continue
        profile, reach = Profile(data, start), z * math.sqrt(effect)
        for i in np.flatnonzero(ends[j] != fit.params[j]):
            way = 2 * int(i) - 1
            guess = way * reach * fit.errors[j] if np.isfinite(fit.params[j]) else 0.0
            ends[j, i] = profile.crossing(fit.llf, reach**2 / 2, way, guess)
    return ends


def _with_column_last(fit: Maximum, column: int) -> tuple[Data, Floats]:
    """The rows that stay tied while a coefficient is held, and where to start on them."""
    order = [*range(column), *range(column + 1, len(fit.beta)), column]
    if np.isfinite(fit.params[column]):  # no separating direction moves it
        return fit.tied.take(columns=order), fit.beta[order]
    return overlap(fit.data, column).take(columns=order), 0 * fit.beta


def _same_partition(first: Integers, second: Integers) -> bool:
    """Whether two numberings from 0 put the same rows together."""
    return bool(len(np.unique(first * len(first) + second)) == first.max() + 1 == second.max() + 1)
