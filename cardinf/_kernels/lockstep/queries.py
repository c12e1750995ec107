"""The lockstep route's sums over states."""

import math
from typing import Any

import numpy as np

from ..._runtime import simd
from ..._runtime.compiler import inline, kernel, routine, shared
from ..._runtime.simd import WIDTH, Lanes, load, local_indices, local_like, store, where
from .. import strands
from ..common.route import Task, Traits, solver
from ..common.rows import Batch, Cotangents
from ..numerics.arrays import Floats, copy, fill, precision_of
from ..numerics.vector_math import LOG_OF_ZERO, log
from ..strands import Tile, mark_solved, next_tile, unpack
from . import passes, tiles
from .passes import COUNTS_SIZE, HIGHEST_COUNT, SLOPES, last_step
from .tiles import (
    SMALL_COUNT,
    STRAND_STEPS,
    Scaling,
    margin,
    new_tile,
    plane,
    prepare,
    scratch_size,
)

_LONGEST_ROW = 1 << 17
# With more odds in a float32 product, its rounding could hide that a unit is forced.
_HIGHEST_SINGLE_COUNT = 12
_MOST_STRANDS_ON = 2  # in float32, each can add STRAND_STEPS · 2^-24 to the error of log Z
# In float32 and in float64: how much a gradient's terms may magnify their rounding errors, and the
# least weight of those terms that is clear of underflow.
_MOST_GAIN, _LEAST_TERMS = (8.0, 1e3), (1e-31, 1e-290)


@shared
def applies(traits: Traits) -> Any:
    """Short rows, and longer ones with a small upper bound."""
    n, high = traits.n, traits.high
    return 0 < n <= _LONGEST_ROW and (high >= 0) & ((n <= HIGHEST_COUNT) | (high <= SMALL_COUNT))


@shared
def cost(traits: Traits) -> Any:
    """A row alone fills the lanes with its own strands, and pays for joining them."""
    states = np.minimum(traits.high, traits.n // 2 + 1)
    return traits.n * (1.9 + 0.3 * states) + (6.0 * traits.high**2 if traits.is_alone else 0.0)


def _ratios_fit(traits: Traits) -> Any:
    """The rows whose marginals and messages are accurate in float32: short, with few units on."""
    is_short = traits.itemsize == 4 and traits.n <= WIDTH * STRAND_STEPS
    return is_short & (traits.high <= _HIGHEST_SINGLE_COUNT)


def _totals_fit(traits: Traits) -> Any:
    """The same for log Z, where the equal roundings of tied units add up and do not cancel."""
    is_short = traits.n <= _MOST_STRANDS_ON * STRAND_STEPS
    return _ratios_fit(traits) & (is_short | (traits.high <= _MOST_STRANDS_ON))


@routine
def _total(tile: Tile, top: int, odds: Floats, counts: Floats, weights: Floats) -> Lanes:
    """Run the forward pass and join the strands. Return each row's total weight."""
    passes.forward(odds, min(top, tile.steps), counts)
    return passes.join(last_step(counts, tile.steps, top), odds[:0], tile.width, top, weights)


@routine
def _likely_odds(tile: Tile, top: int, odds: Floats, counts: Floats, weights: Floats) -> Lanes:
    """Run the forward pass, and return odds above which a unit is fairly likely to be on.

    They would give one more unit a chance of a third. Every marginal above a half is above them,
    and under a concave potential none below a third is.
    """
    joined, last = local_like(weights, COUNTS_SIZE), last_step(counts, tile.steps, top)
    for at in range(0, (top + 1) * WIDTH, WIDTH):
        store(joined, at, simd.load_native(weights, at))
    whole = _total(tile, top, odds, counts, joined)
    return whole * 0.5 / strands.dot(last, 0, joined, WIDTH, WIDTH, min(last.size // WIDTH, top))


@routine
def _total_with_slopes(
    tile: Tile, top: int, counts: Floats, slopes: Floats, weights: Floats
) -> tuple[Lanes, Lanes]:
    """Join the strands after both forward passes. Return the total, and the slope of its log."""
    last, last_slopes = last_step(counts, tile.steps, top), last_step(slopes, tile.steps, top)
    whole, size = passes.join(last, last_slopes, tile.width, top, weights), last.size // WIDTH
    slope = strands.dot(last_slopes, 0, weights, 0, WIDTH, size)
    return whole, (slope + strands.dot(last, 0, weights, SLOPES, WIDTH, size)) / whole


@inline
def _write_anchors(tile: Tile, scaling: Scaling, whole: Lanes, out: Floats) -> None:
    """Report log Z. The threshold is the largest logit, so the anchor's sum over logits is 0."""
    strands.write_anchors(tile, scaling.shift, scaling.peak_count, log(simd.widen(whole)), out)


@solver(scratch_size, buffers=1, in_float32=_totals_fit)
@kernel
def anchors(batch: Batch, task: Task, out: Floats, _: None) -> None:
    """log Z, as an anchor."""
    tile, weights = new_tile(batch, task, local_indices()), local_like(task.scratch, COUNTS_SIZE)
    odds, counts = plane(task, tile, 0, 1)
    mode = simd.flush_subnormals()
    while next_tile(task, tile):
        top, scaling = prepare(batch, tile, odds, weights)
        whole = _total(tile, top, odds, counts, weights)
        mark_solved(tile, margin(whole, scaling), task.solved)
        _write_anchors(tile, scaling, whole, out)
    simd.restore_subnormals(mode)


@solver(scratch_size, buffers=1, in_float32=_ratios_fit)
@kernel
def marginals(batch: Batch, task: Task, out: Floats, anchors: Floats | None) -> None:
    """P(h_j = 1)."""
    tile, weights = new_tile(batch, task, local_indices()), local_like(task.scratch, COUNTS_SIZE)
    odds, counts = plane(task, tile, 0, 1)
    mode = simd.flush_subnormals()
    while next_tile(task, tile):
        top, scaling = prepare(batch, tile, odds, weights)
        whole = _total(tile, top, odds, counts, weights)
        passes.backward(odds, min(top, tile.steps), counts, weights, whole)
        mark_solved(tile, margin(whole, scaling), task.solved)
        unpack(odds, tile, out)
        if anchors is not None:
            _write_anchors(tile, scaling, whole, anchors)
    simd.restore_subnormals(mode)


@solver(scratch_size, buffers=1, in_float32=_ratios_fit)
@kernel
def messages(batch: Batch, task: Task, out: Floats, anchors: Floats | None) -> None:
    """The log-odds sent to each unit, where both of its leave-one-out sums are exact."""
    tile, weights = new_tile(batch, task, local_indices()), local_like(task.scratch, COUNTS_SIZE)
    odds, counts = plane(task, tile, 0, 1)
    mode = simd.flush_subnormals()
    while next_tile(task, tile):
        top, scaling = prepare(batch, tile, odds, weights)
        whole = _total(tile, top, odds, counts, weights)
        shift = simd.cast_like(odds, scaling.shift)
        least = passes.backward_messages(odds, min(top, tile.steps), counts, weights, shift)
        least = strands.row_largest(least * -1.0, tile.width) * -1.0
        mark_solved(tile, margin(least, scaling), task.solved)
        unpack(odds, tile, out)
        if anchors is not None:
            _write_anchors(tile, scaling, whole, anchors)
    simd.restore_subnormals(mode)


@solver(scratch_size, buffers=2)
@kernel
def entropies(batch: Batch, task: Task, out: Floats, _: None) -> None:
    """log Z - E[log weight]. The mean is the derivative of log Z along the log weights."""
    tile, weights = new_tile(batch, task, local_indices()), local_like(task.scratch, COUNTS_SIZE)
    (odds, counts), (logs, slopes) = plane(task, tile, 0, 2), plane(task, tile, 1, 2)
    mode = simd.flush_subnormals()
    while next_tile(task, tile):
        top = tiles.gather(batch, tile, odds, weights)
        scaling, size = tiles.scale(odds, weights, tile.width, top), (top + 1) * WIDTH
        for j in range(0, odds.size, WIDTH):
            store(logs, j, simd.maximum(load(odds, j), LOG_OF_ZERO))
        copy(weights, weights[SLOPES:], size)
        tiles.exponentiate(odds)
        tiles.exponentiate(weights[:size])
        for c in range(0, size, WIDTH):
            own_log = simd.maximum(load(weights, SLOPES + c), LOG_OF_ZERO)
            store(weights, SLOPES + c, own_log * load(weights, c))
        passes.forward(odds, min(top, tile.steps), counts)
        passes.forward_slopes(odds, logs, simd.full(math.inf), min(top, tile.steps), counts, slopes)
        whole, mean = _total_with_slopes(tile, top, counts, slopes, weights)
        mark_solved(tile, margin(whole, scaling), task.solved)
        strands.write_values(tile, simd.maximum(log(whole) - mean, 0.0), out, 0)
    simd.restore_subnormals(mode)


@inline
def _unless_coarse(whole: Lanes, size: Lanes, spread: Lanes, tile: Tile, like: Floats) -> Lanes:
    """The total, or 0 where the error of a gradient may not be small beside its `spread`."""
    size, spread = strands.row_total(size, tile.width), strands.row_total(spread, tile.width)
    is_stable = size <= spread * _MOST_GAIN[precision_of(like)]
    is_in_range = is_stable & (size * whole >= _LEAST_TERMS[precision_of(like)])
    return where(size > 0.0, where(is_in_range, whole, 0.0), whole)


@solver(scratch_size, buffers=2, in_float32=_ratios_fit)
@kernel
def logit_gradients(batch: Batch, task: Task, out: Floats, g: Cotangents) -> None:
    """Cov·g, as the derivative of the marginals along g."""
    tile, weights = new_tile(batch, task, local_indices()), local_like(task.scratch, COUNTS_SIZE)
    (odds, counts), (own, slopes) = plane(task, tile, 0, 2), plane(task, tile, 1, 2)
    mode = simd.flush_subnormals()
    while next_tile(task, tile):
        top, scaling = prepare(batch, tile, odds, weights)
        fill(weights[SLOPES:][: (top + 1) * WIDTH], 0.0)
        sizes = strands.pack_cotangents(g, tile, slopes, own)
        likely, own_top = _likely_odds(tile, top, odds, counts, weights), min(top, tile.steps)
        passes.forward_slopes(odds, own, likely, own_top, counts, slopes)
        whole, mean = _total_with_slopes(tile, top, counts, slopes, weights)
        size, spread = passes.backward_slopes(
            odds, own, likely, own_top, counts, slopes, weights, whole, mean
        )
        for j in range(0, odds.size, WIDTH):
            store(odds, j, load(odds, j) * sizes)
        mark_solved(
            tile, margin(_unless_coarse(whole, size, spread, tile, odds), scaling), task.solved
        )
        unpack(odds, tile, out)
    simd.restore_subnormals(mode)
