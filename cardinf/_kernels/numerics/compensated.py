"""Double-double sums: a rounded value and its rounding error, which doubles the digits."""

import math
import sys
from typing import TypeAlias

from ..._runtime import simd
from ..._runtime.compiler import inline
from ..._runtime.simd import Lanes

Sum: TypeAlias = tuple[float, float]

# Logits are multiplied by this power of two before they are summed, which is exact, so that
# not even a row full of the largest floats overflows.
SHRINK = 2.0**-40
LARGEST_FLOAT = sys.float_info.max


@inline
def two_sum(a: Lanes, b: Lanes) -> tuple[Lanes, Lanes]:
    """a + b and its rounding error, for finite operands (Knuth)."""
    rounded = a + b
    b_part = rounded - a
    return rounded, (a - (rounded - b_part)) + (b - b_part)


@inline
def two_product(a: float, b: float) -> Sum:
    """a·b and its rounding error."""
    rounded = a * b
    return rounded, simd.fused_multiply_add(a, b, -rounded)


@inline
def add(a: Sum, b: Sum) -> Sum:
    """The sum of two sums, either of which may be -inf."""
    rounded, error = two_sum(a[0], b[0])
    if rounded == -math.inf:
        return rounded, 0.0
    return two_sum(rounded, error + (a[1] + b[1]))


@inline
def plus(a: Sum, value: float) -> Sum:
    """Add a logit or a potential, on the shrunken scale."""
    return add(a, (value * SHRINK, 0.0))


@inline
def restore(shrunken: float) -> float:
    """Undo `SHRINK`. Rounding alone does not push the largest float, a common mask, to infinity."""
    if 1 < abs(shrunken) / (LARGEST_FLOAT * SHRINK) < 1 + 1e-14:
        return math.copysign(LARGEST_FLOAT, shrunken)
    return shrunken / SHRINK


@inline
def value_of(a: Sum) -> float:
    """Round a sum and restore its scale."""
    return restore(a[0])
