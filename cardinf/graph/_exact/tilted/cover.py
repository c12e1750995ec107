"""Splitting the totals that matter into pieces, and finding the tilt λ that suits each.

For any λ, a piece adds at most exp(K(λ) + max(f(c) - λc)) to Z. This Chernoff *bound* is convex in
λ, and where it is least the tilted mean is a peak of f(c) - λc. The same holds in max-sum.
"""

import heapq
import math
from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

from .potential import Hull, RangePotential
from .tilt import TiltedLaw, Tilter

TOLERANCE = 5e-11  # on the relative error of Z
DEPTH = 32  # a piece that adds less than e^-DEPTH of Z is left out

_MOST_PIECES, _MOST_TILTS = 400, 60
_MOST_SHIFT = 1e9  # times the largest weight; more would be needed only to pay a mask
_SETTLED = 0.02  # the bound lies about this close to its least
_DIP = 3.0  # a piece is split if the potential falls this far between peaks, where the mean lies


class UnsureError(Exception):
    """The answer could not be shown to be right, so another solver has to give it."""


class TiltedRange(NamedTuple):
    """A piece: a range of totals with its tilt, its peak total, and the log of its bound."""

    potential: RangePotential
    tilt: TiltedLaw
    peak: int
    bound: Fraction

    @property
    def slope(self) -> float:
        """The derivative of the bound in λ."""
        return self.tilt.mean - self.peak


class Cover:
    """Yields the pieces by branch and bound, best first, with the tilter set to each one's tilt.

    Attributes
    ----------
    floor : pieces whose bound is no higher are left out. The caller raises it as it goes.
    """

    def __init__(self, tilter: Tilter, potential: RangePotential) -> None:
        self._tilter, self._potential = tilter, potential
        self.floor: Fraction | float = -math.inf

    def __iter__(self) -> Iterator[TiltedRange]:
        whole = self._potential
        heap: list[tuple[Fraction | float, int, int, float]] = [
            (-math.inf, whole.low, whole.high, 0.0)
        ]
        for _ in range(_MOST_PIECES):
            if not heap or -heap[0][0] <= self.floor:
                return
            _, low, high, shift = heapq.heappop(heap)
            if (hull := (potential := whole.within(low, high)).hull()) is None:
                continue
            piece = self._settle(potential, hull, shift)
            if piece.bound <= self.floor:
                continue
            is_outranked = heap and piece.bound < -heap[0][0] - 1
            parts = _halves(piece) or ([potential] if is_outranked else [])
            for part in parts:
                heapq.heappush(heap, (-piece.bound, part.low, part.high, piece.tilt.shift))
            if not parts:
                yield piece
        raise UnsureError

    def _settle(self, potential: RangePotential, hull: Hull, shift: float) -> TiltedRange:
        """Minimise the bound over λ by Newton's method, safeguarded by cutting planes."""
        tilter, heaviest = self._tilter, max(1, int(self._tilter.circuit.weights[-1]))
        n_steps = tilter.n_steps
        # The bands of a maximum grow with what is left here, and those of a sum do not.
        settled = 4 / n_steps if tilter.is_max else _SETTLED
        ends: dict[bool, TiltedRange] = {}
        reach, gap, variance, last = 2 / heaviest, math.inf, n_steps * heaviest**2 / 4, None
        for _ in range(_MOST_TILTS):
            tilt = tilter.tilt(shift)
            peak, height = hull.peak(shift)
            piece = TiltedRange(potential, tilt, peak, tilt.log_z + height)
            if not tilter.is_max:
                variance = tilt.variance
            elif last is not None:
                variance = abs((tilt.mean - last.mean) / (shift - last.shift)) or variance / 4
            target = hull.newton(shift, tilt.mean, max(variance, 1e-9))
            move, last = target - shift, tilt
            gain = float(height - hull.peak(target)[1]) - move * (tilt.mean + move * variance / 2)
            ends[piece.slope > 0] = piece
            reach, target = 4 * reach, shift + max(-reach, min(reach, move))
            if len(ends) == 2:
                crossing, least = _crossing(ends[False], ends[True])
                gain, old_gap = min(gain, float(piece.bound - least)), gap
                gap = float(min(ends[False].bound, ends[True].bound) - least)
                is_inside = ends[False].tilt.shift < shift + move < ends[True].tilt.shift
                target = shift + move if is_inside and gap < old_gap / 2 else crossing
            if gain <= settled or piece.bound <= self.floor or target == shift:
                return piece
            if not abs(shift := target) * heaviest < _MOST_SHIFT:
                break
        raise UnsureError


def _crossing(left: TiltedRange, right: TiltedRange) -> tuple[float, Fraction]:
    """Where the bound's tangents meet, and their height there."""
    width = right.tilt.shift - left.tilt.shift
    move = (float(left.bound - right.bound) + right.slope * width) / (right.slope - left.slope)
    return left.tilt.shift + move, left.bound + Fraction(left.slope * move)


def _halves(piece: TiltedRange) -> list[RangePotential]:
    """The totals on each side of the mean, if it lies in a dip; otherwise nothing."""
    potential, (shift, _, mean, variance) = piece.potential, piece.tilt
    if potential.table is None or not potential.low <= mean < potential.high:
        return []
    radius, middle = math.sqrt(variance) + 1, math.floor(mean)
    if potential.within(mean - radius, mean + radius).gaps(shift, piece.peak).max() > -_DIP:
        return []
    return [potential.within(0, middle), potential.within(middle + 1, math.inf)]
