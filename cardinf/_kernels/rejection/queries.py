"""The rejection route's one query."""

import math
from typing import Any

import numpy as np

from ..._runtime import simd
from ..._runtime.compiler import kernel, routine, shared
from ..._runtime.simd import WIDTH, load, padded, store, where
from ..common.route import Task, Traits, solver
from ..common.rows import FLAT, Batch, logits_of, potential_of
from ..numerics.arrays import LONGEST_COUNTED_ROW, Floats, Integers, copy_padded
from ..numerics.random import stream_of
from ..tilting.sampling import AllowedCounts, draw_state, proposal_for
from ..tilting.units import tilt_row


@shared
def applies(traits: Traits) -> Any:
    """Bounds."""
    is_bounds = (traits.form == FLAT) & (traits.low <= traits.high)
    return 0 < traits.n <= LONGEST_COUNTED_ROW and is_bounds


@shared
def cost(traits: Traits) -> Any:
    """A search, a proposal and a few tries."""
    return 3.5 * traits.n + 350


@shared
def _scratch_size(traits: Traits, buffers: int) -> int:
    return buffers * padded(traits.n)


@routine
def _widen(p: Floats, u: Floats, out: Floats) -> None:
    """Write p in float64, with the digits of 1 - p that only u still has."""
    for j in range(0, p.size, WIDTH):
        on = simd.load_native(p, j)
        off = simd.widen(simd.load_native(u, j) / (on * 4.0))
        store(out, j, where(on > 0.5, 1.0 - off, load(p, j)))


@solver(_scratch_size, buffers=4)
@kernel
def samples(batch: Batch, task: Task, out: Integers, key: np.uint64) -> None:
    """Fill `out[draw, row]`. Here the task counts draws, row after row."""
    (per_row, _, n), block = out.shape, simd.aligned(task.scratch)
    size, own = padded(n), simd.view_as(block, batch.logits.dtype)
    x, p, u = own[:size], own[size : 2 * size], own[2 * size : 3 * size]
    wide, spare = block[3 * size : 4 * size], block[:size]
    for row in range(task.start // per_row, (task.stop - 1) // per_row + 1):
        first, stop = max(task.start, row * per_row), min(task.stop, (row + 1) * per_row)
        if task.solved[first]:
            continue
        f, shift = potential_of(batch, row), task.shifts[row]
        copy_padded(logits_of(batch, row), x, -math.inf)
        tilt = tilt_row(x, f, shift, 0.0, p, u)
        if math.isnan(tilt.shift):
            continue
        _widen(p, u, wide)
        proposal = proposal_for(wide, AllowedCounts(f.low, f.high, tilt.shift), spare)
        for at in range(first, stop):
            draw = at - row * per_row
            stream = stream_of(key, row, draw)
            task.solved[at] = draw_state(proposal, stream, out[draw, row])
