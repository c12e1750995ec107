"""Max-product inference. The best state with c units on takes the c largest logits.

The kernels take a batch whose logits are sorted, smallest first.
"""

import math

from ..._runtime.compiler import inline, kernel, routine
from ..common.rows import Batch, Potential, logits_of, potential_at, potential_of
from ..numerics.arrays import Flags, Floats
from ..numerics.compensated import SHRINK, Sum, add, plus, two_sum, value_of
from .log_partition import INFEASIBLE, Anchor, read_anchor, write_anchor
from .weights import require_digits_of_counts


@routine
def _best_count(ascending: Floats, f: Potential) -> int:
    n = ascending.size
    best, gain = INFEASIBLE, (0.0, 0.0)
    for count in range(f.high + 1):
        if count > 0 and ascending[n - count] == -math.inf:
            break
        if count < n and ascending[n - count - 1] == math.inf:
            continue
        if best != INFEASIBLE:
            gain = plus(gain, ascending[n - count])
        value = potential_at(f, count)
        if value == -math.inf:
            continue
        # Comparing with the best so far keeps the logits that both share out of the sum.
        if best == INFEASIBLE or add(gain, two_sum(value * SHRINK, -f.table[best] * SHRINK))[0] > 0:
            best, gain = count, (0.0, 0.0)
    return best


@kernel
def modes(ranked: Batch, for_sums: bool, out: Floats) -> None:
    """The anchor of each row's mode, with no excess and the threshold nearest to zero.

    With `for_sums`, a row is refused if its states cannot be weighed against the mode.
    """
    for row in range(out.shape[0]):
        x = logits_of(ranked, row)
        count = _best_count(x, potential_of(ranked, row))
        threshold = 0.0
        if count > 0:
            threshold = min(threshold, x[x.size - count])
        if 0 <= count < x.size:
            threshold = max(threshold, x[x.size - count - 1])
        write_anchor(out, row, Anchor(threshold, count, 0.0))
        if for_sums and count != INFEASIBLE:
            require_digits_of_counts(x, potential_of(ranked, row), read_anchor(out, row))


@routine
def mark_mode(x: Floats, mode: Anchor, state: Flags) -> None:
    """Write the mode of unsorted logits; among equal logits the first go on."""
    missing = mode.units
    for j in range(x.size):
        state[j] = x[j] > mode.threshold
        missing -= state[j]
    for j in range(x.size):
        if missing > 0 and x[j] == mode.threshold:
            state[j] = True
            missing -= 1


@kernel
def mode_states(batch: Batch, anchors: Floats, out: Flags) -> None:
    """The state behind each mode's anchor. Here the logits are in their own order."""
    for row in range(out.shape[0]):
        mark_mode(logits_of(batch, row), read_anchor(anchors, row), out[row])


@inline
def _larger(a: Sum, b: Sum) -> Sum:
    return a if a[0] > b[0] or (a[0] == b[0] and a[1] > b[1]) else b


@routine
def _messages_to_one_side(
    x: Floats, f: Potential, count: int, sign: int, tails: Floats, out: Floats
) -> None:
    """Messages to the units that the mode has off (sign 1) or on (sign -1).

    Flipping one of them is best accompanied by flipping others in order of their distance from
    the mode's threshold, on one side of it. The unit's own logit enters no sum.
    """
    nearest = x.size - count - 1 if sign > 0 else x.size - count
    n_here = x.size - count if sign > 0 else count
    base = (-f.table[count] * SHRINK, 0.0)
    # The best completion that flips units on the other side, or none.
    best, gain = plus(base, potential_at(f, count + sign)), base
    for i in range(1, x.size - n_here + 1):
        gain = plus(gain, -sign * x[nearest + sign * i])
        best = _larger(best, plus(gain, potential_at(f, count + sign * (1 - i))))
    # The best way on from unit i, when every nearer unit is flipped.
    tail = (-math.inf, 0.0)
    for i in range(n_here - 1, -1, -1):
        tail = _larger(tail, (potential_at(f, count + sign * (i + 1)) * SHRINK, 0.0))
        tails[i, 0], tails[i, 1] = tail
        tail = plus(tail, sign * x[nearest - sign * i])
    gain = base
    for i in range(n_here):
        best = _larger(best, plus(gain, potential_at(f, count + sign * (i + 1))))
        beyond = add(gain, (tails[i, 0], tails[i, 1]))
        out[nearest - sign * i] = sign * value_of(_larger(best, beyond))
        gain = plus(gain, sign * x[nearest - sign * i])


@kernel
def max_messages(ranked: Batch, anchors: Floats, tails: Floats, out: Floats) -> None:
    """Max-product messages in sorted order. `tails` is an (n, 2) buffer."""
    for row in range(out.shape[0]):
        x, f = logits_of(ranked, row), potential_of(ranked, row)
        count = read_anchor(anchors, row).units
        for sign in range(-1, 2, 2):
            _messages_to_one_side(x, f, count, sign, tails, out[row])
