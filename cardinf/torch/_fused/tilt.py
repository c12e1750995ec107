"""Shifting a row's logits until its bounds hold with fair probability, as `tensor.tilt` does."""

from typing import NamedTuple

import triton
import triton.language as tl

from ..._adapters.tensor import tilt as plain
from .rows import Reach, Rows, load, neighbours, tally, total

_SLACK = tl.constexpr(plain.SLACK)


class Tilt(NamedTuple):
    """Units with logits (x - pivot) + offset, whose count has the weight exp(rate·|Σh - edge|)."""

    pivot: tl.tensor
    offset: tl.tensor
    rate: tl.tensor  # at most 0
    edge: tl.tensor  # the bound that binds, or else the lower one
    is_over: tl.tensor  # whether that is the upper one
    n_on: tl.tensor  # how many shifted logits are positive
    centre: tl.tensor  # the mean count, rounded
    variance: tl.tensor


@triton.jit
def flip_chance(logits: tl.tensor) -> tl.tensor:
    """The chance of a unit's rarer state."""
    odds = tl.exp(-tl.abs(logits))
    return odds / (1 + odds)


@triton.jit
def _mean_count(rows: Rows, pivot: tl.tensor, offset: tl.tensor) -> tl.tensor:
    mean = tl.full(offset.shape, 0, tl.float64)
    for start in range(0, rows.n, rows.units.shape[2]):
        mean += total(1 / (1 + tl.exp((pivot - load(rows, start)) - offset))).to(tl.float64)
    return mean


@triton.jit
def tilt(rows: Rows, reach: Reach, LEANS: tl.constexpr) -> Tilt:
    """One tilt for each row; or two, whose mean counts are just above the bounds and below them."""
    low, high = reach.low, reach.high
    zeros = tl.full(low.shape, 0, tl.float32)
    mean = _mean_count(rows, zeros, zeros)
    if LEANS:
        lean = tl.arange(0, 2)[None, :, None] == 0
        above_low, above_high = lean & (low < reach.n_open), lean | (high == reach.n_fixed)
    else:
        above_low, above_high = low < 0, high >= 0
    is_over = mean - high > tl.where(above_high, _SLACK, -_SLACK)
    binds = is_over | (mean - low < tl.where(above_low, _SLACK, -_SLACK))
    is_above = tl.where(is_over, above_high, above_low)
    nearest = tl.where(mean - low > high - mean, high, low)  # no tilt is bound by the other
    least_on, most_off = neighbours(rows, nearest)
    pivot = tl.where(binds, tl.where(is_above, most_off, least_on), 0.0)

    # The root is within log(4n) of the pivot, and is needed to a fraction of 1 / √variance.
    offset, step = tl.full(pivot.shape, 0, tl.float32), tl.log(rows.n / _SLACK)
    fine = _SLACK / tl.sqrt(tl.minimum(rows.n / 4, tl.max(nearest) + 1.0))
    while step > fine:
        step *= 0.5
        excess = _mean_count(rows, pivot, offset) - nearest
        offset += tl.where(excess > tl.where(is_above, _SLACK, -_SLACK), -step, step)
    offset = tl.where(is_over, tl.minimum(offset, pivot), tl.maximum(offset, pivot))
    offset = tl.where(binds, offset, 0.0)

    n_on = tl.full(pivot.shape, 0, tl.int32)
    drift, variance = n_on.to(tl.float32), n_on.to(tl.float32)
    for start in range(0, rows.n, rows.units.shape[2]):
        logits = (load(rows, start) - pivot) + offset
        flip = flip_chance(logits)
        n_on += tally(logits > 0)
        drift += total(tl.where(logits > 0, -flip, flip))
        variance += total(flip * (1 - flip))
    is_sound = ~reach.has_nan  # the lengths of loops depend on what follows
    centre = n_on + tl.floor(tl.where(is_sound, drift, 0.0) + 0.5).to(tl.int32)
    rate, edge = -tl.abs(offset - pivot), tl.where(is_over, high, low)
    return Tilt(pivot, offset, rate, edge, is_over, n_on, centre, tl.where(is_sound, variance, 0.0))
