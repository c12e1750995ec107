"""Setting up a tile: its memory, its odds and weights, and whether its sums can be trusted."""

import math
from typing import NamedTuple

from ..._runtime import simd
from ..._runtime.compiler import inline, routine, shared
from ..._runtime.simd import WIDTH, Lanes, full, load, load_native, multiply_add, store, where
from .. import strands
from ..common.route import Task, Traits
from ..common.rows import LOGITS, Batch, potential_of
from ..numerics.arrays import Floats, Integers, fill
from ..numerics.vector_math import exp
from ..strands import Tile, row_largest
from .passes import COUNTS_SIZE, HIGHEST_COUNT

SMALL_COUNT = 16  # the most units on, in rows of more than `HIGHEST_COUNT`
STRAND_STEPS = 64
# In float64, underflow loses at most 1e-308 for each of fewer than 1e69 states. In float32, a
# smaller total comes from logits so far below the largest that their rounding would show.
_LEAST_TOTAL = 1e-17, 1e-220
# Log weights of this size round by 4e-12.
LARGEST_LOG_WEIGHT = 2e4


class Scaling(NamedTuple):
    """What was taken out of each lane's row."""

    shift: Lanes  # the largest logit
    peak_count: Lanes  # the c with the largest shift·c + f(c)
    log_size: Lanes  # of the terms behind that; infinite or NaN in a row that cannot be scaled


@shared
def scratch_size(traits: Traits, planes: int) -> int:
    """The floats for so many *planes*: the odds and each step's counts, or else their slopes."""
    steps = strands.layout(traits.n, STRAND_STEPS, traits.is_alone)[1]
    top = min(
        max(traits.high, 1), steps, HIGHEST_COUNT if traits.n <= HIGHEST_COUNT else SMALL_COUNT
    )
    return int(planes * (steps + 1) * (top + 2) * WIDTH)


@inline
def new_tile(batch: Batch, task: Task, items: Integers) -> Tile:
    """A tile that has no rows yet."""
    return strands.empty_tile(task, batch.logits.shape[1], STRAND_STEPS, items)


@inline
def plane(task: Task, tile: Tile, which: int, planes: int) -> tuple[Floats, Floats]:
    """One plane of the scratch, as an array over the units and one over the steps' counts."""
    block = simd.aligned(task.scratch)
    size = block.size // (planes * WIDTH) * WIDTH
    own = block[which * size : (which + 1) * size]
    return own[: tile.steps * WIDTH], own[tile.steps * WIDTH :]


@routine
def gather(batch: Batch, tile: Tile, x: Floats, f: Floats) -> int:
    """Pack the logits and the potentials of a tile's rows, and return their highest count."""
    rows, top = simd.local_indices(), 0
    strands.look_up(batch.lookup[:, LOGITS], tile, rows)
    strands.pack(batch.logits, rows, tile, -math.inf, x)
    if len(batch.potentials) == 1:
        table, low, top, _ = potential_of(batch, tile.items[0])
        for c in range(top + 1):
            store(f, c * WIDTH, full(table[c] if c >= low else -math.inf))
        return top
    for lane in range(WIDTH):
        top = max(top, potential_of(batch, tile.items[lane]).high)
    fill(f[: (top + 1) * WIDTH], -math.inf)
    for lane in range(WIDTH):
        table, low, high, _ = potential_of(batch, tile.items[lane])
        for c in range(low, high + 1):
            f[c * WIDTH + lane] = table[c]
    return top


@routine
def scale(x: Floats, f: Floats, width: int, top: int) -> Scaling:
    """Turn the logits into log odds and the potentials into log weights, none above 0."""
    largest = simd.full_like(x, -math.inf)
    for at in range(0, x.size, WIDTH):
        largest = simd.maximum(load_native(x, at), largest)
    largest = row_largest(largest, width)
    for at in range(0, x.size, WIDTH):
        store(x, at, load_native(x, at) - largest)
    shift, peak, size, peak_count = simd.widen(largest), full(-math.inf), full(math.inf), full(0.0)
    for c in range(top + 1):
        height = multiply_add(shift, c, load(f, c * WIDTH))
        size = where(height > -math.inf, simd.absolute(shift) * c, size)
        peak, peak_count = simd.maximum(height, peak), where(height > peak, c, peak_count)
        store(f, c * WIDTH, height)
    for at in range(0, (top + 1) * WIDTH, WIDTH):
        store(f, at, load(f, at) - peak)
    return Scaling(shift, peak_count, size + simd.absolute(peak))


@routine
def exponentiate(logs: Floats) -> None:
    """exp in place, skipping the vectors that are all -inf, as most are under bounds."""
    for at in range(0, logs.size, WIDTH):
        values = load_native(logs, at)
        is_needed = simd.any_lane(values > -math.inf)
        store(logs, at, exp(values) if is_needed else simd.full_like(logs, 0.0))


@routine
def prepare(batch: Batch, tile: Tile, odds: Floats, weights: Floats) -> tuple[int, Scaling]:
    """Write a tile's odds and weights. Return the highest count too."""
    f = simd.local_array(COUNTS_SIZE)
    top = gather(batch, tile, odds, f)
    scaling = scale(odds, f, tile.width, top)
    for at in range(0, (top + 1) * WIDTH, WIDTH):
        store(weights, at, load(f, at))
    for at in range(0, odds.size, WIDTH):
        store(odds, at, exp(load_native(odds, at)))
    exponentiate(weights[: (top + 1) * WIDTH])
    return top, scaling


@inline
def margin(least_sum: Lanes, scaling: Scaling) -> Lanes:
    """The error check: at least 0 where neither underflow nor scaling has cost a row its digits."""
    least = _LEAST_TOTAL[0] if simd.is_single(least_sum) else _LEAST_TOTAL[1]
    return where(scaling.log_size <= LARGEST_LOG_WEIGHT, simd.widen(least_sum) - least, -1.0)
