"""Dual numbers whose derivative may be of quite another size, as for a tiny marginal's log."""

from collections.abc import Callable
from typing import Any

from .library import Tensor
from .weights import Weights

_LARGEST_CARRY = 80  # float32 holds its exponential


class Dual:
    """`Weights` whose slope has an exponent of its own. They take twice as long."""

    def __init__(self, xp: Any, weights: Weights, slope: Weights) -> None:
        self.xp, self.weights, self.slope, self.value = xp, weights, slope, weights.value

    def each(self, function: Callable[[Tensor], Tensor]) -> "Dual":
        """The same rearrangement of every part."""
        return Dual(self.xp, self.weights.each(function), self.slope.each(function))

    def at(self, index: Any) -> "Dual":
        """The same indexing of every part, along the last axes."""
        return Dual(self.xp, self.weights.at(index), self.slope.at(index))

    def merged(self, other: "Dual", function: Callable[[Tensor, Tensor], Tensor]) -> "Dual":
        """The same function of each part and of the other's."""
        slope = self.slope.merged(other.slope, function)
        return Dual(self.xp, self.weights.merged(other.weights, function), slope)

    def times(self, other: "Dual | Weights") -> "Dual":
        """The product, entry by entry. Plain weights are constant."""
        if not isinstance(other, Dual):
            return Dual(self.xp, self.weights.times(other), self.slope.times(other))
        first, second = self.slope.times(other.weights), self.weights.times(other.slope)
        top = self.xp.maximum(first.exponent, second.exponent)
        slope = Weights(top, _over(self.xp, first, top) + _over(self.xp, second, top))
        return Dual(self.xp, self.weights.times(other.weights), slope)

    def only(self, xp: Any, is_kept: Tensor) -> "Dual":
        """With 0 wherever a weight is not kept."""
        return Dual(xp, self.weights.only(xp, is_kept), self.slope.only(xp, is_kept))

    def sum(self, xp: Any) -> "Dual":
        """The sum along the last axis, which is dropped."""
        slope = self.slope.aligned(xp).each(lambda part: part.sum(-1))
        return Dual(xp, self.weights.sum(xp), normalised(xp, slope))

    def shares(self, xp: Any) -> tuple[Tensor, Tensor]:
        """The values and the slopes, over the sum of the values along the last axis."""
        top, value, _ = self.weights.aligned(xp)
        return Weights(top, value, _over(xp, self.slope, top)).shares(xp)


def _over(xp: Any, weights: Weights, exponent: Tensor) -> Tensor:
    return weights.value * xp.exp(weights.exponent - xp.where(exponent > -xp.inf, exponent, 0.0))


def normalised(xp: Any, signed: Weights) -> Weights:
    """The same weights, of either sign, with values near 1 in size."""
    is_zero, (exponent, value, _) = signed.value == 0, signed
    carry = xp.round(xp.log(xp.where(is_zero, 1.0, abs(value))))
    carry = carry.clip(-_LARGEST_CARRY, _LARGEST_CARRY)
    return Weights(xp.where(is_zero, -xp.inf, exponent + carry), value * xp.exp(-carry))
