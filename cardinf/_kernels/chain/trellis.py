"""The states of the chain: which cumulative counts it keeps after each unit.

Counts that cannot end in an allowed total are dropped. Counts past which f is constant all have
the same future, so they are merged. A bound k thus costs min(k, n - k) states a unit.
"""

import math
from typing import NamedTuple

from ..._runtime.compiler import inline, kernel, routine
from ..common.rows import Batch, Potential, logits_of, potential_of
from ..numerics.arrays import Flags, Floats, Integers
from ..scores.log_partition import Anchor, read_anchor
from ..scores.mode import mark_mode
from .band import band_about_mode

MAX_FALLBACK_STEPS = 10**10


class Pruning(NamedTuple):
    """Which states a query can do without."""

    merge: bool  # the final count is not asked for
    band: bool  # states far from the mode may be dropped where they are negligible


class Ends(NamedTuple):
    """Totals beyond `bottom` and `top` are merged into them, or else forbidden."""

    bottom: int
    top: int
    merges_bottom: bool
    merges_top: bool


@inline
def _find_ends(f: Potential, n: int, merge: bool) -> Ends:
    bottom, top = f.low, f.high
    merges_bottom, merges_top = merge and bottom == 0, merge and top == n
    while merges_top and top > bottom and f.table[top - 1] == f.table[n]:
        top -= 1
    while merges_bottom and bottom < top and f.table[bottom + 1] == f.table[0]:
        bottom += 1
    return Ends(bottom, top, merges_bottom, merges_top)


@routine
def lay_out(
    x: Floats, f: Potential, mode: Anchor, pruning: Pruning, is_on: Flags, spans: Integers
) -> Ends:
    """Write the mode to `is_on`, and the lowest and highest count after j units to `spans[j]`."""
    n = x.size
    mark_mode(x, mode, is_on)
    ends = _find_ends(f, n, pruning.merge)
    band = band_about_mode(x, f, mode, is_on) if pruning.band else n
    fixed_on = fixed_off = along_mode = 0
    for j in range(n + 1):
        # One count to spare on each side gives the fixed units their messages.
        low = max(0, fixed_on - 1, along_mode - band)
        high = min(j, j - fixed_off + 1, along_mode + band)
        floor = ends.bottom - (n - j)
        spans[j, 0] = min(max(low, floor), ends.top)
        spans[j, 1] = min(max(high, floor), ends.top)
        if j < n:
            fixed_on += x[j] == math.inf
            fixed_off += x[j] == -math.inf
            along_mode += is_on[j]
    return ends


@kernel
def measure(
    batch: Batch, modes: Floats, pruning: Pruning, is_on: Flags, spans: Integers, out: Integers
) -> None:
    """Write each row's number of states, and its most after any one unit."""
    for row in range(out.shape[0]):
        x, f = logits_of(batch, row), potential_of(batch, row)
        lay_out(x, f, read_anchor(modes, row), pruning, is_on, spans)
        states = widest = 0
        for j in range(spans.shape[0]):
            width = spans[j, 1] - spans[j, 0] + 1
            states, widest = states + width, max(widest, width)
        out[row, 0], out[row, 1] = states, widest
