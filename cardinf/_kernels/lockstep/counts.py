"""The whole count distribution in lockstep. It keeps no earlier steps, so it takes more rows."""

import math
from typing import Any

import numpy as np

from ..._runtime import simd
from ..._runtime.compiler import kernel, routine, shared
from ..._runtime.simd import WIDTH, Lanes, full, load, multiply_add, store, where
from .. import strands
from ..common.route import Task, Traits, solver
from ..common.rows import Batch
from ..numerics.arrays import Floats, copy, fill
from ..numerics.vector_math import exp, log
from ..strands import Tile, next_tile, row_total
from .passes import HIGHEST_COUNT, multiply_neighbours
from .tiles import LARGEST_LOG_WEIGHT, gather

_STRAND_STEPS = 512  # the counts of a longer row seldom fit in the range of a float
# Underflow is magnified by at most the largest coefficient, so the others may be this far below.
_RANGE = 1e280
_LARGEST_LOG_ODDS = 640.0


@shared
def applies(traits: Traits) -> Any:
    """Rows that take one lane, and longer ones with few counts."""
    n, high = traits.n, traits.high
    return n > 0 and (high >= 0) & ((n <= _STRAND_STEPS) | (high <= HIGHEST_COUNT))


@shared
def cost(traits: Traits) -> Any:
    """A step for each unit and count, and a logarithm for each count."""
    return traits.n * (5 + 0.1 * np.minimum(traits.high, traits.n // 2))


@shared
def _sizes(n: int) -> tuple[int, int]:
    """Of an array over a tile's units, and of one over its counts."""
    counts = n if n <= _STRAND_STEPS else HIGHEST_COUNT
    return strands.layout(n, _STRAND_STEPS, False)[1] * WIDTH, (counts + 1) * WIDTH


@shared
def _scratch_size(traits: Traits, buffers: int) -> int:
    units, counts = _sizes(traits.n)
    return units + buffers * counts


@routine
def _centre(x: Floats, width: int, f: Floats) -> tuple[Lanes, Lanes]:
    """Turn logits into odds. Return their shift, or NaN, and how many are not fixed off.

    About their mean both ends of the counts weigh 1, which makes the most of a float's range. A few
    low counts come from the largest logits instead.
    """
    free, sums, largest, high = full(0.0), full(0.0), full(-math.inf), full(0.0)
    for at in range(0, x.size, WIDTH):
        logits = load(x, at)
        free += where(logits > -math.inf, 1.0, 0.0)
        sums += where(logits > -math.inf, logits, 0.0)
        largest = simd.maximum(logits, largest)
    for c in range(f.size // WIDTH):
        high = where(load(f, c * WIDTH) > -math.inf, c, high)
    free, largest = row_total(free, width), strands.row_largest(largest, width)
    shift = where(high * 16.0 < free, largest, row_total(sums, width) / free)
    for at in range(0, x.size, WIDTH):
        store(x, at, exp(load(x, at) - shift))
    return where(largest - shift < _LARGEST_LOG_ODDS, shift, math.nan), free


@routine
def _count(odds: Floats, width: int, top: int, spare: Floats, out: Floats) -> None:
    """Write the weights of each row's counts."""
    size, distance = (top + 1) * WIDTH, 1
    fill(out[:size], 0.0)
    store(out, 0, full(1.0))
    for j in range(0, odds.size, WIDTH):
        unit, lower = load(odds, j), full(1.0)
        for at in range(WIDTH, min(size, j + 2 * WIDTH), WIDTH):
            weight = load(out, at)
            store(out, at, multiply_add(lower, unit, weight))
            lower = weight
    while distance < width:
        copy(out, spare, size)
        multiply_neighbours(spare, top, distance, out)
        distance *= 2


@routine
def _normalise(product: Floats, top: int, shift: Lanes, free: Lanes, f: Floats) -> Lanes:
    """Replace the potential by the log-probabilities, and return a margin for `mark_solved`."""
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
    return where(size + simd.absolute(peak) <= LARGEST_LOG_WEIGHT, least * _RANGE - most, -1.0)


@routine
def _write(logs: Floats, top: int, tile: Tile, out: Floats) -> None:
    n = out.shape[1] - 1
    if tile.width == 1:
        fill(logs[(top + 1) * WIDTH : (n + 1) * WIDTH], -math.inf)
        strands.unpack(logs, Tile(1, n + 1, tile.items), out)
        return
    for lane in range(0, WIDTH, tile.width):
        row = out[tile.items[lane]]
        for c in range(n + 1):
            row[c] = -math.inf
        for c in range(top + 1):
            row[c] = logs[c * WIDTH + lane]


@solver(_scratch_size, buffers=3)
@kernel
def log_pmfs(batch: Batch, task: Task, out: Floats, _: None) -> None:
    """log P(Σh = c), where every count is within a float's range of the likeliest."""
    n, block = batch.logits.shape[1], simd.aligned(task.scratch)
    tile = strands.empty_tile(task, n, _STRAND_STEPS, simd.local_indices())
    units, size = _sizes(n)
    f, product, spare = block[:size], block[size : 2 * size], block[2 * size : 3 * size]
    odds = block[3 * size : 3 * size + units]
    mode = simd.flush_subnormals()
    while next_tile(task, tile):
        top = gather(batch, tile, odds, f)
        shift, free = _centre(odds, tile.width, f[: (top + 1) * WIDTH])
        _count(odds, tile.width, top, spare, product)
        strands.mark_solved(tile, _normalise(product, top, shift, free, f), task.solved)
        _write(f, top, tile, out)
    simd.restore_subnormals(mode)
