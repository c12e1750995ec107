"""Weights of any size, to the full precision of their dtype.

A log in float32 is off by 1e-4 once it nears 1,000. Here its whole part is kept apart, and adds
exactly.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from .elementary import log
from .library import Library, Tensor


class Weights(NamedTuple):
    """value·exp(exponent), and perhaps a derivative, slope·exp(exponent)."""

    exponent: Tensor  # a whole number, or -inf for a weight of 0
    value: Tensor
    slope: Tensor | None = None

    def each(self, function: Callable[[Tensor], Tensor]) -> "Weights":
        """The same rearrangement of every part."""
        slope = None if self.slope is None else function(self.slope)
        return Weights(function(self.exponent), function(self.value), slope)

    def at(self, index: Any) -> "Weights":
        """The same indexing of every part, along the last axes."""
        return self.each(lambda part: part[(..., *index)])

    def merged(self, other: "Weights", function: Callable[[Tensor, Tensor], Tensor]) -> "Weights":
        """The same function of each part and of the other's."""
        slope = None if self.slope is None else function(self.slope, other.slope)
        return Weights(
            function(self.exponent, other.exponent), function(self.value, other.value), slope
        )

    def growing(self, rate: Tensor) -> "Weights":
        """The same weights, whose logs have this derivative."""
        return Weights(self.exponent, self.value, self.value * rate)

    def times(self, other: "Weights") -> "Weights":
        """The product, entry by entry."""
        slope = None if self.slope is None else self.slope * other.value
        if other.slope is not None:
            slope = self.value * other.slope if slope is None else slope + self.value * other.slope
        return Weights(self.exponent + other.exponent, self.value * other.value, slope)

    def only(self, xp: Any, is_kept: Tensor) -> "Weights":
        """With 0 wherever a weight is not kept."""
        return Weights(xp.where(is_kept, self.exponent, -xp.inf), self.value, self.slope)

    def aligned(self, xp: Any) -> "Weights":
        """The same weights with one exponent along the last axis, so that they can be added."""
        top = xp.amax(self.exponent, -1)[..., None]
        factors = xp.exp(self.exponent - xp.where(top > -xp.inf, top, 0.0))
        slope = None if self.slope is None else self.slope * factors
        return Weights(top, self.value * factors, slope)

    def sum(self, xp: Any) -> "Weights":
        """The sum along the last axis, which is dropped."""
        top, value, slope = self.aligned(xp).each(lambda part: part.sum(-1))
        carry = xp.round(xp.log(xp.where(value > 0, value, 1.0)))
        factors = xp.exp(-carry)
        return Weights(top + carry, value * factors, None if slope is None else slope * factors)

    def shares(self, xp: Any) -> tuple[Tensor, Any]:
        """The values and the slopes, over the sum of the values along the last axis."""
        _, value, slope = self.aligned(xp)
        whole = value.sum(-1)[..., None]
        return value / whole, None if slope is None else slope / whole

    def log_over(self, xp: Any, other: "Weights") -> Tensor:
        """The log of a ratio, whose denominator is not 0."""
        return (self.exponent - other.exponent) + log(xp, self.value / other.value)


def split(library: Library, logs: Tensor) -> tuple[Tensor, Tensor]:
    """The nearest whole numbers, and what is left."""
    xp = library.xp
    return xp.round(logs), xp.where(xp.isinf(logs), 0.0, logs - xp.round(logs))
