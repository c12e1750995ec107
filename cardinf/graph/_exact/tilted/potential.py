"""A count's potential on a range of the totals of its free variables."""

from fractions import Fraction
from typing import NamedTuple, Self

import numpy as np

from ...._kernels.numerics.arrays import Floats, Integers
from ...._runtime.compiler import allocating


class RangePotential(NamedTuple):
    """f from `low` to `high`, and -inf outside. Bounds, which may be vast, have no table."""

    table: Floats | None  # from a total of 0
    low: int
    high: int

    def within(self, low: float, high: float) -> Self:
        """The same on fewer totals."""
        return self._replace(low=int(max(self.low, low)), high=int(min(self.high, high)))

    def at(self, total: int) -> float:
        """f at a total within the range."""
        return 0.0 if self.table is None else float(self.table[total])

    def gaps(self, shift: float, peak: int) -> Floats:
        """f(c) - λc for each total, less its value at the peak."""
        tilts = shift * np.arange(peak - self.low, peak - self.high - 1, -1.0)
        if self.table is None:
            return tilts
        return np.asarray(self.table[self.low : self.high + 1] - self.table[peak] + tilts)

    def hull(self) -> "Hull | None":
        """The concave hull, or None if no total is allowed."""
        if self.low > self.high:
            return None
        if self.table is None:
            totals = np.array(sorted({self.low, self.high}))
            return Hull(totals, np.zeros(totals.size))
        totals = self.low + _upper_hull(self.table[self.low : self.high + 1])
        return Hull(totals, self.table[totals]) if totals.size else None


class Hull:
    """The least concave function above a potential, by its corners. Only they can be peaks."""

    def __init__(self, totals: Integers, values: Floats) -> None:
        self._totals, self._values = totals, values
        self._falls = np.append((values[:-1] - values[1:]) / (totals[1:] - totals[:-1]), np.inf)

    def peak(self, shift: float) -> tuple[int, Fraction]:
        """Where f(c) - λc is largest, and its value there."""
        corner = self._falls.searchsorted(-shift)
        total = int(self._totals[corner])
        return total, Fraction(self._values[corner]) - Fraction(shift) * total

    def newton(self, shift: float, mean: float, variance: float) -> float:
        """A Newton step: the λ whose mean would be a peak, if the count were Gaussian."""
        shifts = shift + (self._totals - mean) / variance
        corner = int(np.argmax(shifts >= -self._falls))
        return float(min(shifts[corner], -self._falls[corner - 1] if corner else np.inf))


@allocating
def _upper_hull(values: Floats) -> Integers:
    corners, n = np.empty(values.size, np.int64), 0
    for c, value in enumerate(values):
        if value == -np.inf:
            continue
        while n > 1:
            a, b = corners[n - 2], corners[n - 1]
            if (values[b] - values[a]) * (c - b) > (value - values[b]) * (b - a):
                break
            n -= 1
        corners[n], n = c, n + 1
    return corners[:n]
