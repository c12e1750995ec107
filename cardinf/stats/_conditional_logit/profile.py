"""Tests and intervals from the likelihood ratio, which hold where the estimates are infinite."""

import math
from typing import NamedTuple

import numpy as np

from ..._kernels.numerics.arrays import Floats
from ..._runtime.floats import ignoring_float_errors
from ..._runtime.forks import delaying_forks
from .identification import orthonormal_basis
from .inputs import Data
from .newton import Iterate, climb
from .separation import overlap
from .strata import cut_into_blocks, informative_strata

_MOST_STEPS = 300
_FIRST_REACH = 4.0  # the most that a step may change any logit; it doubles while it binds
_TOLERANCE, _NOISE = 1e-7, 1e-11  # of the log-likelihood; the second, over its size
_UNSETTLED = (
    "the profile likelihood did not settle, as the columns nearly separate the cases from the "
    "controls in several ways; drop a column, merge rare categories, or look for extreme values"
)


class LikelihoodRatio(NamedTuple):
    """A fit at or near separation, with the rows that its profiles need."""

    data: Data
    tied: Data  # the rows that `overlap` leaves
    params: Floats
    errors: Floats
    beta: Floats  # finite values that maximise the likelihood of the tied rows
    llf: float

    @ignoring_float_errors
    @delaying_forks
    def signed_roots(self) -> Floats:
        """For each column, ±√(2·log ratio) against a coefficient of 0. It is a standard normal."""
        roots = np.zeros(len(self.params))
        for j in np.flatnonzero(~np.isnan(self.params)):
            drop = self.llf - self._profile(int(j)).at(0.0).log_likelihood
            roots[j] = math.copysign(math.sqrt(2 * max(drop, 0.0)), self.params[j])
        return roots

    @ignoring_float_errors
    @delaying_forks
    def intervals(self, z: float) -> Floats:
        """For each column, the ends of the values whose signed roots lie within ±z."""
        ends = np.tile([-np.inf, np.inf], (len(self.params), 1))
        for j in np.flatnonzero(~np.isnan(self.params)):
            for i in np.flatnonzero(ends[j] != self.params[j]):
                way, profile = 2 * int(i) - 1, self._profile(int(j))
                guess = way * z * self.errors[j] if np.isfinite(self.params[j]) else 0.0
                ends[j, i] = profile.crossing(self.llf - z * z / 2, way, guess)
        return ends

    def _profile(self, column: int) -> "Profile":
        if np.isfinite(self.params[column]):  # no separating direction moves it
            return Profile(self.tied, column, self.beta)
        return Profile(overlap(self.data, column), column, 0 * self.beta)


class Profile:
    """The log-likelihood as a function of one coefficient, with the others at their best.

    It is concave. The column goes last, so that its coefficient is `_unit` times the last of the
    orthonormal coordinates. Each search starts where the one before ended.
    """

    def __init__(self, data: Data, column: int, start: Floats) -> None:
        order = [*range(column), *range(column + 1, len(start)), column]
        strata = informative_strata(data.take(columns=order))
        basis = orthonormal_basis(strata)[0]
        if not basis[-1].any():
            raise ValueError(_UNSETTLED)
        self._blocks, self._unit = cut_into_blocks(strata, basis), float(basis[-1, -1])
        self._point: Floats = strata.X @ start[order] @ strata.X @ basis

    def at(self, value: float) -> Iterate:
        """The best point at which the coefficient has this value."""
        last = climb(self._blocks, np.append(self._point[:-1], value / self._unit), n_fixed=1)
        if not last.gain < _TOLERANCE:
            raise ValueError(_UNSETTLED)
        self._point = last.beta
        return last

    def crossing(self, level: float, way: int, step: float) -> float:
        """Where it falls to `level`, going this way. Newton's method follows the first step."""
        value = float(self._point[-1]) * self._unit
        reach = _FIRST_REACH * self._unit / max(np.abs(b.X[-1]).max() for b in self._blocks)
        for _ in range(_MOST_STEPS):
            if abs(step) > reach:
                step, reach = math.copysign(reach, step), 2 * reach
            last = self.at(value := value + step)
            excess, fall = last.log_likelihood - level, -way * last.score[-1] / self._unit
            step = way * (excess / fall if fall > 0 else math.copysign(math.inf, excess))
            if abs(excess) < _TOLERANCE + _NOISE * abs(level):
                return value + step if abs(step) < reach else value
        raise ValueError(_UNSETTLED)
