"""The selection route's one query."""

import math

import numpy as np

from ..._runtime.compiler import inline, kernel, routine, shared
from ..common.route import Task, Traits, solver
from ..common.rows import FLAT, Batch, logits_of, potential_of
from ..numerics.arrays import Flags, Floats, copy
from ..numerics.random import uniform
from ..scores.log_partition import Anchor, write_anchor


@shared
def applies(traits: Traits) -> bool | Flags:
    """Bounds."""
    is_flat: bool | Flags = traits.form == FLAT
    return is_flat


@shared
def cost(traits: Traits) -> float:
    """A few passes."""
    return 8.0 * traits.n + 60


@shared
def _scratch_size(traits: Traits, copies: int) -> int:
    return copies * traits.n


@routine
def _neighbours_of_rank(x: Floats, rank: int) -> tuple[float, float]:
    """The largest of the `rank` smallest values, and the least of the rest. `x` is shuffled."""
    start, stop, below, above = 0, x.size, -math.inf, math.inf
    for attempt in range(x.size):  # each takes at least the pivot out of play
        if start == stop:
            break
        pivot = x[start + int(uniform(np.uint64(0), attempt) * (stop - start))]
        less = _gather_below(x, start, stop, pivot)
        if rank <= less:
            stop, above = less, pivot
            continue
        start, below = _gather_below(x, less, stop, np.nextafter(pivot, math.inf)), pivot
        if rank < start or pivot == math.inf:
            return pivot, pivot if rank < x.size else math.inf
    return below, above


@inline
def _gather_below(x: Floats, start: int, stop: int, limit: float) -> int:
    """Move the values below the limit to the front, without branches, and return their end."""
    for j in range(start, stop):
        value = x[j]
        x[j], x[start] = x[start], value
        start += value < limit
    return start


@solver(_scratch_size, buffers=1)
@kernel
def max_messages(batch: Batch, task: Task, out: Floats, anchors: Floats | None) -> None:
    """The max-product messages. The anchors are those of the modes."""
    for row in range(task.start, task.stop):
        x, f = logits_of(batch, row), potential_of(batch, row)
        fixed_on = positive = not_off = 0
        for j in range(x.size):
            fixed_on += x[j] == math.inf
            positive += x[j] > 0
            not_off += x[j] > -math.inf
        if task.solved[row] or f.form != FLAT or max(f.low, fixed_on) > min(f.high, not_off):
            continue
        count, task.solved[row] = min(max(positive, f.low), f.high), True
        copy(x, task.scratch, x.size)
        strongest_off, weakest_on = _neighbours_of_rank(task.scratch[: x.size], x.size - count)
        to_off = max(0.0 if count < f.high else -math.inf, -weakest_on)
        to_on = min(0.0 if count > f.low else math.inf, -strongest_off)
        for j in range(x.size):  # units tied across the threshold get the same message either way
            out[row, j] = to_on if count and x[j] >= weakest_on else to_off
        if anchors is not None:
            write_anchor(anchors, row, Anchor(max(min(0.0, weakest_on), strongest_off), count, 0.0))
