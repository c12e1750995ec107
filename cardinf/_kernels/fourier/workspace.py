"""The buffers that one thread needs on the Fourier route."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._runtime import simd
from ..._runtime.compiler import routine, shared
from ..._runtime.simd import WIDTH, padded
from ..common.route import Traits
from ..common.rows import GENERAL, Batch, potential_of
from ..numerics.arrays import Floats, Integers
from .window import WINDOW, largest_size

_MOST_WINDOWS = 2048
_UNITS_PER_WINDOW = 8  # with more windows than one for this many units, the chain is cheaper
_WINDOW_FLOATS = WINDOW.itemsize // 8


class Workspace(NamedTuple):
    """Buffers for one row at a time, padded to whole vectors."""

    x: Floats  # the logits; padding is a unit fixed off
    p: Floats  # the probabilities under the current tilt
    u: Floats  # 4p(1 - p)
    units: Floats  # spare rows, one value per unit
    windows: NDArray[Any]
    weights: Floats  # one value per count of the current window
    pmf: Floats
    counts: Floats  # for general tables: three rows, one value per count
    owner: Integers  # for general tables: the window that covers each count


@shared
def _lengths(n: int, has_tables: bool) -> tuple[int, int, int, int]:
    """The floats in a row of units, in one window's counts, in all counts, and in the windows."""
    n_windows = min(WIDTH + n // _UNITS_PER_WINDOW, _MOST_WINDOWS) if has_tables else 1
    counts = padded(n + 1) if has_tables else 0
    return padded(max(n, 1)), padded(largest_size(n)), counts, n_windows * _WINDOW_FLOATS


@shared
def workspace_size(traits: Traits, spare_rows: int) -> int:
    """How many floats `make_workspace` needs for so many spare rows."""
    units, local, counts, windows = _lengths(traits.n, traits.form == GENERAL)
    return (3 + spare_rows) * units + 2 * local + 3 * counts + counts // 2 + windows


@routine
def make_workspace(scratch: Floats, batch: Batch, start: int, stop: int) -> Workspace:
    """Cut the scratch into buffers for some rows. What remains becomes `Workspace.units`."""
    has_tables, block = False, simd.aligned(scratch)
    for row in range(start, stop):
        has_tables |= potential_of(batch, row).form == GENERAL
    units, local, counts, windows = _lengths(batch.logits.shape[1], has_tables)
    spare_rows = (block.size - 2 * local - 3 * counts - counts // 2 - windows) // units - 3
    weights_at = (3 + spare_rows) * units
    counts_at = weights_at + 2 * local
    owner_at = counts_at + 3 * counts
    windows_at = owner_at + counts // 2
    return Workspace(
        block[:units],
        block[units : 2 * units],
        block[2 * units : 3 * units],
        block[3 * units : weights_at].reshape(spare_rows, units),
        simd.view_as(block[windows_at : windows_at + windows], WINDOW),
        block[weights_at : weights_at + local],
        block[weights_at + local : counts_at],
        block[counts_at:owner_at].reshape(3, counts),
        simd.view_as(block[owner_at:windows_at], np.int32),
    )
