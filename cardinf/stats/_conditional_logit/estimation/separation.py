"""Separation: directions of the coefficients along which no control overtakes a case.

The likelihood rises for ever along them, and tends to that of the rows which they leave tied
(Geyer, "Likelihood inference in exponential families and directions of recession", 2009). They form
a cone, with an inequality for each case and control of a stratum. Those pairs are too many to list,
so a linear programme adds them as they are violated: the cutting-plane method.
"""

import numpy as np

from ...._kernels.numerics.arrays import Flags, Floats, Integers
from ..data.inputs import Data
from .strata import Strata, informative_strata

_TIED = 1e-9  # the share of a stratum's largest row below which two scores are equal
_LEAST_MOVE = 1e-7  # of a coefficient, along a direction whose largest entry is 1
_MOST_ROUNDS, _PAIRS_PER_COLUMN = 1000, 20
_OPTIONS = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}


def overlap(data: Data, fixed: int | slice | None = None) -> Data:
    """The rows that stay tied along every direction which leaves the columns `fixed` alone."""
    for _ in range(data.X.shape[1]):  # each pass uses up a dimension
        if not (strata := informative_strata(data)).sizes.size:
            break
        if (is_tied := Cone(strata, fixed).ties()).all():
            break
        data = data.take(strata.rows[is_tied])
    return data


class Cone:
    """The separating directions of some strata, in units of each column's typical size."""

    def __init__(self, strata: Strata, fixed: int | slice | None = None) -> None:
        # Medians, so that one extreme value does not make all the others look tied.
        units = [np.median(np.abs(x[x != 0])) if x.any() else np.inf for x in strata.X.T]
        self._strata, self._X = strata, strata.X / units
        if fixed is not None:
            self._X[:, fixed] = 0
        sizes = np.maximum.reduceat(np.abs(self._X).sum(axis=1), strata.starts)
        self._sizes = np.repeat(np.where(sizes > 0, sizes, 1), strata.sizes)
        self._signs, self._pairs = np.where(strata.is_case, 1.0, -1.0), np.zeros((0, len(units)))

    def ties(self) -> Flags:
        """The rows that are left tied by a direction which separates some, if any does."""
        # As the columns are centred, this sums each stratum's cases less its controls.
        direction = self._farthest((self._signs / self._sizes) @ self._X)
        return self._margins(direction)[0] <= _TIED

    def limit(self, column: int) -> float:
        """The limit of a coefficient that diverges: ±inf, or NaN if it can go either way."""
        unit = np.eye(1, self._X.shape[1], column)[0]
        falls, rises = (way @ self._farthest(way) > _LEAST_MOVE for way in (-unit, unit))
        return np.nan if falls == rises else np.inf if rises else -np.inf

    def _farthest(self, objective: Floats) -> Floats:
        """The direction within the unit cube that goes farthest along `objective`."""
        from scipy.optimize import linprog  # slow to import, and seldom needed

        costs = -objective / (np.abs(objective).max() or 1)
        for _ in range(_MOST_ROUNDS):
            zeros = np.zeros(len(self._pairs))
            best = linprog(costs, -self._pairs, zeros, bounds=(-1, 1), options=_OPTIONS)
            if not best.success:
                break
            direction: Floats = best.x
            margins, rivals = self._margins(direction)
            if not (wrong := np.flatnonzero(margins < -_TIED)).size:
                return direction
            rows = wrong[np.argsort(margins[wrong])[: _PAIRS_PER_COLUMN * len(costs)]]
            pairs = (self._X[rows] - self._X[rivals[rows]]) * self._signs[rows, None]
            pairs /= np.abs(pairs).sum(axis=1, keepdims=True)
            self._pairs = np.vstack([self._pairs, np.unique(pairs, axis=0)])
        raise ValueError(
            "the columns nearly separate the cases from the controls, and rounding hides whether "
            "they do; drop a column, merge rare categories, or look for extreme values"
        )

    def _margins(self, direction: Floats) -> tuple[Floats, Integers]:
        """How far each case is above its highest control, or each control below its lowest case.

        The second result numbers those rivals.
        """
        is_case, scores = self._strata.is_case, self._signs * (self._X @ direction)
        cases, controls = (
            self._lowest(np.where(own, scores, np.inf)) for own in (is_case, ~is_case)
        )
        rivals = np.where(is_case, controls, cases)
        return (scores + scores[rivals]) / self._sizes, rivals

    def _lowest(self, scores: Floats) -> Integers:
        """For each row, the row of its stratum with the lowest score."""
        starts, sizes = self._strata.starts, self._strata.sizes
        is_lowest = scores == np.repeat(np.minimum.reduceat(scores, starts), sizes)
        return np.repeat(np.maximum.reduceat(is_lowest * np.arange(len(scores)), starts), sizes)
