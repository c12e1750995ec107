"""The log-likelihood as a function of one coefficient, with the others at their best."""

import math

import numpy as np

from ...._kernels.numerics.arrays import Floats
from ..data.inputs import Data
from ..estimation.identification import orthonormal_basis
from ..estimation.newton import Iterate, largest_weight, newton_ascent
from ..estimation.strata import Block, cut_into_blocks, informative_strata

_MOST_STEPS = 300
_FIRST_RADIUS = 4.0  # the most that a step may change any logit; it doubles while it binds
_TOLERANCE, _NOISE = 1e-7, 1e-11  # of the log-likelihood, over its fall and over its size
_UNSETTLED = (
    "the profile likelihood did not settle, as the columns nearly separate the cases from the "
    "controls in several ways; drop a column, merge rare categories, or look for extreme values"
)


def best_with_fixed(blocks: list[Block], start: Floats, n_fixed: int) -> Iterate:
    """The best point whose last coordinates are those of the start."""
    last = newton_ascent(blocks, start, n_fixed=n_fixed)
    if not last.gain <= _TOLERANCE * largest_weight(blocks):
        raise ValueError(_UNSETTLED)
    return last


class Profile:
    """The profile log-likelihood of the last column, which is concave.

    The coefficient is `_unit` times the last of the orthonormal coordinates.
    """

    def __init__(self, data: Data, start: Floats) -> None:
        strata = informative_strata(data)
        basis = orthonormal_basis(strata)[0]
        if not basis[-1].any():
            raise ValueError(_UNSETTLED)
        self._blocks, self._unit = cut_into_blocks(strata, basis), float(basis[-1, -1])
        weights = np.repeat(strata.weights, strata.sizes)
        self._start: Floats = (strata.X @ start * weights) @ strata.X @ basis

    def crossing(self, top: float, drop: float, way: int, step: float) -> float:
        """Solve profile = top - drop on the side `way` (±1), by Newton's method after `step`."""
        point, value = self._start, float(self._start[-1]) * self._unit
        reach = _FIRST_RADIUS * self._unit / max(np.abs(b.X[-1]).max() for b in self._blocks)
        for _ in range(_MOST_STEPS):
            if abs(step) > reach:
                step, reach = math.copysign(reach, step), 2 * reach
            value += step
            last = best_with_fixed(self._blocks, np.append(point[:-1], value / self._unit), 1)
            point, excess = last.beta, last.log_likelihood - (top - drop)
            fall = -way * last.score[-1] / self._unit
            step = way * (excess / fall if fall > 0 else math.copysign(math.inf, excess))
            if abs(excess) <= _TOLERANCE * drop + _NOISE * abs(top):
                return value + step if abs(step) < reach else value
        raise ValueError(_UNSETTLED)
