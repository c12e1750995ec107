"""Shifting a row's logits until its bounds hold with fair probability."""

import math
from typing import Any, NamedTuple

from .library import Tensor, total
from .rows import Rows

SLACK = 0.25  # how far outside the bounds the mean count may stay


class Tilt(NamedTuple):
    """p(h) ∝ exp(logits·h - shift·(Σh - edge)), for the shifted logits and within the bounds.

    The shift is in two parts, so that huge logits near the pivot keep their differences.
    """

    logits: Tensor
    pivot: Tensor  # one of the row's own logits, or 0 if the bounds need no shift
    offset: Tensor
    shift: Tensor  # what was added to each logit; torch 2.9 cannot compile it as a property
    edge: Tensor  # the bound that binds, or else the lower one
    is_over: Tensor  # whether that is the upper one


def tilt(rows: Rows, lean: Tensor | None = None) -> Tilt:
    """The least shift that brings the mean count close to the bounds, found by bisection.

    Where `lean` is true the mean is kept a little above them, and elsewhere a little below, unless
    the units cannot reach so far.
    """
    library, logits, low, high = rows[:4]
    xp, n = library.xp, logits.shape[-1]

    def drift(values: Tensor, is_on: Tensor) -> Tensor:
        """The mean count less the units marked on, which keeps its digits in a long row."""
        return total(library.sigmoid(values) - library.cast(is_on, values.dtype))

    n_on, own_drift = total(logits > 0), drift(logits, logits > 0)
    above_low, above_high = low < 0, high >= 0
    if lean is not None:
        above_low = lean & (low < total(logits > -xp.inf))
        above_high = lean | (high == total(logits == xp.inf))

    def slack(is_above: Tensor) -> Tensor:
        return SLACK * (2 * library.cast(is_above, logits.dtype) - 1)

    is_over = own_drift + (n_on - high) > slack(above_high)
    binds = is_over | (own_drift + (n_on - low) < slack(above_low))
    edge, is_above = xp.where(is_over, high, low), xp.where(is_over, above_high, above_low)
    pivot = xp.where(binds, rows.ranked(xp.where(is_above, edge, edge - 1)), 0.0)
    centred = logits - pivot
    is_on = centred > 0
    goal = library.cast(edge - total(is_on), logits.dtype) + slack(is_above)
    # The root is within log(4n) of the pivot, and is needed to a fraction of 1 / √variance.
    offset, step = xp.zeros_like(goal), math.log(n / SLACK)
    for _ in range(math.ceil(math.log2(4 * step * math.sqrt(min(n / 4, rows.most + 1))))):
        step /= 2
        offset = xp.where(drift(centred + offset, is_on) > goal, offset - step, offset + step)
    offset = xp.where(binds, offset, 0.0)
    return Tilt(centred + offset, pivot, offset, offset - pivot, edge, is_over)


def depth_of(xp: Any, values: Tensor) -> float:
    """A probability below exp(-depth) is lost in the rounding of these values."""
    return -math.log(xp.finfo(values.dtype).eps)


def half_width(variance: Any, depth: float) -> Any:
    """By Bernstein's inequality, a count is so far from its mean with probability exp(-depth)."""
    return depth / 3 + (depth**2 / 9 + 2 * depth * variance) ** 0.5
