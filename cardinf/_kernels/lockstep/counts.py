"""The whole count distribution on the lockstep route."""

import math

from ..._runtime import simd
from ..._runtime.compiler import kernel, routine
from ..._runtime.simd import (
    WIDTH,
    Lanes,
    full,
    load,
    local_array,
    local_indices,
    multiply_add,
    store,
    where,
)
from ..common import strands
from ..common.route import Task, solver
from ..common.rows import Batch
from ..common.strands import Tile, next_tile, row_total
from ..numerics.arrays import Floats, fill
from ..numerics.vector_math import exp, log
from . import passes, tiles
from .passes import COUNTS_SIZE, HIGHEST_COUNT

# Underflow is magnified by at most the largest coefficient, so the others may be this far below.
_RANGE = 1e280
_LARGEST_LOG_ODDS, _LARGEST_LOG_WEIGHT = 640.0, 2e4


@routine
def _centre(x: Floats, width: int) -> tuple[Lanes, Lanes]:
    """Turn logits into odds. Return their shift, or NaN, and how many are not fixed off.

    About their mean both ends of the counts weigh 1, which makes the most of a float's range. The
    few counts of a long row come from its largest logits instead.
    """
    free, sums, largest = full(0.0), full(0.0), full(-math.inf)
    for at in range(0, x.size, WIDTH):
        logits = load(x, at)
        free += where(logits > -math.inf, 1.0, 0.0)
        sums += where(logits > -math.inf, logits, 0.0)
        largest = simd.maximum(logits, largest)
    free, largest = row_total(free, width), strands.row_largest(largest, width)
    is_short = x.size // WIDTH * width <= HIGHEST_COUNT
    shift = row_total(sums, width) / free if is_short else largest
    for at in range(0, x.size, WIDTH):
        store(x, at, exp(load(x, at) - shift))
    return where(largest - shift < _LARGEST_LOG_ODDS, shift, math.nan), free


@routine
def _normalise(product: Floats, top: int, shift: Lanes, free: Lanes, f: Floats) -> Lanes:
    """Replace the potential by the log-probabilities, and return a margin for `vouch`."""
    least, most, so_far, peak, size = full(1.0), full(1.0), full(1.0), full(-math.inf), full(0.0)
    for c in range(top + 1):
        weight, height = load(product, c * WIDTH), where(free >= c, load(f, c * WIDTH), -math.inf)
        is_allowed = height > -math.inf
        least = simd.minimum(where(is_allowed, weight, 1.0), least)
        so_far = where(weight < _RANGE, simd.maximum(weight, so_far), math.inf)
        most = where(is_allowed, so_far, most)
        size = where(is_allowed, simd.absolute(shift) * c, size)
        height = multiply_add(shift, c, height) + log(weight)
        peak = simd.maximum(height, peak)
        store(f, c * WIDTH, height)
    whole = full(0.0)
    for at in range(0, (top + 1) * WIDTH, WIDTH):
        whole += exp(load(f, at) - peak)
    log_whole = log(whole)
    for at in range(0, (top + 1) * WIDTH, WIDTH):
        store(f, at, load(f, at) - peak - log_whole)
    return where(size + simd.absolute(peak) <= _LARGEST_LOG_WEIGHT, least * _RANGE - most, -1.0)


@routine
def _write(logs: Floats, top: int, tile: Tile, out: Floats) -> None:
    n = out.shape[1] - 1
    if tile.width == 1:
        fill(logs[(top + 1) * WIDTH : (n + 1) * WIDTH], -math.inf)
        strands.collect(logs, Tile(1, n + 1, tile.items), out)
        return
    for lane in range(0, WIDTH, tile.width):
        row = out[tile.items[lane]]
        for c in range(n + 1):
            row[c] = -math.inf
        for c in range(top + 1):
            row[c] = logs[c * WIDTH + lane]


@solver(tiles.scratch_size, buffers=1)
@kernel
def log_pmfs(batch: Batch, task: Task, out: Floats, _: None) -> None:
    """log P(Σh = c), where every count is within a float's range of the likeliest."""
    tile, f, product = (
        tiles.new_tile(batch, task, local_indices()),
        local_array(COUNTS_SIZE),
        local_array(COUNTS_SIZE),
    )
    odds, counts = tiles.plane(task, tile, 0, 1)
    while next_tile(task, tile):
        top = tiles.gather(batch, tile, odds, f)
        shift, free = _centre(odds, tile.width)
        passes.count(odds, tile.width, top, counts, product)
        strands.vouch(tile, _normalise(product, top, shift, free, f), task.solved)
        _write(f, top, tile, out)
