"""Packing rows into SIMD lanes, so that a recursion along a row runs on 16 lanes at once.

A row is cut into 1, 2, 4, 8 or 16 *strands*, which take neighbouring lanes, and the rows that share
the lanes are a *tile*. A packed array is transposed: it has one vector for each step along the
strands. The cut depends on the row's length alone, so no result depends on the other rows.
"""

from typing import NamedTuple

import numpy as np

from .._runtime import simd
from .._runtime.compiler import inline, routine, shared
from .._runtime.simd import SQUARE, WIDTH, Lanes, full, load_native, multiply_add, store
from .common.route import Task
from .common.rows import Cotangents
from .numerics.arrays import Flags, Floats, Integers, copy

_HALF_SQUARE = SQUARE // 2


class Tile(NamedTuple):
    """The rows that share the lanes. If there are too few, the last is repeated."""

    width: int  # the strands of a row
    steps: int
    items: Integers  # for each lane, its index in `Task.solved`


@shared
def layout(n: int, most_steps: int, is_alone: bool) -> tuple[int, int]:
    """A row's strands, and the steps of each."""
    width = WIDTH if is_alone else 1
    while width < WIDTH and width * most_steps < n:
        width *= 2
    return width, -(-n // width)


@inline
def empty_tile(task: Task, n: int, most_steps: int, items: Integers) -> Tile:
    """A tile that stands before the task's first item."""
    width, steps = layout(n, most_steps, task.is_alone)
    items[WIDTH - 1] = task.start - 1
    return Tile(width, steps, items)


@routine
def next_tile(task: Task, tile: Tile) -> bool:
    """Take the next unsolved items, if there are any."""
    lane, at = 0, tile.items[WIDTH - 1] + 1
    while lane < WIDTH and at < task.stop:
        if not task.solved[at]:
            tile.items[lane] = at
            lane += tile.width
        at += 1
    if lane == 0:
        return False
    if lane < WIDTH or tile.width > 1:
        for other in range(WIDTH):
            tile.items[other] = tile.items[min(other & -tile.width, lane - tile.width)]
    return True


@inline
def first_unit(tile: Tile, n: int, lane: int) -> int:
    """Where a lane's strand starts. 16 strands interleave; fewer are runs, which may overlap."""
    if tile.width == WIDTH:
        return lane
    return min((lane & (tile.width - 1)) * tile.steps, n - tile.steps)


@routine
def _transpose(rows: Floats, starts: Integers, steps: int, lanes: Floats) -> None:
    if steps >= SQUARE:
        for first in range(0, steps, SQUARE):
            j = min(first, steps - SQUARE)
            for i in range(0, WIDTH, SQUARE):
                simd.transpose_square(SQUARE, (rows, j, starts[i:]), (lanes, j * WIDTH + i, WIDTH))
    elif steps >= _HALF_SQUARE:
        for j in range(0, steps - _HALF_SQUARE + 1, max(1, steps - _HALF_SQUARE)):
            for i in range(0, WIDTH, _HALF_SQUARE):
                source, target = (rows, j, starts[i:]), (lanes, j * WIDTH + i, WIDTH)
                simd.transpose_square(_HALF_SQUARE, source, target)
    else:
        values = simd.view_as(rows, rows.dtype)
        for j in range(steps):
            for i in range(WIDTH):
                lanes[j * WIDTH + i] = values[starts[i] + j]


@routine
def pack(source: Floats, rows: Integers, tile: Tile, padding: float, lanes: Floats) -> None:
    """Transpose the rows `source[rows[lane]]` into the lanes, and pad the rest."""
    n, starts = source.shape[1], simd.local_indices()
    for at in range(n // tile.width * WIDTH, lanes.size, WIDTH):
        store(lanes, at, full(padding))
    if tile.width == WIDTH:
        copy(source[rows[0]], lanes, n)
        return
    for lane in range(WIDTH):
        starts[lane] = rows[lane] * n + first_unit(tile, n, lane)
    _transpose(source, starts, tile.steps, lanes)
    for step in range(tile.width * tile.steps - n):  # the last strand repeats these units
        for lane in range(tile.width - 1, WIDTH, tile.width):
            lanes[step * WIDTH + lane] = padding


@routine
def unpack(lanes: Floats, tile: Tile, out: Floats) -> None:
    """Undo `pack`. A repeated unit is written last from the strand that owns it."""
    n, steps, starts = out.shape[1], tile.steps, simd.local_indices()
    if tile.width == WIDTH:
        copy(lanes, out[tile.items[0]], n)
        return
    for lane in range(WIDTH):
        starts[lane] = tile.items[lane] * n + first_unit(tile, n, lane)
    if steps >= SQUARE:
        for first in range(0, steps, SQUARE):
            j = min(first, steps - SQUARE)
            for i in range(0, WIDTH, SQUARE):
                simd.transpose_square(SQUARE, (lanes, j * WIDTH + i, WIDTH), (out, j, starts[i:]))
    elif steps >= _HALF_SQUARE:
        for j in range(0, steps - _HALF_SQUARE + 1, max(1, steps - _HALF_SQUARE)):
            for i in range(0, WIDTH, _HALF_SQUARE):
                source, target = (lanes, j * WIDTH + i, WIDTH), (out, j, starts[i:])
                simd.transpose_square(_HALF_SQUARE, source, target)
    else:
        for j in range(steps):
            for i in range(WIDTH):
                out[tile.items[i], j] = lanes[j * WIDTH + i]


@inline
def look_up(table: Integers, tile: Tile, rows: Integers) -> None:
    """Write the table's entry for each lane's item."""
    for lane in range(WIDTH):
        rows[lane] = table[np.uint64(tile.items[lane])]


@routine
def row_total(values: Lanes, width: int) -> Lanes:
    """In each lane, the sum over the strands of its row."""
    distance = 1
    while distance < width:
        values += simd.exchange(values, distance)
        distance *= 2
    return values


@routine
def row_largest(values: Lanes, width: int) -> Lanes:
    """In each lane, the largest value in any strand of its row."""
    distance = 1
    while distance < width:
        values = simd.maximum(simd.exchange(values, distance), values)
        distance *= 2
    return values


@routine
def pack_cotangents(g: Cotangents, tile: Tile, spare: Floats, out: Floats) -> Lanes:
    """Pack the cotangents, each divided by its largest magnitude, and return those scales.

    `spare` has room for `out` in float64.
    """
    rows, raw = simd.local_indices(), simd.view_as(spare, g.values.dtype)[: out.size]
    look_up(g.lookup, tile, rows)
    pack(g.values, rows, tile, 0.0, raw)
    own = simd.full_like(raw, 0.0)
    for at in range(0, raw.size, WIDTH):
        own = simd.maximum(simd.absolute(load_native(raw, at)), own)
    sizes = simd.maximum(row_largest(simd.widen(own), tile.width), 1e-300)
    factor = 1.0 / sizes
    for at in range(0, raw.size, WIDTH):
        store(out, at, simd.load(raw, at) * factor)
    return sizes


@inline
def dot(a: Floats, a_start: int, b: Floats, b_start: int, b_step: int, length: int) -> Lanes:
    """Each lane's sum of products, going up through `a` and by `b_step` through `b`."""
    result = simd.full_like(a, 0.0)
    for i in range(length):
        first, second = load_native(a, a_start + i * WIDTH), load_native(b, b_start + i * b_step)
        result = multiply_add(first, second, result)
    return result


@routine
def mark_solved(tile: Tile, margin: Lanes, solved: Flags) -> None:
    """Accept the rows whose error check, in their first lane, has a margin of at least 0."""
    margins = simd.local_array(WIDTH)
    store(margins, 0, margin)
    for lane in range(0, WIDTH, tile.width):
        solved[np.uint64(tile.items[lane])] = margins[lane] >= 0


@routine
def write_values(tile: Tile, value: Lanes, out: Floats, column: int) -> None:
    """Write each row's first lane."""
    values = simd.local_array(WIDTH)
    store(values, 0, value)
    for lane in range(0, WIDTH, tile.width):
        out[np.uint64(tile.items[lane]), np.uint64(column)] = values[lane]


@inline
def write_anchors(tile: Tile, threshold: Lanes, units: Lanes, excess: Lanes, out: Floats) -> None:
    """Write each row's `Anchor`."""
    write_values(tile, threshold, out, 0)
    write_values(tile, units, out, 1)
    write_values(tile, excess, out, 2)
