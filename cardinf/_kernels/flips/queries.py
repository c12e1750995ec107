"""The flips route's solvers."""

import math
from typing import Any, NamedTuple

import numpy as np

from ..._runtime import simd
from ..._runtime.compiler import inline, kernel, routine, shared
from ..._runtime.simd import WIDTH, Lanes, full, load, load_native, multiply_add, store, where
from .. import strands
from ..common.route import Task, Traits, solver
from ..common.rows import GENERAL, LOGITS, Batch, Cotangents
from ..numerics.arrays import LONGEST_COUNTED_ROW, Floats, Integers, precision_of
from ..numerics.vector_math import log
from ..strands import Tile, mark_solved, next_tile, row_largest, unpack
from . import weighing
from .counting import FLIPS_SIZE, MOST_FLIPS, NEGLIGIBLE, count_flips, has_room
from .division import divide, write_slopes
from .shifts import MOST_VARIANCE, find_shifts
from .weighing import CENTRE, COUNTS_SIZE, CountRange, write_sums

_STRAND_STEPS = 256  # strands are long, since each repeats its row's work on the counts

# Truncation errors are relative to Σ P, so a row needs M(0) to be this share of it.
_LEAST_SHARE = 0.01
# P(no flip) is computed as 1 - P(flip), which loses its digits below these.
_LEAST_STAY, _LEAST_STAY_FOR_MESSAGES = 0.01, 0.1
# A smaller leave-one-out sum comes from tilted logits so large that their rounding would show.
_LEAST_RATIO = 1e-13, 1e-250
# How much the terms of a gradient may magnify their rounding errors.
_MOST_GAIN = 64.0, 1e4
_FAR = 1e3  # a tilted logit whose odds are 0


class Workspace(NamedTuple):
    """A tile and its memory."""

    tile: Tile
    x: Floats  # the logits, and then the tilted ones
    odds: Floats  # of a flip
    ratios: Floats  # the chance of a flip over its odds
    counts: Floats  # P
    weights: Floats  # w
    sums: Floats  # M
    spare: Floats


class WeighedTile(NamedTuple):
    """A tile whose counts and weights have been written."""

    counts: CountRange
    weights: CountRange
    shift: Lanes
    heaviest: Lanes
    on: Lanes  # the count without flips
    whole: Lanes  # M(0), or NaN in a row that this route cannot solve
    log_moment: Lanes  # Σ P·w·log w
    most_odds: tuple[Lanes, Lanes]  # up and down


@shared
def applies(traits: Traits) -> Any:
    """Bounds and concave tables, in a batch."""
    is_shaped = (traits.form != GENERAL) & (traits.low <= traits.high)
    return 0 < traits.n <= LONGEST_COUNTED_ROW and is_shaped


@shared
def cost(traits: Traits) -> Any:
    """Passes over the units, and products of polynomials that grow with the count's variance."""
    n = traits.n
    variance = np.minimum(np.minimum(traits.high, n - traits.low), min(n / 4, MOST_VARIANCE))
    single = n * (1.9 + 0.1 * np.sqrt(variance)) + variance * (20 + 0.07 * min(n, 4096)) + 130
    return single if traits.itemsize == 4 else 2 * single


@shared
def _units_size(n: int) -> int:
    """Passes take two steps at a time."""
    return (strands.layout(n, _STRAND_STEPS, False)[1] + 1) // 2 * 2 * WIDTH


@shared
def _scratch_size(traits: Traits, buffers: int) -> int:
    return 3 * COUNTS_SIZE + (3 + buffers) * _units_size(traits.n)


@routine
def _make_workspace(batch: Batch, task: Task, items: Integers) -> Workspace:
    block, size = simd.aligned(task.scratch), _units_size(batch.logits.shape[1])
    own = simd.view_as(block[3 * COUNTS_SIZE :], batch.logits.dtype)
    return Workspace(
        strands.empty_tile(task, batch.logits.shape[1], _STRAND_STEPS, items),
        own[:size],
        own[size : 2 * size],
        own[2 * size : 3 * size],
        block[:COUNTS_SIZE],
        block[COUNTS_SIZE : 2 * COUNTS_SIZE],
        block[2 * COUNTS_SIZE : 3 * COUNTS_SIZE],
        block[3 * COUNTS_SIZE + 3 * size :],
    )


@routine
def _next_tile_with_shifts(batch: Batch, task: Task, work: Workspace) -> bool:
    """Pack the next tile that has a row of small variance. Leave its tilts in `work.sums`."""
    tile, rows = work.tile, simd.local_indices()
    while next_tile(task, tile):
        strands.look_up(batch.lookup[:, LOGITS], tile, rows)
        strands.pack(batch.logits, rows, tile, -math.inf, work.x)
        shift, mean = find_shifts(batch, tile, work.x)
        if simd.any_lane(shift > -math.inf):
            store(work.sums, 0, shift)
            store(work.sums, WIDTH, mean)
            return True
    return False


@routine
def _weigh(batch: Batch, work: Workspace, like: Floats) -> WeighedTile:
    """Tilt a tile, and write its odds, the law of its counts and their weights.

    Flips are counted in the precision of `like`. Messages and gradients would magnify the rounding
    of float32 too much.
    """
    tile, x, odds, _, counts, weights, tilts, _ = work
    ups, downs, precision = (
        simd.local_array(FLIPS_SIZE),
        simd.local_array(FLIPS_SIZE),
        precision_of(x),
    )
    shift, mean = load(tilts, 0), load(tilts, WIDTH)
    on, up, down = count_flips(x, simd.cast_like(x, shift), tile.width, like, odds, ups, downs)
    centre, heaviest = weighing.centres_of(batch, tile, shift, mean)
    is_sound = (has_room(up, precision) > 0.0) & (has_room(down, precision) > 0.0)
    is_sound = is_sound & (simd.absolute(centre - on) <= MOST_FLIPS) & (shift > -math.inf)
    offset = where(is_sound, centre - on, 0.0)
    counted, total = weighing.write_counts(ups, up.degree, downs, down.degree, offset, counts)
    span = weighing.write_log_weights(batch, tile, shift, centre, heaviest, counted, weights)
    log_moment = weighing.exponentiate(weights, span, counts, counted)
    whole = weighing.moved_sum(weights, span, counts, counted, 0)
    whole = where(is_sound & (whole >= total * _LEAST_SHARE), whole, math.nan)
    return WeighedTile(
        counted, span, shift, heaviest, on, whole, log_moment, (up.most_odds, down.most_odds)
    )


@routine
def _divide(work: Workspace, found: WeighedTile) -> None:
    """Write `work.ratios`, each unit's chance of a flip over its odds."""
    _, x, odds, ratios, counts, weights, sums, _ = work
    error = NEGLIGIBLE[precision_of(x)]
    span = write_sums(weights, found.weights, counts, found.counts, found.most_odds, error, sums)
    divide(sums, span, x, odds, ratios)


@inline
def _margin(tile: Tile, found: WeighedTile, likeliest_flip: Lanes, least_stay: float) -> Lanes:
    stay = 1.0 - row_largest(simd.widen(likeliest_flip), tile.width)
    return where(found.whole > 0.0, stay - least_stay, -1.0)


@solver(_scratch_size, buffers=0)
@kernel
def anchors(batch: Batch, task: Task, out: Floats, _: None) -> None:
    """log Z, as an anchor."""
    work, mode = _make_workspace(batch, task, simd.local_indices()), simd.flush_subnormals()
    while _next_tile_with_shifts(batch, task, work):
        found = _weigh(batch, work, work.x)
        mark_solved(work.tile, found.whole, task.solved)
        strands.write_anchors(work.tile, found.shift * -1.0, found.heaviest, log(found.whole), out)
    simd.restore_subnormals(mode)


@solver(_scratch_size, buffers=0)
@kernel
def marginals(batch: Batch, task: Task, out: Floats, _: None) -> None:
    """P(h_j = 1)."""
    work, mode = _make_workspace(batch, task, simd.local_indices()), simd.flush_subnormals()
    tile, x, odds, ratios = work[:4]
    while _next_tile_with_shifts(batch, task, work):
        found = _weigh(batch, work, work.x)
        _divide(work, found)
        likeliest = simd.full_like(x, 0.0)
        for j in range(0, x.size, WIDTH):
            flip = load_native(odds, j) * load_native(ratios, j)
            likeliest = simd.maximum(flip, likeliest)
            store(ratios, j, where(load_native(x, j) > 0.0, 1.0 - flip, flip))
        mark_solved(tile, _margin(tile, found, likeliest, _LEAST_STAY), task.solved)
        unpack(ratios, tile, out)
    simd.restore_subnormals(mode)


@solver(_scratch_size, buffers=0)
@kernel
def messages(batch: Batch, task: Task, out: Floats, _: None) -> None:
    """The log-odds sent to each unit: the shift, and the change that M makes to them."""
    work, mode = _make_workspace(batch, task, simd.local_indices()), simd.flush_subnormals()
    tile, x, odds, ratios = work[:4]
    while _next_tile_with_shifts(batch, task, work):
        found = _weigh(batch, work, work.counts)
        _divide(work, found)
        likeliest, shift = simd.full_like(x, 0.0), simd.cast_like(x, found.shift)
        for j in range(0, x.size, WIDTH):
            ratio = load_native(ratios, j)
            flip = load_native(odds, j) * ratio
            likeliest = simd.maximum(flip, likeliest)
            change = log(ratio / (1.0 - flip))
            store(ratios, j, where(load_native(x, j) > 0.0, shift - change, shift + change))
        up = where(found.on < out.shape[1], load(work.sums, CENTRE - WIDTH), 1.0)
        least = simd.minimum(where(found.on > 0.0, load(work.sums, CENTRE + WIDTH), 1.0), up)
        likeliest = where(least < _LEAST_RATIO[precision_of(x)], 1.0, likeliest)
        mark_solved(tile, _margin(tile, found, likeliest, _LEAST_STAY_FOR_MESSAGES), task.solved)
        unpack(ratios, tile, out)
    simd.restore_subnormals(mode)


@solver(_scratch_size, buffers=0)
@kernel
def entropies(batch: Batch, task: Task, out: Floats, _: None) -> None:
    """log M(0) less the mean log weight of the flips and of the count."""
    work, mode = _make_workspace(batch, task, simd.local_indices()), simd.flush_subnormals()
    tile, x, odds, ratios = work[:4]
    while _next_tile_with_shifts(batch, task, work):
        found = _weigh(batch, work, work.x)
        _divide(work, found)
        surprise = full(0.0)
        for j in range(0, x.size, WIDTH):
            size = simd.minimum(simd.absolute(load_native(x, j)), _FAR)
            surprise += simd.widen(size * load_native(odds, j) * load_native(ratios, j))
        surprise = strands.row_total(surprise, tile.width) - found.log_moment / found.whole
        mark_solved(tile, found.whole, task.solved)
        strands.write_values(tile, simd.maximum(log(found.whole) + surprise, 0.0), out, 0)
    simd.restore_subnormals(mode)


@solver(_scratch_size, buffers=3)
@kernel
def logit_gradients(batch: Batch, task: Task, out: Floats, g: Cotangents) -> None:
    """Cov·g by the chain rule: a unit's flip chance depends on its own odds, and on M."""
    work, mode = _make_workspace(batch, task, simd.local_indices()), simd.flush_subnormals()
    tile, x, odds, by_odds, counts, weights, sums, rest = work
    own = simd.view_as(rest, x.dtype)[: x.size]
    by_sums = simd.view_as(rest[x.size :], x.dtype)[: x.size]
    error, spare, slopes = NEGLIGIBLE[precision_of(x)], counts, weights  # free once M is known
    while _next_tile_with_shifts(batch, task, work):
        found = _weigh(batch, work, counts)
        sizes = strands.pack_cotangents(g, tile, rest[2 * x.size :], own)
        span = write_sums(
            weights, found.weights, counts, found.counts, (full(1.0), full(1.0)), error / 4, sums
        )
        tilted = x, odds, own
        span = write_slopes(sums, span, tilted, found.most_odds, tile.width, error, spare, slopes)
        gain = full(0.0)
        for move in range(span.first, span.last + 1):
            place = CENTRE + move * WIDTH
            term = load(sums, place) * abs(move)
            gain = multiply_add(term, term, gain)
            store(sums, place, term)
            store(slopes, place, load(slopes, place) * (1.0 if move < 0 else -1.0))
        divide(sums, span, x, odds, by_odds)
        divide(slopes, span, x, odds, by_sums)
        for j in range(0, x.size, WIDTH):
            slope = multiply_add(
                load_native(own, j), load_native(by_odds, j), load_native(by_sums, j)
            )
            wide = simd.widen(slope * load_native(odds, j))
            store(by_odds, j, multiply_add(wide, sizes, 0.0))  # other lanes decide a zero's sign
        mark_solved(
            tile, where(gain < _MOST_GAIN[precision_of(x)] ** 2, found.whole, -1.0), task.solved
        )
        unpack(by_odds, tile, out)
    simd.restore_subnormals(mode)
