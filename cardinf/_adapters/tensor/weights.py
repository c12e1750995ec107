"""Weights of any size, to the full precision of their dtype.

A log in float32 is off by 1e-4 once it nears 1,000. Here its whole part is kept apart, and adds
exactly.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from .elementary import log
from .library import Library, Tensor

_MOST = 80  # the largest carry, whose exponential float32 can hold


class Weights(NamedTuple):
    """value·exp(exponent), and perhaps a derivative, which may be of quite another size."""

    exponent: Tensor  # a whole number, or -inf for a weight of 0
    value: Tensor  # negative only in a derivative
    slope: Any = None  # `Weights`

    def each(self, function: Callable[[Tensor], Tensor]) -> "Weights":
        """The same rearrangement of every part."""
        slope = None if self.slope is None else self.slope.each(function)
        return Weights(function(self.exponent), function(self.value), slope)

    def at(self, index: Any) -> "Weights":
        """The same indexing of every part, along the last axes."""
        return self.each(lambda part: part[(..., *index)])

    def growing(self, xp: Any, rate: Tensor) -> "Weights":
        """The same weights, whose logs have this derivative."""
        slope = Weights(self.exponent, self.value * rate).normalised(xp)
        return Weights(self.exponent, self.value, slope)

    def times(self, xp: Any, other: "Weights") -> "Weights":
        """The product, entry by entry."""
        slope = None if self.slope is None else self.slope._scaled(other)
        if other.slope is not None:
            second = other.slope._scaled(self)
            slope = second if slope is None else slope._plus(xp, second)
        return Weights(self.exponent + other.exponent, self.value * other.value, slope)

    def _scaled(self, other: "Weights") -> "Weights":
        return Weights(self.exponent + other.exponent, self.value * other.value)

    def _plus(self, xp: Any, other: "Weights") -> "Weights":
        top = xp.maximum(self.exponent, other.exponent)
        return Weights(top, self._over(xp, top) + other._over(xp, top))

    def _over(self, xp: Any, exponent: Tensor) -> Tensor:
        return self.value * xp.exp(self.exponent - xp.where(exponent > -xp.inf, exponent, 0.0))

    def only(self, xp: Any, is_kept: Tensor) -> "Weights":
        """With 0 wherever a weight is not kept."""
        slope = None if self.slope is None else self.slope.only(xp, is_kept)
        return Weights(xp.where(is_kept, self.exponent, -xp.inf), self.value, slope)

    def aligned(self, xp: Any) -> "Weights":
        """The weights alone, with one exponent along the last axis, so that they can be added."""
        top = xp.amax(self.exponent, -1)[..., None]
        return Weights(top, self._over(xp, top))

    def normalised(self, xp: Any) -> "Weights":
        """The weights alone, with values near 1 in size."""
        is_zero = self.value == 0
        carry = xp.round(xp.log(xp.where(is_zero, 1.0, abs(self.value)))).clip(-_MOST, _MOST)
        return Weights(
            xp.where(is_zero, -xp.inf, self.exponent + carry), self.value * xp.exp(-carry)
        )

    def sum(self, xp: Any) -> "Weights":
        """The sum along the last axis, which is dropped."""
        exponent, value, _ = self.aligned(xp).each(lambda part: part.sum(-1)).normalised(xp)
        return Weights(exponent, value, None if self.slope is None else self.slope.sum(xp))

    def shares(self, xp: Any) -> tuple[Tensor, Any]:
        """The values and the slopes, over the sum of the values along the last axis."""
        top, value, _ = self.aligned(xp)
        whole = value.sum(-1)[..., None]
        return value / whole, None if self.slope is None else self.slope._over(xp, top) / whole

    def log_over(self, xp: Any, other: "Weights") -> Tensor:
        """The log of a ratio, whose denominator is not 0."""
        return (self.exponent - other.exponent) + log(xp, self.value / other.value)


def split(library: Library, logs: Tensor) -> tuple[Tensor, Tensor]:
    """The nearest whole numbers, and what is left."""
    xp = library.xp
    return xp.round(logs), xp.where(xp.isinf(logs), 0.0, logs - xp.round(logs))
