"""Exact draws from the forward pass: each strand's count, and then its units, last first."""

import numpy as np

from ..._runtime import simd
from ..._runtime.compiler import kernel, routine
from ..._runtime.simd import WIDTH, Lanes, full, load, local_array, local_indices, store, where
from .. import strands
from ..common.route import Task, solver
from ..common.rows import Batch
from ..numerics.arrays import Floats, Integers, copy
from ..numerics.random import stream_of, uniform
from ..strands import Tile, next_tile
from . import passes, tiles
from .passes import COUNTS_SIZE, HIGHEST_COUNT, last_step

# Weights for each of the rounds in which up to 16 strands are joined, and for the whole row.
_ROUND = (HIGHEST_COUNT + 1) * WIDTH
_ROUNDS_SIZE = 5 * _ROUND


@routine
def _uniforms(streams: Integers, position: int) -> Lanes:
    values = local_array(WIDTH)
    for lane in range(WIDTH):
        values[lane] = uniform(streams[lane], position)
    return load(values, 0)


@routine
def _pick(weights: Floats, top: int, chance: Lanes) -> tuple[Lanes, Lanes]:
    """A count in proportion to its weight, and their sum. The weights become running sums."""
    whole = count = full(0.0)
    for at in range(0, (top + 1) * WIDTH, WIDTH):
        whole += load(weights, at)
        store(weights, at, whole)
    level = chance * whole
    for at in range(0, top * WIDTH, WIDTH):
        count += where(load(weights, at) <= level, 1.0, 0.0)
    return count, whole


@routine
def _from_first(values: Lanes, width: int) -> Lanes:
    """What the first of each group of lanes holds, for the whole group."""
    lanes = local_array(WIDTH)
    store(lanes, 0, values)
    for lane in range(WIDTH if width > 1 else 0):
        lanes[lane] = lanes[lane & -width]
    return load(lanes, 0)


@routine
def _split(group: Floats, top: int, distance: int, count: Lanes, chance: Lanes) -> Lanes:
    """Share a count between each group of strands and its neighbour."""
    weights, counts = local_array(_ROUND), local_array(WIDTH)
    store(counts, 0, count)
    most = min(int(simd.largest(count)), top)
    for lane in range(0, WIDTH, 2 * distance):
        both = int(counts[lane])
        for c in range(most + 1):
            other = group[(both - c) * WIDTH + lane + distance] if c <= both else 0.0
            weights[c * WIDTH + lane] = group[c * WIDTH + lane] * other
    store(counts, 0, _pick(weights, most, chance)[0])
    for lane in range(WIDTH):
        weights[lane] = counts[lane & -2 * distance]
        weights[WIDTH + lane] = lane & distance
    first = simd.minimum(load(weights, 0), count)
    return where(load(weights, WIDTH) > 0.0, count - first, first)


@routine
def _draw_counts(
    last: Floats, width: int, top: int, weights: Floats, streams: Integers
) -> tuple[Lanes, Lanes]:
    """Each strand's count, and its row's total weight."""
    groups, degree, at, distance = local_array(_ROUNDS_SIZE), last.size // WIDTH - 1, 0, 1
    copy(last, groups, last.size)
    for c in range(degree + 1, top + 1):
        store(groups, c * WIDTH, full(0.0))
    while distance < width:
        passes.multiply_neighbours(groups[at:], top, distance, groups[at + _ROUND :])
        at, distance = at + _ROUND, 2 * distance
    for c in range(0, (top + 1) * WIDTH, WIDTH):
        store(groups, at + c, load(groups, at + c) * load(weights, c))
    count, whole = _pick(groups[at:], top, _uniforms(streams, 0))
    count = _from_first(count, width)
    while distance > 1:
        at, distance = at - _ROUND, distance // 2
        count = _split(groups[at:], top, distance, count, _uniforms(streams, distance))
    return count, whole


@routine
def _draw_units(
    counts: Floats,
    top: int,
    tile: Tile,
    count: Lanes,
    streams: Integers,
    starts: Integers,
    out: Integers,
) -> None:
    """Place the ones, last first: over the steps, count c's weight is the cdf of the c-th one."""
    stride, wanted = (top + 1) * WIDTH, local_array(WIDTH)
    ends, weights = local_array(WIDTH), local_array(WIDTH)
    store(wanted, 0, count)
    store(ends, 0, full(tile.steps))
    spacing = WIDTH if tile.width == WIDTH else 1
    for c in range(min(int(simd.largest(count)), top), 0, -1):
        for lane in range(WIDTH):
            weights[lane] = counts[np.uint64(max(int(ends[lane]), c) * stride + c * WIDTH + lane)]
        level, step = load(weights, 0) * _uniforms(streams, WIDTH + c), full(c - 1.0)
        for j in range(c, int(simd.largest(load(ends, 0)))):
            step += where(load(counts, j * stride + c * WIDTH) <= level, 1.0, 0.0)
        store(ends, 0, where(count >= c, step, load(ends, 0)))
        for lane in range(WIDTH):
            if wanted[lane] >= c:
                out[np.uint64(starts[lane] + int(ends[lane]) * spacing)] = 1


@solver(tiles.scratch_size, buffers=1)
@kernel
def samples(batch: Batch, task: Task, out: Integers, key: np.uint64) -> None:
    """Set the ones of `out[draw, row]`. Here the task counts draws, row after row."""
    draws = tiles.new_tile(batch, task, local_indices())
    tile = tiles.new_tile(batch, task, local_indices())
    (odds, counts), weights = tiles.plane(task, tile, 0, 1), local_array(COUNTS_SIZE)
    streams, starts = simd.view_as(local_indices(), np.uint64), local_indices()
    (per_row, n_rows, n), held = out.shape, -1
    top, scaling = 0, tiles.Scaling(full(0.0), full(0.0), full(0.0))
    while next_tile(task, draws):
        for lane in range(WIDTH):
            item = draws.items[lane]
            row, draw = divmod(item, per_row) if per_row > 1 else (item, 0)
            tile.items[lane] = row
            strand = lane & (tile.width - 1)
            streams[lane] = stream_of(key, row, draw * WIDTH + strand)
            starts[lane] = (draw * n_rows + row) * n + strands.first_unit(tile, n, lane)
        if tile.items[WIDTH - 1] != held:  # many draws of one row share a pass
            top, scaling = tiles.prepare(batch, tile, odds, weights)
            passes.forward(odds, min(top, tile.steps), counts)
            held = tile.items[0] if tile.items[0] == tile.items[WIDTH - 1] else -1
        last = last_step(counts, tile.steps, top)
        count, whole = _draw_counts(last, tile.width, top, weights, streams)
        margin = _from_first(tiles.margin(whole, scaling), tile.width)
        strands.mark_solved(draws, margin, task.solved)
        count = where(margin >= 0.0, count, 0.0)
        _draw_units(
            counts, min(top, tile.steps), tile, count, streams, starts, simd.view_as(out, np.uint8)
        )
